import re
import shutil
import tomllib
from pathlib import Path

import pytest

from ethotag.edge.errors import ErrorCode
from ethotag.host.output.directory import ResultDirectory
from ethotag.host.study.drafting.draft import draft_study
from ethotag.host.study.load import load_study
from tests.errors import expect_error

from .helpers import list_runs


@pytest.mark.parametrize(
    ("names", "subjects", "files", "animals"),
    [
        (["logs/a.csv", "logs/b.csv"], "", "logs/{animal}.csv", ["a", "b"]),
        (["a/1.csv", "a/2.csv", "b/1.csv"], "", "{animal}/*.csv", ["a", "a", "b"]),
        (["mon/a.csv", "tue/a.csv", "tue/b.csv"], "ab", "*/{animal}.csv", ["a", "a", "b"]),
        (["x/601_a_may.csv", "x/602_b_may.csv"], "ab", "x/*_{animal}_*.csv", ["a", "b"]),
        (["2024-05-30/a.csv", "2024-05-31/a.csv", "2024-05-31/b.csv"], "", "*/{animal}.csv", ["a", "a", "b"]),
        (["a_20240530.csv", "a_20240531.csv", "b_20240531.csv"], "", "{animal}_*.csv", ["a", "a", "b"]),
        (["a_20240530_101500.csv", "a_20240531_091500.csv"], "", "{animal}_*_*.csv", ["a", "a"]),
        (["a/lying.csv", "a/walking.csv", "b/lying.csv"], "", "{animal}/{label}.csv", ["a", "a", "b"]),
        (["a.csv", "b {1}.csv"], "a", "{animal}.csv", ["a", "b {1}"]),
    ],
)
def test_draft_each_layout_finds_animals(directory, names, subjects, files, animals):
    for name in names:
        directory.write_log(name)
    if subjects:
        directory.write_labels("labels.csv", *((0, 10, "lying", subject) for subject in subjects))
    draft = draft_study(directory.path)
    assert f'files = "{files}"' in draft.path.read_text()
    assert [track.animal for track in load_study(draft.path).tracks] == animals
    assert set(draft.animals) == set(animals)


def test_draft_uncommented_keys_load(directory):
    directory.write_log("data/a.csv")
    directory.write_labels(
        "data/x.txt", (0, 10, "lying down", "a", "one"), (20, 40, '"say ""moo"""', "a", "two\x7f")
    )
    directory.write("data/notes.txt", "It rained.")
    draft = draft_study(directory.path / "data", directory.path / "elsewhere" / "study.toml")
    assert [path.name for path in draft.ignored] == ["notes.txt"]
    assert len(draft.to_do) == 1
    text = re.sub(r'(?m)^# (?!animal)(?=\[|(\w+|".*") = )', "", draft.path.read_text())
    draft.path.write_text(text)
    assert list_runs(load_study(draft.path)) == [("a", "lying down", 0, 10), ("a", 'say "moo"', 20, 40)]


def test_draft_log_without_rate_adds_to_do(data, directory, cli):
    (directory.path / "sd.txt").write_bytes((data / "logs" / "example_data.TXT").read_bytes())
    assert any("rate" in item for item in cli("init", directory.path, "--json")["to_do"])


def test_draft_unreadable_log_keeps_animal_names(directory):
    directory.write_log("a/1.csv")
    directory.write_log("b/1.csv")
    directory.write("b/2.csv", "time,ax,ay,az\n" + "".join(f"{row},500,500,500\n" for row in range(50)))
    draft = draft_study(directory.path)
    assert draft.animals == ["a", "b"]
    assert "2.csv" in draft.to_do[0]


def test_draft_no_logs_or_existing_output_raises(directory, cli):
    with expect_error(ErrorCode.NO_DATA, directory.path):
        draft_study(directory.path)
    directory.write_log("a.csv")
    path = directory.write("study.toml", "mine")
    with expect_error(ErrorCode.OUTPUT_EXISTS, path):
        draft_study(directory.path)
    assert "--output" in cli("init", directory.path, status=1).output
    assert path.read_text() == "mine"


def test_draft_real_cows_captures_behaviours(data, tmp_path):
    draft = draft_study(data / "cows", tmp_path / "study.toml")
    names = [file.stem.split("_") for file in (data / "cows").glob("*/*.csv")]
    assert set(draft.animals) == {name[2] for name in names}
    assert set(draft.labels) == {name[1] for name in names}


