"""Measurements on a sample of a recording's windows: stillness, VeDBA and the feature range check."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.features.definition import FeatureSet
from ethotag.edge.inference.model import Model
from ethotag.edge.inference.out_of_range import find_out_of_range_windows
from ethotag.edge.inference.sequence import ScoredWindows
from ethotag.edge.model_format.postprocessing import DetachmentRule
from ethotag.edge.postprocessing import detachment
from ethotag.edge.signals.samples import ACCELERATION, Floats, Ints
from ethotag.edge.signals.windowing import Windows, WindowSpec
from ethotag.host.report.inputs.signal_monitor import MIN_STILL_S, Records
from ethotag.host.timebase.intervals import merge_intervals

RANGE_CHECK_DTYPE = np.dtype([("time_s", float), ("is_out_of_range", bool)])
VEDBA_DTYPE = np.dtype([("time_s", float), ("vedba_g", float)])
_STATIC_CHECK_DTYPE = np.dtype([("time_s", float), ("values", np.int64, len(detachment.STATIC_FEATURES))])
_RANGE_CHECK_INTERVAL_S = 240
_VEDBA_INTERVAL_S = 60
_MIN_STILL_CHECK_COUNT = 5
# Sensor noise alone fails up to 1% of the static checks, and a knock fails two.
_MIN_STATIC_FRACTION = 0.9


class WindowSamples(NamedTuple):
    """The measurements of one batch, or of a whole recording."""

    static_checks: Records = np.empty(0, _STATIC_CHECK_DTYPE)
    vedba: Records = np.empty(0, VEDBA_DTYPE)
    range_checks: Records = np.empty(0, RANGE_CHECK_DTYPE)

    @classmethod
    def concatenate(cls, batches: Iterable[WindowSamples]) -> WindowSamples:
        return cls(*map(np.concatenate, zip(cls(), *batches, strict=True)))


class WindowMonitor:
    """Samples windows by their index in the recording, so that batch boundaries have no effect.

    Attributes:
        rule: The static-window test: the model's own, or the default for its windows. It is None if the model
            lacks an acceleration channel.
    """

    def __init__(self, model: Model) -> None:
        self._model, self._hop_s = model, model.spec.hop_samples / model.spec.rate_hz
        self.rule = model.postprocessor.parameters.detachment
        if self.rule is None and set(ACCELERATION) <= set(model.spec.channels):
            self.rule = detachment.create_detachment_rule(_trace_static_features(model.spec))

    def measure_batch(self, windows: Windows, first_index: int, scored: ScoredWindows) -> WindowSamples:
        """Measure a batch whose first window has `first_index` in its recording. It is thread-safe."""
        model, samples = self._model, WindowSamples()

        def select_rows(interval_s: float) -> slice:
            stride = max(round(interval_s / self._hop_s), 1)
            return slice(-first_index % stride, None, stride)

        def make_records(dtype: np.dtype[np.void], rows: slice, values: NDArray[np.generic]) -> Records:
            records = np.empty(len(values), dtype)
            time_name, value_name = dtype.names or ()
            records[time_name], records[value_name] = windows.start_s[rows], values
            return records

        if self.rule:
            rows, values = (
                select_rows(self.rule.stride_windows * self._hop_s),
                scored.measurements.static_values,
            )
            if values is None:
                values = _trace_static_features(model.spec).compute(windows.samples[rows], threads=False)
            else:
                values = values[rows]
            samples = samples._replace(static_checks=make_records(_STATIC_CHECK_DTYPE, rows, values))
            rows, vedba = select_rows(_VEDBA_INTERVAL_S), _trace_vedba(model.spec)
            vedba_g = vedba.compute(windows.samples[rows], threads=False)[:, 0] / vedba.counts_per_unit[0]
            samples = samples._replace(vedba=make_records(VEDBA_DTYPE, rows, vedba_g))
        if model.postprocessor.parameters.novelty is None:
            rows = select_rows(_RANGE_CHECK_INTERVAL_S)
            is_out_of_range = find_out_of_range_windows(model, windows.samples[rows])
            samples = samples._replace(range_checks=make_records(RANGE_CHECK_DTYPE, rows, is_out_of_range))
        return samples


def enumerate_batches(batches: Iterable[Windows]) -> Iterator[tuple[Windows, int]]:
    """Yield each batch with the index of its first window."""
    first_index = 0
    for windows in batches:
        yield windows, first_index
        first_index += len(windows.start_s)


def find_still_intervals_s(rule: DetachmentRule, times_s: Floats, values: Ints) -> Floats:
    """Return the periods of at least `MIN_STILL_S` in which nearly all checks of `rule` are static."""
    interval_s = rule.timeout_s / rule.timeout_count
    check_count = max(round(MIN_STILL_S / interval_s), _MIN_STILL_CHECK_COUNT)
    if len(values) < check_count:
        return np.empty((0, 2))
    is_static = detachment.find_static_windows(rule, values, values[0, 1:])
    kernel = np.ones(check_count)
    starts_period = np.convolve(is_static, kernel, "valid") >= _MIN_STATIC_FRACTION * check_count
    is_in_period = np.convolve(starts_period, kernel) > 0
    # A check is static if it matches its predecessor, which therefore had the same posture already.
    starts_s = times_s[is_in_period & (is_static | np.r_[is_static[1:], False])]
    max_gap_s = (1 - _MIN_STATIC_FRACTION) * check_count * interval_s
    return merge_intervals(np.column_stack([starts_s, starts_s + interval_s]), max_gap_s)


@lru_cache(maxsize=1)
def _trace_static_features(spec: WindowSpec) -> FeatureSet:
    return detachment.trace_static_features(spec)


@lru_cache(maxsize=1)
def _trace_vedba(spec: WindowSpec) -> FeatureSet:
    features = FeatureSet.trace("field", spec)
    return features.select([features.names.index("vedba")])
