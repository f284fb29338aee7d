"""The prediction table that `predict` and a gateway export both write."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from ethotag.edge.signals.samples import Floats
from ethotag.host.output.paths import OutputPath
from ethotag.host.output.records import ResultOrigin
from ethotag.host.output.tables import (
    Column,
    Columns,
    NullableColumn,
    TextColumn,
    UtcColumn,
    make_time_column,
    write_table,
)
from ethotag.host.parsing.prediction_columns import NOVELTY_COLUMN, PREDICTION_COLUMNS


def make_prediction_columns(
    *,
    start_s: Floats,
    end_s: Floats,
    animal: TextColumn,
    label: TextColumn,
    confidence: Floats,
    novelty: Floats | None,
    dated: bool = True,
    times_as_text: bool = False,
    utc_offsets_s: Floats | None = None,
    extra_columns: Mapping[str, TextColumn] | None = None,
) -> Columns:
    """Return one batch of a prediction table: `PREDICTION_COLUMNS`, `extra_columns`, then `novelty`.

    Set `times_as_text` if the table has both dated and undated batches. With `utc_offsets_s`, one for each
    row, the times are converted to UTC.
    """
    start, end = (
        make_time_column(times_s, dated, times_as_text)
        if utc_offsets_s is None
        else UtcColumn(times_s - utc_offsets_s)
        for times_s in (start_s, end_s)
    )
    columns: list[Column] = [start, end, animal, label, confidence]
    return {
        **dict(zip(PREDICTION_COLUMNS, columns, strict=True)),
        **(extra_columns or {}),
        NOVELTY_COLUMN: NullableColumn(np.full(len(start_s), np.nan) if novelty is None else novelty),
    }


def write_prediction_table(
    path: OutputPath,
    batches: Iterable[Columns],
    inputs: Iterable[Path] = (),
    *,
    reproducible: bool,
    origin: ResultOrigin | None = None,
) -> int:
    """Write `batches` as CSV or Parquet, and return the row count.

    Only a `reproducible` table replaces an earlier one, or is replaced later. A gateway export is not
    reproducible, because its results may have been pruned since. `origin` is recorded for `report`.
    """
    return write_table(path, batches, inputs, "predictions" if reproducible else None, origin)
