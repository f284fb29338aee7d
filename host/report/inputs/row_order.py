"""Restores the time order of predictions that a spreadsheet or script has sorted by another column."""

import numpy as np

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.signals.samples import Floats
from ethotag.edge.signals.windowing import WindowSpec
from ethotag.host.timebase.label_intervals import find_window_runs

# Seconds from the start of an undated log stay far below this, and dates after 1973 are above it.
MIN_DATED_TIME_S = 1e8
_HOP_TOLERANCE_FRACTION = 0.25
# Logs that are listed out of time order also displace a few rows.
_MAX_DISPLACED_ROWS = 100


def has_backward_step(runs: Floats) -> bool:
    """Return whether any of `runs` starts before the previous one ends."""
    return bool((runs[1:, 0] < runs[:-1, 1]).any())


def restore_time_order(windows: Floats, spec: WindowSpec) -> Floats:
    """Sort one tag's rows of start, end and class, unless they cover some time twice.

    In that case only the row order separates the logs, so it is kept.

    Raises:
        EthotagError: Some time is covered twice, and the rows are not in the order of their logs.
    """
    hop_s = spec.hop_samples / spec.rate_hz
    tolerance_s = _HOP_TOLERANCE_FRACTION * hop_s
    sorted_windows = windows[np.argsort(windows[:, 0], kind="stable")]
    overlaps_s = sorted_windows[:-1, 1] - sorted_windows[1:, 0]
    if (overlaps_s <= spec.window_s - hop_s + tolerance_s).all():
        return sorted_windows

    # A row is displaced if its next window exists, but is not the next row. Undated logs all start at zero.
    dated_windows = windows[windows[:, 0] >= MIN_DATED_TIME_S]
    expected_starts_s = dated_windows[:-1, 0] + hop_s
    first_rows, end_rows = sorted_windows[:, 0].searchsorted(
        [expected_starts_s - tolerance_s, expected_starts_s + tolerance_s]
    )
    is_displaced = (end_rows > first_rows) & (np.abs(dated_windows[1:, 0] - expected_starts_s) > tolerance_s)
    if is_displaced.sum() > max(_MAX_DISPLACED_ROWS, len(find_window_runs(dated_windows, spec)) / 2):
        raise EthotagError(
            "the rows are not in time order, and cannot be sorted because some times occur twice",
            "Give the file as it was written, or report on the logs",
            code=ErrorCode.INVALID_TIMESTAMP,
        )
    return windows
