"""Drivers from real distributions on the import path, through the ``ethotag.drivers`` entry point group."""

import asyncio
import re
import struct
import sys
from pathlib import Path

import pytest

from ethotag.edge.errors import ErrorCode
from ethotag.host import Samples, Stream, scan
from ethotag.host.devices.connection import DeviceConnection
from ethotag.host.devices.driver import Send
from ethotag.host.devices.kinds import load_driver_classes, make_driver
from ethotag.host.jobs.diagnostics import collect_diagnostics

from ...errors import expect_error

MANUAL = (Path(__file__).parents[3] / "docs/devices.md").read_text("utf-8")
MODULES = {
    "tag_driver": 'SERVICE_UUID, DATA_UUID, COMMAND_UUID = "abc"\n'
    + re.search(r"```python\n(.*?)```", MANUAL, re.DOTALL)[1],
    "failing_driver": "import missing_vendor_sdk",
    "exiting_driver": "raise SystemExit(3)",
    "bad_pattern_driver": "import tag_driver\nclass Tag(tag_driver.Tag):\n    name_pattern = '('",
}
BROKEN_PLUGINS = [
    ("failing", "failing_driver:Tag", ErrorCode.MISSING_DEPENDENCY),
    ("exiting", "exiting_driver:Tag", ErrorCode.MISSING_DEPENDENCY),
    ("pattern", "bad_pattern_driver:Tag", ErrorCode.MISSING_DEPENDENCY),
    ("other", "tag_driver:Gatt", ErrorCode.INVALID_VALUE),
    ("abstract", "tag_driver:Driver", ErrorCode.INVALID_VALUE),
    ("twice", "tag_driver:Tag", ErrorCode.DUPLICATE_NAME),
]


@pytest.fixture(autouse=True)
def _install_plugins(tmp_path, monkeypatch):
    entry_points_by_distribution = {
        "tag": ["tag = tag_driver:Tag", "twice = tag_driver:Tag"],
        "broken": ["ax3 = tag_driver:Tag", *(f"{kind} = {target}" for kind, target, _ in BROKEN_PLUGINS)],
    }
    for name, lines in entry_points_by_distribution.items():
        directory = tmp_path / f"{name}-1.0.dist-info"
        directory.mkdir()
        (directory / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (directory / "entry_points.txt").write_text("\n".join(["[ethotag.drivers]", *lines]))
    for name, source in MODULES.items():
        (tmp_path / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    for name in MODULES:
        sys.modules.pop(name, None)


def make_transport_factory(written_commands):
    """Return a factory for an in-memory device that replies to ``go`` with 50 samples."""

    class MemoryTransport:
        def __init__(self, driver, on_receive, on_disconnect):
            self.on_receive = on_receive

        async def open(self):
            return {}

        async def write(self, data, characteristic):
            written_commands.append(data)
            if data == b"go":
                for number in range(50):
                    self.on_receive(struct.pack("<H3h", number, 0, -2048, 4096), "")

        async def close(self):
            pass

    return MemoryTransport


def test_stream_with_documented_plugin_and_injected_transport_yields_samples():
    written_commands = []

    async def collect_values():
        transport_factory = make_transport_factory(written_commands)
        async with Stream("tag:x", transport_factory=transport_factory) as stream:
            while not written_commands:
                await asyncio.sleep(0.01)
            stream.stop()
            return [event.chunk.values().tolist() async for event in stream if isinstance(event, Samples)]

    assert asyncio.run(collect_values()) == [[[0, -0.5, 1]] * 50]
    assert written_commands == [b"go", b"halt"]


def test_connection_with_command_outside_allow_list_writes_nothing():
    written_commands = []

    async def send_command():
        async with DeviceConnection(
            make_driver("tag:x"), make_transport_factory(written_commands)
        ) as connection:
            await connection.run_commands(Send(data) for data in [b"erase"])

    with expect_error(ErrorCode.REQUEST_REJECTED, b"erase".hex(" ")):
        asyncio.run(send_command())
    assert written_commands == []


def test_make_driver_for_builtin_kind_imports_no_plugin():
    assert type(make_driver("ax3:x")).__name__ == "Ax3Driver"
    assert not MODULES.keys() & sys.modules.keys()


@pytest.mark.parametrize(("kind", "target", "code"), BROKEN_PLUGINS)
def test_make_driver_for_broken_plugin_raises(kind, target, code):
    with expect_error(code, kind, target):
        make_driver(f"{kind}:x")


def test_make_driver_for_unknown_kind_lists_plugin_kinds():
    with expect_error(ErrorCode.UNKNOWN_NAME, "polar", "tsnd151", "tag"):
        make_driver("polar:x")


def test_load_driver_classes_skips_broken_plugins_with_warning():
    with collect_diagnostics() as diagnostics:
        driver_classes = load_driver_classes()
    assert list(driver_classes) == ["tsnd151", "ax3", "witmotion", "wax9", "nus", "lines", "tag"]
    assert driver_classes["ax3"].__name__ == "Ax3Driver"
    assert [diagnostic.code for diagnostic in diagnostics] == ["driver_plugin_skipped"] * 7


def test_scan_with_broken_plugin_reports_problem():
    assert any("missing_vendor_sdk" in problem for problem in asyncio.run(scan(0)).problems)


def test_stream_help_lists_plugin_kind(cli):
    assert re.search(r"BLE +witmotion, wax9, nus, tag, beacon\n", cli("stream", "--help").stdout)
