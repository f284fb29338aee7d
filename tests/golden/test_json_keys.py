"""The keys of every command's JSON output. Keys may be added, but not renamed or removed."""

import json
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from ..commands import COMMANDS
from ..key_paths import collect_key_paths

pytestmark = pytest.mark.usefixtures("stored_inputs")

RECIPE = "--features cattle --window 2 --workers 1"
# For each golden file, commands that run in order in one directory. Each gets --json.
SCENARIOS = {
    "info": ["info logs/cow2.cwa", "info model.onnx", "info labels.csv", "info stream.etlog"],
    "logs": [
        "convert logs/cow2.cwa -o converted.csv",
        "features logs/cow2.cwa --set cattle -o features.csv",
        "predict model.onnx logs/cow2.cwa -o predictions.csv --workers 1",
        "plot logs/cow2.cwa -o plot.png",
        "report model.onnx study.toml -o report --workers 1",
    ],
    "study": [
        "init logs",
        "check study.toml",
        "sync study.toml --animal cow1",
        "label study.toml --window 2 --features cattle --fresh --export batch.csv --batch 3",
    ],
    "training": [
        f"train study.toml -o trained.onnx --classifier dt {RECIPE}",
        f"evaluate study.toml --classifier dt {RECIPE}",
        "evaluate study.toml --model model.onnx",
    ],
    "compare": [f"compare study.toml --classifier dt --ethogram licking {RECIPE}"],
    "active": [f"active study.toml --strategy random --strategy default --max-labels 30 {RECIPE}"],
    "deployment": ["export model.onnx -o c", "replay model.onnx study.toml --baseline model.onnx"],
    "gateway": [
        "gateway init barn",
        "gateway keygen flash.key",
        "gateway trust barn flash.key.pub",
        "flash models/all_operators.onnx --to gateway",
        "gateway rollback gateway",
        "gateway status gateway",
        "gateway export gateway -o results.csv",
        "gateway collect gateway -o collected.csv",
    ],
    "orient": [
        f"train study.toml -o trained.onnx --classifier dt --no-validate {RECIPE}",
        "orient trained.onnx study.toml",
    ],
    "demo": ["demo"],
}
DEVICE_COMMANDS = ["device info {}", "device set-clock {}", "device list {}", "device download {} 1 -o a.csv"]
# Not pinned: the report's corrected estimates, and what a model records of its training windows.
UNPINNED_KEYS = re.compile(r"stretches|trained_on|correct|^report .*\.(low|high|interval)")


def get_command_name(command_line):
    return next(name for name in COMMANDS if f"{command_line} ".startswith(f"{name} "))


def collect_output_keys(cli, command_lines):
    keys = set()
    for command_line in command_lines:
        output = cli(*command_line.split(), "--json")
        keys |= collect_key_paths(output, f"{get_command_name(command_line)} ")
    return keys


@contextmanager
def run_simulator(kind, *options):
    """Yield the address of a simulated device."""
    command = [sys.executable, "-m", "ethotag.cli", "simulate", kind, "logs/cow2.cwa", "--loop", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()


@pytest.fixture
def assert_keys_remain(load_golden):
    def assert_superset(name, keys):
        pinned_keys = sorted(key for key in keys if not UNPINNED_KEYS.search(key))
        assert set(load_golden(f"json_keys_{name}.txt", pinned_keys)) - keys == set()

    return assert_superset


@pytest.mark.parametrize("name", SCENARIOS)
def test_json_output_keeps_keys(cli, assert_keys_remain, name):
    assert_keys_remain(name, collect_output_keys(cli, SCENARIOS[name]))


def test_device_and_stream_output_keep_keys(cli, assert_keys_remain):
    with run_simulator("tsnd151") as address:
        keys = collect_output_keys(cli, [command_line.format(address) for command_line in DEVICE_COMMANDS])
        output = cli("stream", address, "--model", "model.onnx", "--samples", "--duration", 3).stdout
    for event in map(json.loads, output.splitlines()):
        keys |= collect_key_paths(event, f"stream {event['type']} ")
    assert_keys_remain("device", keys)


def test_scan_output_keeps_keys(cli, assert_keys_remain, program):
    program("dbus-daemon")
    with run_simulator("wax9") as address:
        bus_path = re.search(r"bus=([^,]+)", address)[1]
        assert_keys_remain("scan", collect_output_keys(cli, [f"scan --duration 2 --bus {bus_path}"]))


def test_every_json_command_has_golden_keys():
    json_commands = {
        name for name, command in COMMANDS.items() if any("--json" in param.opts for param in command.params)
    }
    paths = (Path(__file__).parent / "expected").glob("json_keys_*.txt")
    pinned_commands = {line.partition(" .")[0] for path in paths for line in path.read_text().splitlines()}
    assert json_commands - pinned_commands == set()
