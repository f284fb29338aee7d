"""Detects duplicate rows, such as those from a retransmission or a table join."""

import numpy as np

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.signals.samples import Ints
from ethotag.host.logs.rows.batch import RowBatch
from ethotag.host.logs.settings import format_setting_hint

_MAX_TESTED_ROWS = 4000
_MIN_CANDIDATE_ROWS = 5
_MIN_EXPECTED_CHANGES = 20


def find_duplicate_rows(rows: RowBatch) -> Ints:
    """Return the indices of rows whose timestamp, values and label equal the previous row's."""
    if rows.timestamps is None:
        return np.empty(0, np.int64)
    indices = np.flatnonzero(rows.timestamps[1:] == rows.timestamps[:-1]) + 1
    indices = indices[(rows.values[indices] == rows.values[indices - 1]).all(axis=1)]
    if rows.labels is not None:
        indices = indices[rows.labels[indices] == rows.labels[indices - 1]]
    return np.asarray(indices)


def has_duplicate_rows(rows: RowBatch) -> bool:
    """Return whether rows with equal timestamps come in identical pairs or triples.

    A stationary sensor also repeats values, but its changes are equally likely at every row. In a duplicated
    file the values change only at the first row of each pair or triple.
    """
    rows = rows[:_MAX_TESTED_ROWS]
    if rows.timestamps is None:
        return False
    indices = np.arange(1, len(rows))
    run_starts = np.maximum.accumulate(np.where(rows.timestamps[1:] != rows.timestamps[:-1], indices, 0))
    has_changed = (rows.values[1:] != rows.values[:-1]).any(axis=1)
    for repeat_count in (2, 3):
        is_candidate = (indices - run_starts) % repeat_count > 0
        candidate_count = int(np.count_nonzero(is_candidate))
        if candidate_count < _MIN_CANDIDATE_ROWS or is_candidate.all():
            continue
        expected_changes = candidate_count * has_changed[~is_candidate].mean()
        is_significant = expected_changes >= min(candidate_count, _MIN_EXPECTED_CHANGES)
        if is_significant and has_changed[is_candidate].sum() <= expected_changes / 20:
            return True
    return False


def make_duplicate_rows_error() -> EthotagError:
    """Return the error for duplicates that are indistinguishable from equal samples with one timestamp."""
    return EthotagError(
        "rows are duplicated, with equal timestamps and values, which would inflate the rate",
        f"Export the file again without duplicates. "
        f"If each row is a sample, give {format_setting_hint('rate_hz', 'HZ')}",
        code=ErrorCode.AMBIGUOUS_INPUT,
    )
