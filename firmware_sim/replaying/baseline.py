"""Compares a candidate model's labels with a baseline model's, by time."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.inference.model import Model
from ethotag.firmware_sim.replaying.findings import (
    DIFFERENCES,
    DifferenceTable,
    FindingKind,
    tabulate_differences,
)
from ethotag.firmware_sim.replaying.window_table import WindowTable, get_true_labels
from ethotag.host.parsing.names import casefold_name, format_list
from ethotag.host.study.labels import NO_CLASS, Timeline
from ethotag.host.study.study import Study
from ethotag.host.study.windows import check_signals
from ethotag.models.evaluation.sensor_cost import pair_windows


class WindowOutcome(NamedTuple):
    """The labels of one compared window. `annotated_class` is None if it is not labelled."""

    baseline_label: str
    label: str
    annotated_class: str | None
    is_baseline_correct: bool
    is_correct: bool

    @property
    def is_changed(self) -> bool:
        return casefold_name(self.baseline_label) != casefold_name(self.label)


type OutcomeCounts = Counter[WindowOutcome]


@dataclass(frozen=True, kw_only=True)
class LabelChanges:
    """How the labels of a set of windows differ between the baseline and the candidate.

    Attributes:
        compared_windows: The candidate's windows whose midpoint is in a window of the baseline.
        changed_labels: Those whose label differs from that of the baseline's nearest window.
        labelled_windows: The compared windows for which both models' windows have one annotated class.
        baseline_accuracy: The baseline's accuracy on the labelled windows, or None if there are none.
        accuracy: The candidate's accuracy on the same windows.
        regressions: The labelled windows on which only the baseline is right.
        improvements: Those on which only the candidate is right.
    """

    compared_windows: int
    changed_labels: int
    labelled_windows: int
    baseline_accuracy: float | None
    accuracy: float | None
    regressions: int
    improvements: int


@dataclass(frozen=True, kw_only=True)
class BaselineComparison(LabelChanges):
    """The `LabelChanges` of a whole replay, and their breakdown.

    Attributes:
        compared_windows: As in `LabelChanges`, for all recordings.
        changed_labels: Likewise.
        labelled_windows: Likewise.
        baseline_accuracy: Likewise.
        accuracy: Likewise.
        regressions: Likewise.
        improvements: Likewise.
        by_class: The changes among the windows that the baseline gave each label.
        by_annotation: The changes among the windows annotated with each class. Its accuracies are recalls.
        by_animal: The changes for each animal.
        baseline_f1: The baseline's F1 score for each annotated class, on the labelled windows.
        f1: The candidate's.
        changes: For each baseline label, the number of windows that changed to each other label.
        trained_on: The replayed animals that were in the baseline's training data.
    """

    by_class: dict[str, LabelChanges]
    by_annotation: dict[str, LabelChanges]
    by_animal: dict[str, LabelChanges]
    baseline_f1: dict[str, float]
    f1: dict[str, float]
    changes: dict[str, dict[str, int]]
    trained_on: list[str]


@dataclass(frozen=True)
class LabelledWindows:
    """One model's windows of a recording, and the annotations in that model's classes."""

    label_names: tuple[str, ...]
    table: WindowTable
    timeline: Timeline


def check_baseline(baseline: Model, model: Model, study: Study) -> None:
    """Raise unless `baseline` shares a class with `model`, and can run on every recording."""
    if set(map(casefold_name, baseline.classes)).isdisjoint(map(casefold_name, model.classes)):
        raise EthotagError(
            f"the baseline's classes are {format_list(baseline.classes)}, and the model has none of them",
            "Give a `baseline` of the same behaviours",
            baseline.path,
            code=ErrorCode.MODEL_MISMATCH,
        )
    try:
        check_signals(study, baseline.spec)
    except EthotagError as error:
        cause, remedy = (
            f"the baseline cannot run on it: {error.cause}",
            "Use recordings that suit both models",
        )
        raise EthotagError(cause, remedy, error.path, code=error.code) from error


def compare_recording(
    baseline: LabelledWindows, candidate: LabelledWindows
) -> tuple[OutcomeCounts, dict[FindingKind, DifferenceTable]]:
    """Score each model in its own classes. It is wrong where only the other has the annotated class."""
    old, new = baseline.table, candidate.table
    old_s, new_s = (np.column_stack([table["start_s"], table["end_s"]]) for table in (old, new))
    old_indices = pair_windows(old_s, old["epoch"], new_s, new["epoch"])
    indices = np.flatnonzero(old_indices >= 0)
    old, new = old[old_indices[indices]], new[indices]
    old_truth, new_truth = get_true_labels(baseline.timeline, old), get_true_labels(candidate.timeline, new)
    has_old_class = (old_truth != NO_CLASS) & (get_true_labels(baseline.timeline, new) == old_truth)
    is_labelled = has_old_class | (new_truth != NO_CLASS) & (
        get_true_labels(candidate.timeline, old) == new_truth
    )
    is_old_correct = is_labelled & (old["label"] == old_truth)
    is_new_correct = is_labelled & (new["label"] == new_truth)

    # A window's annotated class is the baseline's, or else the candidate's.
    class_names = (None, *baseline.label_names, *candidate.label_names)
    class_indices = np.select(
        [has_old_class, is_labelled], [1 + old_truth, 1 + len(baseline.label_names) + new_truth]
    )
    shape = len(baseline.label_names), len(candidate.label_names), len(class_names), 2, 2
    keys = np.ravel_multi_index(
        (old["label"], new["label"], class_indices, is_old_correct, is_new_correct), shape
    )
    counts: OutcomeCounts = Counter()
    for key, count in zip(*np.unique_counts(keys), strict=True):
        old_label, new_label, class_index, *flags = np.unravel_index(key, shape)
        names = baseline.label_names[old_label], candidate.label_names[new_label], class_names[class_index]
        counts[WindowOutcome(*names, bool(flags[0]), bool(flags[1]))] += int(count)

    old_keys, new_keys = (
        np.array(list(map(casefold_name, side.label_names))) for side in (baseline, candidate)
    )
    is_changed = (old_keys[:, None] != new_keys)[old["label"], new["label"]]
    is_regression = is_old_correct & ~is_new_correct
    masks: dict[FindingKind, NDArray[np.bool_]] = {
        "regression": is_regression,
        "change": is_changed & ~is_regression,
    }
    return counts, {
        kind: tabulate_differences(
            new[mask], indices[mask], old["label"][mask], new["label"][mask], DIFFERENCES.index("label")
        )
        for kind, mask in masks.items()
    }


def _summarise_changes(counts: OutcomeCounts) -> LabelChanges:
    totals: Counter[str] = Counter()
    for outcome, count in counts.items():
        totals["changed"] += count * outcome.is_changed
        totals["labelled"] += count * (outcome.annotated_class is not None)
        totals["old_correct"] += count * outcome.is_baseline_correct
        totals["new_correct"] += count * outcome.is_correct
        totals["both_correct"] += count * (outcome.is_baseline_correct and outcome.is_correct)
    return LabelChanges(
        compared_windows=counts.total(),
        changed_labels=totals["changed"],
        labelled_windows=totals["labelled"],
        baseline_accuracy=totals["old_correct"] / totals["labelled"] if totals["labelled"] else None,
        accuracy=totals["new_correct"] / totals["labelled"] if totals["labelled"] else None,
        regressions=totals["old_correct"] - totals["both_correct"],
        improvements=totals["new_correct"] - totals["both_correct"],
    )


def _compute_f1_scores(counts: OutcomeCounts, is_baseline: bool) -> dict[str, float]:
    annotated_counts: Counter[str] = Counter()
    correct_counts: Counter[str] = Counter()
    predicted_counts: Counter[str] = Counter()
    for (baseline_label, label, annotated_class, is_baseline_correct, is_correct), count in counts.items():
        if annotated_class is not None:
            annotated_counts[annotated_class] += count
            correct_counts[annotated_class] += count * (is_baseline_correct if is_baseline else is_correct)
            predicted_counts[casefold_name(baseline_label if is_baseline else label)] += count
    return {
        name: 2
        * correct_counts[name]
        / (count + max(predicted_counts[casefold_name(name)], correct_counts[name]))
        for name, count in sorted(annotated_counts.items())
    }


def build_comparison(
    label_names: Iterable[str], counts_by_animal: Mapping[str, OutcomeCounts], trained_on: list[str]
) -> BaselineComparison:
    """`label_names` and `trained_on` are the baseline's."""
    counts: OutcomeCounts = sum(counts_by_animal.values(), Counter())
    counts_by_class: dict[str, OutcomeCounts] = {name: Counter() for name in label_names}
    changes: dict[str, Counter[str]] = {name: Counter() for name in counts_by_class}
    counts_by_annotation: defaultdict[str, OutcomeCounts] = defaultdict(Counter)
    for outcome, count in counts.items():
        counts_by_class[outcome.baseline_label][outcome] = count
        if outcome.annotated_class is not None:
            counts_by_annotation[outcome.annotated_class][outcome] = count
        if outcome.is_changed:
            changes[outcome.baseline_label][outcome.label] += count
    return BaselineComparison(
        **vars(_summarise_changes(counts)),
        by_class={name: _summarise_changes(part) for name, part in counts_by_class.items()},
        by_annotation={name: _summarise_changes(part) for name, part in sorted(counts_by_annotation.items())},
        by_animal={name: _summarise_changes(part) for name, part in counts_by_animal.items()},
        baseline_f1=_compute_f1_scores(counts, is_baseline=True),
        f1=_compute_f1_scores(counts, is_baseline=False),
        changes={name: dict(new_labels.most_common()) for name, new_labels in changes.items()},
        trained_on=trained_on,
    )
