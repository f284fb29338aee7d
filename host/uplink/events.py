"""The stream events of collars that classify for themselves."""

from dataclasses import dataclass

from ethotag.host.uplink.tracker import Baseline, IntervalTotals


@dataclass(frozen=True)
class Totals:
    """A new payload from a ``beacon:`` or ``lorawan:`` collar.

    Attributes:
        device: The device's key in `Stream.status`.
        animal: The address's `animal` option, or else the device name.
        address: The collar's ``KIND:TARGET``.
        intervals: The time since its previous payload. Each has `start_s` and `end_s` in UTC, and either
            `seconds_by_label` or a `missing_reason`.
        baseline: The decoded `payload`, and its reception `time_s`.
    """

    device: str
    animal: str
    address: str
    intervals: tuple[IntervalTotals, ...]
    baseline: Baseline


@dataclass(frozen=True)
class UnknownPayload:
    """A payload that no known model decodes.

    Attributes:
        device: The device's key in `Stream.status`.
        animal: The address's `animal` option, or else the device name.
        time_s: Its reception time, in UTC seconds from 1970.
        content: Its bytes.
    """

    device: str
    animal: str
    time_s: float
    content: bytes
