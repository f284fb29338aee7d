"""The driver interface. A driver decodes bytes and yields commands, but does no I/O itself."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Hashable, Iterable
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto
from typing import Any, ClassVar, TypedDict

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.signals.samples import CHANNELS
from ethotag.host.devices.address import Address
from ethotag.host.timebase.timestamps import to_seconds

_MAX_LINE_BYTES = 1024

type SampleCounts = tuple[float, ...]
"""The raw value of each channel."""
type RawSample = tuple[float, SampleCounts]
"""A timestamp of the driver's `Stamp` kind, and the counts."""


@dataclass(frozen=True)
class Send:
    """A write request. Its result is the value that the driver next stores in ``replies[reply_key]``."""

    data: bytes
    reply_key: Hashable | None = None
    """None if no reply is expected."""
    characteristic: str = ""
    """The BLE characteristic to write to, by default `Gatt.write`."""
    attempts: int = 3
    optional: bool = False
    """Return None instead of raising when the device does not reply."""
    is_bulk_transfer: bool = False
    """Restart the reply timeout whenever bytes arrive."""
    timeout_s: float = 1.0
    """The reply timeout of each attempt."""


@dataclass(frozen=True)
class Read:
    """A request to read a BLE characteristic."""

    characteristic: str


@dataclass(frozen=True)
class Listen:
    """A request to receive for `duration_s` without sending."""

    duration_s: float


type CommandSequence[T] = Generator[Send | Read | Listen, Any, T]
"""A generator that yields requests, receives the result of each, and returns a `T`."""


@dataclass(frozen=True)
class Gatt:
    """The GATT service and characteristic UUIDs of a BLE device."""

    service: str
    notify: tuple[str, ...]
    write: str


class Stamp(Enum):
    """The kind of timestamp that a device sends with each sample."""

    NONE = auto()
    COUNTER = auto()
    UPTIME_MS = auto()
    TIME_OF_DAY_MS = auto()

    @property
    def is_device_time(self) -> bool:
        """Whether the timestamps are milliseconds from the device's clock."""
        return self in (Stamp.UPTIME_MS, Stamp.TIME_OF_DAY_MS)


class DeviceInfo(TypedDict, total=False):
    """What a device or its transport has reported. `clock_offset_s` is device time minus host time."""

    address: str
    name: str | None
    ble_address: str
    rssi_dbm: int | None
    model: str
    serial: str
    firmware: str
    measuring: bool
    battery_v: float
    battery_percent: int
    clock_offset_s: float
    sensor_rate_hz: float | None
    range_g: int
    gyro_range_dps: int


class StoredRecording(TypedDict):
    """A recording in a device's memory. `most_samples` is an upper bound on its sample count."""

    number: int
    start: str | None
    rate_hz: float | None
    most_samples: int


def get_host_time_s() -> float:
    """Return this computer's local time."""
    return to_seconds(datetime.now())


