"""Outputs that are meant for sharing contain no absolute path."""

import json
import shutil
from pathlib import Path

import pytest

from ethotag.host.study.config.glob_patterns import matches_file_name
from ethotag.host.study.relative_paths import RelativePaths

PRIVATE_NAME = "private-directory"


@pytest.fixture(params=["relative_patterns", "absolute_patterns"])
def study(request, tmp_path):
    """A synthetic study in which one log is truncated, which causes a warning."""
    directory = shutil.copytree(Path(__file__).parent / "stored/version1", tmp_path / PRIVATE_NAME / "data")
    log = directory / "logs/cow1.cwa"
    log.write_bytes(log.read_bytes()[:-100])
    if request.param == "relative_patterns":
        return directory / "study.toml"
    text = (directory / "study.toml").read_text(encoding="utf-8")
    for name in ("logs/", "labels.csv"):
        assert f'"{name}' in text
        text = text.replace(f'"{name}', f'"{directory.as_posix()}/{name}')
    path = tmp_path / PRIVATE_NAME / "study.d" / "study.toml"
    path.parent.mkdir()
    path.write_text(text, encoding="utf-8")
    return path


def find_leaks(directory):
    """Return the files that contain `PRIVATE_NAME`. NumPy stores strings as UTF-32."""
    patterns = [PRIVATE_NAME.encode(encoding) for encoding in ("utf-8", "utf-32-le")]
    files = [path for path in directory.rglob("*") if path.is_file()]
    assert files
    return [path for path in files if any(pattern in path.read_bytes() for pattern in patterns)]


def test_report_names_warnings_and_failures_relatively(cli, study, model_path, tmp_path):
    logs = tmp_path / PRIVATE_NAME / "data/logs"
    (logs / "cow3.cwa").write_bytes(b"MD" + bytes(50))
    output = tmp_path / PRIVATE_NAME / "out"
    prefix = "logs/" if study.parent == logs.parent else ""
    # The second run reads the cached warnings.
    for sources, expected_prefix in [([study], prefix), ([study], prefix), (sorted(logs.iterdir()), "")]:
        cli("report", model_path, *sources, "-o", output, status=1)
        page = (output / "report.html").read_text(encoding="utf-8")
        assert f"<li>{expected_prefix}cow1.cwa: " in page
        assert f"</b> {expected_prefix}cow3.cwa" in page
        assert find_leaks(output) == []


def test_report_names_unreadable_predictions_relatively(cli, model_path, tmp_path):
    directory = tmp_path / PRIVATE_NAME
    directory.mkdir()
    (directory / "p.csv").write_text("start,end,animal,label,confidence\n0,2,ada,lying,1\n")
    cli("report", model_path, directory / "p.csv", directory / "lost.csv", "-o", directory / "out", status=1)
    assert "</b> lost.csv" in (directory / "out/report.html").read_text(encoding="utf-8")
    assert find_leaks(directory / "out") == []


@pytest.mark.parametrize("study", ["absolute_patterns"], indirect=True)
def test_other_outputs_contain_no_absolute_path(cli, study, tmp_path):
    output = tmp_path / PRIVATE_NAME / "out"
    output.mkdir()
    model = output / "model.onnx"
    recipe = ["--window", 10, "--features", "cattle"]
    cli("train", study, *recipe, "--classifier", "dt", "-o", model)
    cli("export", model, "-o", output / "c")
    cli("evaluate", study, "--model", model, "-o", output / "evaluation.html")
    cli("compare", study, *recipe, "--classifier", "gnb", "--ethogram", "full", "-o", output / "comparison")
    cli(
        "active",
        study,
        *recipe,
        "--classifier",
        "gnb",
        "--strategy",
        "random",
        "--max-labels",
        40,
        "-o",
        output / "active",
    )
    cli("predict", model, study, "-o", output / "predictions.csv")
    cli("features", study, *recipe, "-o", output / "features.csv")
    cli("plot", study, "--predictions", output / "predictions.csv", "-o", output / "plot.svg")
    cli("label", study, "--window", 10, "--fresh", "--export", output / "batch.csv")
    proposals = cli("sync", study, "-o", output / "sync.svg", "--json")["proposals"]
    assert proposals
    (output / "sync.json").write_text(json.dumps(proposals))
    assert find_leaks(output) == []


def test_files_outside_the_study_get_shortest_unique_suffixes(tmp_path):
    expected = ["logs/a.cwa", "cow1/x.cwa", "cow2/x.cwa", "y.cwa"]
    files = [tmp_path / "study/logs/a.cwa", *(tmp_path / "other" / name for name in expected[1:])]
    relative_paths = RelativePaths(files, tmp_path / "study/study.toml")
    assert list(map(relative_paths.get_name, files)) == expected
    assert [[file for file in files if matches_file_name(name, file)] for name in expected] == [
        [f] for f in files
    ]
    assert relative_paths.replace_paths(f"{files[1]} and {files[2]}: x") == "cow1/x.cwa and cow2/x.cwa: x"
