"""The Windows and macOS branches that can run on Linux with `sys.platform` patched."""

import sys

import pytest

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.firmware_sim.devices.simulator import simulate
from ethotag.host.devices.transports.ble_adapter import get_ble_adapter
from ethotag.host.gateway.systemd import systemd_unit
from ethotag.host.live.device_commands import identify_device

from ...errors import expect_error
from .helpers import run_with_timeout

pytestmark = pytest.mark.parametrize("platform", ["win32", "darwin"])


def test_simulate_serial_device_outside_linux_uses_socket(source, platform, monkeypatch):
    async def run_scenario():
        monkeypatch.setattr(sys, "platform", platform)
        async with simulate("tsnd151", source) as simulator:
            monkeypatch.undo()
            return await identify_device(simulator.address)

    assert run_with_timeout(run_scenario())["address"].startswith("tsnd151:socket://127.0.0.1:")


def test_linux_only_feature_outside_linux_raises(source, platform, monkeypatch, tmp_path):
    async def run_scenario():
        monkeypatch.setattr(sys, "platform", platform)
        with expect_error(ErrorCode.UNSUPPORTED_OPERATION, "Linux"):
            await simulate("wax9", source).__aenter__()
        with expect_error(ErrorCode.UNSUPPORTED_OPERATION, "Linux"):
            get_ble_adapter(str(tmp_path / "bus"))
        with pytest.raises(EthotagError, match="Linux"):
            systemd_unit(tmp_path)
        monkeypatch.undo()

    run_with_timeout(run_scenario())
