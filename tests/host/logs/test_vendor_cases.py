"""Synthetic files in vendors' layouts. Each `expected.json` has the generator's values."""

import json
from pathlib import Path

import pytest

from ethotag.edge.errors import ErrorCode
from ethotag.host import info

from ...errors import expect_error

CASES = Path(__file__).parent / "cases"
REFUSALS = {
    "actigraph-epochs": (ErrorCode.UNSUPPORTED_FORMAT, "activity counts", "Export raw data"),
    "gravity-removed": (ErrorCode.AMBIGUOUS_UNITS, "gravity has been removed"),
}


def load_case(name):
    """Return the path, the keywords for the case's command-line options, and the expected values."""
    case = json.loads((CASES / name / "expected.json").read_text())
    file_name, *options = case["command"][2:]
    keywords = {}
    for option, value in zip(options[::2], options[1::2], strict=True):
        if option == "--log-rate":
            keywords["rate_hz"] = float(value)
        elif option == "--date-order":
            keywords["date_order"] = value
        else:
            keywords[option[2:]] = dict(pair.split("=") for pair in value.split(","))
    return CASES / name / file_name, keywords, case["expected"]


@pytest.mark.parametrize("name", sorted({path.name for path in CASES.iterdir()} - REFUSALS.keys()))
def test_info_vendor_case_matches_expected_values(name):
    path, keywords, expected = load_case(name)
    result = info(path, **keywords)
    assert result["mean"] == pytest.approx(expected.pop("mean"), abs=2e-4)
    assert result["rate_hz"] == pytest.approx(expected.pop("rate_hz"), rel=1e-4)
    assert {key: result[key] for key in expected} == expected
    if name not in ("actigraph-zeros", "agm-slow-gyro"):
        assert result["problems"] == []


@pytest.mark.parametrize("name", REFUSALS)
def test_info_unreadable_vendor_case_names_cause(name):
    path, keywords, _ = load_case(name)
    with expect_error(*REFUSALS[name]):
        info(path, **keywords)
