"""Reads a prediction table as label intervals to draw."""

from collections import defaultdict
from collections.abc import Collection
from datetime import tzinfo
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.signals.samples import Floats
from ethotag.edge.signals.windowing import ADJACENCY_TOLERANCE_S
from ethotag.host.parsing.names import casefold_name, format_list, normalize_name
from ethotag.host.predictions.reader import PredictionRows, read_rows
from ethotag.host.timebase.intervals import merge_intervals
from ethotag.host.timebase.time_zones import convert_utc_to_local_s


class _LabelBatch(NamedTuple):
    animal: str
    label: str
    intervals_s: Floats
    is_utc: bool


def read_predictions(
    path: Path, animals: Collection[str], logger_zone: tzinfo | None = None
) -> dict[str, dict[str, Floats]]:
    """Return merged ``[n, 2]`` intervals by animal and label, for those of `animals` that `path` has.

    UTC times are converted to `logger_zone`.
    """
    batches = list(chain.from_iterable(read_rows(path, _split_by_label)))
    animal_by_key = {casefold_name(animal): animal for animal in animals}
    label_by_key: dict[str, str] = {}
    intervals_by_animal: dict[str, dict[str, list[Floats]]] = defaultdict(lambda: defaultdict(list))
    for batch in batches:
        animal = animal_by_key.get(casefold_name(batch.animal))
        if animal:
            label = label_by_key.setdefault(casefold_name(batch.label), normalize_name(batch.label))
            if batch.is_utc and not logger_zone:
                raise EthotagError(
                    "the predictions are in UTC, and the logger's time zone is unknown",
                    "Give the `time_zone` and `logger_zone` that `predict` used",
                    path,
                    code=ErrorCode.MISSING_SETTING,
                )
            intervals_s = convert_utc_to_local_s(logger_zone if batch.is_utc else None, batch.intervals_s)
            intervals_by_animal[animal][label].append(intervals_s)
    if not intervals_by_animal:
        raise EthotagError(
            f"the file has no predictions for {format_list(animals)}",
            f"Its animals are {format_list(sorted({batch.animal for batch in batches}))}",
            path,
            code=ErrorCode.NO_DATA,
        )
    return {
        animal: {
            label: merge_intervals(np.concatenate(arrays), ADJACENCY_TOLERANCE_S)
            for label, arrays in by_label.items()
        }
        for animal, by_label in intervals_by_animal.items()
    }


def _split_by_label(rows: PredictionRows) -> list[_LabelBatch]:
    return [
        _LabelBatch(
            rows.animal,
            rows.labels[code],
            merge_intervals(rows.intervals_s[rows.codes == code], ADJACENCY_TOLERANCE_S),
            rows.is_utc,
        )
        for code in np.unique(rows.codes)
    ]
