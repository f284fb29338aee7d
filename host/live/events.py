"""The events that a stream yields, and the status of each of its devices."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from ethotag.edge.errors import EthotagError
from ethotag.edge.postprocessing.novelty import round_up_novelty
from ethotag.edge.signals.samples import Chunk
from ethotag.host.uplink.events import Totals, UnknownPayload

if TYPE_CHECKING:
    from ethotag.edge.inference.model import Model
    from ethotag.edge.inference.runtime import Result

ConnectionState = Literal["connecting", "streaming", "reconnecting", "stopped"]


@dataclass(frozen=True)
class Samples:
    """New samples from a device.

    Attributes:
        device: The device's key in `Stream.status`.
        chunk: The samples, with their times and gaps.
    """

    device: str
    chunk: Chunk


@dataclass(frozen=True)
class Behaviour:
    """The classification of one window.

    Attributes:
        device: The device's key in `Stream.status`.
        animal: The address's `animal` option, or else the recording's file stem or the device name.
        result: The window's times, label, confidence and novelty.
        model: The model that classified it.
    """

    device: str
    animal: str
    result: Result
    model: Model

    @property
    def rounded_novelty(self) -> float | None:
        """The result's novelty as tables and messages show it: rounded up to 4 decimals."""
        return None if self.result.novelty is None else float(round_up_novelty(self.result.novelty))


@dataclass(frozen=True)
class StateChange:
    """A device connected, disconnected or failed to connect.

    Attributes:
        device: The device's key in `Stream.status`.
        state: "connecting", "streaming", "reconnecting" or "stopped".
        error: The failure that caused the change, if any.
    """

    device: str
    state: ConnectionState
    error: EthotagError | None = None


@dataclass(frozen=True)
class ModelFailure:
    """A model cannot classify a device. Samples continue, and labels resume after `Stream.use_model`.

    Attributes:
        device: The device's key in `Stream.status`.
        model: The model that failed.
        error: The cause.
    """

    device: str
    model: Model
    error: EthotagError


StreamEvent = Samples | Behaviour | StateChange | ModelFailure | Totals | UnknownPayload


@dataclass
class Status:
    """The current state of one device in a stream. None means unknown.

    Attributes:
        device: The device's name, which is unique within the stream.
        address: Its ``KIND:TARGET``.
        state: "connecting", "streaming", "reconnecting" or "stopped".
        channels: The channels that it sends.
        nominal_rate_hz: Its nominal sample rate.
        rate_hz: The samples received per second of host time, over the last few seconds.
        samples: The number of samples received.
        lost_samples: The number of samples lost. Unknown without timestamps or a counter.
        damaged_frames: The number of frames discarded.
        reconnections: The number of times that streaming resumed.
        battery_percent: The last reported charge.
        battery_v: The last reported voltage.
        rssi_dbm: The BLE signal strength when it connected.
        behaviour: The latest label.
        confidence: The confidence of that label.
        coverage: The fraction of the time that was classified.
        recording: The path of its recording.
        error: The message of its current error.
        novelty: The novelty of the latest window. Above 1, its label is ``unknown``.
        alarms: The current faults that make its labels wrong or absent.
        last_seen: The local time at which the latest sample arrived, in ISO 8601.
    """

    device: str
    address: str
    state: ConnectionState = "connecting"
    channels: tuple[str, ...] | None = None
    nominal_rate_hz: float | None = None
    rate_hz: float | None = None
    samples: int = 0
    lost_samples: int | None = None
    damaged_frames: int = 0
    reconnections: int = 0
    battery_percent: int | None = None
    battery_v: float | None = None
    rssi_dbm: int | None = None
    behaviour: str | None = None
    confidence: float | None = None
    coverage: float | None = None
    recording: str | None = None
    error: str | None = None
    novelty: float | None = None
    alarms: list[str] = field(default_factory=list)
    last_seen: str | None = None

    @property
    def loss(self) -> float | None:
        """The fraction of samples that were lost, or None if that is unknown."""
        if self.lost_samples is None:
            return None
        return self.lost_samples / max(self.samples + self.lost_samples, 1)
