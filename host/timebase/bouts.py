"""A labelled time interval."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Bout:
    """`label` applies to the half-open interval from `start_s` to `end_s`.

    A bout from a log's label column has the `epoch` of its rows, because timestamps repeat after a clock
    reset. For a bout from an annotation file, `epoch` is None.
    """

    start_s: float
    end_s: float
    label: str
    epoch: int | None = None
