from datetime import datetime, timedelta

import pytest
from scipy import stats

from ethotag.edge.errors import ErrorCode
from ethotag.host import write_report
from ethotag.host.jobs.diagnostics import collect_diagnostics

from ....errors import expect_error

# Each animal's treatment, minutes of licking a day, and day count. The unequal counts must not be weights.
ANIMALS = {
    "Zoë": ("control", 10, 1),
    "b": ("Control", 20, 6),
    "c": ("control", 36, 2),
    "d": ("=salt", 40, 1),
    "e": ("=salt", 45, 3),
}
TABLES = "".join(
    f'[animals."{name.upper()}"]\ntreatment = "{treatment}"\nweight = {400 + minutes}\n'
    for name, (treatment, minutes, _) in ANIMALS.items()
)


@pytest.fixture
def run_report(model_path, tmp_path, write_label_runs):
    runs = []
    for name, (_, minutes, day_count) in ANIMALS.items():
        for start in (datetime(2025, 6, 1 + day) for day in range(day_count)):
            change = start + timedelta(minutes=minutes)
            runs += [(start, change, name, "licking"), (change, start + timedelta(1), name, "lying")]
        runs.append((datetime(2025, 6, 9), datetime(2025, 6, 9, 1), name, "licking"))  # Not a valid day.

    def report_with_attributes(text):
        (tmp_path / "animals.toml").write_text(text, "utf-8")
        source = write_label_runs(tmp_path / "p.csv", runs)
        write_report(model_path, source, tmp_path / "out", attributes=tmp_path / "animals.toml")
        return tmp_path / "out"

    return report_with_attributes


def test_compare_groups_unequal_day_counts_matches_scipy_on_animal_means(run_report, read_csv_rows):
    control, salt = read_csv_rows(run_report(TABLES) / "group_means.csv", measure="licking")
    assert [(row["group"], row["animals"]) for row in (control, salt)] == [("control", "3"), ("'=salt", "2")]
    expected = [22, stats.tstd([10, 20, 36]), *stats.ttest_1samp([10, 20, 36], 0).confidence_interval()]
    assert [float(control[key]) for key in ("mean", "sd", "low", "high")] == pytest.approx(expected, abs=1e-4)
    expected = [20.5, *stats.ttest_ind([40, 45], [10, 20, 36], equal_var=False).confidence_interval()]
    actual = [float(salt[f"difference{suffix}"]) for suffix in ("", "_low", "_high")]
    assert actual == pytest.approx(expected, abs=1e-4)


def test_tables_with_attributes_end_with_their_columns(run_report, read_csv_rows):
    paths = sorted(run_report(TABLES).glob("[bchi]*.csv"))
    assert len(paths) == 9
    for path in paths:
        last_cells = {tuple(row.items())[-2:] for row in read_csv_rows(path, animal="d")}
        assert last_cells == {(("treatment", "'=salt"), ("weight", "440"))}, path.name


def test_report_study_attributes_reach_tables(validated_model, short_pasture, tmp_path, read_csv_rows):
    study = short_pasture.study.with_name("attributes.toml")
    study.write_text(short_pasture.study.read_text() + "[animals.cow2]\npen = 3\n")
    write_report(validated_model, study, tmp_path)
    assert [row["pen"] for row in read_csv_rows(tmp_path / "activity.csv")] == ["", "3", ""]


def test_attributes_misspelt_animal_warns(run_report):
    with collect_diagnostics() as diagnostics:
        run_report('[animals.Zoe]\ntreatment = "control"')
    assert [(diagnostic.code, "Zoë" in diagnostic.message) for diagnostic in diagnostics] == [
        ("unknown_animal", True)
    ]


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("[animals.b]\nDate = 2025-06-01", ErrorCode.DUPLICATE_NAME),
        ("[animals.b]\npen = 1\n[animals.B]\nPen = 2", ErrorCode.DUPLICATE_NAME),
        ("[animals.b]\npen = [1, 2]", ErrorCode.INVALID_VALUE),
        ('[[animals]]\nname = "b"', ErrorCode.INVALID_VALUE),
        ("[animal.b]\npen = 1", ErrorCode.MISSING_SETTING),
    ],
)
def test_attributes_invalid_table_is_rejected(run_report, text, code):
    with expect_error(code, "animals.toml"):
        run_report(text)
