"""Determines the axis and sample of each column, in a table with one burst in each row."""

import re
from functools import partial

import numpy as np

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.signals.samples import Floats
from ethotag.host.logs.settings import format_setting_hint
from ethotag.host.logs.tabular import arrow_columns
from ethotag.host.logs.tabular.table_file import TableFile


def _order_by_name(names: list[str], columns: list[int]) -> list[int] | None:
    """Return `columns` as x, y, z, x, y, z, or None unless each name has an axis and a number."""
    column_by_key = {}
    for column in columns:
        axes, numbers = (re.findall(pattern, names[column].lower()) for pattern in ("[xyz]", "[0-9]{1,9}"))
        if len(axes) == len(numbers) == 1:
            column_by_key[int(numbers[0]), axes[0]] = column
    is_complete = len(column_by_key) == len(columns) == 3 * len({number for number, _ in column_by_key})
    return [column_by_key[key] for key in sorted(column_by_key)] if is_complete else None


def _has_integer_edge_column(cells: Floats) -> bool:
    """Return whether the first or last column has only integers, like an ID, among fractional columns."""
    is_integer = cells == np.rint(cells)
    return len(cells) >= 3 and bool(is_integer[:, [0, -1]].all(axis=0).any() and is_integer.mean() < 0.2)


def order_by_sample(table: TableFile, columns: list[int]) -> list[int]:
    """Return `columns` as x, y, z, x, y, z: by name, or else in the order that separates the axes' means."""
    if named_order := _order_by_name(table.names, columns):
        return named_order
    parse = partial(arrow_columns.parse_number_or_nan, decimal=table.decimal)
    cells = np.array([list(map(parse, table.get_first_cells(column))) for column in columns]).T
    cells = cells[(np.abs(cells) < 1e12).all(axis=1)]
    if len(columns) % 3 == 0 and not _has_integer_edge_column(cells):
        sample_count = len(columns) // 3
        interleaved_variance = cells.reshape(-1, sample_count, 3).mean(axis=1).var(axis=1).sum()
        sequential_variance = cells.reshape(-1, 3, sample_count).mean(axis=2).var(axis=1).sum()
        if interleaved_variance > 4 * sequential_variance:
            return columns
        if sequential_variance > 4 * interleaved_variance:
            return [
                columns[axis * sample_count + index] for index in range(sample_count) for axis in range(3)
            ]
    raise EthotagError(
        f"the {len(columns)} numbers in each row are neither x,y,z,x,y,z,... nor all x, all y and all z",
        f"Name any other numeric column with {format_setting_hint('columns', 'label=N,animal=N')}",
        code=ErrorCode.AMBIGUOUS_INPUT,
    )
