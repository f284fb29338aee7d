"""Cross-compiles C with the clang in the ziglang package."""

import io
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.jobs.progress import start_task

RAM_START = 0x2000_0000
_PACKAGE_BY_MODULE = {"ziglang": "ziglang", "unicorn": "unicorn", "elftools": "pyelftools"}


@dataclass(frozen=True)
class Core:
    compiler_name: str
    emulator_name: str
    clock_mhz: float
    """A typical clock rate for this core."""


# The M0 and M0+ have the same instruction set.
CORES = {
    "cortex-m4": Core("cortex_m4", "UC_CPU_ARM_CORTEX_M4", 64),
    "cortex-m0plus": Core("cortex_m0plus", "UC_CPU_ARM_CORTEX_M0", 48),
}


@dataclass(frozen=True)
class ElfSegment:
    address: int
    content: bytes
    memory_bytes: int


@dataclass(frozen=True)
class FirmwareImage:
    """A linked program, with every library routine that it needs."""

    entry: int
    segments: list[ElfSegment]

    @classmethod
    def from_elf(cls, elf: bytes) -> FirmwareImage:
        from elftools.elf.elffile import ELFFile

        elf_file = ELFFile(io.BytesIO(elf))
        segments = [
            ElfSegment(segment["p_vaddr"], segment.data(), segment["p_memsz"])
            for segment in elf_file.iter_segments("PT_LOAD")
            if segment["p_offset"]  # The segment at offset 0 contains the ELF headers.
        ]
        return cls(elf_file["e_entry"], segments)

    @property
    def flash_bytes(self) -> int:
        return sum(len(segment.content) for segment in self.segments)

    @property
    def static_ram_bytes(self) -> int:
        return sum(segment.memory_bytes for segment in self.segments if segment.address >= RAM_START)


def require_tools() -> None:
    """Raise unless the packages of the ``mcu`` extra are installed."""
    missing = [package for module, package in _PACKAGE_BY_MODULE.items() if find_spec(module) is None]
    if missing:
        raise EthotagError(
            f"an emulated Cortex-M needs {' and '.join(missing)}",
            f"Run `pip install {' '.join(_PACKAGE_BY_MODULE.values())}`",
            code=ErrorCode.MISSING_DEPENDENCY,
        )


def build_image(sources: Mapping[str, bytes], core: Core, flags: Sequence[str] = ()) -> FirmwareImage:
    """Compile the ``.c`` files in `sources`, optimised for size. The entry point is ``entry``."""
    command = [sys.executable, "-m", "ziglang", "cc", "-target", "thumb-freestanding-eabi"]
    command += [f"-mcpu={core.compiler_name}", "-std=c99", "-Os", "-ffunction-sections", "-fdata-sections"]
    # zig ignores a linker script's ENTRY.
    command += ["-fomit-frame-pointer", "-Wl,--gc-sections", "-Wl,-e,entry", "-Wl,-T,image.ld", *flags]
    command += [*(name for name in sources if name.endswith(".c")), "-o", "image.elf"]
    with tempfile.TemporaryDirectory() as directory, start_task("Compiling", None):
        for name, content in {**sources, "image.ld": (files(__package__) / "image.ld").read_bytes()}.items():
            Path(directory, name).write_bytes(content)
        process = subprocess.run(command, cwd=directory, capture_output=True, text=True, errors="replace")
        if process.returncode:
            lines = process.stderr.strip().splitlines() or ["no reason given"]
            reason = next((line for line in lines if "error" in line), lines[-1])
            raise EthotagError(
                f"the C does not build: {reason[:300]}",
                "Export the model again",
                code=ErrorCode.INVALID_INPUT,
            )
        return FirmwareImage.from_elf(Path(directory, "image.elf").read_bytes())
