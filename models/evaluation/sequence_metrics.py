"""Metrics of label sequences. `positions` is as in `models.data.sequences`, and is sorted."""

import numpy as np

from ethotag.edge.signals.samples import Ints
from ethotag.models.data.sequences import find_run_starts
from ethotag.models.evaluation.metrics import divide_or_none
from ethotag.models.evaluation.summary import BoutScores


def count_spurious_transitions(positions: Ints, truth: Ints, predicted: Ints) -> int:
    """Count changes of predicted label between adjacent windows that have the same true label."""
    return int(np.count_nonzero(find_run_starts(positions, predicted) & ~find_run_starts(positions, truth)))


def count_bouts(positions: Ints, truth: Ints, predicted: Ints, class_count: int) -> Ints:
    """Return ``[classes, 3]`` counts of true, predicted and matched bouts. Unknown windows form no bout.

    A true and a predicted bout of one class match if their intersection exceeds half of their union, so
    each has at most one match.
    """
    true_starts, predicted_starts = find_run_starts(positions, truth), find_run_starts(positions, predicted)
    intersection_rows = np.flatnonzero(true_starts | predicted_starts)
    intersections = np.diff(intersection_rows, append=len(truth))
    unions = -intersections
    for starts in (true_starts, predicted_starts):
        bout_indices = starts.cumsum() - 1
        unions = unions + np.bincount(bout_indices)[bout_indices[intersection_rows]]
    matched_rows = intersection_rows[(2 * intersections > unions) & (truth == predicted)[intersection_rows]]
    bout_labels = truth[true_starts], predicted[predicted_starts], truth[matched_rows]
    return np.column_stack(
        [np.bincount(labels, minlength=class_count)[:class_count] for labels in bout_labels]
    )


def summarize_bouts(counts: Ints) -> BoutScores:
    """Return the scores for one row of `count_bouts`, or for a sum of rows."""
    true_count, predicted_count, matched_count = counts.tolist()
    return BoutScores(
        true=true_count,
        predicted=predicted_count,
        matched=matched_count,
        precision=divide_or_none(matched_count, predicted_count),
        recall=divide_or_none(matched_count, true_count),
    )
