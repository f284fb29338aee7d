from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from ethotag.edge import ErrorCode
from ethotag.firmware_sim import replay
from ethotag.firmware_sim.replaying.baseline import (
    LabelledWindows,
    WindowOutcome,
    build_comparison,
    compare_recording,
)
from ethotag.firmware_sim.replaying.checks import check_changes, check_groups
from ethotag.firmware_sim.replaying.findings import find_runs, tabulate_differences
from ethotag.firmware_sim.replaying.window_table import LABEL_FIELDS
from ethotag.host import predict
from ethotag.host.study.labels import Ethogram, Timeline
from ethotag.host.timebase.bouts import Bout
from ethotag.models import evaluate, train

from ...errors import expect_error

pytestmark = pytest.mark.usefixtures("_short_timed_start")
VERSION1_DIRECTORY = Path(__file__).parents[2] / "stored" / "version1"


def test_replay_worse_model_fails_with_changes_of_predict(cli, herd, model_path, worse_model_path):
    report = cli("replay", worse_model_path, herd, "--baseline", model_path, "--json", status=1)
    comparison = report["baseline"]
    old, new = (predict(path, herd).to_pydict() for path in (model_path, worse_model_path))
    changes = [row for row in zip(old["animal"], old["label"], new["label"], strict=True) if row[1] != row[2]]
    assert comparison["changed_labels"] == len(changes)
    for key, column in (("by_animal", 0), ("by_class", 1)):
        counts = Counter({name: group["changed_labels"] for name, group in comparison[key].items()})
        assert counts == Counter(row[column] for row in changes)
    pairs = {(old, new): count for old, row in comparison["changes"].items() for new, count in row.items()}
    assert pairs == Counter(row[1:] for row in changes)
    assert comparison["baseline_accuracy"] == pytest.approx(
        evaluate(herd, model=model_path).as_dict()["accuracy"]
    )
    assert comparison["accuracy"] == report["accuracy"] < comparison["baseline_accuracy"] - 0.01
    failure = report["failures"][0]
    assert report["findings"][0]["kind"] == "regression"
    assert report["findings"][0]["recording"] in failure


def test_replay_better_model_passes_unless_changes_are_limited(herd, model_path, worse_model_path):
    report = replay(model_path, herd, baseline=worse_model_path, animal="cow1")
    assert report.failures() == []
    assert len(report.failures(max_changed=0)) == 1


def test_replay_unlabelled_changes_fail_by_default(long_log, model_path, worse_model_path):
    report = replay(worse_model_path, long_log, baseline=model_path)
    assert "limit of 0.05" in report.failures()[0]
    assert report.failures(max_changed=1) == []
    assert "cannot be checked" in report.failures(max_changed=1, max_accuracy_drop=1)[0]


def test_replay_same_model_with_loss_has_no_changes(cli, long_log, model_path):
    assert "0 of " in cli("replay", model_path, long_log, "--baseline", model_path, "--loss", 0.05).stdout


def test_replay_baseline_with_other_default_axes_uses_its_own(labelled_logs, long_log, model_path, tmp_path):
    recipe = {"features": "cattle", "classifier": "gnb", "window_s": 2, "validate": False}
    baseline = train(**labelled_logs, output=tmp_path / "turned.onnx", axes="z,-x,-y", **recipe).path
    comparison = replay(model_path, long_log, baseline=baseline).baseline
    counts = Counter({name: group.compared_windows for name, group in comparison.by_class.items()})
    assert counts == Counter(predict(baseline, long_log)["label"].to_pylist())


def make_windows(labels, window_s, ethogram):
    """The annotations are lie for 8 s, walk for 4 s and run for 4 s."""
    starts_s, names = np.arange(len(labels)) * window_s, tuple(ethogram)
    rows = [
        (start_s, start_s + window_s - 0.1, start_s + window_s, 0, names.index(label))
        for start_s, label in zip(starts_s, labels, strict=True)
    ]
    bouts = [Bout(0, 8, "lie"), Bout(8, 12, "walk"), Bout(12, 16, "run")]
    return LabelledWindows(
        names, np.array(rows, LABEL_FIELDS), Timeline.from_bouts(bouts, Ethogram("", ethogram))
    )


def test_compare_recording_other_windows_and_classes_match_worked_example():
    baseline = make_windows(
        ["lie", "walk", "walk", "run"], 4, {name: [name] for name in ("lie", "walk", "run")}
    )
    labels = ["Lie", "Lie", "Lie", "walk", "walk", "Lie", "walk", "walk", "walk"]
    counts, differences = compare_recording(
        baseline, make_windows(labels, 2, {"Lie": ["lie"], "walk": ["walk"]})
    )
    comparison = build_comparison(baseline.label_names, {"cow": counts}, [])
    assert (comparison.compared_windows, comparison.labelled_windows, comparison.changed_labels) == (8, 8, 4)
    assert (comparison.baseline_accuracy, comparison.accuracy) == (6 / 8, 4 / 8)
    recalls = {name: (row.baseline_accuracy, row.accuracy) for name, row in comparison.by_annotation.items()}
    assert recalls == {"lie": (2 / 4, 3 / 4), "walk": (1, 1 / 2), "run": (1, 0)}
    assert comparison.baseline_f1 == {"lie": 4 / 6, "walk": 4 / 6, "run": 1}
    assert comparison.f1 == {"lie": 6 / 8, "walk": 2 / 6, "run": 0}
    assert differences["regression"]["start_s"].tolist() == [10, 12, 14]  # The candidate has no class run.
    assert differences["change"]["start_s"].tolist() == [4]