@pytest.mark.parametrize(
    ("names", "animals"),
    [
        ("LBP00/LBP00_S00 LBP00/LBP00_S01", "LBP00 LBP00"),
        ("LBP00/LBP00_S00 LBP00/LBP00_S01 LBP01/LBP01_S00", "LBP00 LBP00 LBP01"),
        ("north/LBP00/LBP00_S00 north/LBP01/LBP01_S00 south/LBP02/LBP02_S00", "LBP00 LBP01 LBP02"),
        ("LBP00_S00 LBP00_S01 LBP01_S00", "LBP00 LBP00 LBP01"),
        ("cow_1_day1 cow_1_day2 cow_2_day1", "cow_1 cow_1 cow_2"),
        ("bella-1 bella-2 daisy-1", "bella bella daisy"),
        ("big_bella_part1 big_bella_part2 daisy_part1", "big_bella big_bella daisy"),
        ("session1/a session2/a session2/b", "a a b"),
        ("bull_1 cow_1 cow_2", "bull_1 cow_1 cow_2"),
        ("trial_S01 trial_S02", "trial_S01 trial_S02"),
        ("pen1_7 pen1_8", "pen1_7 pen1_8"),
        ("x_acc_cow1 x_acc_cow2", "x_acc_cow1 x_acc_cow2"),
        ("Daisy Mag", "Daisy Mag"),
    ],
)
def test_draft_session_files_share_their_animal(directory, names, animals):
    for name in names.split():
        directory.write_log(f"{name}.csv", duration_s=10)
    assert [track.animal for track in load_study(draft_study(directory.path).path).tracks] == animals.split()


@pytest.mark.parametrize(
    ("log", "other_files"),
    [
        (
            "{}/TotalAcceleration",
            ["{}/Accelerometer", "{}/Gravity", "{}/Gyroscope", "{}/MagnetometerUncalibrated"],
        ),
        ("{}/Accelerometer", ["{}/Linear Acceleration"]),
        ("{}_acc", ["{}_gyr", "{}_mag"]),
        ("{}", ["{}_gyro"]),
        ("acc/{}", ["gyro/{}"]),
        ("{}/day1", ["{}/day1_gyro"]),
    ],
)
def test_draft_other_sensor_files_are_ignored(directory, log, other_files):
    for animal in ("a", "b"):
        for name in (log, *other_files):
            path = directory.write_log(f"{name.format(animal)}.csv", duration_s=10)
            path.write_text(path.read_text().replace("ax (g),ay (g),az (g)", "x,y,z"))
    draft = draft_study(directory.path)
    tracks = load_study(draft.path).tracks
    expected = [(animal, directory.path / f"{log.format(animal)}.csv") for animal in ("a", "b")]
    assert [(track.animal, track.recording.path) for track in tracks] == expected
    assert len(draft.ignored) == 2 * len(other_files)


def test_init_metawear_files_give_one_log_per_animal(tmp_path, cli):
    shutil.copytree(Path(__file__).parent / "cases" / "file-per-sensor", tmp_path, dirs_exist_ok=True)
    draft = cli("init", tmp_path, "--json")
    assert (draft["animals"], len(draft["logs"])) == (["cow1", "cow2"], 2)
    assert cli("check", draft["output"], "--json")["recorded_s"] == {"cow1": 8, "cow2": 8}


def test_init_without_labels_drafts_videos_and_names_label_command(directory, cli):
    for name in ("a.csv", "b.csv"):
        directory.write_log(name)
    for name in ("video/a_monday.MP4", "video/pen.mov"):
        directory.write(name, "")
    assert "ethotag label" in cli("init", directory.path).stdout.splitlines()[-1]
    assert tomllib.loads((directory.path / "study.toml").read_text())["videos"] == [
        {"files": "video/a_monday.MP4", "animal": "a"},
        {"files": "video/pen.mov"},
    ]


def test_draft_binary_table_is_annotation_file(directory):
    directory.write_log("a.csv")
    path = directory.write(
        "pen_a.csv", "time,eat,lie,walk\n" + "".join(f"{row},0,1,0\n" for row in range(50))
    )
    assert draft_study(directory.path).annotations == [path]


def test_init_behaviour_column_is_suggested_and_works_when_uncommented(directory, cli):
    path = directory.write_log("a/monday.csv", duration_s=10)
    header, *rows = path.read_text().splitlines()
    path.write_text("\n".join([f"{header},Behaviour", *(f"{row},lying" for row in rows)]))
    assert "ethotag check" in cli("init", directory.path).stdout.splitlines()[-1]
    study_path = directory.path / "study.toml"
    assert load_study(study_path).ethogram().classes == ()
    study_path.write_text(study_path.read_text().replace("\n# columns = { label", "\ncolumns = { label"))
    assert load_study(study_path).ethogram().classes == ("lying",)


def test_init_lists_every_animal_in_natural_order(directory, cli):
    animals = [f"cow{number}" for number in range(1, 13)]
    for animal in animals:
        directory.write_log(f"{animal}/monday.csv", duration_s=10)
    assert ", ".join(animals) in cli("init", directory.path).stdout
    assert "# animal =" not in (directory.path / "study.toml").read_text()


def test_draft_result_directories_and_exported_lists_are_not_data(directory):
    log = directory.write_log("a.csv", duration_s=10)
    with ResultDirectory(directory.path, "report", ["table.csv"]).replace_files() as staging:
        shutil.copy(log, staging / "table.csv")
    shutil.copy(Path(__file__).parents[2] / "stored/version2/lists/batch.csv", directory.path)
    draft = draft_study(directory.path)
    assert (draft.logs, draft.annotations, draft.ignored) == ([log], [], [directory.path / "batch.csv"])
    assert [track.recording.path for track in load_study(draft.path).tracks] == [log]
