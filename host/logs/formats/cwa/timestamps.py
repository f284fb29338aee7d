"""Computes the time of every sample in a range of .cwa sectors.

Each sector anchors one sample to a clock reading. Within a segment, times are interpolated linearly between
anchors, and both ends are extrapolated at the rate of the nearby anchors. A sector's times depend only on the
`CONTEXT_SECTORS` on each side, so blocks of a file can be processed independently.
"""

from dataclasses import dataclass

import numpy as np

from ethotag.edge.signals.samples import Clock, Floats, Ints
from ethotag.host.logs.formats.cwa.sectors import BoolArray, Sectors

CONTEXT_SECTORS = 128
_RATE_SECTORS = 48  # the rate at a segment's end is measured over this many
_MAX_NEIGHBOUR_SECTORS = 16  # maximum distance at which one sector's time is inferred from another's
RATE_TOLERANCE = 0.08  # real sensors run a few percent off their nominal rate
_JITTER_S, _JITTER_SAMPLES = 0.05, 3


@dataclass(frozen=True)
class SectorTimeline:
    """The sectors whose sample times are known. Row indices count their samples."""

    sectors: Sectors
    first_rows: Ints
    """The first row of each sector, followed by the total row count."""
    starts: Ints
    """The first sector of each segment."""
    start_rates_hz: Floats
    clock: Clock


def build_timeline(sectors: Sectors) -> SectorTimeline | None:
    """Split `sectors` into continuous segments and fit their clock. Return None if no sector has a time."""
    if np.isnan(sectors.time_s).all():
        return None
    segment_ids = _assign_segment_ids(sectors)
    if segment_ids.min() < 0:
        sectors, segment_ids = sectors[segment_ids >= 0], segment_ids[segment_ids >= 0]
    first_rows = np.concatenate([[0], np.cumsum(sectors.samples)])
    starts = np.concatenate([[0], np.flatnonzero(segment_ids[1:] != segment_ids[:-1]) + 1])
    stops = np.append(starts[1:], len(sectors))

    anchors = _Anchors(sectors, segment_ids, first_rows)
    start_rows, last_rows = first_rows[starts], first_rows[stops] - 1
    first, last = (
        np.searchsorted(anchors.sector_indices, starts),
        np.searchsorted(anchors.sector_indices, stops) - 1,
    )
    near_first = np.searchsorted(anchors.sector_indices, starts + _RATE_SECTORS).clip(first, last)
    near_last = np.searchsorted(anchors.sector_indices, stops - _RATE_SECTORS).clip(first, last)
    start_rates_hz = anchors.measure_rate_hz(first, near_first)
    start_times_s = anchors.interpolate_times_s(start_rows, first, last, start_rates_hz)
    last_times_s = anchors.interpolate_times_s(
        last_rows, first, last, anchors.measure_rate_hz(near_last, last)
    )

    anchor_segments = segment_ids[anchors.sector_indices]
    is_interior = (anchors.rows > start_rows[anchor_segments]) & (anchors.rows < last_rows[anchor_segments])
    has_multiple_samples = last_rows > start_rows
    rows = np.concatenate([start_rows, anchors.rows[is_interior], last_rows[has_multiple_samples]])
    times_s = np.concatenate(
        [start_times_s, anchors.times_s[is_interior], last_times_s[has_multiple_samples]]
    )
    order = np.argsort(rows, kind="stable")
    clock = Clock(times_s[order], rows[order].astype(np.float64))
    return SectorTimeline(sectors, first_rows, starts, start_rates_hz, clock)


