"""Plays a log through a simulated device in real time, with optional fault injection."""

import asyncio
import math
import random
import sys
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from ethotag.edge.errors import ErrorCode, EthotagError, UsageError
from ethotag.firmware_sim.devices.ax3 import SimulatedAx3
from ethotag.firmware_sim.devices.device import PlaybackSource, SimulatedDevice
from ethotag.firmware_sim.devices.lines import SimulatedLines, SimulatedNus
from ethotag.firmware_sim.devices.playback_task import run_in_background
from ethotag.firmware_sim.devices.ports import Port, SocketPort
from ethotag.firmware_sim.devices.tsnd151 import SimulatedTsnd151
from ethotag.firmware_sim.devices.wax9 import SimulatedWax9
from ethotag.firmware_sim.devices.witmotion import SimulatedTimedWitMotion, SimulatedWitMotion
from ethotag.host.devices.kinds import ALIASES
from ethotag.host.logs.recording import Recording

# A key is the driver's kind, optionally followed by "-variant".
DEVICES: dict[str, type[SimulatedDevice]] = {
    "tsnd151": SimulatedTsnd151,
    "ax3": SimulatedAx3,
    "witmotion": SimulatedWitMotion,
    "witmotion-timed": SimulatedTimedWitMotion,
    "wax9": SimulatedWax9,
    "nus": SimulatedNus,
    "lines": SimulatedLines,
}
_IDLE_POLL_INTERVAL_S = 0.01
_MIN_SLEEP_S = 0.001
_MAX_BATCH_SAMPLES = 512
_MAX_BACKLOG_BYTES = 1 << 16


@dataclass(frozen=True, kw_only=True)
class Faults:
    """Fault injection settings for `simulate`.

    Times are wall-clock seconds at any `speed`. Only samples are lost or corrupted, never replies.

    Attributes:
        loss: The fraction of samples to drop.
        corruption: The fraction of samples to truncate, flip a bit in, or precede with random bytes.
        burst_s: The interval between bursts of samples, or 0 to send each one when it is due.
        disconnect_every_s: How long to stream before each disconnection, or None for no disconnections.
        disconnect_for_s: How long each disconnection lasts.
        seed: The random seed for `loss` and `corruption`.

    Raises:
        EthotagError: A fraction is not from 0 to 1, or a time is negative or not finite.
    """

    loss: float = 0.0
    corruption: float = 0.0
    burst_s: float = 0.0
    disconnect_every_s: float | None = None
    disconnect_for_s: float = 1.0
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("loss", "corruption", "burst_s", "disconnect_every_s", "disconnect_for_s"):
            value, is_time = getattr(self, name) or 0, name.endswith("_s")
            if not 0 <= value <= (sys.float_info.max if is_time else 1):
                remedy = "Give a finite time of 0 or more" if is_time else "Give a fraction from 0 to 1"
                raise UsageError(f"`{name}` is {value}", remedy, code=ErrorCode.INVALID_ARGUMENT)


