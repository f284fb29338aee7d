"""A collar that runs the exported firmware in the emulator, and advertises its payloads."""

from __future__ import annotations

import asyncio
import math
import sys
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.inference.model import Model, load_model
from ethotag.firmware_sim.cortex_m.toolchain import CORES, require_tools
from ethotag.firmware_sim.devices.playback_task import run_in_background
from ethotag.firmware_sim.replaying.link import Conditions, generate_packets
from ethotag.firmware_sim.replaying.uplink import get_uplink_schema
from ethotag.host.logs.recording import Recording
from ethotag.host.study.load import InputPath
from ethotag.host.uplink.payload import DEFAULT_COMPANY_ID

if TYPE_CHECKING:
    from ethotag.firmware_sim.devices.bluez import FakeBluez

_ADVERTISING_INTERVAL_S = 10.0
_MIN_REPEAT_INTERVAL_S = 0.05
_ADDRESS = "E7:00:00:00:00:01"


class BeaconSimulator:
    """A running simulated beacon.

    Attributes:
        address: The address to give to `Stream` or a gateway.
        on_end: Called when the log has ended. The last payload is then repeated.
    """

    def __init__(self, address: str) -> None:
        self.address = address
        self.on_end: Callable[[], None] = lambda: None


def _generate_payloads(model: Model, recording: Recording, loop: bool) -> Iterator[tuple[float, bytes]]:
    """Yield each advertisement's time since boot, and the payload that the firmware encodes."""
    from ethotag.firmware_sim.cortex_m.target import CortexMTarget

    signal, core = recording.signal, CORES["cortex-m4"]
    model.spec.check_signal(signal.channels, signal.rate_hz)
    axes = None if signal.is_remapped else model.metadata.default_axes
    target, offset_s, time_s = CortexMTarget(model, core, None, None), 0.0, 0.0
    block_samples = math.ceil(_ADVERTISING_INTERVAL_S * signal.rate_hz)
    conditions = Conditions(packet_samples=block_samples, buffer_samples=block_samples)
    while True:
        for packet in generate_packets(recording.chunks(), conditions, np.random.default_rng(0)):
            target.push(axes.remap_chunk(packet.chunk) if axes else packet.chunk)
            time_s = offset_s + packet.sent_s
            yield time_s, target.uplink.encode_payload("ble")
        if not time_s:
            raise EthotagError("the log has too few samples", path=recording.path, code=ErrorCode.NO_DATA)
        target.push(None)
        yield time_s, target.uplink.encode_payload("ble")
        if not loop:
            return
        offset_s = time_s


async def _advertise_payloads(
    simulator: BeaconSimulator,
    bluez: FakeBluez,
    payloads: Iterator[tuple[float, bytes]],
    speed: float,
    is_lost: Callable[[], bool],
) -> None:
    clock = asyncio.get_running_loop().time
    start_s, content = clock(), b""
    for time_s, content in payloads:
        await asyncio.sleep(start_s + time_s / speed - clock())
        if not is_lost():
            bluez.advertise_data(_ADDRESS, DEFAULT_COMPANY_ID, content)
    simulator.on_end()
    while True:
        await asyncio.sleep(max(_ADVERTISING_INTERVAL_S / speed, _MIN_REPEAT_INTERVAL_S))
        if not is_lost():
            bluez.advertise_data(_ADDRESS, DEFAULT_COMPANY_ID, content)


@asynccontextmanager
async def simulate_beacon(
    model: Model | InputPath,
    recording: Recording,
    *,
    speed: float = 1.0,
    loss: float = 0.0,
    loop: bool = False,
    seed: int = 0,
) -> AsyncIterator[BeaconSimulator]:
    """Run a model's firmware on an emulated Cortex-M4, and advertise its payload every 10 s of the log.

    Args:
        model: A tree model, or the path of its file.
        recording: The log to play.
        speed: The playback speed, as a multiple of real time.
        loss: The fraction of advertisements to drop.
        loop: Repeat the log instead of stopping at its end.
        seed: The seed for `loss`.

    Yields:
        The simulator, whose `address` is the address to stream from.

    Raises:
        EthotagError: The system is not Linux, the ``mcu`` extra or dbus-daemon is missing, an argument is out
            of range, or the log does not suit the model.
    """
    if sys.platform != "linux":
        raise EthotagError("simulated BLE devices need Linux", code=ErrorCode.UNSUPPORTED_OPERATION)
    if not (0 < speed <= 1e6 and 0 <= loss <= 1):
        cause = f"`speed` ({speed}) or `loss` ({loss}) is out of range"
        remedy = "Give a speed above 0 up to 1e6, and a loss from 0 to 1"
        raise EthotagError(cause, remedy, code=ErrorCode.INVALID_ARGUMENT)
    from ethotag.firmware_sim.devices.bluez import run_fake_bluez

    require_tools()
    model, rng = load_model(model), np.random.default_rng(seed)
    get_uplink_schema(model, "ble")
    payloads = _generate_payloads(model, recording, loop)
    await asyncio.to_thread(next, payloads)  # Build the firmware before the clock starts.
    with tempfile.TemporaryDirectory(prefix="ethotag-") as directory:
        async with run_fake_bluez(Path(directory)) as bluez:
            options = f"bus={bluez.socket_path}" + (f",speed={speed:g}" if speed != 1 else "")
            simulator = BeaconSimulator(f"beacon:{_ADDRESS},{options}")
            playback = _advertise_payloads(simulator, bluez, payloads, speed, lambda: rng.random() < loss)
            async with run_in_background(playback):
                yield simulator
