"""onnxruntime's telemetry writes a device id and an upload queue under HOME unless it is disabled."""

import os
import subprocess
import sys

import pytest


@pytest.fixture
def list_telemetry_files(program, tmp_path):
    """Return a function that runs Python with an empty HOME, and lists onnxruntime's files there."""
    home_directory = tmp_path / "home"
    home_directory.mkdir()
    # The empty network namespace prevents an upload if telemetry is enabled.
    python_command = [program("unshare"), "--map-root-user", "--net", sys.executable]

    def run_python(*arguments, **variables):
        # The inherited environment has ORT_DISABLE_TELEMETRY, because pytest has imported ethotag.
        environment = {"HOME": str(home_directory), "PATH": os.environ["PATH"], **variables}
        subprocess.run([*python_command, *arguments], env=environment, cwd=tmp_path, check=True)
        return sorted(path.name for path in home_directory.glob("**/.onnxruntime/*"))

    return run_python


def test_plain_onnxruntime_creates_telemetry_files(list_telemetry_files):
    """Positive control: the other tests check the directory that onnxruntime uses."""
    assert "deviceid" in list_telemetry_files("-c", "import onnxruntime")


@pytest.mark.parametrize("module", ["cli.main", "edge", "host", "models", "firmware_sim"])
def test_importing_a_subpackage_disables_telemetry(list_telemetry_files, module):
    """This covers the Python API and Dask workers, which do not inherit the client's environment."""
    script = f"import ethotag.{module}, onnxruntime"
    assert list_telemetry_files("-c", script, ORT_DISABLE_TELEMETRY="0") == []


def test_commands_and_child_processes_create_no_telemetry_files(list_telemetry_files, herd):
    commands = [
        ["train", herd, "-o", "model.onnx", "--window", "2", "--classifier", "lr", "--workers", "2"],
        ["predict", "model.onnx", herd, "-o", "predictions.csv", "--workers", "2"],
        ["gateway", "init", "gateway"],
        ["flash", "model.onnx", "--to", "gateway"],  # runs the self-test in a child process
    ]
    for arguments in commands:
        assert list_telemetry_files("-m", "ethotag.cli", *arguments) == [], arguments