class Simulator:
    def __init__(self, kind: str, device: SimulatedDevice, port: Port, speed: float, faults: Faults) -> None:
        self.device, self.port = device, port
        driver_kind, _, _variant = kind.partition("-")
        self.address = f"{driver_kind}:{port.target}{device.address_options}"
        """The address to stream from."""
        self.on_end: Callable[[], None] = lambda: None
        """Called at the end of the log. The device still replies to commands afterwards."""
        self._speed, self._faults = speed, faults
        self._rng = random.Random(faults.seed)
        device.on_output = port.send_bytes

    async def stream_samples(self) -> None:
        """Send samples on schedule whenever the device is streaming, until cancelled."""
        device, loop = self.device, asyncio.get_running_loop()
        next_sample_s, next_status_s = math.inf, -math.inf
        while True:
            now_s, sleep_s = loop.time(), _IDLE_POLL_INTERVAL_S
            if not device.is_streaming:
                next_sample_s = math.inf
            elif self.port.backlog_bytes < _MAX_BACKLOG_BYTES:
                next_sample_s = self._send_due_samples(min(next_sample_s, now_s), now_s)
                if now_s >= next_status_s:
                    next_status_s = now_s + 1
                    device.send_status()
                sleep_s = max(next_sample_s - loop.time(), self._faults.burst_s, _MIN_SLEEP_S)
            await asyncio.sleep(sleep_s)

    def _send_due_samples(self, next_sample_s: float, now_s: float) -> float:
        """Send one batch of the samples that are due by `now_s`, and return when the next one is due."""
        device = self.device
        period_s = 0 if device.is_bulk_transfer else 1 / (device.rate_hz * self._speed)
        burst_samples = int(self._faults.burst_s * device.rate_hz * self._speed)
        frames, has_source_ended = [], False
        for _ in range(_MAX_BATCH_SAMPLES + burst_samples):
            if next_sample_s > now_s:
                break
            values = device.source.read_sample(device.rate_hz)
            if values is None:
                has_source_ended = True
                break
            if self._rng.random() >= self._faults.loss:
                frames.append(self._inject_corruption(device.encode_sample(values)))
            device.sample_number += 1
            next_sample_s += period_s
        # BLE sends a notification for each frame, and a serial port takes one write.
        packets = frames if device.service_uuid else [b"".join(frames)]
        for packet in packets:
            if packet:
                device.send_bytes(packet)
        if has_source_ended:
            if not device.is_bulk_transfer:
                self.on_end()
            device.handle_end_of_source()
        return next_sample_s

    def _inject_corruption(self, frame: bytes) -> bytes:
        """Return `frame`, corrupted with probability `Faults.corruption`."""
        rng = self._rng
        if rng.random() >= self._faults.corruption:
            return frame
        offset = rng.randrange(len(frame))
        flipped_byte = frame[offset] ^ (1 << rng.randrange(8))
        with_bit_flip = frame[:offset] + bytes([flipped_byte]) + frame[offset + 1 :]
        with_noise = rng.randbytes(rng.randint(1, 12)) + frame
        return rng.choice((frame[:offset], with_bit_flip, with_noise))

    async def inject_disconnections(self) -> None:
        while self._faults.disconnect_every_s:
            while not self.device.is_streaming:
                await asyncio.sleep(_IDLE_POLL_INTERVAL_S)
            await asyncio.sleep(self._faults.disconnect_every_s)
            self.port.close()
            await asyncio.sleep(self._faults.disconnect_for_s)
            await self.port.open()


@asynccontextmanager
async def simulate(
    kind: str,
    recording: Recording,
    *,
    speed: float = 1.0,
    faults: Faults | None = None,
    loop: bool = False,
    running: bool = False,
    socket: bool = False,
) -> AsyncIterator[Simulator]:
    """Simulate a device within an ``async with`` block. Playback begins when the device is started.

    Args:
        kind: The kind of device, such as "tsnd151". BLE kinds need Linux and dbus-daemon.
        recording: The log to play.
        speed: The playback speed, as a multiple of real time. A stream raises its rate alarm unless you
            append ``,speed=TIMES`` to the address, as the command does.
        faults: The faults to inject, by default none.
        loop: Repeat the log instead of stopping at its end.
        running: Start measuring immediately, without a start command.
        socket: Serve a serial device on a loopback socket instead of a pty. Always so outside Linux.

    Yields:
        The simulator, whose `address` is the address to stream from.

    Raises:
        EthotagError: If `kind` is unknown or unsupported on this system, `speed` is not positive, or the
            log cannot be read.
    """
    kind = ALIASES.get(kind.lower(), kind.lower())
    if kind not in DEVICES:
        raise UsageError(
            f"there is no simulator for device kind {kind!r}",
            f"Use {', '.join(DEVICES)}",
            code=ErrorCode.UNKNOWN_NAME,
        )
    if not 0 < speed < math.inf:
        raise EthotagError(f"`speed` is {speed}", "Give a positive number", code=ErrorCode.INVALID_ARGUMENT)
    device = DEVICES[kind](PlaybackSource(recording, loop))
    async with AsyncExitStack() as stack:
        port = await _make_port(device, socket, stack)
        await port.open()
        stack.callback(port.close)
        simulator = Simulator(kind, device, port, speed, faults or Faults())
        if running:
            device.start()
        async with run_in_background(simulator.stream_samples(), simulator.inject_disconnections()):
            yield simulator


async def _make_port(device: SimulatedDevice, use_socket: bool, stack: AsyncExitStack) -> Port:
    """Create the port for `device`, and register the clean-up of its resources on `stack`."""
    if sys.platform == "linux" and (device.service_uuid or not use_socket):
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ethotag-")))
        if device.service_uuid:
            from ethotag.firmware_sim.devices.bluez import BlePeripheral, run_fake_bluez

            return BlePeripheral(device, await stack.enter_async_context(run_fake_bluez(directory)))
        from ethotag.firmware_sim.devices.pty_port import PtyPort

        return PtyPort(device, directory / "tty")
    if device.service_uuid:
        serial_kinds = [kind for kind, device_class in DEVICES.items() if not device_class.service_uuid]
        raise EthotagError(
            "simulated BLE devices need Linux",
            f"Simulate one of {', '.join(serial_kinds)} instead",
            code=ErrorCode.UNSUPPORTED_OPERATION,
        )
    return SocketPort(device)
