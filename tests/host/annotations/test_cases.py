"""Synthetic files in the published layouts of scoring programs, each with its expected summary."""

import json
from pathlib import Path

import pytest

CASES = sorted((Path(__file__).parent / "cases").iterdir())


@pytest.mark.parametrize("directory", CASES, ids=lambda directory: directory.name)
def test_info_each_case_gives_expected_summary(cli, directory):
    case = json.loads((directory / "expected.json").read_text())
    summary = cli("info", directory / case["command"][-1], "--json")
    assert {key: summary[key] for key in case["expected"]} == case["expected"]
