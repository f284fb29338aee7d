"""Maps labels to classes, and resolves bouts into at most one class at each time."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from ethotag.edge.signals.samples import Floats, Ints
from ethotag.host.jobs.diagnostics import emit_warning
from ethotag.host.parsing.names import casefold_name, normalize_name
from ethotag.host.timebase.bouts import Bout
from ethotag.host.timebase.intervals import MERGE_TOLERANCE_S, merge_intervals
from ethotag.host.timebase.label_intervals import MISSING, LabelIntervals, find_conflicts_s, merge_by_priority

NO_CLASS = -1
# A bout starts at a sample's timestamp, which another code path may round differently.
_ROUNDING_TOLERANCE_S = 1e-5

type _IntervalsByClass = dict[int, list[tuple[float, float]]]


def group_spellings(labels: Iterable[str]) -> list[list[str]]:
    """Group `labels` that differ only in letter case, sorted, and warn about each group of several."""
    spellings_by_key: defaultdict[str, list[str]] = defaultdict(list)
    for label in sorted({normalize_name(label) for label in labels} - {""}):
        spellings_by_key[casefold_name(label)].append(label)
    for spellings in spellings_by_key.values():
        if len(spellings) > 1:
            message = f"{' and '.join(spellings)} are merged into one label. An ethogram can separate them."
            emit_warning("merged_label_spellings", message)
    return [spellings_by_key[key] for key in sorted(spellings_by_key)]


@dataclass(frozen=True)
class Ethogram:
    """A mapping from classes to the labels that each covers. Other labels are ignored.

    Attributes:
        name: The name of the ethogram in the study file.
        labels: The labels of each class, in class order.
    """

    name: str
    labels: Mapping[str, Sequence[str]]

    @classmethod
    def from_labels(cls, labels: Iterable[str]) -> Ethogram:
        """Create an ethogram with one class for each label.

        Args:
            labels: The labels. Spellings that differ only in letter case share a class.

        Returns:
            An ethogram named ``labels``, with its classes sorted.
        """
        return cls("labels", {spellings[0]: spellings for spellings in group_spellings(labels)})

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names, in order."""
        return tuple(self.labels)

    def get_class_index(self, label: str) -> int:
        """Look up the class of a label.

        Args:
            label: Letter case matters only between spellings that are in different classes.

        Returns:
            The index into `classes`, or -1 if no class covers `label`.
        """
        casefolded_index = self._index_by_casefolded_label.get(casefold_name(label), NO_CLASS)
        return self._index_by_label.get(normalize_name(label), casefolded_index)

    @cached_property
    def _index_by_label(self) -> dict[str, int]:
        return {
            normalize_name(label): class_index
            for class_index, labels in enumerate(self.labels.values())
            for label in labels
        }

    @cached_property
    def _index_by_casefolded_label(self) -> dict[str, int]:
        index_by_key: dict[str, int] = {}
        for label, class_index in self._index_by_label.items():
            key = casefold_name(label)
            if index_by_key.setdefault(key, class_index) != class_index:
                index_by_key[key] = NO_CLASS
        return index_by_key


