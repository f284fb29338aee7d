"""One animal's time by day and hour, with its findings."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.signals.samples import Floats, Ints
from ethotag.host.report.analysis.findings import (
    DISTORTING_FAULTS,
    FindingKind,
    HealthFinding,
    merge_finding_intervals_s,
)
from ethotag.host.report.calendar import HOUR_S, HOURS_PER_DAY, Calendar, format_day
from ethotag.host.timebase.intervals import compute_cumulative_overlap_s

MIN_CLASSIFIED_FRACTION = 0.8
"""The fraction of a day or weighing period that must be classified for it to be evaluated."""

# The longest interval of uplink totals that gives hourly figures. It allows for late hourly uplinks.
_MAX_HOURLY_RESOLUTION_S = 1.1 * HOUR_S
_MAX_DISTORTED_S = HOUR_S
# Undated logs get consecutive report times from this origin, far before any real date.
UNDATED_ORIGIN_S = -4e9
_UNDATED_LIMIT_S = UNDATED_ORIGIN_S / 1.5
UNDATED_SPACING_S = 2 * HOUR_S


class UndatedLog(NamedTuple):
    """The first sample of an undated log, in report time and in the log's own time."""

    name: str
    report_start_s: float
    log_start_s: float


class ClassBouts(NamedTuple):
    """All bouts of one class."""

    starts_s: Floats
    ends_s: Floats
    labelled_s: Floats
    """The time in each bout that has this class, without the interruptions."""

    @property
    def durations_s(self) -> Floats:
        return self.ends_s - self.starts_s


class BoutStatistics(NamedTuple):
    bout_count: int
    median_s: float
    """NaN if there are no bouts."""


