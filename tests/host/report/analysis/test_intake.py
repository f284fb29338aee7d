from datetime import datetime, timedelta

import pytest

from ethotag.edge.errors import ErrorCode
from ethotag.host import write_report

from ....errors import expect_error

MINUTES = {"ada": 10, "bea": 30}
HEADER = "start,end,animals,loss_g\n"
DAY = "2025-06-01 00:00,2025-06-02 00:00"


@pytest.fixture
def run_report(model_path, tmp_path, write_label_runs, read_csv_rows):
    """Three days of known licking. The model is not validated_model, so its minutes have no interval."""
    runs = []
    for animal, minutes in MINUTES.items():
        for day in (datetime(2025, 6, number) for number in (1, 2, 3)):
            change = day + timedelta(minutes=minutes)
            runs += [(day, change, animal, "licking"), (change, day + timedelta(1), animal, "eating")]
    source = write_label_runs(tmp_path / "p.csv", runs)

    def report_with_weighings(text, **options):
        if text:
            (tmp_path / "w.csv").write_text(text)
        write_report(model_path, source, tmp_path / "out", weighings=text and tmp_path / "w.csv", **options)
        return {row["animal"]: row for row in read_csv_rows(tmp_path / "out/intake.csv")}

    return report_with_weighings


def test_intake_without_weighings_has_minutes_only(run_report):
    assert [(row["minutes"], row["grams"]) for row in run_report(None).values()] == [
        ("10.0", ""),
        ("30.0", ""),
    ]


def test_shared_block_is_split_by_minutes_with_verdicts(run_report):
    losses = (
        f"2025-06-0{day} 00:00,2025-06-0{day + 1} 00:00,all,{g}\n" for day, g in enumerate((195, 200, 205), 1)
    )
    ada, bea = run_report(HEADER + "".join(losses), intake_target_g=100).values()
    assert (ada["grams"], ada["verdict"], bea["grams"], bea["verdict"]) == ("50.0", "below", "150.0", "above")
    # t(2) = 4.30, times a scatter of 2.5%, times sqrt(1 + 1/3)
    assert float(ada["high_grams"]) / 50 == pytest.approx(1.13, abs=0.03)


@pytest.mark.parametrize(
    "text",
    [
        f"{HEADER}{DAY},ada,50",
        f"{HEADER}{DAY},ada,50,after rain",
        f"{HEADER}{DAY},ada,20\n{DAY},ADA,30",
        f'{HEADER}{DAY},"ada, bea",200',
        "Blocks\n\nAnimal;Start;End;Before (kg);After (kg)\nBea;1 June 2025 0:00;3 June 2025 0:00;20,5;20,2",
    ],
)
def test_equivalent_weighing_tables_give_same_rate(run_report, text):
    assert run_report(text)["bea"]["grams"] == "150.0"


def test_unclassified_weighing_is_skipped(run_report, caplog):
    assert (
        run_report(f"{HEADER}{DAY},ada,50\n2025-06-03 00:00,2025-06-09 00:00,ada,9000")["ada"]["grams"]
        == "50.0"
    )
    assert "line 3" in caplog.text


@pytest.mark.parametrize(
    ("text", "code", "expected_value"),
    [
        (f"start,end,animals,loss\n{DAY},ada,5", ErrorCode.MISSING_COLUMN, "loss_g"),
        (f"{HEADER}{DAY},eve,5", ErrorCode.UNKNOWN_NAME, "'eve'"),
        (f"{HEADER}{DAY},all,1,200", ErrorCode.AMBIGUOUS_INPUT, "line 2"),
        (f"start,end,loss_g,animals\n{DAY},200,ada,bea", ErrorCode.AMBIGUOUS_INPUT, "line 2"),
        (f"{HEADER}{DAY},all,1.200".replace(",", ";"), ErrorCode.AMBIGUOUS_INPUT, "200"),
        (f"{HEADER}{DAY},all,".replace(",", "\t") + "1,200", ErrorCode.AMBIGUOUS_INPUT, "200"),
        (f"{HEADER}{DAY},,5", ErrorCode.INVALID_VALUE, "line 2"),
        (f"{HEADER}{DAY},ada,-5", ErrorCode.INVALID_VALUE, "5 g"),
        (f"{HEADER}2025-06-01,2025-06-02,ada,5", ErrorCode.INVALID_TIMESTAMP, "2025-06-01"),
        (f"{HEADER}01/06/2025 00:00,02/06/2025 00:00,ada,5", ErrorCode.AMBIGUOUS_DATE_ORDER, "line 2"),
        (f"{HEADER}{DAY},ada,5\n{DAY},all,5", ErrorCode.AMBIGUOUS_INPUT, "line 2"),
    ],
)
def test_invalid_weighings_are_rejected(run_report, text, code, expected_value):
    with expect_error(code, expected_value):
        run_report(text)


def test_animal_filter_skips_shared_weighing(run_report):
    assert run_report(f"{HEADER}{DAY},all,200", animal="ada")["ada"]["grams"] == ""
    assert run_report(f"{HEADER}{DAY},ada,50\n{DAY},bea,999", animal="ada")["ada"]["grams"] == "50.0"


def test_placement_filter_skips_shared_weighing(model_path, tmp_path):
    times = "2025-06-01 00:00:00,2025-06-02 00:00:00"
    (tmp_path / "p.csv").write_text(
        f"start,end,animal,label,confidence,placement\n{times},ada,licking,1,ear\n{times},bea,licking,1,neck\n"
    )
    (tmp_path / "w.csv").write_text(f"{HEADER}{DAY},all,2880")

    def fit_rate(**options):
        result = write_report(
            model_path, tmp_path / "p.csv", tmp_path, weighings=tmp_path / "w.csv", **options
        )
        return result.as_dict()["grams_per_minute"]

    assert fit_rate()["value"] == 1
    assert fit_rate(placement="ear") is None
