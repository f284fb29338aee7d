"""Detects windows whose features lie outside the training distribution."""

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.inference.model import Model
from ethotag.edge.signals.samples import Ints

_TAIL_FRACTION = 0.005
# A feature is out of range this far beyond its training range, as a fraction of the range's width.
_MARGIN_FRACTION = 0.5
_MIN_OUT_OF_RANGE_FRACTION = 0.02


def compute_feature_ranges(values: Ints) -> list[tuple[int, int]]:
    """Return, for each feature, the interval that contains 99% of `values`."""
    return list(
        zip(
            *np.quantile(values, [_TAIL_FRACTION, 1 - _TAIL_FRACTION], axis=0, method="nearest").tolist(),
            strict=True,
        )
    )


def find_out_of_range_windows(model: Model, windows: NDArray[np.int16]) -> NDArray[np.bool_]:
    """Return a mask of the windows in which at least 2% of the features are out of range."""
    if model.metadata.features.ranges is None:
        return np.zeros(len(windows), bool)
    low, high = np.array(model.metadata.features.ranges).T
    values, margin = model.features.compute(windows, threads=False), _MARGIN_FRACTION * (high - low) + 1
    return np.asarray(
        ((values < low - margin) | (values > high + margin)).mean(axis=1) >= _MIN_OUT_OF_RANGE_FRACTION
    )
