"""`stream --classes` on a real terminal, with simulated devices."""

import os
import re
import subprocess

import pytest

from ethotag.firmware_sim.herd.study import write_synthetic_log
from ethotag.host import load_study
from ethotag.host.devices.driver import get_host_time_s
from ethotag.host.logs.formats.etlog import StreamLog
from ethotag.host.logs.formats.etlog_bouts import BoutBuilder
from ethotag.host.timebase.bouts import Bout

from .test_live_commands import ETHOTAG, start_command


def test_stream_keys_label_selected_device_and_survive_kill(cli, tmp_path):
    source = write_synthetic_log(tmp_path / "source.cwa", days=0.001, rate_hz=100)
    terminal_fd, client_fd = os.openpty()
    screen = bytearray()

    def wait_for_text(text):
        screen.clear()
        while text.encode() not in screen:
            screen.extend(os.read(terminal_fd, 65536))

    def wait_for_duration(label, duration_s):
        while max(map(int, re.findall(rf"{label} (\d+) s".encode(), screen)), default=-1) < duration_s:
            wait_for_text("[w] walk")

    def get_recorded_duration_s(label):
        bouts = StreamLog.open(tmp_path / "logs/cow1.etlog").bouts()
        return sum(bout.end_s - bout.start_s for bout in bouts if bout.label == label)

    with (
        start_command("simulate", "tsnd151", source, "--loop") as first,
        start_command("simulate", "tsnd151", source, "--loop") as second,
    ):
        addresses = [
            f"{each.stdout.readline().strip()},animal=cow{n}" for n, each in enumerate([first, second])
        ]
        command = [
            *ETHOTAG,
            "stream",
            *addresses,
            "--record",
            f"{tmp_path}/logs/",
            "--classes",
            "rest,w=walk",
        ]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], client_fd)
        with subprocess.Popen(
            command, **pipes, env=os.environ | {"TERM": "xterm", "COLUMNS": "120"}
        ) as process:
            try:
                os.close(client_fd)
                while screen.count(b" Hz") < 2:
                    wait_for_text("[w] walk")
                assert b"x (g)" in screen
                press_time_s = get_host_time_s()
                os.write(terminal_fd, b"\t1")
                wait_for_duration("rest", 0)
                displayed_time_s = get_host_time_s() + 1
                wait_for_duration("rest", 2)
                os.write(terminal_fd, b" \x7fw")  # The end of the bout is undone.
                while get_recorded_duration_s("walk") < 1:  # A loaded machine delays the samples.
                    wait_for_text("[w] walk")
            finally:
                process.kill()
                os.close(terminal_fd)
    assert StreamLog.open(tmp_path / "logs/cow0.etlog").bouts() == []
    (study := tmp_path / "study.toml").write_text('[[recordings]]\nfiles = "logs/*.etlog"\n')
    (track,) = load_study(study, animal="cow1").tracks
    rest, walk = track.bouts
    assert (rest.label, walk.label, rest.end_s) == ("rest", "walk", walk.start_s)
    assert press_time_s - 1 < rest.start_s < displayed_time_s
    assert walk.end_s == pytest.approx(track.extents_s[walk.epoch][1], abs=1e-3)
    model = cli("train", study, "-o", tmp_path / "model.onnx", "--window", 0.25, "--no-validate", "--json")
    assert set(model["provenance"]["windows_by_class"]) == {"rest", "walk"}


@pytest.mark.parametrize(
    ("classes", "expected_text"), [("a,b", "--record"), ("a,,b", "name"), ("w=a,W=b", "its own key")]
)
def test_stream_invalid_classes_is_usage_error(cli, tmp_path, classes, expected_text):
    assert expected_text in cli("stream", f"tsnd151:{tmp_path}/port", "--classes", classes, status=2).output


def test_build_bouts_continues_across_clock_reset():
    builder = BoutBuilder()
    builder.add_samples(0, 100, 110)
    builder.add_marker({"type": "start", "time_s": 104, "label": "rest"})
    builder.add_samples(1, 50, 60)
    builder.add_marker({"type": "start", "time_s": 55, "label": "walk"})
    builder.add_marker({"type": "start", "time_s": 61, "label": None})  # While disconnected.
    builder.add_samples(2, 70, 80)
    assert builder.build_bouts() == [
        Bout(104, 110, "rest", 0),
        Bout(50, 55, "rest", 1),
        Bout(55, 60, "walk", 1),
    ]
