import re
import sys

import pytest

from ethotag.edge import ErrorCode
from ethotag.firmware_sim import replay, write_synthetic_log
from ethotag.firmware_sim.cortex_m.emulator import CountingEmulator, Emulator
from ethotag.firmware_sim.cortex_m.toolchain import CORES, build_image
from ethotag.models.c_export.sources import export_c

from ...errors import expect_error

M4, M0 = CORES.values()


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("logs")
    return {hz: write_synthetic_log(directory / f"{hz}.cwa", days=3 / 1440, rate_hz=hz) for hz in (25, 100)}


@pytest.mark.parametrize(
    ("target", "rate_hz"), [("cortex-m4", 25), ("cortex-m0plus", 100), ("cortex-m4", 100)]
)
def test_replay_with_loss_matches_gateway_windows(model_path, logs, target, rate_hz):
    conditions = {"loss": 0.04, "packet_samples": 7}
    gateway, tag = (
        replay(model_path, logs[rate_hz], target=name, **conditions) for name in ("gateway", target)
    )
    assert not tag.failures()
    assert (tag.windows, tag.coverage) == (gateway.windows, gateway.coverage)
    assert tag.coverage < 0.95
    assert not tag.device["resampled_on_host"]


def test_replay_exported_sensor_code_is_used_only_for_its_sensor(cli, model_path, logs, tmp_path):
    sensor = "--sensor-rate", 52, "--counts-per-g", 512
    cli("export", model_path, "-o", tmp_path, *sensor, "--axes", "y,-x,z", "--package", "zephyr")
    path = tmp_path / "src" / "ethotag_sensor.c"
    path.write_text(path.read_text().replace("4u, 1u", "5u, 1u"))
    command = "replay", model_path, logs[100], "--target", "cortex-m4", "--axes", "y,-x,z"
    assert "newly generated" in cli(*command, "--c-source", tmp_path).stderr
    planned_sensor = "--sensor-rate", 52, "--sensor-bits", 12, "--sensor-range-g", 4
    assert cli(*command, "--c-source", tmp_path, *planned_sensor, "--json", status=1)["mismatches"]


def test_replay_planned_sensor_and_battery_match_worked_example(cli, model_path, logs):
    sensor = "--sensor-bits", 4, "--sensor-range-g", 8, "--sensor-rate", 52, "--sensor-rate-error", 0.02
    power = "--battery-mah", 240, "--active-ma", 4, "--sleep-ua", 2, "--sensor-ua", 10, "--radio-ua", 8
    report = cli("replay", model_path, logs[100], "--target", "cortex-m4", *sensor, *power, "--json")
    assert (report["mismatches"], report["windows"]) == (0, 91)  # 180 s, sampled 2% too fast
    assert 0 < report["sensor_cost"]["changed_labels"] <= report["sensor_cost"]["compared_windows"] == 91
    mean_current_ua = 20 + 3998 * report["duty_cycle"]
    assert report["battery"]["life_days"] == pytest.approx(10_000 / mean_current_ua)


@pytest.mark.parametrize(
    ("arguments", "code", "text"),
    [
        ({"target": "cortex-m4"}, ErrorCode.INVALID_ARGUMENT, "sensor_ua"),
        ({"target": "cortex-m4", "sensor_ua": -1}, ErrorCode.INVALID_ARGUMENT, "sensor_ua"),
        ({"sensor_ua": 1}, ErrorCode.CONFLICTING_ARGUMENTS, "target"),
    ],
)
def test_replay_invalid_power_budget_raises(model_path, logs, arguments, code, text):
    with expect_error(code, text):
        replay(model_path, logs[25], battery_mah=100, active_ma=3, sleep_ua=1, **arguments)