def _assign_segment_ids(sectors: Sectors) -> Ints:
    """Return each sector's zero-based segment ID, or -1 if its time cannot be determined."""
    run_ids = _assign_run_ids(sectors.is_continuation() & (np.diff(sectors.index) <= _MAX_NEIGHBOUR_SECTORS))
    rows = np.cumsum(sectors.samples) - sectors.samples + sectors.anchor_row
    untimed = np.isnan(sectors.time_s)
    if not untimed.any():
        return _assign_run_ids((np.diff(run_ids) == 0) & _is_clock_consistent(sectors, rows))

    timed = np.flatnonzero(~untimed)
    is_near = (np.diff(run_ids[timed]) == 0) & (np.diff(timed) <= _MAX_NEIGHBOUR_SECTORS)
    segment_ids = _assign_run_ids(is_near & _is_clock_consistent(sectors[timed], rows[timed]))
    # A sector with no time joins its neighbours' segment, unless the clock jumped between them.
    sector_indices = np.arange(len(sectors))
    neighbours = np.stack(
        [np.searchsorted(timed, sector_indices, "right") - 1, np.searchsorted(timed, sector_indices)]
    )
    is_usable = (neighbours >= 0) & (neighbours < len(timed))
    neighbours = neighbours.clip(0, len(timed) - 1)
    is_usable &= (run_ids[timed[neighbours]] == run_ids) & (
        abs(timed[neighbours] - sector_indices) <= _MAX_NEIGHBOUR_SECTORS
    )
    before, after = np.where(is_usable, segment_ids[neighbours], -1)
    return np.asarray(np.where(is_usable.all(axis=0) & (before != after), -1, np.maximum(before, after)))


def _assign_run_ids(is_joined: BoolArray) -> Ints:
    """Number runs from 0. ``is_joined[i]`` says whether elements i and i + 1 are in one run."""
    return np.concatenate([[0], np.cumsum(~is_joined)])


def _is_clock_consistent(sectors: Sectors, rows: Ints) -> BoolArray:
    """Return, for each sector after the first, whether the elapsed time matches the sample count."""
    rate_hz, elapsed_s = sectors.rate_hz[1:], np.diff(sectors.time_s)
    expected_s = np.diff(rows) / rate_hz
    tolerance_s = RATE_TOLERANCE * abs(expected_s) + _JITTER_SAMPLES / rate_hz + _JITTER_S
    tolerance_s += sectors.has_whole_second_time[1:] & sectors.has_whole_second_time[:-1]
    return np.asarray((abs(elapsed_s - expected_s) <= tolerance_s) & (elapsed_s >= 0))


class _Anchors:
    """The anchors that increase in both row and time. At high rates several sectors share one second."""

    # Anchors may lie beyond their segment's rows, so search keys offset each segment by this stride.
    _SEGMENT_STRIDE_ROWS = 1 << 24

    def __init__(self, sectors: Sectors, segment_ids: Ints, first_rows: Ints) -> None:
        sector_indices = np.flatnonzero(~np.isnan(sectors.time_s))
        rows, times_s = (first_rows[:-1] + sectors.anchor_row)[sector_indices], sectors.time_s[sector_indices]
        keys = rows + segment_ids[sector_indices] * self._SEGMENT_STRIDE_ROWS
        is_increasing = (np.diff(times_s) > 0) & (keys[1:] > np.maximum.accumulate(keys[:-1]))
        is_kept = np.concatenate([[True], is_increasing | (np.diff(segment_ids[sector_indices]) > 0)])
        self.sector_indices, self.rows, self.times_s, self._keys = (
            sector_indices[is_kept],
            rows[is_kept],
            times_s[is_kept],
            keys[is_kept],
        )
        self._nominal_hz = sectors.rate_hz

    def measure_rate_hz(self, first: Ints, last: Ints) -> Floats:
        """Return the rate between each pair of anchors, or the nominal rate if they are too close."""
        nominal_hz = self._nominal_hz[self.sector_indices[first]]
        rows, elapsed_s = self.rows[last] - self.rows[first], self.times_s[last] - self.times_s[first]
        is_plausible = abs(rows - elapsed_s * nominal_hz) < RATE_TOLERANCE * rows
        return np.asarray(np.divide(rows, elapsed_s, out=nominal_hz, where=is_plausible))

    def interpolate_times_s(self, rows: Ints, first: Ints, last: Ints, rate_hz: Floats) -> Floats:
        """Return the time of one row in each segment, whose anchors are `first` to `last`."""
        clipped_rows = rows.clip(self.rows[first], self.rows[last])
        keys = clipped_rows + np.arange(len(rows)) * self._SEGMENT_STRIDE_ROWS
        return np.asarray(np.interp(keys, self._keys, self.times_s) + (rows - clipped_rows) / rate_hz)
