import csv
import re
from itertools import pairwise

import numpy as np
import pytest

from ethotag.edge import ErrorCode, load_model
from ethotag.host.output.tables import TextColumn, write_table
from ethotag.host.uplink.totals_table import TotalsRow, make_totals_columns

MIDNIGHT_S = 1_747_008_000  # 2025-05-12 UTC
HOUR_S = 3600


@pytest.fixture
def write_totals(model_path, tmp_path):
    """Write rows of start hour, end hour, label and hours counted."""

    def write_file(rows, name="totals.csv", sha256=None):
        model = sha256 or load_model(model_path).sha256
        totals_rows = [
            TotalsRow(
                MIDNIGHT_S + start * HOUR_S, MIDNIGHT_S + end * HOUR_S, "daisy", label, hours * HOUR_S, model
            )
            for start, end, label, hours in rows
        ]
        cells = dict(zip(TotalsRow._fields, zip(*totals_rows, strict=True), strict=True))
        numbers = (np.array(cells[field], float) for field in ("start_s", "end_s", "seconds"))
        columns = make_totals_columns(*numbers, lambda field: TextColumn.from_strings(cells[field]))
        write_table(tmp_path / name, [columns])
        return tmp_path / name

    return write_file


def read_hours(path, *keys):
    with path.open() as file:
        rows = [row for row in csv.DictReader(file) if float(row["seconds"])]
    return {tuple(row[key] for key in keys): float(row["seconds"]) / HOUR_S for row in rows}


@pytest.mark.parametrize("name", ["totals.csv", "totals.parquet"])
def test_report_of_totals_keeps_their_resolution(cli, model_path, write_totals, tmp_path, name):
    rows = [
        (1.5, 2.5, "eating", 0.5),
        (1.5, 2.5, "unknown", 0.5),
        (2.5, 4, "", 1.5),
        (4, 10, "Lying", 6),
        (20, 30, "standing", 10),
    ]
    output = tmp_path / "report"
    result = cli("report", model_path, write_totals(rows, name), "-o", output, "--json")
    assert (result["recorded_s"], result["unknown_s"]) == (17 * HOUR_S, 0.5 * HOUR_S)
    assert read_hours(output / "budget.csv", "date", "label") == {
        ("2025-05-12", "eating"): 0.5,
        ("2025-05-12", "unknown"): 0.5,
        ("2025-05-12", "lying"): 6,
        ("", "standing"): 10,
    }
    assert read_hours(output / "budget_hourly.csv", "hour", "label", "resolution_seconds") == {
        (hour, label, "3600.0"): 0.25 for hour in "12" for label in ("eating", "unknown")
    }
    assert not list(output.glob("bouts*"))
    assert "10h00" in (output / "report.html").read_text()


def test_report_of_overlapping_exports_counts_time_once(cli, model_path, write_totals, tmp_path):
    first = write_totals([(0, 1, "eating", 1), (1, 2, "lying", 1)], "a.csv")
    second = write_totals([(0, 1, "eating", 1), (0.5, 3, "lying", 2.5)], "b.csv")
    assert (
        cli("report", model_path, first, second, "-o", tmp_path / "report", "--json")["recorded_s"]
        == 2 * HOUR_S
    )


def test_report_of_totals_with_weighing_fits_intake_rate(cli, model_path, write_totals, tmp_path):
    rows = [
        (hour, hour + 1, *counted) for hour in range(24) for counted in (("licking", 0.25), ("lying", 0.75))
    ]
    weighings = tmp_path / "weighings.csv"
    weighings.write_text("start,end,animals,loss_g\n2025-05-12 02:00,2025-05-12 22:00,daisy,600\n")
    options = ("--weighings", weighings, "-o", tmp_path / "report", "--json")
    assert cli("report", model_path, write_totals(rows), *options)["grams_per_minute"]["value"] == 2


def test_report_of_totals_with_lost_uplinks_at_night_keeps_daily_budget(
    cli, model_path, write_totals, tmp_path
):
    # Each day has 4 hours of lying in one interval around midnight, and hourly uplinks that arrive 2 s late.
    rows = [(day * 24 - 2, day * 24 + 2, "lying", 4) for day in range(4)]
    for day in range(3):
        edges_h = [day * 24 + hour + hour % 2 / 1800 for hour in range(2, 23)]
        rows += [(start_h, end_h, "eating", 1) for start_h, end_h in pairwise(edges_h)]
    result = cli("report", model_path, write_totals(rows), "-o", tmp_path / "report", "--json")
    assert (result["valid_days"], result["daily_budget"]["lying"]["counted_s"]) == (3, 4 * HOUR_S)
    hours = {int(hour) for (hour,) in read_hours(tmp_path / "report/budget_hourly.csv", "hour")}
    assert hours == set(range(2, 22))
    assert {path.stem for path in tmp_path.glob("report/*.svg")} == {"figure_hours", "figure_behaviour"}


def test_report_of_totals_with_gap_and_unknown_time_lists_tag(
    cli, model_path, write_totals, tmp_path, read_csv_rows
):
    rows = [(hour, hour + 1, "eating" if hour < 10 else "unknown", 1) for hour in range(14) if hour != 3]
    cli("report", model_path, write_totals(rows), "-o", tmp_path / "report")
    findings = read_csv_rows(tmp_path / "report/health.csv")
    assert [(row["finding"], row["from"][11:], row["until"][11:]) for row in findings] == [
        ("gap", "03:00:00", "04:00:00"),
        ("unfamiliar", "10:00:00", "14:00:00"),
    ]
    page = (tmp_path / "report/report.html").read_text("utf-8")
    assert "daisy" in page.partition('id="tags-to-fetch"')[2].partition("</div>")[0]
    assert set(re.findall(r'href="#(.*?)"', page)) <= set(re.findall(r'id="(.*?)"', page))


def test_report_of_another_models_totals_is_refused(cli, model_path, write_totals, tmp_path):
    path = write_totals([(0, 1, "eating", 1)], sha256="ab" * 32)
    assert (
        cli("report", model_path, path, "-o", tmp_path / "report", status=1).error.code
        == ErrorCode.MODEL_MISMATCH
    )


def test_report_of_totals_that_exceed_their_intervals_is_refused(cli, model_path, write_totals, tmp_path):
    path = write_totals([(0, 1, "eating", 1), (0, 1, "lying", 4)])
    error = cli("report", model_path, path, "-o", tmp_path / "report", status=1).error
    assert (error.code, "18,000 s" in str(error)) == (ErrorCode.INVALID_VALUE, True)
