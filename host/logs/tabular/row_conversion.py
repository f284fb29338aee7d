"""Converts blocks of a table's Arrow columns to row batches, grouped by sensor."""

import re
from dataclasses import replace
from functools import partial

import numpy as np

from ethotag.edge.signals.samples import CHANNELS, Ints
from ethotag.host.logs.rows.batch import BatchSource, RowBatch, SensorBatches, SensorKey, split_by_sensor
from ethotag.host.logs.tabular import arrow_columns
from ethotag.host.logs.tabular.column_mapping import (
    ColumnIndices,
)
from ethotag.host.logs.tabular.declarations import Declarations
from ethotag.host.logs.tabular.filler_rows import mark_filler_rows
from ethotag.host.logs.tabular.table_file import ArraysByRole, TableFile
from ethotag.host.logs.tabular.timestamp_parser import (
    TimestampParser,
)
from ethotag.host.parsing.tables import MISSING_VALUE_MARKERS

_EXCLUSION_ROLE = "exclusion"


def make_batch_source(
    table: TableFile, roles: ColumnIndices, parser: TimestampParser | None, offsets: list[float]
) -> BatchSource:
    declarations = table.declarations
    if declarations.excluded_rows:
        roles = roles | {_EXCLUSION_ROLE: declarations.excluded_rows[0]}
    convert = partial(
        _convert_columns, parser=parser, decimal=table.decimal, offsets=offsets, declarations=declarations
    )
    source = partial(table.read_columns, roles, convert)
    if not declarations.filler:
        return source
    has_repeats = declarations.filler == "zeros_and_repeats"
    return partial(
        mark_filler_rows, source, round(declarations.rate_hz or 0) or None if has_repeats else None
    )


def _convert_columns(
    columns: ArraysByRole,
    parser: TimestampParser | None,
    decimal: str | None,
    offsets: list[float],
    declarations: Declarations,
) -> SensorBatches:
    """Convert one block of Arrow columns to row batches, grouped by sensor."""
    if not len(columns["ax"]):
        return {}
    values = np.stack(
        [arrow_columns.to_floats(columns[role], decimal) for role in CHANNELS if role in columns]
    ).T
    if any(offsets):
        values = values - offsets
    timestamps = parser.parse_timestamps(columns["time"], columns.get("date"), decimal) if parser else None
    rows = RowBatch(values, timestamps)
    if "label" in columns:
        codes, labels = arrow_columns.factorize_text(columns["label"])
        rows = replace(rows, labels=np.array(labels, object)[codes])
    sample_rows = (
        _find_sample_rows(rows, columns, declarations) if declarations.has_event_rows else slice(None)
    )
    rows = rows[sample_rows]
    if not len(rows):
        return {}
    fields = [role for role in SensorKey._fields if role in columns]
    if not fields:
        return {SensorKey(): rows}
    codes, unique_keys = arrow_columns.factorize_columns([columns[role] for role in fields])
    sensors = [
        SensorKey(
            **{
                role: None if name in MISSING_VALUE_MARKERS else name
                for role, name in zip(fields, names, strict=True)
            }
        )
        for names in unique_keys
    ]
    return split_by_sensor(rows, codes[sample_rows], sensors)


def _find_sample_rows(rows: RowBatch, columns: ArraysByRole, declarations: Declarations) -> Ints | slice:
    """Return the rows that are not events, comments or another sensor's records."""
    is_excluded = np.isnan(rows.values[:, :3]).all(axis=1)
    if rows.timestamps is not None and not declarations.has_comment_rows:
        is_excluded &= ~np.isnan(rows.timestamps)
    if declarations.excluded_rows:
        codes, kinds = arrow_columns.factorize_text(columns[_EXCLUSION_ROLE])
        pattern = declarations.excluded_rows[1]
        is_excluded |= np.array([bool(re.match(pattern, kind.lower())) for kind in kinds])[codes]
    return np.flatnonzero(~is_excluded) if is_excluded.any() else slice(None)