@dataclass(frozen=True, kw_only=True)
class AnimalSummary:
    """One animal's time. Arrays have a row for each of `days`, and a last row for any undated logs.

    Attributes:
        name: The animal's name.
        calendar: The calendar of the report.
        days: The days since 1970 of the dated rows.
        hour_edges_s: ``[rows, 25]`` hour boundaries. The undated row is divided into 24 equal parts.
        hourly_class_s: ``[rows, 24, classes]`` time counted in each class.
        hourly_unclassified_s: ``[rows, 24]`` recorded time that filled no complete window.
        hourly_unknown_s: ``[rows, 24]`` time that the model labelled unknown, unless the tag had fallen off.
        hourly_fallen_off_s: ``[rows, 24]`` time during which the tag had fallen off.
        hourly_recorded_s: ``[rows, 24]`` sum of classified, unclassified, unknown and fallen-off time.
        minute_codes: ``[days, 1440]`` the `LabelIntervals` code in the middle of each local minute. It is
            None for uplink totals.
        vedba_g: ``[rows]`` mean VeDBA while the tag was attached; NaN without samples.
        end_s: The end of the last recording.
        findings: Tag faults in time order, then unusual days.
        undated_logs: The logs of the undated row, in report time order.
        bout_statistics: One entry for each class, or none for uplink totals.
        hourly_resolution_s: ``[rows, 24]`` length of the longest interval of uplink totals in each hour.
            It is None for other inputs.
    """

    name: str
    calendar: Calendar
    days: Ints
    hour_edges_s: Floats
    hourly_class_s: Floats
    hourly_unclassified_s: Floats
    hourly_unknown_s: Floats
    hourly_fallen_off_s: Floats
    hourly_recorded_s: Floats
    minute_codes: NDArray[np.int16] | None
    vedba_g: Floats
    end_s: float
    findings: Sequence[HealthFinding]
    undated_logs: Sequence[UndatedLog]
    bout_statistics: Sequence[BoutStatistics]
    hourly_resolution_s: Floats | None = None

    @property
    def dated_rows(self) -> slice:
        return slice(len(self.days))

    @cached_property
    def dates(self) -> list[str]:
        """The ISO date of each row, empty for the undated row."""
        dates = list(map(format_day, self.days.tolist()))
        return [*dates, ""] if self.undated_logs else dates

    @cached_property
    def day_intervals_s(self) -> Floats:
        """``[days, 2]`` start and end of each dated row."""
        return self.hour_edges_s[self.dated_rows, ::HOURS_PER_DAY]

    @cached_property
    def counted_s(self) -> Floats:
        """``[rows, classes]`` time counted in each class."""
        return np.asarray(self.hourly_class_s.sum(axis=1))

    @property
    def hourly_label_s(self) -> Floats:
        """``[rows, 24, classes + 1]`` time counted in each class, and then as unknown."""
        return np.dstack([self.hourly_class_s, self.hourly_unknown_s])

    @property
    def resolved_hourly_label_s(self) -> Floats:
        """The dated rows of `hourly_label_s`, with 0 for hours that a long interval of totals overlaps."""
        label_s = self.hourly_label_s
        if self.hourly_resolution_s is not None:
            label_s[self.hourly_resolution_s > _MAX_HOURLY_RESOLUTION_S] = 0
        return label_s[self.dated_rows]

    @property
    def classified_rows(self) -> Ints:
        """The indices of the rows that have any classified time."""
        return np.flatnonzero(self.counted_s.any(axis=1))

    @cached_property
    def classified_fractions(self) -> Floats:
        """``[days]`` fraction of each dated row that is classified."""
        return np.asarray(self.counted_s[self.dated_rows].sum(axis=1) / np.ptp(self.day_intervals_s, axis=1))

    def find_distorted_days(self, kinds: Container[FindingKind] = DISTORTING_FAULTS) -> NDArray[np.bool_]:
        """Return a ``[days]`` mask of the days on which faults of `kinds` last for over an hour."""
        faults_s = merge_finding_intervals_s(self.findings, kinds)
        return (
            np.diff(compute_cumulative_overlap_s(faults_s, self.day_intervals_s)).ravel() > _MAX_DISTORTED_S
        )

    @cached_property
    def valid_day_rows(self) -> Ints:
        """The rows that per-day figures use: dated, mostly classified, and not distorted by a tag fault."""
        is_classified = self.classified_fractions >= MIN_CLASSIFIED_FRACTION
        return np.flatnonzero(is_classified & ~self.find_distorted_days())

    @property
    def hourly_missing_s(self) -> Floats:
        """``[days, 24]`` time that was not recorded."""
        return np.maximum(np.diff(self.hour_edges_s) - self.hourly_recorded_s, 0)[self.dated_rows]

    def find_rows(self, times_s: Floats) -> Ints:
        """Return the index of the row that contains each report time."""
        day_starts_s, _ = self.day_intervals_s.T
        day_indices: Ints = day_starts_s.searchsorted(times_s, "right") - 1
        return np.where(times_s < _UNDATED_LIMIT_S, len(self.days), day_indices)

    def format_times(self, times_s: Floats, unit: str = "ms") -> Sequence[str | float]:
        """Return each report time as a local date-time, or as seconds in its undated log."""
        log_indices = self._find_log_indices(times_s)
        is_undated = log_indices >= 0
        cells: list[str | float] = [*self.calendar.format_times(np.where(is_undated, 0, times_s), unit)]
        offsets_s = np.array([log.log_start_s - log.report_start_s for log in self.undated_logs])
        log_times_s = (times_s[is_undated] + offsets_s[log_indices[is_undated]]).round(
            3 if unit == "ms" else 0
        )
        for index, time_s in zip(np.flatnonzero(is_undated).tolist(), log_times_s.tolist(), strict=True):
            cells[index] = time_s
        return cells

    def find_log_names(self, times_s: Floats) -> list[str]:
        """Return the name of the undated log that contains each report time, or "" for a dated time."""
        log_indices = self._find_log_indices(times_s).tolist()
        return [self.undated_logs[index].name if index >= 0 else "" for index in log_indices]

    def _find_log_indices(self, times_s: Floats) -> Ints:
        """Return indices into `undated_logs`, or -1 for a dated time."""
        starts_s = np.array([log.report_start_s for log in self.undated_logs])
        indices = starts_s.searchsorted(times_s + UNDATED_SPACING_S / 2) - 1
        return np.where(self.find_rows(times_s) == len(self.days), indices, -1)
