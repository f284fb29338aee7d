"""The package layouts. Arduino has a real toolchain; the other examples run against stub headers."""

import errno
import json
import re
import subprocess
from pathlib import Path

import pytest

from ethotag.edge import ErrorCode, Feature, WindowSpec
from ethotag.models import export_c

from ...errors import expect_error

SENSOR = {"sensor_rate_hz": 100, "counts_per_g": 256}
# A sleep call that ends the example's loop after about 2 s of samples.
STUB_HEADER = """#include <stdio.h>
#include <stdlib.h>
static void sleep_ms(unsigned long ms)
{
    static unsigned long total_ms;
    if ((total_ms += ms) > 2000) exit(0);
}
#define printk printf
#define k_msleep sleep_ms
#define vTaskDelay sleep_ms
#define pdMS_TO_TICKS(ms) (ms)
"""


@pytest.fixture(scope="module")
def model(make_tie_model):
    """It is small enough for an AVR, which copies constant tables to RAM."""
    spec = WindowSpec(("ax", "ay", "az"), 25.0, 20, 20)
    return make_tie_model(
        spec,
        lambda window: [Feature("sum", window["ax"].sum())],
        ["still", "moving"],
        lambda rng, tree: [1, 0],
    )[0]


def list_files(directory):
    return {path.relative_to(directory).as_posix() for path in directory.rglob("[!.]*") if path.is_file()}


def test_arduino_example_builds_with_arduino_builder(model, program, tmp_path):
    library = tmp_path / "libraries" / "ethotag"
    export_c(model, library, package="arduino", **SENSOR)
    assert json.loads((library / "library.json").read_text())["headers"] == "ethotag_sensor.h"
    (tmp_path / "build").mkdir()
    command = [program("arduino-builder"), "-fqbn", "arduino:avr:mega:cpu=atmega2560", "-warnings", "all"]
    command += ["-hardware", "/usr/share/arduino/hardware", "-hardware", "/usr/share/arduino-builder"]
    command += ["-tools", "/usr/bin", "-libraries", library.parent, "-build-path", tmp_path / "build"]
    # Debian's core needs DECIMAL_DIG, which its avr-gcc does not define for C++.
    command += ["-prefs", "compiler.cpp.extra_flags=-DDECIMAL_DIG=9"]
    process = subprocess.run(
        [*command, library / "examples/Classify/Classify.ino"], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    assert not re.findall(r"ethotag.*warning.*", process.stderr)
    assert (tmp_path / "build/Classify.ino.hex").stat().st_size


@pytest.mark.parametrize(
    ("package", "cmake_path", "example_path", "sensor"),
    [
        ("zephyr", "zephyr/CMakeLists.txt", "samples/classify/src/main.c", SENSOR),
        ("esp-idf", "CMakeLists.txt", "examples/classify/main/main.c", {}),
    ],
)
def test_example_with_stub_kernel_prints_labels(
    model, program, tmp_path, package, cmake_path, example_path, sensor
):
    export_c(model, tmp_path / "ethotag", package=package, **sensor)
    cmake_path = tmp_path / "ethotag" / cmake_path
    units = {
        (cmake_path.parent / name).resolve() for name in re.findall(r"[\w./]+\.c\b", cmake_path.read_text())
    }
    assert units == set((tmp_path / "ethotag/src").resolve().glob("*.c"))
    for name, text in {
        "zephyr/kernel.h": STUB_HEADER,
        "freertos/FreeRTOS.h": STUB_HEADER,
        "freertos/task.h": "",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    flags = ["-Wall", "-Werror", "-Wno-main", "-Dapp_main=main", "-I.", "-Iethotag/src"]
    subprocess.run([program("gcc"), *flags, *units, f"ethotag/{example_path}"], cwd=tmp_path, check=True)
    assert subprocess.check_output([tmp_path / "a.out"], text=True).split() == ["still", "still"]


def test_export_other_package_replaces_only_earlier_export(cli, model_path, tmp_path):
    cli(
        "export",
        model_path,
        "-o",
        tmp_path,
        "--package",
        "arduino",
        "--sensor-rate",
        50,
        "--counts-per-g",
        1e3,
    )
    (tmp_path / "src/driver.c").write_text("int driver;")
    for package in ("zephyr", "zephyr", "cmake"):
        names = cli("export", model_path, "-o", tmp_path, "--package", package, "--json")["files"]
        assert list_files(tmp_path) == {*names, "src/driver.c"}
    assert {path.name for path in tmp_path.iterdir() if path.is_dir()} == {"src"}


def test_export_over_edited_example_raises(model, tmp_path):
    export_c(model, tmp_path, package="zephyr")
    (tmp_path / "samples/classify/src/main.c").write_text("int main;")
    with expect_error(ErrorCode.OUTPUT_EXISTS, "main.c"):
        export_c(model, tmp_path, package="zephyr")


def test_export_failing_rename_restores_subdirectories(model, tmp_path, monkeypatch):
    export_c(model, tmp_path, package="zephyr")
    original_files, replace_path = list_files(tmp_path), Path.replace

    def fail_on_last_source(source, destination):
        if source.name == "ethotag_trees.c" and "new" in source.parts:
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace_path(source, destination)

    monkeypatch.setattr(Path, "replace", fail_on_last_source)
    with pytest.raises(OSError, match="No space"):
        export_c(model, tmp_path, package="arduino")
    assert list_files(tmp_path) == original_files
