"""A simulated AX3, or an AX6 if the log has a gyro."""

from collections.abc import Sequence
from datetime import datetime, timedelta

import numpy as np

from ethotag.edge.signals.samples import GYRO
from ethotag.firmware_sim.devices.device import PlaybackSource, SimulatedDevice, to_counts
from ethotag.host.devices.ax3 import AX3_COUNTS_PER_G, PREVIEW_RATE_HZ
from ethotag.host.sensors.constants import AXIVITY_RATES_HZ

_CLOCK_OFFSET = timedelta(seconds=3.5)


class SimulatedAx3(SimulatedDevice):
    rate_hz = PREVIEW_RATE_HZ
    _units_per_count: tuple[float, ...]

    def __init__(self, source: PlaybackSource) -> None:
        super().__init__(source)
        signal = source.recording.signal
        rate_code = int(np.abs(AXIVITY_RATES_HZ - signal.rate_hz).argmin())  # Zero top bits mean 16 g.
        rate_reply = f"RATE={rate_code},{int(AXIVITY_RATES_HZ[rate_code])}"
        if set(GYRO) & set(signal.channels):
            self._units_per_count = (16 / 32768,) * 3 + (2000 / 32768,) * 3
            self._fixed_replies = {"ID": "ID=AX6,64,56,6000001,0", "RATE": f"{rate_reply},2000"}
        else:
            self._units_per_count = (1 / AX3_COUNTS_PER_G,) * 3
            self._fixed_replies = {"ID": "ID=CWA,17,50,30001,0", "RATE": rate_reply}

    def encode_sample(self, values: Sequence[float]) -> bytes:
        return f"{','.join(map(str, to_counts(values, self._units_per_count)))}\r\n".encode()

    def receive_bytes(self, data: bytes, characteristic: str) -> None:
        for line in self.split_commands(data.replace(b"\n", b""), b"\r"):
            command = line.decode("ascii", "replace").upper()
            self.is_streaming = command.startswith("STREAM")  # Any other line ends the preview.
            if command and not self.is_streaming:
                self.send_bytes(f"{self._get_reply(command)}\r\n".encode())

    def _get_reply(self, command: str) -> str:
        now = datetime.now() + _CLOCK_OFFSET
        replies = self._fixed_replies | {
            "TIME": f"$TIME={now:%Y/%m/%d,%H:%M:%S}",
            "SAMPLE 1": "$BATT=696,4078,mV,91,0",
            "SAMPLE 4": f"$TIME={now:%Y/%m/%d,%H:%M:%S}.{now.microsecond // 1000:03}",
        }
        return replies.get(command, f"ERROR: Unknown command: {command}")
