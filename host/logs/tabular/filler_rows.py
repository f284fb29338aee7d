"""Marks the rows that an exporter wrote for times at which nothing was logged."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import replace

import numpy as np

from ethotag.edge.signals.samples import Floats
from ethotag.host.logs.rows.batch import BatchSource, RowBatch, SensorBatches, SensorKey, join_rows


def mark_filler_rows(source: BatchSource, rows_per_second: int | None) -> Generator[SensorBatches]:
    """Mark rows of zero acceleration and, given `rows_per_second`, whole seconds that repeat one sample.

    ActiLife fills each second of idle sleep with the last sample before it.
    """
    remainders: SensorBatches = {}
    last_values: dict[SensorKey, Floats] = {}
    with closing(source()) as blocks:
        for block in blocks:
            marked = {}
            for sensor, batch in block.items():
                rows = join_rows([remainders.pop(sensor), batch]) if sensor in remainders else batch
                row_count = len(rows) - len(rows) % (rows_per_second or 1)
                if row_count < len(rows):
                    remainders[sensor] = rows[row_count:]
                if row_count:
                    marked[sensor] = _mark_batch(rows[:row_count], last_values.get(sensor), rows_per_second)
                    last_values[sensor] = rows.values[row_count - 1]
            yield marked
    yield {
        sensor: _mark_batch(rows, last_values.get(sensor), rows_per_second and len(rows))
        for sensor, rows in remainders.items()
    }


def _mark_batch(rows: RowBatch, previous_values: Floats | None, rows_per_second: int | None) -> RowBatch:
    is_filler = (rows.values[:, :3] == 0).all(axis=1)
    if rows_per_second:
        is_repeat = np.append(
            previous_values is not None and np.array_equal(rows.values[0], previous_values),
            (rows.values[1:] == rows.values[:-1]).all(axis=1),
        )
        is_filler |= np.repeat(is_repeat.reshape(-1, rows_per_second).all(axis=1), rows_per_second)
    if not is_filler.any():
        return rows
    return replace(rows, values=np.where(is_filler[:, None], np.nan, rows.values), is_filler=is_filler)
