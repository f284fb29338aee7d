"""Converts a model's label names and indices to the codes of `LabelIntervals`."""

import numpy as np

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.inference.model import Model
from ethotag.edge.signals.samples import Floats, Ints
from ethotag.host.parsing.names import format_list, is_same_name
from ethotag.host.timebase.label_intervals import DETACHED, UNKNOWN


def find_label_index(model: Model, label: str) -> int:
    """Return the index of `label` in `model.label_names`: by exact name, or else ignoring case."""
    if label in model.label_names:
        return model.label_names.index(label)
    for index, name in enumerate(model.label_names):
        if is_same_name(name, label):
            return index
    raise EthotagError(
        f"{label!r} is not a class of this model ({format_list(model.classes)})",
        "Give the model that made these labels",
        code=ErrorCode.MODEL_MISMATCH,
    )


def to_label_codes(model: Model, labels: Ints, novelty: Floats | None) -> Ints:
    """Return class indices, `UNKNOWN` or `DETACHED` for `labels`, which index `model.label_names`.

    An unknown label that `novelty` does not explain comes from the model's detached-tag rule.
    """
    parameters = model.postprocessor.parameters
    is_detached = np.array(parameters.detachment is not None)
    if parameters.novelty:
        is_detached = is_detached & (novelty is not None and novelty <= 1)
    return np.where(labels < len(model.classes), labels, np.where(is_detached, DETACHED, UNKNOWN))
