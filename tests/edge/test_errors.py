import errno
import pickle

import pytest

from ethotag.edge import ErrorCode, EthotagError
from ethotag.edge.errors import replace_parameter_names


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Increase `window_s`", "Increase --window"),
        ('Use `split="random"`', "Use --split random"),
        ("Use `window_s=2.5`", "Use --window 2.5"),
        ("Pass `overwrite=True`", "Pass --overwrite"),
        ("Set `hop_s` or window_s", "Set `hop_s` or window_s"),
    ],
)
def test_replace_parameter_names_replaces_only_known_quoted_names(message, expected):
    options = {"window_s": "--window", "split": "--split", "overwrite": "--overwrite"}
    assert replace_parameter_names(message, options) == expected


def test_error_keeps_code_through_with_path_and_pickle():
    error = EthotagError("invalid value", "Correct it", location="line 3", code=ErrorCode.INVALID_VALUE)
    restored = pickle.loads(pickle.dumps(error.with_path("a.csv")))
    assert restored.code == ErrorCode.INVALID_VALUE
    assert str(restored) == "a.csv, line 3: invalid value. Correct it."


def test_from_os_error_maps_errno_to_code():
    error = EthotagError.from_os_error(OSError(errno.ENOSPC, "No space left on device", "a.csv"))
    assert (error.code, error.path) == (ErrorCode.DISK_FULL, "a.csv")
