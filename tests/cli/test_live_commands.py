"""`simulate` and `stream` as processes, to test their handling of signals and resource limits."""

import errno
import json
import os
import re
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from datetime import datetime

import pytest

from ethotag.edge.errors import ErrorCode
from ethotag.firmware_sim.herd.study import write_synthetic_log

from .signal_handlers import reset_signal_handlers

ETHOTAG = [sys.executable, "-m", "ethotag.cli"]


@contextmanager
def start_command(*arguments, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    options.setdefault("preexec_fn", reset_signal_handlers)
    with subprocess.Popen([*ETHOTAG, *map(str, arguments)], **pipes, **options) as process:
        try:
            yield process
        finally:
            process.terminate()
            process.communicate()


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_synthetic_log(tmp_path_factory.mktemp("source") / "cow.cwa", days=0.001, rate_hz=100)


@pytest.fixture(scope="module")
def tsnd151(source):
    with start_command("simulate", "tsnd151", source, "--loop") as process:
        yield process.stdout.readline().strip()


def read_samples(process, count):
    samples = []
    while len(samples) < count:
        if (line := json.loads(process.stdout.readline()))["type"] == "sample":
            samples.append(line)
    return samples


def test_stream_on_sigint_stops_device_and_closes_recording(cli, tsnd151, tmp_path):
    with start_command("stream", tsnd151, "--record", tmp_path / "a.etlog") as process:
        first, *_ = read_samples(process, 10)
        process.send_signal(signal.SIGINT)
        *_, status = map(json.loads, process.stdout)
        assert process.wait() == 0
    info = cli("info", tmp_path / "a.etlog", "--json")
    assert (info["samples"], info["problems"], info["start"]) == (status["samples"], [], first["time"])
    assert (status["loss"], status["battery_percent"]) == (0, 87)
    assert cli("device", "info", tsnd151, "--json")["measuring"] is False


@pytest.mark.parametrize("suffix", [".parquet", ".csv", ".etlog"])
@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_signal_preserves_recorded_samples(cli, source, tmp_path, suffix, signal_number):
    output_path = tmp_path / f"a{suffix}"
    with (
        start_command("simulate", "lines", source, "--loop") as simulator,
        start_command("stream", simulator.stdout.readline().strip(), "--record", output_path) as process,
    ):
        read_samples(process, 1)
        while (tmp_path / "a.etlog").stat().st_size < 2000:
            read_samples(process, 1)
        flushed_count = cli("info", tmp_path / "a.etlog", "--json")["samples"]
        read_samples(process, 50)
        process.send_signal(signal_number)
        assert "Traceback" not in process.communicate()[1]
    is_killed = signal_number == signal.SIGKILL
    assert process.returncode == (-signal.SIGKILL if is_killed else 0)
    expected_names = {"a.etlog"} if is_killed and suffix == ".parquet" else {"a.etlog", output_path.name}
    assert {path.name for path in tmp_path.iterdir()} == expected_names
    for name in expected_names:
        assert cli("info", tmp_path / name, "--json")["samples"] >= flushed_count > 0


@pytest.mark.parametrize(("encoding", "bar"), [("utf-8", "[▁-█]"), ("cp1252", "[-_.:=+*#]")])
def test_stream_on_terminal_shows_table_in_its_encoding(tsnd151, encoding, bar):
    terminal, client_fd = os.openpty()
    command, terminal_output = [*ETHOTAG, "stream", tsnd151, "--duration", "2"], b""
    env = os.environ | {"PYTHONIOENCODING": encoding, "TERM": "xterm"}
    with subprocess.Popen(command, stdout=client_fd, stderr=client_fd, env=env) as process:
        os.close(client_fd)
        with os.fdopen(terminal, "rb", buffering=0) as screen, suppress(OSError):  # A closed pty raises EIO.
            while data := screen.read(4096):
                terminal_output += data
    assert process.returncode == 0
    assert re.search(rf"streaming\S*[ |]+{bar}{{2}}", terminal_output.decode(encoding))


def test_simulate_on_terminal_shows_no_progress_bar(cli, source):
    terminal, client_fd = os.openpty()
    command, terminal_output = [*ETHOTAG, "simulate", "tsnd151", source, "--loop"], b""
    env = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=client_fd, env=env, text=True) as process:
        os.close(client_fd)
        try:
            cli("stream", process.stdout.readline().strip(), "--duration", 0.5)
        finally:
            process.terminate()
        with os.fdopen(terminal, "rb", buffering=0) as screen, suppress(OSError):
            while data := screen.read(4096):
                terminal_output += data
    assert terminal_output.endswith(b"Ctrl-C ends it.\r\n")


