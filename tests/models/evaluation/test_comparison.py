import csv
from operator import itemgetter
from types import SimpleNamespace

import pytest

from ethotag.models.evaluation.summary import CaseSummary

STUDY = """
[[recordings]]
files = "logs/{placement}.csv"

[ethograms."<b>all"]
graze = ["graze"]
rest = ["rest"]
"=walk" = ["walk"]

[ethograms.moving]
still = ["graze", "rest"]
moving = ["walk"]
"""


@pytest.fixture
def study(write_log, tmp_path):
    bouts = [("graze", 20), ("rest", 20), ("walk", 20)]
    (tmp_path / "logs").mkdir()
    write_log({"a": bouts, "b": bouts}, noise=0.3, path=tmp_path / "logs/collar.csv")
    write_log({"a": bouts[:2]}, path=tmp_path / "logs/ear.csv")
    (tmp_path / "study.toml").write_text(STUDY)
    return tmp_path / "study.toml"


def read_csv_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_compare_covers_every_placement_and_ethogram_with_data(cli, study, tmp_path):
    output_directory = tmp_path / "out"
    run = cli("compare", study, "--window", 2, "--classifier", "gnb,LR", "-o", output_directory)
    assert "moving at ear" in run.stderr
    assert "Ethogram moving at collar: 60 windows" in run.stdout
    keys = itemgetter("placement", "ethogram", "classifier", "unseen_by")
    assert list(map(keys, read_csv_rows(output_directory / "scores.csv"))) == [
        (placement, ethogram, classifier, split)
        for placement, ethogram, split in [
            ("collar", "<b>all", "animal"),
            ("collar", "moving", "animal"),
            ("ear", "<b>all", "time"),
        ]
        for classifier in ("gnb", "lr")
    ]
    assert "'=walk" in {row["class"] for row in read_csv_rows(output_directory / "classes.csv")}
    page = (output_directory / "comparison.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;all" in page
    assert "<b>all" not in page
    assert "Gaussian naive Bayes" in page


def test_compare_matches_evaluate_with_tune(cli, study, tmp_path):
    options = (study, "--window", 2, "--placement", "collar", "--ethogram", "moving", "--json")
    (case,) = cli("compare", *options, "-o", tmp_path)["cases"]
    runs = {run["classifier"]: run for run in case["runs"]}
    top_features = list(case["ranking"])[:3]
    assert {name: run["features"] for name, run in runs.items()} == {
        "dt": top_features,
        "rf": None,
        "knn": top_features,
        "svm": None,
    }
    assert (len(case["ranking"]), sum(case["ranking"].values())) == (20, pytest.approx(1))
    assert runs["rf"]["random"]["scored_windows"] == 18
    assert "n_neighbors" in runs["knn"]["parameters"]
    for feature in set(top_features) & {"mva", "sd_x", "sd_y", "sd_z", "sma"}:
        assert case["distributions"][feature]["moving"][2] > case["distributions"][feature]["still"][3]
    assert runs["svm"]["unseen"] == cli(
        "evaluate", *options, "--features", "cattle", "--classifier", "svm", "--tune"
    )
    cli("compare", *options, "--classifier", "gnb", "-o", tmp_path)  # It may replace its own output.


@pytest.mark.parametrize(
    ("options", "status", "expected_value"),
    [(("--classifier", "rf,forest"), 2, "'forest'"), (("--ethogram", "unlisted"), 1, "unlisted")],
)
def test_compare_with_invalid_option_names_value(options, status, expected_value, cli, study):
    assert expected_value in cli("compare", study, *options, status=status).stderr


def test_compare_with_file_as_output_directory_fails(cli, study):
    assert cli("compare", study, "-o", study, status=1).error.path == study


def test_compare_replaces_only_its_own_output(cli, study, tmp_path):
    command = ("compare", study, "--classifier", "gnb", "--window", 2, "-o", tmp_path / "out")
    cli(*command)
    cli(*command)
    (tmp_path / "out/scores.csv").write_text("cow,condition\ndaisy,3\n")
    assert "scores.csv" in cli(*command, status=1).stderr
    assert "daisy" in (tmp_path / "out/scores.csv").read_text()


@pytest.mark.parametrize(
    ("intervals", "expected_names"),
    [
        ({"dt": [0.5, 0.7], "rf": [0.8, 0.9]}, ["rf"]),
        ({"dt": [0.5, 0.85], "rf": [0.8, 0.9], "lr": [0.1, 0.2]}, ["rf", "dt"]),
    ],
)
def test_list_best_runs_includes_overlapping_intervals(intervals, expected_names):
    runs = [
        SimpleNamespace(
            classifier=name, unseen=SimpleNamespace(macro_f1=sum(ends) / 2, intervals={"macro_f1": ends})
        )
        for name, ends in intervals.items()
    ]
    case = CaseSummary(ethogram="all", placement=None, runs=runs, ranking={}, distributions={})
    assert [run.classifier for run in case.list_best_runs()] == expected_names
