"""No command replaces a file that ethotag cannot make again."""

import shutil
import subprocess
import sys

import pytest

from ethotag.edge.errors import EthotagError
from ethotag.host.output import records as output_records
from ethotag.host.output.paths import write_result

QUICK = "--classifier gnb --features cattle --workers 1"
COMMANDS = {
    "predict MODEL LOG -o": "a.csv",
    "predict MODEL LOG --output": "a.parquet",
    "features LOG --set cattle -o": "a.csv",
    "plot LOG -o": "a.svg",
    "sync STUDY --animal cow1 -o": "a.png",
    f"train STUDY {QUICK} --no-validate -o": "a.onnx",
    f"evaluate STUDY {QUICK} -o": "a.html",
}


@pytest.fixture
def expand_command(herd, model_path):
    paths = {"STUDY": herd, "MODEL": model_path, "LOG": herd.parent / "logs/cow1.cwa"}
    return lambda line: [paths.get(word, word) for word in line.split()]


@pytest.fixture
def state_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return tmp_path / "state"


def write_predictions(path, content):
    with write_result(path, kind="predictions") as file:
        file.write(content)


@pytest.mark.parametrize("line", COMMANDS)
def test_command_replaces_only_its_unmodified_result(cli, expand_command, tmp_path, line):
    path = tmp_path / COMMANDS[line]
    cli(*expand_command(line), path)
    cli(*expand_command(line), path)
    edited = bytearray(path.read_bytes())
    edited[len(edited) // 2] ^= 1
    for content in (edited, b"animal,weight_kg\ndaisy,512\n"):
        path.write_bytes(content)
        assert "output exists" in cli(*expand_command(line), path, status=1).stderr
        assert path.read_bytes() == content
    assert list(tmp_path.iterdir()) == [path]


def test_other_kind_of_result_needs_convert_overwrite(cli, expand_command, tmp_path):
    path = tmp_path / "a.csv"
    cli(*expand_command("predict MODEL LOG -o"), path)
    expected = path.read_bytes()
    cli(*expand_command("features LOG -o"), path, status=1)
    assert "--overwrite" in cli(*expand_command("convert LOG -o"), path, status=1).stderr
    assert path.read_bytes() == expected
    cli(*expand_command("convert LOG --overwrite -o"), path)
    assert path.read_text().startswith("time,ax")


def test_model_is_replaced_without_a_record(cli, expand_command, model_path, tmp_path, state_directory):
    path = shutil.copy(model_path, tmp_path / "a.onnx")
    cli(*expand_command(f"train STUDY {QUICK} --no-validate -o"), path)
    assert path.read_bytes() != model_path.read_bytes()


def test_file_created_during_the_run_is_kept(tmp_path):
    path = tmp_path / "a.csv"
    with pytest.raises(EthotagError, match="output exists"), write_result(path, kind="predictions"):
        path.write_text("user data")
    assert path.read_text() == "user data"
    assert list(tmp_path.iterdir()) == [path]


def test_unwritable_state_directory_does_not_fail_the_write(tmp_path, state_directory):
    state_directory.touch()
    write_predictions(tmp_path / "a.csv", b"rows")
    assert (tmp_path / "a.csv").read_bytes() == b"rows"


def test_records_of_replaced_results_are_pruned_first(tmp_path, state_directory, monkeypatch):
    monkeypatch.setattr(output_records, "MAX_RECORD_COUNT", 3)
    write_predictions(tmp_path / "rare.csv", b"rare")
    for index in range(10):
        write_predictions(tmp_path / "frequent.csv", b"%d" % index)
    assert len(list(state_directory.glob("ethotag/outputs/*"))) == 3
    write_predictions(tmp_path / "rare.csv", b"replaced")


@pytest.mark.parametrize(
    ("line", "new_options"),
    [
        ("report MODEL STUDY --workers 1", "--animal cow2"),
        (f"compare STUDY {QUICK} --window 5 --ethogram licking", "--seed 1"),
        (
            "active STUDY --features cattle --workers 1 --window 5 --strategy random --max-labels 5",
            "--seed 1",
        ),
    ],
)
def test_write_failure_leaves_the_previous_directory(cli, expand_command, tmp_path, line, new_options):
    resource = pytest.importorskip("resource")
    directory = tmp_path / "out"

    def read_results():
        return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}

    arguments = [*expand_command(line), "-o", directory]
    cli(*arguments, *new_options.split())
    # The page is the largest file and the last one written, so the tables succeed.
    limit_bytes = next(directory.glob("*.html")).stat().st_size * 9 // 10
    cli(*arguments)
    expected = read_results()
    process = subprocess.run(
        [sys.executable, "-m", "ethotag.cli", *arguments, *new_options.split()],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit_bytes, limit_bytes)),
        capture_output=True,
        text=True,
    )
    assert process.returncode == 1
    assert f"{directory}: File too large" in process.stderr
    assert read_results() == expected
    assert not list(tmp_path.rglob("*.part"))