def test_stream_after_sigkill_keeps_samples_and_rejoins_ble_device(cli, source, tmp_path, program):
    program("dbus-daemon")
    with start_command("simulate", "wax9", source, "--loop") as simulator:
        address = simulator.stdout.readline().strip()
        with start_command("stream", address, "--record", tmp_path / "a.csv") as process:
            read_samples(process, 170)
            process.kill()
        for name in ("a.csv", "a.etlog"):
            assert cli("info", tmp_path / name, "--json")["samples"] >= 70
        assert '"sample"' in cli("stream", address, "--duration", 0.1).stdout


def test_stream_on_full_disk_leaves_readable_recording(cli, tsnd151, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))

    with start_command(
        "stream", tsnd151, "--record", tmp_path / "a.etlog", preexec_fn=limit_file_size
    ) as process:
        output, errors = process.communicate()
    assert process.returncode == 1
    assert f"{tmp_path / 'a.etlog'}: " in errors
    assert os.strerror(errno.EFBIG) in errors
    assert "Traceback" not in errors
    info = cli("info", tmp_path / "a.etlog", "--json")
    assert info["samples"] >= max(output.count('"sample"') - 100, 1)
    assert cli("device", "info", tsnd151, "--json")["measuring"] is False


def test_stream_on_closed_pipe_stops_device(cli, tsnd151):
    with subprocess.Popen(
        [*ETHOTAG, "stream", tsnd151], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""
    assert cli("device", "info", tsnd151, "--json")["measuring"] is False


def test_stream_with_missing_device_prints_labels_of_other_device(cli, tsnd151, model_path, tmp_path):
    addresses = (f"{tsnd151},animal=daisy", f"ax3:{tmp_path}/missing")
    result = cli(
        "stream", *addresses, "--model", model_path, "--duration", 2.8, "--record", tmp_path / "x", status=1
    )
    label = next(line for line in map(json.loads, result.stdout.splitlines()) if line["type"] == "label")
    assert (
        datetime.fromisoformat(label["end"]) - datetime.fromisoformat(label["start"])
    ).total_seconds() == pytest.approx(2)
    assert label["animal"] == "daisy"
    assert result.error.code == ErrorCode.NOT_FOUND
    assert addresses[1] in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["x-daisy.etlog"]


def test_device_download_matches_source(cli, tsnd151, source, tmp_path):
    assert cli("device", "list", tsnd151, "--json")["recordings"][0]["number"] == 1
    cli("device", "download", tsnd151, 1, "-o", tmp_path / "a.parquet")
    copy, original = (cli("info", path, "--json") for path in (tmp_path / "a.parquet", source))
    assert copy["samples"] == original["samples"]
    assert copy["mean"][:3] == pytest.approx(original["mean"], abs=1e-4)


def test_simulate_with_unknown_kind_lists_kinds(cli, source):
    error = cli("simulate", "polar", source, status=2).error
    assert error.code == ErrorCode.UNKNOWN_NAME
    assert "tsnd151" in error.remedy


def test_stream_from_regular_file_fails(cli, source):
    error = cli("stream", f"ax3:{source}", status=1).error
    assert (error.code, error.path) == (ErrorCode.CONNECTION_FAILED, f"ax3:{source}")


def test_stream_with_existing_recording_fails(cli, source, tmp_path):
    error = cli("stream", f"ax3:{tmp_path}/a", "--record", source, status=1).error
    assert (error.code, error.path) == (ErrorCode.OUTPUT_EXISTS, source)


def test_scan_with_missing_bus_reports_problem(cli, tmp_path):
    assert "BlueZ" in cli("scan", "--bus", tmp_path / "none", "--json")["problems"][-1]


def test_simulate_help_lists_registered_kinds(cli):
    assert "witmotion, witmotion-timed, wax9, nus" in cli("simulate", "--help").stdout
