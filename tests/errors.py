"""Assertions on errors, by code and by the values that they name rather than by their wording."""

from contextlib import contextmanager

import pytest

from ethotag.edge import EthotagError


@contextmanager
def expect_error(code, *expected_values):
    """Expect an `EthotagError` with `code` whose message contains each of `expected_values`."""
    with pytest.raises(EthotagError) as raised:
        yield raised
    assert raised.value.code == code, str(raised.value)
    for expected_value in expected_values:
        assert str(expected_value) in str(raised.value)


def find_error(exception):
    """Return the `EthotagError` that led to `exception`, or None."""
    while exception is not None and not isinstance(exception, EthotagError):
        exception = exception.__cause__ or exception.__context__
    return exception
