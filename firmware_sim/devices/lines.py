"""A simulated custom collar. After ``go``, each line has a 16-bit counter and the log's channels."""

from collections.abc import Sequence
from typing import ClassVar

from ethotag.edge.signals.samples import CHANNELS
from ethotag.firmware_sim.devices.device import PlaybackSource, SimulatedDevice
from ethotag.host.devices.lines import NUS_NOTIFY, NUS_SERVICE, NUS_WRITE


class SimulatedLines(SimulatedDevice):
    def __init__(self, source: PlaybackSource) -> None:
        super().__init__(source)
        signal = source.recording.signal
        self.rate_hz = signal.rate_hz
        self._channel_indices = [CHANNELS.index(name) for name in signal.channels]
        self.address_options = (
            f",columns=n,{','.join(signal.channels)},rate={self.rate_hz:.10g},start=go,stop=halt"
        )

    def encode_sample(self, values: Sequence[float]) -> bytes:
        fields = ",".join(f"{values[index]:.6f}" for index in self._channel_indices)
        return f"{self.sample_number & 0xFFFF},{fields}\r\n".encode()

    def receive_bytes(self, data: bytes, characteristic: str) -> None:
        for line in self.split_commands(data, b"\n"):
            command = line.strip()
            if command in (b"go", b"halt"):
                self.is_streaming = command == b"go"


class SimulatedNus(SimulatedLines):
    advertised_name = "collar-1"
    service_uuid, data_characteristic = NUS_SERVICE, NUS_NOTIFY
    characteristic_flags: ClassVar = {NUS_NOTIFY: ["notify"], NUS_WRITE: ["write", "write-without-response"]}
    max_notification_bytes = 20
