"""Detects a detached tag, which records only sensor noise for a long time.

One window cannot distinguish it from a resting animal. But an animal's posture drifts, so its mean
acceleration changes by more than the noise explains.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.features.definition import FeatureSet
from ethotag.edge.model_format.postprocessing import DetachmentRule
from ethotag.edge.signals.windowing import WindowSpec

DEFAULT_TIMEOUT_S = 3600.0
STATIC_FEATURES = ("a_sd", "ax_mean", "ay_mean", "az_mean")
CHANGE_GAIN_BITS = 8
# The state is the three means at the last check, the counter, and the windows to skip before the next check.
STATE_SIZE, COUNTER_INDEX, SKIP_INDEX = 5, 3, 4
_MAX_SD_G, _CHANGE_STANDARD_ERRORS, _CHANGE_OFFSET_G = 0.06, 5, 0.002
# Checked windows are this far apart, and never overlap, so that drift has time to exceed the noise.
_MIN_CHECK_INTERVAL_S = 10
# The counter rises only while over 95% of the checks are static.
_MOVEMENT_PENALTY = 19
_TOLERATED_MOVEMENT_CHECKS = 3


def trace_static_features(spec: WindowSpec) -> FeatureSet:
    """Return only the features that the rule reads, for use without a model that has the rule."""
    features = FeatureSet.trace("motion", spec)
    return features.select([features.names.index(name) for name in STATIC_FEATURES])


def create_detachment_rule(
    features: FeatureSet, timeout_s: float = DEFAULT_TIMEOUT_S
) -> DetachmentRule | None:
    """Return the rule for the windows of `features`, or None if it lacks one of `STATIC_FEATURES`."""
    if not set(STATIC_FEATURES) <= set(features.names):
        return None
    spec = features.spec
    sd_counts_per_g, mean_counts_per_g = (
        features.counts_per_unit[features.names.index(name)] for name in STATIC_FEATURES[:2]
    )
    hop_s = spec.hop_samples / spec.rate_hz
    stride_windows = max(
        math.ceil(spec.window_samples / spec.hop_samples), round(_MIN_CHECK_INTERVAL_S / hop_s)
    )
    timeout_count = max(round(timeout_s / (stride_windows * hop_s)), 1)
    gain = _CHANGE_STANDARD_ERRORS / math.sqrt(spec.window_samples) * mean_counts_per_g / sd_counts_per_g
    return DetachmentRule(
        feature_names=STATIC_FEATURES,
        max_sd=round(_MAX_SD_G * sd_counts_per_g),
        change_gain=round(gain * 2**CHANGE_GAIN_BITS),
        change_offset=round(_CHANGE_OFFSET_G * mean_counts_per_g),
        stride_windows=stride_windows,
        movement_penalty=_MOVEMENT_PENALTY,
        timeout_count=timeout_count,
        max_count=timeout_count + _TOLERATED_MOVEMENT_CHECKS * _MOVEMENT_PENALTY,
        timeout_s=timeout_count * stride_windows * hop_s,
    )


def find_static_windows(
    rule: DetachmentRule, checked_values: NDArray[Any], previous_means: NDArray[Any] | None = None
) -> NDArray[np.bool_]:
    """Return a mask of the static rows of `checked_values`. Each is compared with the row before it.

    Args:
        rule: The parameters.
        checked_values: ``[N, 4]`` values of `rule.feature_names`, for every `rule.stride_windows`-th window.
        previous_means: The three means of the row before the first, by default zeros.
    """
    sd, means = checked_values[:, 0].astype(np.int64), checked_values[:, 1:].astype(np.int64)
    first_row = np.zeros((1, 3), np.int64) if previous_means is None else previous_means[None]
    change = np.abs(np.diff(means, axis=0, prepend=first_row)).sum(axis=1)
    max_change = (sd.clip(0) * rule.change_gain >> CHANGE_GAIN_BITS) + rule.change_offset
    return np.asarray((sd <= rule.max_sd) & (change <= max_change))


def _accumulate_clamped_counts(count: int, steps: list[int], max_count: int) -> list[int]:
    """Return `count`, and its value after each of `steps`, clamped to the range 0 to `max_count`."""
    counts = [count]
    for step in steps:
        count += step
        # Comparisons are several times faster than calls to `min` and `max`.
        if count < 0:
            count = 0
        elif count > max_count:
            count = max_count
        counts.append(count)
    return counts


def find_detached_windows(
    rule: DetachmentRule, values: NDArray[Any], state: NDArray[np.int32] | None = None
) -> tuple[NDArray[np.bool_], NDArray[np.int32]]:
    """Run the counter over consecutive windows. Gaps do not reset it.

    Args:
        rule: The parameters.
        values: ``[N, 4]`` values of `rule.feature_names`, in time order.
        state: The state that the previous call returned, or None at the start of a stream.

    Returns:
        A mask of the windows in which the tag counts as detached, and the next state.
    """
    if state is None:
        state = np.zeros(STATE_SIZE, np.int32)
    skip_count, stride = int(state[SKIP_INDEX]), rule.stride_windows
    checked_values, means = values[skip_count::stride], state[:COUNTER_INDEX]
    steps = np.where(find_static_windows(rule, checked_values, means), 1, -rule.movement_penalty)
    counts = _accumulate_clamped_counts(int(state[COUNTER_INDEX]), steps.tolist(), rule.max_count)
    completed_checks = (np.arange(len(values)) - skip_count) // stride + 1
    if len(checked_values):
        means = checked_values[-1, 1:]
    next_state = np.array([*means, counts[-1], (skip_count - len(values)) % stride], np.int32)
    return np.array(counts)[completed_checks] >= rule.timeout_count, next_state
