import asyncio
import sys
import tempfile
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="BlueZ needs Linux")
def test_fake_bluez_with_full_socket_buffer_stays_connected(program):
    from ethotag.firmware_sim.devices.bluez import run_fake_bluez

    async def emit_signals(directory):
        async with run_fake_bluez(directory) as bluez:
            for _ in range(10_000):
                bluez.emit_properties_changed("/org/bluez/hci0", "org.bluez.Adapter1", Value=bytes(20))
            return bluez._bus.connected

    program("dbus-daemon")
    with tempfile.TemporaryDirectory() as directory:  # A socket path must be short.
        assert asyncio.run(emit_signals(Path(directory)))
