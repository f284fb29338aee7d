"""The uplink encoder in the firmware of an emulated tag."""

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.firmware_sim.cortex_m.emulator import SHARED_START, Emulator

# These must match tag_uplink.h.
_BOOT_COMMAND, _GET_ADDRESS_COMMAND, _GET_BYTES_COMMAND = 16, 19, 20
_ENCODE_COMMAND_BY_FORM = {"ble": 17, "lorawan": 18}
SIMULATED_BATTERY_MV = 3600


class EmulatedUplink:
    """Calls the encoder in the running firmware. The firmware counts every window that it classifies."""

    def __init__(self) -> None:
        self._emulator: Emulator | None = None
        self._boot_count = 0

    def attach_emulator(self, emulator: Emulator) -> None:
        """Switch to `emulator`, copying the encoder's state from the previous one or else initialising it."""
        previous, self._emulator = self._emulator, emulator
        size = emulator.call(_GET_BYTES_COMMAND)
        if previous and size:
            state = previous.read(previous.call(_GET_ADDRESS_COMMAND), size)
            emulator.write(emulator.call(_GET_ADDRESS_COMMAND), state)
        else:
            emulator.call(_BOOT_COMMAND, 0, self._boot_count)

    def simulate_boot(self) -> None:
        """Clear the counters, and increment the boot count."""
        self._boot_count += 1
        if self._emulator:
            self._emulator.call(_BOOT_COMMAND, 0, self._boot_count)

    def encode_payload(self, form: str) -> bytes:
        """Call this only after the tag has received samples."""
        assert self._emulator
        size = self._emulator.call(_ENCODE_COMMAND_BY_FORM[form], 0, SIMULATED_BATTERY_MV, SHARED_START)
        if not size:
            raise EthotagError(
                f"the exported C has no {form} uplink encoder",
                "Export the model again",
                code=ErrorCode.UNSUPPORTED_OPERATION,
            )
        return self._emulator.read(SHARED_START, size)
