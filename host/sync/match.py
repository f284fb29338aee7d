"""Cross-correlates labels with a motion summary to find the best time shift.

The score of a shift measures how much of the motion's variance a linear regression on the labels explains,
so each label may have any posture and activity. The best score is compared with a null distribution: the
other shifts, and every shift of the time-reversed labels.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import fft

from ethotag.edge.signals.samples import Floats
from ethotag.host.sync.movement import Float32Array, MotionSummary, remove_trend
from ethotag.host.timebase.intervals import compute_cumulative_overlap_s, merge_intervals

# Gradual changes of behaviour spread one peak over shifts this far from its maximum.
PEAK_RADIUS_S = 15.0
_MAX_LABELS = 12
# Over a longer interval, clock drift blurs the peak more than the extra labels sharpen it.
_MAX_TEMPLATE_S = 6 * 3600
# The null distribution uses shifts up to at least this far, however narrow the search is.
_MIN_NULL_RADIUS_S = 300.0
_MIN_FFT_STEPS = 1 << 15
_MAX_CURVE_POINTS = 1500
# Calibrated so that labels from another seal exceed a confidence of c with a probability below 1 - c.
_CONFIDENCE_EXPONENT = 6.5


@dataclass(frozen=True)
class Peak:
    """The best shift within one segment of a recording."""

    shift_s: float
    score: float
    chance_score: float
    """The highest score in the null distribution."""
    baseline_score: float
    """The median score of the time-reversed labels."""
    curve: Floats
    """``[2, points]``: shifts, and the highest score near each."""

    @property
    def confidence(self) -> float:
        """0 if `chance_score` reaches `score`, and approaching 1 as `score` exceeds it."""
        if self.score <= max(self.chance_score, self.baseline_score):
            return 0.0
        chance_ratio = max(self.chance_score - self.baseline_score, 0) / (self.score - self.baseline_score)
        return 1 - math.pow(chance_ratio, _CONFIDENCE_EXPONENT)


def find_densest_interval_s(intervals_s: Floats) -> tuple[float, float]:
    """Return the interval of at most `_MAX_TEMPLATE_S` that contains the most label boundaries."""
    edges_s = np.sort(intervals_s, axis=None)
    stop_indices = np.searchsorted(edges_s, edges_s + _MAX_TEMPLATE_S, "right")
    start_index = int((stop_indices - np.arange(len(stop_indices))).argmax())
    return float(edges_s[start_index]), float(edges_s[stop_indices[start_index] - 1])


def find_best_shift(
    motion: MotionSummary, intervals_s: Floats, labels: Sequence[str], within_s: float
) -> Peak | None:
    """Return the best shift of at most `within_s`, or None if labels are constant or never reach `motion`."""
    start_s, end_s = find_densest_interval_s(intervals_s)
    step_s = motion.step_s
    radius_s = max(within_s, _MIN_NULL_RADIUS_S)
    steps = motion.find_steps(start_s - radius_s, end_s + radius_s)
    edges_s = np.arange(start_s, end_s, step_s)
    if steps.stop == steps.start or len(edges_s) < 3:
        return None
    templates = _build_templates(intervals_s, labels, edges_s, step_s)
    if not len(templates):
        return None
    first_lag, scores = _score_all_lags(motion.features[:, steps], templates)
    shifts_s = motion.start_s - start_s + (steps.start + first_lag + np.arange(scores.shape[1])) * step_s
    in_radius = slice(*np.searchsorted(shifts_s, (-radius_s, radius_s)))
    return _find_peak(shifts_s[in_radius], scores[:, in_radius], within_s, max(PEAK_RADIUS_S, 5 * step_s))


def _find_peak(shifts_s: Floats, scores: Float32Array, within_s: float, peak_radius_s: float) -> Peak | None:
    forward_scores, reversed_scores = scores
    start_index, stop_index = np.searchsorted(shifts_s, (-within_s, within_s))
    if start_index == stop_index:
        return None
    best_index = start_index + forward_scores[start_index:stop_index].argmax()
    best_shift_s = shifts_s[best_index]
    peak_start, peak_stop = np.searchsorted(
        shifts_s, (best_shift_s - peak_radius_s, best_shift_s + peak_radius_s)
    )
    null_scores = (forward_scores[:peak_start], forward_scores[peak_stop:], reversed_scores)
    curve_indices = np.arange(0, len(shifts_s), math.ceil(len(shifts_s) / _MAX_CURVE_POINTS))
    return Peak(
        shift_s=float(best_shift_s),
        score=float(forward_scores[best_index]),
        chance_score=max(float(values.max(initial=0)) for values in null_scores),
        baseline_score=float(np.median(reversed_scores[curve_indices])),
        curve=np.array([shifts_s[curve_indices], np.maximum.reduceat(forward_scores, curve_indices)]),
    )


def _score_all_lags(features: Float32Array, templates: Float32Array) -> tuple[int, Float32Array]:
    """Score each lag at which at least half of the shorter input overlaps, by overlap-save FFT correlation.

    Returns the first lag in steps, and ``[2, lags]`` scores for the forward and time-reversed templates.
    """
    step_count, template_length = features.shape[1], templates.shape[1]
    overhang = template_length - max(min(template_length, step_count) // 2, 1)
    lag_count = step_count + 2 * overhang - template_length + 1
    min_fft_size = min(max(4 * template_length, _MIN_FFT_STEPS), lag_count + template_length - 1)
    fft_size = fft.next_fast_len(min_fft_size, real=True)
    template_spectra = fft.rfft([templates, np.flip(templates, axis=1)], fft_size).conj()
    lags_per_block = fft_size - template_length + 1
    scores = np.empty((2, lag_count), np.float32)
    for start in range(0, lag_count, lags_per_block):
        block_scores = _score_block(features, start - overhang, fft_size, template_length, template_spectra)
        scores[:, start : start + lags_per_block] = block_scores[:, : lag_count - start]
    return -overhang, scores


def _build_templates(
    intervals_s: Floats, labels: Sequence[str], edges_s: Floats, step_s: float
) -> Float32Array:
    """Return an orthonormal basis for the detrended indicator functions of the most common labels."""
    label_array = np.array(labels, object)
    indicators = []
    for label, _ in Counter(labels).most_common(_MAX_LABELS):
        merged_s = merge_intervals(intervals_s[label_array == label])
        indicators.append(np.diff(compute_cumulative_overlap_s(merged_s, edges_s)) / step_s)
    rows = remove_trend(np.array(indicators, np.float32), step_s).astype(np.float64)
    rows -= rows.mean(axis=1, keepdims=True)
    eigenvalues, eigenvectors = np.linalg.eigh(rows @ rows.T)
    is_significant = eigenvalues > 0.1
    whitening = (eigenvectors[:, is_significant] / np.sqrt(eigenvalues[is_significant])).T
    return np.asarray(whitening @ rows, np.float32)


def _score_block(
    features: Float32Array, first_lag: int, fft_size: int, template_length: int, template_spectra: np.ndarray
) -> Float32Array:
    """Return ``[2, lags]`` scores from `first_lag`, which may be negative: -log(1 - R²), over features."""
    block = np.zeros((len(features), fft_size), np.float32)
    available = features[:, max(first_lag, 0) : first_lag + fft_size]
    padding = max(-first_lag, 0)
    block[:, padding : padding + available.shape[1]] = available
    # Missing steps count as unexplained variance, so that a small overlap cannot win.
    cumulative_energy = np.cumsum(np.where(block == 0, 1, np.square(block)), axis=1, dtype=np.float64)
    preceding_energy = np.pad(cumulative_energy[:, :-template_length], ((0, 0), (1, 0)))
    energies = cumulative_energy[:, template_length - 1 :] - preceding_energy + 0.1 * template_length
    scores = np.zeros((2, fft_size - template_length + 1), np.float32)
    for spectrum, energy in zip(fft.rfft(block), energies.astype(np.float32), strict=True):
        projections = fft.irfft(spectrum * template_spectra, fft_size, workers=-1)[..., : len(energy)]
        explained_fraction = np.einsum("dls,dls->ds", projections, projections) / energy
        scores -= np.log1p(-np.minimum(explained_fraction, 0.99))
    return scores
