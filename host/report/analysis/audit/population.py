"""Maps predictions and answers to the estimator's label indices, for both labelling and the report."""

import numpy as np

from ethotag.edge.inference.model import Model
from ethotag.edge.signals.samples import Floats, Ints
from ethotag.host.study.labels import NO_CLASS, Ethogram
from ethotag.host.timebase.intervals import compute_cumulative_overlap_s
from ethotag.host.timebase.label_intervals import UNKNOWN, LabelIntervals

NO_STRATUM = -1


def get_hop_s(model: Model) -> float:
    """Return the time that one window counts for."""
    return min(model.spec.hop_samples, model.spec.window_samples) / model.spec.rate_hz


def find_strata(model: Model, predictions: LabelIntervals, starts_s: Floats) -> Ints:
    """Return the stratum of each window that starts at `starts_s`, or `NO_STRATUM` if it is not counted."""
    codes = predictions.find_codes(starts_s + get_hop_s(model) / 2)
    return np.where(codes == UNKNOWN, len(model.classes), np.maximum(codes, NO_STRATUM))


def compute_stratum_s(class_count: int, predictions: LabelIntervals, intervals_s: Floats) -> Floats:
    """Return ``[intervals, strata]`` predicted time."""
    codes = (*range(class_count), UNKNOWN)
    return np.hstack(
        [
            np.diff(compute_cumulative_overlap_s(predictions.get_intervals_s(code), intervals_s))
            for code in codes
        ]
    )


def get_label_index(ethogram: Ethogram, label: str) -> int:
    """Return the class index of an answer, or the last index for a behaviour that the model does not have."""
    class_index = ethogram.get_class_index(label)
    return len(ethogram.classes) if class_index == NO_CLASS else class_index
