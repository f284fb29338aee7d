"""The device side of a protocol. Like a driver, it does no I/O."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar

import numpy as np

from ethotag.edge.signals.resampling import RATE_TOLERANCE
from ethotag.edge.signals.samples import CHANNELS, INT16_MAX
from ethotag.host.logs.recording import Recording

_BATCH_ROWS = 1024
_MAX_COMMAND_BYTES = 128


class PlaybackSource:
    """Plays a log's samples without its gaps, in g and deg/s. A channel that the log lacks is zero."""

    def __init__(self, recording: Recording, loop: bool = False) -> None:
        self.recording = recording
        self._rows = self._iter_rows(loop)
        self._current_row: list[float] | None = None
        self._rows_to_advance = 1.0

    def _iter_rows(self, loop: bool) -> Iterator[list[float]]:
        while True:
            for chunk in self.recording.chunks():
                column_indices = [CHANNELS.index(name) for name in chunk.signal.channels]
                for start in range(0, len(chunk), _BATCH_ROWS):
                    values = chunk.slice_rows(start, start + _BATCH_ROWS).values()
                    rows = np.zeros((len(values), len(CHANNELS)))
                    rows[:, column_indices] = values
                    yield from rows.tolist()
            if not loop:
                return

    def get_rows_per_sample(self, rate_hz: float) -> float:
        """Return the number of log rows that one sample at `rate_hz` advances by."""
        rate_ratio = self.recording.signal.rate_hz / rate_hz
        return 1.0 if abs(rate_ratio - 1) <= RATE_TOLERANCE else rate_ratio

    def read_sample(self, rate_hz: float) -> list[float] | None:
        """Return the next sample at `rate_hz` by zero-order hold, or None at the end of the log."""
        while self._rows_to_advance >= 1 - 1e-9:
            self._current_row = next(self._rows, None)
            self._rows_to_advance -= 1
        self._rows_to_advance += self.get_rows_per_sample(rate_hz)
        return self._current_row


class SimulatedDevice(ABC):
    """A sensor's firmware.

    Attributes:
        advertised_name: The BLE name.
        service_uuid: The BLE service, or "" for a serial device.
        characteristic_flags: The BlueZ flags of each BLE characteristic.
        data_characteristic: The BLE characteristic that carries samples and replies.
        max_notification_bytes: Longer BLE notifications are split.
        on_output: Receives the bytes that the device sends, and their characteristic.
        is_bulk_transfer: Whether to send samples as fast as the port accepts them.
        sample_number: The number of the next sample. Lost samples count too.
        received_commands: Every command received.
        address_options: The options that the device's address needs, each with its leading comma.
    """

    advertised_name: ClassVar[str] = ""
    service_uuid: ClassVar[str] = ""
    characteristic_flags: ClassVar[dict[str, list[str]]] = {}
    data_characteristic: ClassVar[str] = ""
    max_notification_bytes: ClassVar[int] = 244

    rate_hz: float

    def __init__(self, source: PlaybackSource) -> None:
        self.source = source
        self.on_output: Callable[[bytes, str], None] = lambda data, characteristic: None
        self.is_streaming = False
        self.is_bulk_transfer = False
        self.sample_number = 0
        self.received_commands: list[bytes] = []
        self.address_options = ""
        self._buffer = b""

    @abstractmethod
    def receive_bytes(self, data: bytes, characteristic: str) -> None:
        """Process bytes from the host."""

    @abstractmethod
    def encode_sample(self, values: Sequence[float]) -> bytes:
        """Return the frame for sample `sample_number`, given its six `values` in g and deg/s."""

    def start(self) -> None:
        self.is_streaming = True

    def send_bytes(self, data: bytes) -> None:
        self.on_output(data, self.data_characteristic)

    def read_characteristic(self, uuid: str) -> bytes:
        return b""

    def handle_subscription(self, uuid: str) -> None:  # noqa: B027
        """Called when the host enables notifications for `uuid`."""

    def send_status(self) -> None:  # noqa: B027
        """Called once a second while streaming."""

    def handle_end_of_source(self) -> None:
        self.is_streaming = False

    def split_commands(self, data: bytes, terminator: bytes) -> list[bytes]:
        """Buffer the bytes of a text protocol, and return the commands that `data` completes."""
        *commands, partial_command = (self._buffer + data).split(terminator)
        self._buffer = partial_command[:_MAX_COMMAND_BYTES]
        self.received_commands += commands
        return commands


def to_counts(
    values: Sequence[float], units_per_count: Sequence[float], max_count: int = INT16_MAX
) -> list[int]:
    """Quantize one value for each item of `units_per_count`, saturating as a sensor does."""
    counts = [round(value / unit) for value, unit in zip(values, units_per_count, strict=False)]
    if max(map(abs, counts)) <= max_count:
        return counts
    return [max(-max_count - 1, min(max_count, count)) for count in counts]