def test_replay_command_reports_memory_limits_with_estimates(cli, model_path, logs):
    command = "replay", model_path, logs[25], "--target", "cortex-m4"
    report = cli(*command, "--max-flash", "4K", "--max-ram", "0.25kB", "--clock-mhz", 2, "--json", status=1)
    flash_failure, ram_failure = report["failures"]
    assert {"flash,", "4,096"} <= set(flash_failure.split())
    assert {"RAM,", "256"} <= set(ram_failure.split())
    processing_s = report["mean_instructions_per_window"] * 1.5 / 2e6
    assert report["duty_cycle"] == pytest.approx(processing_s / 2, rel=0.001)
    assert report["latency_ms"]["p50"] == pytest.approx(1000 * processing_s, rel=0.2)
    limits = "--max-flash", report["flash_bytes"], "--max-ram", report["ram_bytes"]
    assert "ms (an estimate)" in cli(*command, *limits).stdout


@pytest.mark.parametrize("table", ["base_scores", "input_base", "nodes"])
def test_replay_command_modified_table_fails(cli, model_path, logs, tmp_path, table):
    export_c(model_path, tmp_path)
    path = tmp_path / "ethotag_trees.c"
    before, cells, after = re.split(rf"(?<= {table}\[)(.*?)(?=}};)", path.read_text(), maxsplit=1, flags=re.S)
    opening, numbers = cells.split("{")
    numbers = [int(number) for number in numbers.split(",")]
    # Change one bit of a leaf, one bit of a base score, or every threshold.
    numbers = [0] * len(numbers) if table == "input_base" else [*numbers[:-1], numbers[-1] ^ 1]
    path.write_text(f"{before}{opening}{{{str(numbers)[1:-1]}{after}")
    options = "--target", "cortex-m4", "--c-source", tmp_path, "--json"
    report = cli("replay", model_path, logs[25], *options, status=1)
    assert not report["self_test_passed"]
    assert report["mismatches"] or table == "nodes"


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [("[0-9a-f]{64}", "0", ErrorCode.MODEL_MISMATCH), ("#include.*", "#error", ErrorCode.INVALID_INPUT)],
)
def test_replay_invalid_c_source_raises(model_path, logs, tmp_path, old, new, code):
    export_c(model_path, tmp_path)
    (tmp_path / "ethotag.h").write_text(re.sub(old, new, (tmp_path / "ethotag.h").read_text()))
    with expect_error(code):
        replay(model_path, logs[25], target="cortex-m4", c_source=tmp_path)


def test_replay_command_missing_extra_names_package(cli, model_path, logs, monkeypatch):
    monkeypatch.setitem(sys.modules, "ziglang", None)
    assert (
        "pip install ziglang" in cli("replay", model_path, logs[25], "--target", "cortex-m4", status=1).stderr
    )


@pytest.mark.parametrize("options", [("--max-flash", "64K"), ("--target", "cortex-m4", "--max-ram", "lots")])
def test_replay_command_invalid_size_option_is_usage_error(cli, model_path, logs, options):
    cli("replay", model_path, logs[25], *options, status=2)


def test_replay_command_clock_on_gateway_names_options(cli, model_path, logs):
    stderr = cli("replay", model_path, logs[25], "--clock-mhz", 8, status=2).stderr
    assert "--clock-mhz" in stderr
    assert "--target" in stderr


def test_counting_emulator_matches_worked_example():
    """One instruction before a loop of three, one of them 32 bits wide, and two after it."""
    code = "push {r4-r7}; 1: add.w r1, r1, #1000; subs r0, #1; bne 1b; pop {r4-r7}; bx lr"
    image = build_image(
        {"a.c": f'__attribute__((naked)) void entry(void) {{ __asm__("{code}"); }}'.encode()}, M4
    )
    emulator = CountingEmulator(image, M4)
    emulator.call(100)
    assert (emulator.pop_instruction_count(), emulator.stack_bytes, image.flash_bytes) == (
        303,
        16,
        16,
    )  # 14, padded
    with expect_error(ErrorCode.INFERENCE_FAILED):
        Emulator(image, M0).call(100)


def test_replay_c_source_without_export_raises(model_path, logs, tmp_path):
    with expect_error(ErrorCode.INVALID_INPUT, "c_source", "ethotag.h"):
        replay(model_path, logs[25], target="cortex-m4", c_source=tmp_path)
