"""Finds the periods in which a collar was rotated. docs/report.md states the rules."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ethotag.edge.signals.samples import Floats
from ethotag.host.report.analysis.findings import FindingKind, HealthFinding
from ethotag.host.report.analysis.tag_faults import find_flagged_periods, merge_attached_records
from ethotag.host.report.calendar import HOUR_S, MINUTE_S, MINUTES_PER_DAY
from ethotag.host.report.inputs.recording_summary import RecordingSummary
from ethotag.host.report.inputs.signal_monitor import Records
from ethotag.host.timebase.intervals import contains_times, merge_intervals
from ethotag.host.timebase.timestamps import DAY_S

_MIN_ROTATION_DEG = 25
_MIN_ROTATED_FRACTION = 0.6
_MIN_SHARED_POSTURE_FRACTION = 0.8
_MIN_ROTATED_S = 3 * HOUR_S
_MAX_ROTATION_GAP_S = 6 * HOUR_S
_MIN_REFERENCE_MINUTES = 90
_REFERENCE_POSTURE_COUNT = 200
_NEIGHBOUR_RANK = 10


class _RotatedPeriod(NamedTuple):
    start_s: float
    end_s: float
    angle_deg: float


def find_rotations(
    summaries: Sequence[RecordingSummary], fallen_off_by_summary_s: Sequence[Floats]
) -> Iterator[HealthFinding]:
    """Yield the rotations that the model's mounting density shows, and then other changes of posture.

    The density tells which side of a change is rotated, but it tests only multiples of 90 degrees.
    """
    rotated_s = merge_intervals(np.concatenate([summary.rotated_s for summary in summaries]))
    rotated_s = rotated_s[np.diff(rotated_s).ravel() >= _MIN_ROTATED_S]
    for start_s, end_s in rotated_s.tolist():
        detail = "is oriented differently than in training, which changes its labels"
        yield HealthFinding(FindingKind.ROTATED, start_s, end_s, detail)
    minutes = merge_attached_records([summary.minutes for summary in summaries], fallen_off_by_summary_s)
    yield from _find_posture_changes(minutes[contains_times(rotated_s, minutes["time_s"]) == 0])


def _find_posture_changes(minutes: Records) -> Iterator[HealthFinding]:
    """Yield the periods in which the direction of gravity differs from the first day's postures.

    Only the more active half of the minutes count, since a collar can hang at any angle on a lying animal.
    """
    if len(minutes) < 4 * _MIN_REFERENCE_MINUTES:
        return
    active_minutes = minutes[minutes["activity_g"] >= np.median(minutes["activity_g"])]
    times_s, means_g = active_minutes["time_s"], active_minutes["mean_g"]
    directions = means_g / np.linalg.norm(means_g, axis=1, keepdims=True).clip(1e-9)
    first_day_count = int(times_s.searchsorted(times_s[0] + DAY_S))
    reference_count = max(min(first_day_count, len(directions) // 3), _MIN_REFERENCE_MINUTES)
    periods = list(_find_rotated_periods(directions[:reference_count], times_s, directions))
    if not periods or periods[0].start_s < times_s[0] + HOUR_S:
        periods = _find_early_rotation(times_s, directions, reference_count) or periods
    for period in periods:
        # Detecting a return takes as long as detecting a rotation, and inactive hours show neither.
        lasts_to_end = period.end_s >= times_s[-1] - _MIN_ROTATED_S
        end_s = float(minutes["time_s"][-1]) + MINUTE_S if lasts_to_end else period.end_s
        detail = f"sits {period.angle_deg:.0f} degrees or more from its earlier postures"
        yield HealthFinding(FindingKind.ROTATED, period.start_s, end_s, detail)


def _find_early_rotation(times_s: Floats, directions: Floats, reference_count: int) -> list[_RotatedPeriod]:
    """Return a rotation within the first `reference_count` rows, using the last rows as the reference."""
    reference = directions[-reference_count:]
    period = next(_find_rotated_periods(reference, times_s, directions), None)
    if not period or period.start_s > times_s[reference_count - 1]:
        return []
    if period.start_s >= times_s[0] + HOUR_S:
        # The rotation was temporary if the final postures also occur before it. One shared posture is no
        # evidence, because a rotation about its direction of gravity leaves it unchanged.
        angles_deg = _compute_neighbour_angles_deg(directions[times_s < period.start_s], reference)
        if np.mean(angles_deg <= _MIN_ROTATION_DEG) >= _MIN_SHARED_POSTURE_FRACTION:
            return [period]
    return [_RotatedPeriod(period.end_s, float(times_s[-1]), period.angle_deg)]


def _compute_neighbour_angles_deg(reference: Floats, directions: Floats) -> Floats:
    """Return the angle from each unit vector in `directions` to its k-th nearest neighbour in `reference`."""
    sampled_rows = np.linspace(0, len(reference) - 1, _REFERENCE_POSTURE_COUNT).astype(int)
    postures = reference[sampled_rows].astype(np.float32)
    # Batches of a day bound the size of the similarity matrix.
    batches = np.array_split(directions.astype(np.float32), len(directions) // MINUTES_PER_DAY + 1)
    cosines = np.concatenate(
        [np.partition(batch @ postures.T, -_NEIGHBOUR_RANK)[:, -_NEIGHBOUR_RANK] for batch in batches]
    )
    return np.asarray(np.degrees(np.arccos(cosines.clip(-1, 1))))


def _find_rotated_periods(reference: Floats, times_s: Floats, directions: Floats) -> Iterator[_RotatedPeriod]:
    """Yield the periods in which most `directions` are far from those of `reference`."""
    angles_deg = _compute_neighbour_angles_deg(reference, directions)
    flags = (angles_deg > _MIN_ROTATION_DEG).astype(float)
    for start_s, end_s, _ in find_flagged_periods(times_s, flags, _MIN_ROTATED_FRACTION, _MAX_ROTATION_GAP_S):
        rows = slice(*times_s.searchsorted([start_s, end_s]))
        if end_s - start_s >= _MIN_ROTATED_S and flags[rows].mean() >= _MIN_ROTATED_FRACTION:
            yield _RotatedPeriod(start_s, end_s, float(np.median(angles_deg[rows])))
