"""Converts Arrow columns to NumPy arrays.

Conversion uses DLPack, because `Array.to_numpy` and `pyarrow.array` import pandas if it is installed, which
takes 0.3 s.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ethotag.edge.errors import EthotagError
from ethotag.edge.signals.samples import Floats, Ints
from ethotag.host.parsing.encoding import decode_cells
from ethotag.host.parsing.numbers import parse_number


def to_booleans(array: pa.Array) -> NDArray[np.bool_]:
    """Convert a boolean array that has no nulls."""
    return np.from_dlpack(array.cast(pa.uint8())).view(np.bool_)


def _convert_numeric_array(array: pa.Array) -> Floats:
    floats = array.cast(pa.float64(), safe=False)
    if not floats.null_count:
        return np.from_dlpack(floats)
    values = np.full(len(floats), np.nan)
    values[to_booleans(floats.is_valid())] = np.from_dlpack(floats.drop_null())
    return values


def is_text(array: pa.Array) -> bool:
    value_type = array.type.value_type if pa.types.is_dictionary(array.type) else array.type
    return value_type in (pa.binary(), pa.string(), pa.large_binary(), pa.large_string(), pa.string_view())


def to_binary(array: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(array.type):  # Arrow cannot decode the string views of a polars category.
        return to_binary(array.dictionary).take(array.indices)
    return (array if is_text(array) else array.cast(pa.string())).cast(pa.binary())


def to_byte_matrix(array: pa.Array) -> NDArray[np.uint8] | None:
    """View a binary array as ``[rows, width]`` bytes. Return None if it has nulls or unequal lengths."""
    if not len(array) or array.null_count:
        return None
    _, offsets, data = array.buffers()
    starts = np.frombuffer(offsets, np.int32, len(array) + 1, 4 * array.offset)
    width = starts[1] - starts[0]
    if not width or (np.diff(starts) != width).any():
        return None
    return np.frombuffer(data, np.uint8, len(array) * width, starts[0]).reshape(-1, width)


def from_byte_matrix(matrix: NDArray[np.uint8]) -> pa.Array:
    return pa.Array.from_buffers(pa.binary(matrix.shape[1]), len(matrix), [None, pa.py_buffer(matrix)]).cast(
        pa.binary()
    )


def factorize_text(array: pa.Array) -> tuple[Ints, list[str]]:
    """Return each row's code and the distinct stripped texts that the codes index. Null becomes ""."""
    encoded = to_binary(array).dictionary_encode(null_encoding="encode")
    texts = decode_cells([cell or b"" for cell in encoded.dictionary.to_pylist()])
    codes = np.from_dlpack(encoded.indices).astype(np.int64)
    return codes, [text.replace("\0", "").strip() for text in texts]


def factorize_columns(arrays: Sequence[pa.Array]) -> tuple[Ints, list[tuple[str, ...]]]:
    """Like `factorize_text`, for the combined cells of several columns."""
    codes, texts = factorize_text(arrays[0])
    unique_rows: list[tuple[str, ...]] = [(text,) for text in texts]
    for array in arrays[1:]:
        column_codes, texts = factorize_text(array)
        pairs, codes = np.unique(codes * len(texts) + column_codes, return_inverse=True)
        unique_rows = [
            (*unique_rows[pair // len(texts)], texts[pair % len(texts)]) for pair in pairs.tolist()
        ]
    return codes, unique_rows


def parse_cells(array: pa.Array, parse: Callable[[str], float]) -> Floats:
    """Apply `parse` to every cell, with one call for each distinct text."""
    codes, texts = factorize_text(array)
    return np.array([parse(text) for text in texts], np.float64)[codes]


def parse_number_or_nan(text: str, decimal: str | None = None) -> float:
    try:
        return parse_number(text, decimal)
    except EthotagError:
        return math.nan


def to_floats(array: pa.Array, decimal: str | None = None) -> Floats:
    """Convert numbers or text to float64, with NaN for every cell that is not a number."""
    if not is_text(array):
        return _convert_numeric_array(array)
    array = to_binary(array)
    mark = "," if decimal == "," else "."
    is_simple = pc.match_substring_regex(array, rf"^-?\d+([{mark}]\d+)?$")
    is_simple = pc.and_kleene(is_simple, array.is_valid())
    values = np.empty(len(array))
    values[to_booleans(is_simple)] = to_floats(
        pc.replace_substring(array.filter(is_simple), mark, ".").cast(pa.float64())
    )
    values[~to_booleans(is_simple)] = parse_cells(
        array.filter(pc.invert(is_simple)), lambda text: parse_number_or_nan(text, decimal)
    )
    return values
