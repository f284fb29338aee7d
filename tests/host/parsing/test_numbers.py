import pytest

from ethotag.edge.errors import EthotagError
from ethotag.host.parsing.numbers import find_decimal_mark, parse_number


@pytest.mark.parametrize(
    ("text", "decimal", "expected"),
    [
        ("1,5", None, 1.5),
        ("0,125", None, 0.125),
        ("1,234", ",", 1.234),
        ("1,234", ".", 1234),
        ("1.234", ",", 1234),
        ("1.234", None, 1.234),
        ("1.234,5", None, 1234.5),
        ("1\u202f234.5", None, 1234.5),
        ("\u22121E3", None, -1000),
    ],
)
def test_parse_number_returns_value(text, decimal, expected):
    assert parse_number(text, decimal) == expected


@pytest.mark.parametrize("text", ["", "nan", "inf", "1e999", "1_000", "1,234", "1.2.3", "#VALUE!"])
def test_parse_number_invalid_text_raises(text):
    with pytest.raises(EthotagError):
        parse_number(text)


def test_find_decimal_uses_unambiguous_cells():
    assert find_decimal_mark(["1,234", "12,500"]) == ","
    assert find_decimal_mark(["1,234", "12,500"], comma_separated=True) is None
    assert find_decimal_mark(["1,234", "0.5"]) == "."
