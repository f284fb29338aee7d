"""Converts the bout markers of a stream log to bouts."""

import math

import msgspec

from ethotag.host.timebase.bouts import Bout


class BoutStart(msgspec.Struct, frozen=True, tag="start"):
    """Ends the current bout at `time_s`, and starts one of `label` unless that is None."""

    time_s: float
    label: str | None


class BoutUndo(msgspec.Struct, frozen=True, tag="undo"):
    """Cancels the latest `BoutStart` that has not been cancelled."""


class BoutBuilder:
    """Receives a log's markers and sample times in file order."""

    def __init__(self) -> None:
        self._extents_s: dict[int, tuple[float, float]] = {}
        self._markers: list[tuple[int, BoutStart]] = []
        self._epoch = -1

    def add_samples(self, epoch: int, start_s: float, end_s: float) -> None:
        self._extents_s[epoch] = self._extents_s.get(epoch, (start_s,))[0], end_s
        self._epoch = epoch

    def add_marker(self, fields: object) -> None:
        marker = msgspec.convert(fields, BoutStart | BoutUndo)
        if isinstance(marker, BoutStart):
            self._markers.append((self._epoch, marker))
        else:
            del self._markers[-1:]

    def build_bouts(self) -> list[Bout]:
        """Clip each bout to the samples. It continues after a reconnection, and the last ends with the log.

        A marker's time is compared only within its own epoch, because the next one's clock may differ.
        """
        bouts = []
        ends = [*self._markers[1:], (math.inf, BoutStart(math.inf, None))]
        for (first_epoch, start), (last_epoch, end) in zip(self._markers, ends, strict=False):
            for epoch, (start_s, end_s) in self._extents_s.items():
                clipped_start_s = max(start_s, start.time_s) if epoch == first_epoch else start_s
                clipped_end_s = min(end_s, end.time_s) if epoch == last_epoch else end_s
                if start.label and first_epoch <= epoch <= last_epoch and clipped_start_s < clipped_end_s:
                    bouts.append(Bout(clipped_start_s, clipped_end_s, start.label, epoch))
        return bouts
