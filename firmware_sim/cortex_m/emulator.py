"""Calls a firmware image's entry function on an emulated processor."""

from collections import Counter

import unicorn
from unicorn import arm_const

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.firmware_sim.cortex_m.toolchain import RAM_START, Core, FirmwareImage

# Memory that the host and the program share. It models peripherals, so it does not count as RAM.
SHARED_START, SHARED_BYTES = 0x3000_0000, 1 << 20
_STACK_START, _STACK_BYTES = 0x2800_0000, 1 << 20
_STACK_FILL_BYTE = b"\xa5"
_PAGE_BYTES = 0x1000
# Nothing is linked here, so emulation stops when the program returns to it.
_RETURN_ADDRESS = _PAGE_BYTES - 4
_ARGUMENT_REGISTERS = (
    arm_const.UC_ARM_REG_R0,
    arm_const.UC_ARM_REG_R1,
    arm_const.UC_ARM_REG_R2,
    arm_const.UC_ARM_REG_R3,
)


class Emulator:
    def __init__(self, image: FirmwareImage, core: Core) -> None:
        self._entry = image.entry
        # With UC_MODE_MCLASS, unicorn would run a Cortex-M33 whatever model is requested.
        self._cpu = cpu = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB)
        cpu.ctl_set_cpu_model(getattr(arm_const, core.emulator_name))
        read_write = unicorn.UC_PROT_READ | unicorn.UC_PROT_WRITE
        for start, size, permissions in (
            (0, _PAGE_BYTES + image.flash_bytes, unicorn.UC_PROT_READ | unicorn.UC_PROT_EXEC),
            (RAM_START, image.static_ram_bytes, read_write),
            (_STACK_START, _STACK_BYTES, read_write),
            (SHARED_START, SHARED_BYTES, read_write),
        ):
            cpu.mem_map(start, (size // _PAGE_BYTES + 1) * _PAGE_BYTES, permissions)
        for segment in image.segments:
            cpu.mem_write(segment.address, segment.content)
        cpu.mem_write(_STACK_START, _STACK_FILL_BYTE * _STACK_BYTES)

    def write(self, address: int, content: bytes) -> None:
        self._cpu.mem_write(address, content)

    def read(self, address: int, size: int) -> bytes:
        return bytes(self._cpu.mem_read(address, size))

    def call(self, *arguments: int, timeout_s: int = 0) -> int:
        """Call the entry function and return R0. A timeout starts a thread, so the default is none."""
        cpu = self._cpu
        for register, value in zip(_ARGUMENT_REGISTERS, arguments, strict=False):
            cpu.reg_write(register, value)
        cpu.reg_write(arm_const.UC_ARM_REG_SP, _STACK_START + _STACK_BYTES)
        cpu.reg_write(arm_const.UC_ARM_REG_LR, _RETURN_ADDRESS | 1)
        try:
            cpu.emu_start(self._entry, _RETURN_ADDRESS, timeout_s * unicorn.UC_SECOND_SCALE)
        except unicorn.UcError as error:
            raise EthotagError(
                f"the emulated processor faulted: {error}",
                "Export the model again",
                code=ErrorCode.INFERENCE_FAILED,
            ) from error
        if timeout_s and cpu.reg_read(arm_const.UC_ARM_REG_PC) != _RETURN_ADDRESS:
            raise EthotagError(
                f"the emulated program ran for over {timeout_s} s",
                "Export the model again",
                code=ErrorCode.TIMEOUT,
            )
        return int(cpu.reg_read(arm_const.UC_ARM_REG_R0))

    @property
    def stack_bytes(self) -> int:
        """The stack's high-water mark over all calls."""
        return len(self.read(_STACK_START, _STACK_BYTES).lstrip(_STACK_FILL_BYTE))


class CountingEmulator(Emulator):
    """Counts instructions, including those that an IT block skips. It runs about fifty times slower."""

    def __init__(self, image: FirmwareImage, core: Core) -> None:
        super().__init__(image, core)
        self._blocks: list[tuple[int, int]] = []
        record_block = self._blocks.append
        self._cpu.hook_add(
            unicorn.UC_HOOK_BLOCK, lambda _cpu, address, size, _data: record_block((address, size))
        )

    def _count_block_instructions(self, address: int, size: int) -> int:
        code, count, offset = self.read(address, size), 0, 0
        while offset < size:
            offset += 4 if code[offset + 1] >= 0xE8 else 2  # The prefix of a 32-bit Thumb instruction
            count += 1
        return count

    def pop_instruction_count(self) -> int:
        """Return the number of instructions executed since the previous call."""
        execution_counts = Counter(self._blocks)
        self._blocks.clear()
        return sum(
            self._count_block_instructions(*block) * execution_count
            for block, execution_count in execution_counts.items()
        )
