"""Parses numbers with a decimal point or a decimal comma."""

import math
import re
from collections import Counter
from collections.abc import Iterable

from ethotag.edge.errors import ErrorCode, EthotagError

_UNGROUPED = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
# Group 1 is the thousands separator and group 2 the decimal mark.
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,' ])\d{3}(?:\1\d{3})*(?:(?!\1)([.,])\d*)?")
_TYPOGRAPHIC_TO_ASCII = str.maketrans(
    "\u2212\u2013\u00a0\u202f\u2009\u2019\uff0b\uff0c\uff0d\uff0e", "--   '+,-."
)
_MAX_CHARACTERS = 100


def find_decimal_mark(cells: Iterable[str], comma_separated: bool = False) -> str | None:
    """Return the decimal mark that most `cells` use, or None if it is ambiguous."""
    unambiguous_marks, ambiguous_marks = Counter[str](), Counter[str]()
    for cell in cells:
        if len(cell) > _MAX_CHARACTERS or ("." not in cell and "," not in cell):
            continue
        grouped, ungrouped = _GROUPED.fullmatch(cell), _UNGROUPED.fullmatch(cell)
        if ungrouped:
            (ambiguous_marks if grouped else unambiguous_marks)["," if "," in cell else "."] += 1
        elif grouped:
            unambiguous_marks[grouped[2] or ("." if grouped[1] == "," else ",")] += 1
    if unambiguous_marks:
        return unambiguous_marks.most_common(1)[0][0]
    # Only cells like 1,234 remain. Three decimals are far more common than digit grouping, unless the mark
    # is also the column separator.
    if len(ambiguous_marks) == 1 and not (comma_separated and "," in ambiguous_marks):
        return next(iter(ambiguous_marks))
    return None


def parse_number(text: str, decimal: str | None = None) -> float:
    """Parse a finite number. `decimal` disambiguates ``1,234`` and ``1.234``; if None, ``1,234`` raises."""
    cell = text.translate(_TYPOGRAPHIC_TO_ASCII).strip().removeprefix("'")
    if len(cell) <= _MAX_CHARACTERS:
        grouped, ungrouped = _GROUPED.fullmatch(cell), _UNGROUPED.fullmatch(cell)
        if grouped and ungrouped and grouped[1] == "," and decimal is None:
            raise EthotagError(
                f"the comma in {text!r} could be a decimal mark or a thousands separator",
                "Write it with a decimal point",
                code=ErrorCode.AMBIGUOUS_INPUT,
            )
        if grouped and not (ungrouped and grouped[1] == (decimal or ".")):
            cell = cell.replace(grouped[1], "")
        if grouped or ungrouped:
            number = float(cell.replace(",", "."))
            if math.isfinite(number):
                return number
    raise EthotagError(f"{text[:40]!r} is not a number", code=ErrorCode.INVALID_VALUE)