class Driver(ABC):
    """The protocol of one kind of device. An instance persists across reconnections.

    Subclasses implement `feed` and `allows`. Either `start` or `feed` must set `channels`,
    `units_per_count`, `rate_hz` and `stamp` before the first sample, unless the class does.

    Args:
        address: The parsed address of the device.

    Attributes:
        options: The address options that the driver accepts.
        gatt: The UUIDs of a BLE device, or None for a serial device.
        name_pattern: A regular expression that `scan` matches against BLE names or port descriptions.
        channels: The channel names, in sample order.
        units_per_count: For each channel, g or deg/s per count.
        counts_dtype: The NumPy type that holds the counts.
        rate_hz: The nominal sample rate, or None to measure it.
        min_rate_hz: The lowest rate to expect while `rate_hz` is None, which sets the inactivity timeout.
        stamp: The kind of timestamp in `samples`.
        stamp_modulus: The value at which a counter or uptime wraps to zero.
        required_rate_hz: The model's rate. A slower device is reconfigured, unless its address sets `rate`.
        started: Whether this driver started a measurement or changed a setting, which `stop` must undo.
        device_info: What the device has reported.
        damaged_frames: The number of frames discarded.
        samples: Decoded `(timestamp, counts)` pairs that the caller has not yet taken.
        replies: Decoded replies, by `Send.reply_key`.
        date_hint_s: A time within 12 hours of a download's first sample. Live samples use the host's clock.
        stop_reason: Why the device stopped sending samples, if it reported that.
    """

    options: ClassVar[tuple[str, ...]] = ()
    gatt: ClassVar[Gatt | None] = None
    name_pattern: ClassVar[str] = ""

    channels: tuple[str, ...] = CHANNELS
    units_per_count: tuple[float, ...]
    counts_dtype = "int16"
    rate_hz: float | None = None
    min_rate_hz = 1.0
    stamp = Stamp.NONE
    stamp_modulus: float = 1 << 16

    def __init__(self, address: Address) -> None:
        self.address = address
        self.required_rate_hz = 0.0
        self.started = False
        self.device_info: DeviceInfo = {}
        self.damaged_frames = 0
        self.reset()

    def reset(self) -> None:
        """Discard the decoder state of the previous connection."""
        self.samples: list[RawSample] = []
        self.replies: dict[Hashable, Any] = {}
        self.date_hint_s: float | None = None
        self.stop_reason = ""
        self._buffer = b""

    @abstractmethod
    def feed(self, data: bytes, characteristic: str = "") -> None:
        """Decode received bytes into `samples`, `replies` and `device_info`.

        Args:
            data: The next bytes. They may start or end within a frame.
            characteristic: The BLE characteristic that sent them, or "" for a serial device.

        Raises:
            EthotagError: If the data shows that the device cannot be used as addressed.
        """

    def flush(self) -> None:  # noqa: B027
        """Decode the buffered bytes without waiting for more."""

    @abstractmethod
    def allows(self, send: Send) -> bool:
        """Check a command against the allow-list. No other command reaches the device.

        Args:
            send: The write request.

        Returns:
            Whether the command may be sent.
        """

    def identify(self) -> CommandSequence[None]:
        """Fill `device_info`, and leave the device in its previous state.

        Yields:
            The requests to execute.
        """
        yield from ()

    def start(self) -> CommandSequence[None]:
        """Start a measurement and set `started`, or join a measurement that is running.

        Yields:
            The requests to execute.
        """
        yield from ()

    def poll(self) -> CommandSequence[None]:
        """Query the device. This runs once a minute while streaming.

        Yields:
            The requests to execute.
        """
        yield from ()

    def stop(self) -> CommandSequence[None]:
        """Stop the measurement and restore the settings. This runs only if `started` is set.

        Yields:
            The requests to execute.
        """
        yield from ()

    def set_clock(self) -> CommandSequence[None]:
        """Set the device's clock to the host's local time.

        Returns:
            The command sequence to run.

        Raises:
            EthotagError: If the driver does not support this.
        """
        raise self.address.make_error(
            ErrorCode.UNSUPPORTED_OPERATION, "setting the clock is not supported for this kind of device"
        )

    def list_stored(self) -> CommandSequence[list[StoredRecording]]:
        """List the recordings in the device's memory.

        Returns:
            A command sequence that returns the recordings.

        Raises:
            EthotagError: If the driver does not support this.
        """
        raise self._make_no_download_error()

    def download_recording(self, recording: StoredRecording) -> CommandSequence[None]:
        """Make the device send a stored recording, which arrives in `samples`.

        Args:
            recording: An item from `list_stored`.

        Returns:
            The command sequence to run.

        Raises:
            EthotagError: If the driver does not support this.
        """
        raise self._make_no_download_error()

    def _make_no_download_error(self) -> EthotagError:
        return self.address.make_error(
            ErrorCode.UNSUPPORTED_OPERATION,
            "this kind of device does not send stored recordings",
            "Copy them from its drive or memory card, if it has one",
        )

    def pop_samples(self) -> list[RawSample]:
        """Empty `samples`.

        Returns:
            The samples decoded since the previous call.
        """
        samples, self.samples = self.samples, []
        return samples

    def get_recording_metadata(self) -> dict[str, object]:
        """Describe the device for a stream log.

        Returns:
            The address, animal and axes, `device_info`, and how loss and sample times are determined.
        """
        return {
            "source": str(self.address),
            "animal": self.address.options.get("animal"),
            **({"axes": self.address.options["axes"]} if "axes" in self.address.options else {}),
            **self.device_info,
            "loss": "unknown" if self.stamp is Stamp.NONE else "shown as gaps",
            "times": "from the device" if self.stamp.is_device_time else "fitted",
        }

    def choose_rate_hz(
        self, requested_hz: float | None, current_hz: float, supported_hz: Iterable[float]
    ) -> float:
        """Choose the sample rate to configure.

        Args:
            requested_hz: The address's `rate` option.
            current_hz: The device's current rate.
            supported_hz: The rates that the device supports.

        Returns:
            `requested_hz` if given. Otherwise `current_hz`, or the lowest supported rate that reaches
            `required_rate_hz` if `current_hz` does not.
        """
        if requested_hz:
            return requested_hz
        if current_hz >= self.required_rate_hz:
            return current_hz
        sufficient_hz = (rate_hz for rate_hz in supported_hz if rate_hz >= self.required_rate_hz)
        return min(sufficient_hz, default=current_hz)

    def split_lines(self, data: bytes) -> list[bytes]:
        """Buffer the bytes of a text protocol.

        Args:
            data: The next bytes.

        Returns:
            The non-empty lines that `data` completes.
        """
        *lines, partial_line = (self._buffer + data).replace(b"\r", b"\n").split(b"\n")
        # "?" bounds the buffer, and makes the rest of an overlong line fail to parse.
        self._buffer = partial_line if len(partial_line) < _MAX_LINE_BYTES else b"?"
        return [line for line in lines if line]