@pytest.mark.parametrize(
    ("annotated_class", "animal", "lost_windows", "max_drop", "expected"),
    [
        ("lick", "cow1", 8, None, "F1 on class lick fell from 1.000 to 0.000"),
        ("lie", "cow2", 8, None, "accuracy on animal cow2 fell from 1.000 to 0.000"),
        ("lick", "cow1", 4, None, None),
        ("lick", "cow1", 8, 1, None),
    ],
)
def test_check_groups_loss_in_one_small_group_fails(
    annotated_class, animal, lost_windows, max_drop, expected
):
    counts = {"cow1": Counter({WindowOutcome("lie", "lie", "lie", True, True): 1000}), "cow2": Counter()}
    counts[animal][WindowOutcome(annotated_class, "walk", annotated_class, True, False)] = lost_windows
    comparison = build_comparison(["lie", "lick", "walk"], counts, [])
    assert [check.failure for check in check_changes(comparison, [], None, None)] == [None]
    (check,) = check_groups(comparison, [], max_drop)
    assert (check.failure and check.failure.partition(",")[0]) == expected


def test_check_groups_lower_recall_than_constant_baseline_passes():
    counts = Counter(
        {
            WindowOutcome("lie", "lie", "lie", True, True): 60,
            WindowOutcome("lie", "walk", "lie", True, False): 40,
            WindowOutcome("lie", "walk", "walk", False, True): 100,
        }
    )
    (check,) = check_groups(build_comparison(["lie", "walk"], {"cow": counts}, []), [], None)
    assert check.failure is None


def test_find_runs_short_run_of_rare_label_is_listed():
    indices = [10 * run + offset for run in range(6) for offset in range(3)] + [100]
    table = tabulate_differences(np.zeros(len(indices), LABEL_FIELDS), indices, [0] * 18 + [1], 2, 0)
    assert [int(run.first["index"]) for run in find_runs("regression", 0, table)] == [0, 100, 10, 20, 30]


def test_replay_version1_baseline_is_compared_by_time(model_path):
    baseline = VERSION1_DIRECTORY / "models" / "all_operators.onnx"
    report = replay(model_path, VERSION1_DIRECTORY / "study.toml", baseline=baseline)
    assert report.baseline.compared_windows > 0.9 * report.windows
    assert report.baseline.baseline_accuracy > 0.5


def test_replay_baseline_without_shared_class_raises(herd, long_log, model_path, tmp_path):
    study = tmp_path / "study.toml"
    study.write_text(
        "".join(
            f"[[recordings]]\nfiles = '{herd.parent}/logs/cow{n}.cwa'\nlabel = 'pen{n}'\n" for n in (1, 2)
        )
    )
    baseline = train(study, tmp_path / "pens.onnx", features="cattle", classifier="gnb", validate=False).path
    with expect_error(ErrorCode.MODEL_MISMATCH, "pens.onnx", "pen1"):
        replay(model_path, long_log, baseline=baseline)


def test_replay_command_baseline_limit_without_baseline_is_usage_error(cli, long_log, model_path):
    assert "--baseline" in cli("replay", model_path, long_log, "--max-changed", 0.1, status=2).stderr


def test_replay_command_junit_has_a_case_for_each_check(
    cli, long_log, model_path, worse_model_path, tmp_path
):
    path, log = tmp_path / "junit.xml", tmp_path / "<a>&\x1b]]>.cwa"
    log.write_bytes(long_log.read_bytes())
    cli("replay", model_path, log, "--junit", path, "--max-latency-ms", 1e9)
    suite = ElementTree.parse(path).find("testsuite")
    assert [case.get("name") for case in suite.iter("testcase")] == ["parity", "latency"]
    assert (suite.get("tests"), suite.get("failures"), suite.find(".//failure")) == ("2", "0", None)

    result = cli("replay", worse_model_path, log, "--junit", path, "--baseline", model_path, status=1)
    suite = ElementTree.parse(path).find("testsuite")
    failure = suite.find("testcase[@name='changed labels']/failure")
    assert suite.get("failures") == "1"
    assert r"<a>&\x1b]]>.cwa" in failure.get("message")
    assert "\x1b" not in result.output
    assert str(tmp_path) not in path.read_text()

    path.write_text("my notes")
    assert cli("replay", model_path, log, "--junit", path, status=1).error.code == ErrorCode.OUTPUT_EXISTS
