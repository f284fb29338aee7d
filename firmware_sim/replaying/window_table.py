"""Classified windows as rows of a structured array, in the same form for the host and for a device."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.inference.model import Model
from ethotag.edge.inference.runtime import Result
from ethotag.edge.inference.sequence import ClassifiedWindows
from ethotag.edge.signals.samples import Ints
from ethotag.edge.signals.windowing import Windows
from ethotag.host.study.labels import Timeline

type WindowTable = NDArray[np.void]

# Two code paths may round the time of one sample differently.
TIME_TOLERANCE_S = 1e-5
LABEL_FIELDS = [("start_s", "f8"), ("last_s", "f8"), ("end_s", "f8"), ("epoch", "i4"), ("label", "i4")]


def create_window_table(model: Model, row_count: int) -> WindowTable:
    scores_field = "scores", np.int32 if model.metadata.exact else np.float32, (len(model.classes),)
    return np.zeros(row_count, [*LABEL_FIELDS, ("novelty", "f8"), scores_field])


def tabulate_batch(model: Model, windows: Windows, classified: ClassifiedWindows) -> WindowTable:
    table = create_window_table(model, len(windows))
    table["start_s"], table["last_s"], table["end_s"] = windows.start_s, windows.last_s, windows.end_s
    table["epoch"], table["label"], table["scores"] = windows.epoch, classified.labels, classified.scores
    if classified.novelty is not None:
        table["novelty"] = classified.novelty
    return table


def tabulate_results(model: Model, results: Sequence[Result], epoch: int) -> WindowTable:
    """A `Result` has no time for its last sample, so `last_s` is its end."""
    table = create_window_table(model, len(results))
    for row, result in enumerate(results):
        times_s, label = (result.start_s, result.end_s, result.end_s), model.label_names.index(result.label)
        table[row] = (*times_s, epoch, label, result.novelty or 0, result.scores)
    return table


def get_true_labels(timeline: Timeline, table: WindowTable) -> Ints:
    return timeline.get_window_classes(table["start_s"], table["last_s"], table["epoch"])
