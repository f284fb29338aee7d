"""The `motion` features as docs/default-model.md defines them, in plain float64 and with no kernel code."""

from itertools import combinations

import numpy as np


def divide_safely(numerator, denominator):
    return numerator / np.maximum(denominator, 1e-12)


def compute_covariance(a, b):
    return ((a - a.mean(axis=1, keepdims=True)) * (b - b.mean(axis=1, keepdims=True))).mean(axis=1)


def compute_mean_abs(series):
    return np.abs(series).mean(axis=-1)


def motion_in_floats(windows, rate_hz):
    """Return the features by name in physical units, from ``[N, samples, 3 or 6]`` counts."""
    channels = windows.transpose(2, 0, 1).astype(float)
    means = channels[:3].mean(axis=2) / 2048
    gravity = np.linalg.norm(means, axis=0)
    up = divide_safely(means, gravity)
    features = {"gravity": gravity, "up_x": up[0], "up_y": up[1], "up_z": up[2]}
    for prefix, axes in (("a", channels[:3] / 2048), ("g", channels[3:] / 16))[: len(channels) // 3]:
        axes_by_name = dict(zip((prefix + "x", prefix + "y", prefix + "z"), axes, strict=True))
        derived = {
            prefix + "v": np.einsum("cnt,cn->nt", axes, up),
            prefix + "m": np.linalg.norm(axes, axis=0),
        }
        sd = np.sqrt(axes.var(axis=2).sum(axis=0))
        features |= iter_posture_features(axes_by_name, derived)
        features |= iter_dispersion_features(prefix, axes_by_name, derived, sd)
        features |= iter_jerk_features(prefix, axes, derived[prefix + "m"], sd)
        features |= iter_octave_features(prefix, axes, sd, rate_hz)
        features |= iter_coupling_features(prefix, axes_by_name, derived[prefix + "m"], rate_hz)
    return features


def iter_posture_features(axes_by_name, derived):
    series = axes_by_name | derived
    for a, b in combinations(axes_by_name, 2):
        series |= {
            f"{a}_plus_{b}": axes_by_name[a] + axes_by_name[b],
            f"{a}_minus_{b}": axes_by_name[a] - axes_by_name[b],
        }
    for name, x in series.items():
        yield from {f"{name}_mean": x.mean(1), f"{name}_min": x.min(1), f"{name}_max": x.max(1)}.items()


def iter_dispersion_features(prefix, axes_by_name, derived, sd):
    yield f"{prefix}_sd", sd
    for name, x in (axes_by_name | derived).items():
        yield f"{name}_sd", x.std(axis=1)
        yield f"{name}_step", compute_mean_abs(np.diff(x))
        yield f"{name}_crossings", np.diff(x > x.mean(axis=1, keepdims=True)).sum(axis=1)
    for name, x in derived.items():
        yield f"{name}_sd_share", divide_safely(x.std(axis=1), sd)
        yield f"{name}_roughness", divide_safely(compute_mean_abs(np.diff(x)), x.std(axis=1))


def iter_jerk_features(prefix, axes, magnitude, sd):
    jerk_series = np.abs(np.diff(axes)).sum(axis=0)
    percentiles = {p: np.sort(jerk_series)[:, jerk_series.shape[1] * p // 100] for p in (10, 25, 50, 75, 90)}
    yield f"{prefix}_jerk_mean", compute_mean_abs(jerk_series)
    yield from ((f"{prefix}_jerk_p{p}", value) for p, value in percentiles.items())
    yield f"{prefix}_jerk_evenness", divide_safely(percentiles[25], percentiles[90])
    yield f"{prefix}_jerk_median_roughness", divide_safely(percentiles[50], sd)
    yield f"{prefix}_roughness", divide_safely(compute_mean_abs(jerk_series), sd)
    yield (
        f"{prefix}m_step_share",
        divide_safely(compute_mean_abs(np.diff(magnitude)), compute_mean_abs(jerk_series)),
    )
    second_differences = np.abs(np.diff(axes, 2)).sum(axis=0)
    count = min(second_differences.shape[1], 4)
    quarters = compute_mean_abs(
        second_differences[:, : second_differences.shape[1] // count * count].reshape(
            len(second_differences), count, -1
        )
    )
    yield f"{prefix}_calmest_quarter", quarters.min(axis=1)
    yield f"{prefix}_busiest_quarter", quarters.max(axis=1)
    yield f"{prefix}_steadiness", divide_safely(quarters.min(axis=1), quarters.max(axis=1))


def iter_octave_features(prefix, axes, sd, rate_hz):
    previous_amplitudes = None
    for octave in range(8):
        block = 2**octave
        blocks = axes.shape[2] // block
        if octave and (blocks < 6 or (octave >= 4 and block >= rate_hz)):
            return
        downsampled = axes[:, :, : blocks * block].reshape(3, -1, blocks, block).mean(axis=3)
        amplitudes = dict(
            zip(
                (prefix + "x", prefix + "y", prefix + "z"),
                compute_mean_abs(np.diff(downsampled, 2)),
                strict=True,
            )
        )
        total = sum(amplitudes.values())
        yield f"{prefix}_octave{octave}", total
        yield f"{prefix}_octave{octave}_roughness", divide_safely(total, sd)
        if octave < 2:
            yield from (
                (f"{name}_octave{octave}_share", divide_safely(x, total)) for name, x in amplitudes.items()
            )
        amplitudes[prefix] = total
        if previous_amplitudes:
            yield from (
                (f"{name}_octave{octave}_slope", divide_safely(x, previous_amplitudes[name]))
                for name, x in amplitudes.items()
            )
        previous_amplitudes = amplitudes


def iter_coupling_features(prefix, axes_by_name, magnitude, rate_hz):
    slow_lag = min(max(round(0.12 * rate_hz), 3), magnitude.shape[1] // 2 - 1)
    for (a, x), (b, y) in combinations(axes_by_name.items(), 2):
        yield (
            f"{a}_{b}_in_step",
            divide_safely(compute_mean_abs(np.diff(x + y)), compute_mean_abs(np.diff(x - y))),
        )
        for name, lag in (("loop", 1), ("slow_loop", slow_lag)):
            swept_area = compute_covariance(x[:, lag:-lag], y[:, 2 * lag :] - y[:, : -2 * lag])
            yield f"{a}_{b}_{name}", divide_safely(swept_area, x.std(axis=1) * y.std(axis=1))
    for a, x in axes_by_name.items():
        yield (
            f"{a}_{prefix}m_corr",
            divide_safely(compute_covariance(x, magnitude), x.std(axis=1) * magnitude.std(axis=1)),
        )
