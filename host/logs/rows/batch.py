"""Batches of parsed rows, before gap detection and timestamp correction."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.signals.samples import Floats, Ints

# No sensor reaches this in any unit. Larger values are corrupt, and would overflow sums of squares.
_MAX_ABS_VALUE = 1e12


class SensorKey(NamedTuple):
    """Identifies one recording within a file."""

    animal: str | None = None
    placement: str | None = None
    device: str | None = None


@dataclass(frozen=True)
class RowBatch:
    values: Floats
    """``[rows, channels]`` in the file's units, with NaN for an unparsable cell."""
    timestamps: Floats | None = None
    """In the file's time unit, with NaN for an unparsable cell. None if timestamps are not read."""
    labels: NDArray[np.object_] | None = None
    is_filler: NDArray[np.bool_] | None = None
    """Marks rows that the exporter wrote in place of missing samples. Their values are NaN."""

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Ints | slice) -> RowBatch:
        return RowBatch(
            self.values[rows],
            None if self.timestamps is None else self.timestamps[rows],
            None if self.labels is None else self.labels[rows],
            None if self.is_filler is None else self.is_filler[rows],
        )

    def drop_rows(self, rows: Ints) -> RowBatch:
        return self[np.delete(np.arange(len(self)), rows)] if len(rows) else self

    def find_valid_rows(self, min_timestamp: float = -1e19, max_timestamp: float = 1e19) -> Ints | None:
        """Return the indices of rows whose values and timestamp are in range, or None if all are."""
        limits = [(self.values, -_MAX_ABS_VALUE, _MAX_ABS_VALUE)]
        if self.timestamps is not None:
            limits.append((self.timestamps[:, None], min_timestamp, max_timestamp))
        if all(low <= cells.min() and cells.max() <= high for cells, low, high in limits):
            return None
        in_range = [((low <= cells) & (cells <= high)).all(axis=1) for cells, low, high in limits]
        return np.flatnonzero(np.all(in_range, axis=0))


SensorBatches = dict[SensorKey, RowBatch]
"""The rows of one block of a file, by sensor. No batch is empty."""
BatchSource = Callable[[], Generator[SensorBatches]]
"""Each call reads the file from its start."""


def join_rows(batches: Sequence[RowBatch]) -> RowBatch:
    """Concatenate `batches`."""
    if len(batches) == 1:
        return batches[0]
    timestamps = [batch.timestamps for batch in batches if batch.timestamps is not None]
    labels = [batch.labels for batch in batches if batch.labels is not None]
    is_filler = None
    if any(batch.is_filler is not None for batch in batches):
        is_filler = np.concatenate(
            [
                np.zeros(len(batch), np.bool_) if batch.is_filler is None else batch.is_filler
                for batch in batches
            ]
        )
    return RowBatch(
        np.concatenate([batch.values for batch in batches]),
        np.concatenate(timestamps) if timestamps else None,
        np.concatenate(labels) if labels else None,
        is_filler,
    )


def split_by_sensor(rows: RowBatch, codes: Ints, sensors: Sequence[SensorKey]) -> SensorBatches:
    """Group `rows` by sensor, in order of appearance. `codes` indexes `sensors`, which may have repeats."""
    index_by_sensor = {sensor: index for index, sensor in enumerate(dict.fromkeys(sensors))}
    if len(index_by_sensor) == 1:
        return {sensors[0]: rows}
    codes = np.array([index_by_sensor[sensor] for sensor in sensors])[codes]
    ends = np.cumsum(np.bincount(codes, minlength=len(index_by_sensor)))
    groups = np.split(np.argsort(codes, kind="stable"), ends[:-1])
    nonempty_groups = [
        (sensor, group) for sensor, group in zip(index_by_sensor, groups, strict=True) if len(group)
    ]
    return {sensor: rows[group] for sensor, group in sorted(nonempty_groups, key=lambda pair: pair[1][0])}
