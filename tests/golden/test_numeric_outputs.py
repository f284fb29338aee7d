"""Predictions, features, exported C and report tables."""

import csv
import re
from pathlib import Path

import numpy as np
import pytest

from ethotag.edge import FeatureSet, WindowSpec

pytestmark = pytest.mark.usefixtures("stored_inputs")

MODELS = {
    "default": "model.onnx",
    "all_operators": "models/all_operators.onnx",
    "float_classifier": "models/float_classifier.onnx",
}
# Estimates that rest on random sampling, file paths and prose are not pinned.
REPORT_COLUMNS = {
    "budget": "animal,date,label,seconds",
    "budget_total": "animal,label,seconds",
    "budget_hourly": "animal,date,hour,label,seconds",
    "coverage": "animal,date,recorded_seconds,classified_seconds,unclassified_seconds,fallen_off_seconds,"
    "missing_seconds",
    "coverage_hourly": "animal,date,hour,recorded_seconds,classified_seconds,unclassified_seconds,"
    "fallen_off_seconds,missing_seconds",
    "bouts": "animal,date,label,bout_start,bout_end,seconds_in_label",
    "bouts_daily": "animal,date,label,bouts,mean_seconds,median_seconds,longest_seconds",
    "intake": "animal,date,label,classified_share,target_grams,verdict",
    "health": "animal,finding,from,until,seconds",
}


def parse_cell(cell):
    try:
        return float(cell)
    except ValueError:
        return cell


def assert_tables_match(actual_lines, expected_lines, tolerance):
    for actual, expected in zip(csv.reader(actual_lines), csv.reader(expected_lines), strict=True):
        assert list(map(parse_cell, actual)) == pytest.approx(list(map(parse_cell, expected)), abs=tolerance)


def read_c_code(path):
    """Return the source in `path` without comments."""
    return re.sub(r"/\*.*?\*/", "", Path(path).read_text("utf-8"), flags=re.DOTALL)


@pytest.mark.parametrize("name", MODELS)
def test_predict_matches_golden(cli, load_golden, name):
    cli("predict", MODELS[name], "logs/cow2.cwa", "-o", "output.csv")
    lines = Path("output.csv").read_text("utf-8").splitlines()
    # Float scores may differ by 1e-4 between processors, and confidence is then rounded to 4 decimals.
    assert_tables_match(lines, load_golden(f"predictions_{name}.csv", lines), tolerance=2.5e-4)


@pytest.mark.parametrize("feature_set", ["motion", "cattle", "hen"])
def test_compute_features_matches_golden(load_golden, feature_set):
    spec = WindowSpec(("ax", "ay", "az", "gx", "gy", "gz"), 25, 50, 50)
    # A multiplicative hash, because NumPy's random streams may change between releases.
    noise = (np.arange(4 * 50 * 6, dtype=np.int64) ** 2 * 2654435761 % 65521 - 32760).reshape(4, 50, 6)
    windows = (noise >> np.array([0, 3, 6, 10]).reshape(4, 1, 1)).astype(np.int16)
    windows[1:, :, 2] += 2048
    features = FeatureSet.trace(feature_set, spec)
    rows = zip(features.names, features.counts_per_unit, *features.compute(windows).tolist(), strict=True)
    lines = [",".join([name, f"{scale:.9g}", *map(str, values)]) for name, scale, *values in rows]
    assert lines == load_golden(f"features_{feature_set}.csv", lines)


@pytest.mark.parametrize("name", ["default", "all_operators"])
def test_export_c_tables_match_golden(cli, load_golden, name):
    cli("export", MODELS[name], "-o", "c")
    lines = []
    for file_name in ("ethotag_features.c", "ethotag_trees.c"):
        code = read_c_code(f"c/{file_name}")
        for element_type, body in re.findall(r"const (u?int\d+_t) \w+\[\w*\] = \{(.*?)\};", code, re.DOTALL):
            lines.append(f"{file_name} {element_type} {''.join(body.split())}")
    assert sorted(lines) == load_golden(f"c_tables_{name}.txt", sorted(lines))


def test_export_c_keeps_public_names(cli, load_golden):
    cli("export", "model.onnx", "-o", "c")
    header = read_c_code("c/ethotag.h")
    names = {path.name for path in Path("c").iterdir()}
    names |= set(re.findall(r"\b(?:ethotag|ETHOTAG)_\w+", header))
    names |= set(re.findall(r"^#define (ETHOTAG_\w+ \S+)", header, re.MULTILINE))
    names |= set(re.findall(r"ETHOTAG_LABEL_\w+ = \d+", header))
    names |= set(re.findall(r"int\d+_t (?:scores|label|features)(?=[\[;])", header))
    assert set(load_golden("c_public_names.txt", sorted(names))) - names == set()


def test_report_tables_match_golden(cli, load_golden):
    cli("report", "model.onnx", "study.toml", "-o", "report", "--workers", 1)
    for table, header in REPORT_COLUMNS.items():
        with Path(f"report/{table}.csv").open(newline="", encoding="utf-8") as file:
            rows = [",".join(row[column] for column in header.split(",")) for row in csv.DictReader(file)]
        lines = [header, *rows]
        assert_tables_match(lines, load_golden(f"report_{table}.csv", lines), tolerance=1.5e-3)
