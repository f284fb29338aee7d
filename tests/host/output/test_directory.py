"""Result directories are replaced as a whole, whichever step fails."""

import shutil
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest

from ethotag.edge.errors import ErrorCode
from ethotag.host.output.directory import ResultDirectory

from ...errors import expect_error

OLD = {"a.csv": "old a", "page.html": "old page", "stale.csv": "old stale"}
NEW = {"a.csv": "new a", "b.csv": "new b", "page.html": "new page"}
CACHE = {"cache/entry": "cached"}
USER_FILES = {"notes.txt": "notes", "logs/cow.cwa": "recording"}
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs RENAME_EXCHANGE")


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def write_result(path, files, kind="report"):
    with ResultDirectory(path, kind, files, cache_names=["cache"]).replace_files() as staging_directory:
        write_files(staging_directory, files)


def read_files(directory, include_hidden=False):
    paths = {path.relative_to(directory).as_posix(): path for path in directory.rglob("*") if path.is_file()}
    return {
        name: path.read_text()
        for name, path in paths.items()
        if not name.startswith(".") or (include_hidden and name != ".ethotag-report.json")
    }


@pytest.mark.parametrize("user_files", [{}, USER_FILES])
@pytest.mark.parametrize("spelling", ["plain", "dot", "symlink"])
def test_replace_files_rerun_removes_stale_files_and_keeps_other_files(
    tmp_path, monkeypatch, spelling, user_files
):
    directory, link = tmp_path / "parent/out", tmp_path / "link"
    write_result(directory, OLD)
    write_files(directory, CACHE | user_files)
    directory.chmod(0o750)
    link.symlink_to(directory)
    monkeypatch.chdir(directory if spelling == "dot" else tmp_path)
    path = {"plain": directory, "dot": Path(), "symlink": link}[spelling]
    write_result(path, NEW)
    assert read_files(path, include_hidden=True) == NEW | CACHE | user_files
    assert link.is_symlink()
    assert directory.stat().st_mode & 0o777 == 0o750
    assert list(directory.parent.iterdir()) == [directory]


def test_replace_files_modified_files_are_never_replaced_or_removed(tmp_path):
    write_result(tmp_path, OLD)
    write_files(tmp_path, {"stale.csv": "edited", "a.csv": "edited"})
    with expect_error(ErrorCode.OUTPUT_EXISTS, "a.csv"):
        ResultDirectory(tmp_path, "report", NEW)
    (tmp_path / "a.csv").unlink()
    write_result(tmp_path, NEW)
    assert read_files(tmp_path) == NEW | {"stale.csv": "edited"}


def test_replace_files_file_modified_during_the_run_is_kept(tmp_path):
    write_result(tmp_path, OLD)
    result_directory = ResultDirectory(tmp_path, "report", NEW)
    with (
        expect_error(ErrorCode.OUTPUT_EXISTS, "a.csv"),
        result_directory.replace_files() as staging_directory,
    ):
        write_files(staging_directory, NEW)
        write_files(tmp_path, {"a.csv": "edited"})
    assert read_files(tmp_path, include_hidden=True) == OLD | {"a.csv": "edited"}


def test_replace_files_other_kind_of_result_is_kept(tmp_path):
    write_result(tmp_path, OLD)
    with expect_error(ErrorCode.OUTPUT_EXISTS, "a.csv"):
        write_result(tmp_path, NEW, "compare")
    write_result(tmp_path, {"c.csv": "c"}, "compare")
    assert read_files(tmp_path) == OLD | {"c.csv": "c"}


def test_replace_files_copied_directory_is_replaced(tmp_path):
    write_result(tmp_path / "out", OLD)
    write_result(shutil.copytree(tmp_path / "out", tmp_path / "copy"), NEW)
    assert read_files(tmp_path / "copy") == NEW


def test_replace_files_concurrent_run_is_refused(tmp_path):
    with ResultDirectory(tmp_path, "report", OLD).replace_files() as staging_directory:
        write_files(staging_directory, OLD)
        with expect_error(ErrorCode.RESOURCE_BUSY, tmp_path):
            write_result(tmp_path, NEW)
    assert read_files(tmp_path) == OLD


FAULT_SCRIPT = """
import errno, os, signal, sys
from ethotag.host.output.directory import ResultDirectory

path, fault, remaining = sys.argv[1], sys.argv[2], int(sys.argv[3])

def inject_fault(event, arguments):
    global remaining
    if event == "os.rename":
        remaining -= 1
        if remaining == -1:
            print("injected", flush=True)
            if fault == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            raise OSError(errno.EIO, "injected")

files = %r
with ResultDirectory(path, "report", files, cache_names=["cache"]).replace_files() as staging_directory:
    for name, text in files.items():
        (staging_directory / name).write_text(text)
    sys.addaudithook(inject_fault)
"""


@linux_only
@pytest.mark.parametrize("user_files", [{}, USER_FILES])
@pytest.mark.parametrize("fault", ["kill", "error"])
def test_replace_files_fault_at_each_rename_never_mixes_results(tmp_path, fault, user_files):
    for rename_index in count():
        directory = tmp_path / str(rename_index) / "out"
        write_result(directory, OLD)
        write_files(directory, CACHE | user_files)
        command = [sys.executable, "-c", FAULT_SCRIPT % NEW, directory, fault, str(rename_index)]
        process = subprocess.run(command, capture_output=True, text=True)
        if not process.stdout:
            break
        actual = {name: text for name, text in read_files(directory).items() if name in OLD | NEW}
        if fault == "kill" and user_files:  # A shared directory may be incomplete until the next run.
            assert actual.items() <= OLD.items() or actual.items() <= NEW.items()
        else:
            assert actual in (OLD, NEW)
        ResultDirectory(directory, "report", NEW)
        expected = [files | CACHE | user_files for files in (OLD, NEW)]
        assert read_files(directory, include_hidden=True) in expected
        assert list(directory.parent.iterdir()) == [directory]
    assert process.returncode == 0, process.stderr
    assert rename_index >= 3