@dataclass(frozen=True)
class Timeline:
    """The class at each time of one recording, in logger time.

    Attributes:
        runs: The intervals of each epoch that has any, with class indices as codes.
        overlap_s: The seconds excluded because different classes overlap.
    """

    runs: dict[int, LabelIntervals] = field(default_factory=dict)
    overlap_s: float = 0.0

    @classmethod
    def from_bouts(
        cls,
        bouts: Iterable[Bout],
        ethogram: Ethogram,
        min_bout_s: float = 0,
        hours_s: Floats | None = None,
        overriding: Iterable[Bout] = (),
    ) -> Timeline:
        """Resolve `bouts` into classes, within the intervals `hours_s` if those are given.

        The `overriding` bouts take precedence over `bouts`, and `min_bout_s` does not apply to them.
        """
        regular_by_epoch = _group_by_epoch_and_class(bouts, ethogram)
        overriding_by_epoch = _group_by_epoch_and_class(overriding, ethogram)
        runs_by_epoch = {}
        overlap_s = 0.0
        for epoch in sorted({*regular_by_epoch, *overriding_by_epoch}):
            runs, conflicts = _resolve_classes(
                regular_by_epoch[epoch], overriding_by_epoch[epoch], min_bout_s
            )
            if hours_s is not None:
                merged_hours_s = merge_intervals(hours_s)
                runs = runs.intersect_intervals(merged_hours_s)
                conflicts = conflicts.intersect_intervals(merged_hours_s)
            overlap_s += float(conflicts.get_lengths_s().sum())
            if len(runs.codes):
                runs_by_epoch[epoch] = runs
        return cls(runs_by_epoch, overlap_s)

    def get_window_classes(self, first_s: ArrayLike, last_s: ArrayLike, epoch: ArrayLike) -> Ints:
        """Return the class that covers each window from its first sample to its last, or `NO_CLASS`."""
        first_times_s, last_times_s, epochs = np.broadcast_arrays(first_s, last_s, epoch)
        classes = np.full(first_times_s.shape, NO_CLASS, np.int64)
        for epoch_number in self.runs.keys() & np.unique(epochs).tolist():
            runs = self.runs[epoch_number]
            in_epoch = epochs == epoch_number
            rows = runs.starts_s.searchsorted(first_times_s[in_epoch] + _ROUNDING_TOLERANCE_S, "right") - 1
            is_covered = (rows >= 0) & (last_times_s[in_epoch] + _ROUNDING_TOLERANCE_S < runs.ends_s[rows])
            classes[in_epoch] = np.where(is_covered, runs.codes[rows], NO_CLASS)
        return classes

    def bout_lengths_s(self) -> Floats:
        """Return the length of every bout, in order of epoch and time."""
        return np.concatenate([np.empty(0), *(runs.get_lengths_s() for runs in self.runs.values())])

    def sum_class_durations_s(self, class_count: int, segments_s_by_epoch: Mapping[int, Floats]) -> Floats:
        """Return the seconds of each class within the recorded intervals `segments_s_by_epoch`."""
        totals_s = np.zeros(class_count)
        for epoch in self.runs.keys() & segments_s_by_epoch.keys():
            runs = self.runs[epoch].intersect_intervals(segments_s_by_epoch[epoch])
            totals_s += np.bincount(runs.codes, runs.get_lengths_s(), class_count)
        return totals_s


def _group_by_epoch_and_class(
    bouts: Iterable[Bout], ethogram: Ethogram
) -> defaultdict[int, _IntervalsByClass]:
    by_label: defaultdict[tuple[int, str], list[tuple[float, float]]] = defaultdict(list)
    for bout in bouts:
        by_label[bout.epoch or 0, bout.label].append((bout.start_s, bout.end_s))
    by_epoch: defaultdict[int, _IntervalsByClass] = defaultdict(dict)
    for (epoch, label), intervals_s in by_label.items():
        class_index = ethogram.get_class_index(label)
        if class_index != NO_CLASS:
            by_epoch[epoch].setdefault(class_index, []).extend(intervals_s)
    return by_epoch


def _resolve_classes(
    regular: _IntervalsByClass, overriding: _IntervalsByClass, min_bout_s: float
) -> tuple[LabelIntervals, LabelIntervals]:
    """Return the intervals that have exactly one class, and the conflicts that no override resolves."""
    merged_s_by_class = {index: merge_intervals(intervals_s) for index, intervals_s in regular.items()}
    # A bout shorter than `min_bout_s` still conflicts with the classes that it overlaps.
    conflicts_s = find_conflicts_s(merged_s_by_class)
    conflicts = LabelIntervals.from_intervals(conflicts_s, 0)
    layers = []
    for class_index, intervals_s in reversed(overriding.items()):
        merged_s = merge_intervals(intervals_s)
        layers.append(LabelIntervals.from_intervals(merged_s, class_index))
        conflicts = conflicts.subtract_intervals(merged_s)
    layers.append(LabelIntervals.from_intervals(conflicts_s, MISSING))
    for class_index, merged_s in merged_s_by_class.items():
        is_long_enough = merged_s[:, 1] - merged_s[:, 0] >= min_bout_s - MERGE_TOLERANCE_S
        layers.append(LabelIntervals.from_intervals(merged_s[is_long_enough], class_index))
    return merge_by_priority(layers), conflicts
