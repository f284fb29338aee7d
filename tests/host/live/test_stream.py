"""Simulated devices, over real ptys, sockets and bleak's BlueZ back end, into the real stream."""

import asyncio
import os
import time
from contextlib import AsyncExitStack, closing
from datetime import datetime
from itertools import pairwise

import numpy as np
import pytest

from ethotag.edge.errors import ErrorCode
from ethotag.edge.inference.model import load_model
from ethotag.edge.signals.samples import Chunk
from ethotag.firmware_sim.devices.simulator import DEVICES, Faults, simulate
from ethotag.host.devices.transports import serial_port
from ethotag.host.live import device_session
from ethotag.host.live.events import Behaviour, ModelFailure, Samples, StateChange
from ethotag.host.live.recorder import Recorder
from ethotag.host.live.stream import Stream
from ethotag.host.predictions.batch import predict
from ethotag.host.timebase.timestamps import to_datetime, to_seconds

from ...errors import expect_error
from .helpers import make_synthetic_recording, open_log, read_values, run_with_timeout

# Half a count, in g and deg/s.
QUANTIZATION_ERROR = {
    "tsnd151": (1e-4 / 2, 0.01 / 2),
    "ax3": (1 / 4096, 1000 / 32768),
    "witmotion": (1 / 4096, 1000 / 32768),
    "witmotion-timed": (1 / 4096, 1000 / 32768),
    "wax9": (1 / 8192, 0.07 / 2),
    "nus": (5e-7, 5e-7),
    "lines": (5e-7, 5e-7),
}


async def collect_events(addresses, should_stop, **options):
    """Stream until `should_stop` holds for every device's status. Return the statuses and the events."""
    events = []
    async with Stream(addresses, **options) as stream:
        async for event in stream:
            events.append(event)
            if all(map(should_stop, stream.status.values())):
                stream.stop()
    return list(stream.status.values()), events


def get_results(events, device=None):
    return [
        event.result for event in events if isinstance(event, Behaviour) and device in (None, event.device)
    ]


def assert_equals_predict(live, model_path, path):
    offline = predict(model_path, path).to_pylist()
    assert [result.label for result in live] == [row["label"] for row in offline]
    assert [result.novelty for result in live] == pytest.approx([row["novelty"] for row in offline], abs=1e-3)
    assert [result.confidence for result in live] == pytest.approx(
        [row["confidence"] for row in offline], abs=1e-3
    )
    for edge in ("start", "end"):
        expected_s = [to_seconds(row[edge]) for row in offline]
        assert [getattr(result, f"{edge}_s") for result in live] == pytest.approx(expected_s, abs=2e-6, rel=0)


@pytest.mark.usefixtures("ble")
def test_stream_of_every_kind_matches_source_and_predict(source, model_path, tmp_path):
    expected = read_values(source)

    async def run_scenario():
        async with AsyncExitStack() as stack:
            simulators = [
                await stack.enter_async_context(simulate(kind, source, speed=6, faults=Faults(burst_s=0.05)))
                for kind in DEVICES
            ]
            addresses = [
                f"{simulator.address},animal={kind}"
                for simulator, kind in zip(simulators, DEVICES, strict=True)
            ]
            return await collect_events(
                addresses, lambda s: s.samples >= len(expected), model=load_model(model_path), record=tmp_path
            )

    statuses, events = run_with_timeout(run_scenario())
    for status in statuses:
        kind, recording = status.device, open_log(status.recording)
        tolerance = np.repeat(QUANTIZATION_ERROR[kind], 3) * 1.0001
        assert (np.abs(read_values(recording) - expected) <= tolerance).all(), kind
        assert status.loss == (None if kind in ("ax3", "witmotion") else 0), kind
        assert (recording.animal, status.damaged_frames) == (kind, 0)
        assert bool(status.battery_v) == (kind not in ("lines", "nus")), kind
        assert np.diff(next(recording.chunks()).times_s()) == pytest.approx(0.01, abs=1e-5), kind
        assert len(get_results(events, kind)) == 4, kind
        assert_equals_predict(get_results(events, kind), model_path, recording.path)


def test_stream_with_one_percent_loss_counts_loss_and_keeps_coverage(slow_source, model_path, tmp_path):
    async def run_scenario():
        async with simulate(
            "tsnd151", slow_source, speed=400, faults=Faults(loss=0.01), socket=True
        ) as device:
            is_finished = lambda status: status.samples + (status.lost_samples or 0) > 9900  # noqa: E731
            return await collect_events(
                device.address, is_finished, model=load_model(model_path), record=tmp_path / "a.csv"
            )

    (status,), events = run_with_timeout(run_scenario())
    assert status.loss == pytest.approx(0.01, abs=0.003)
    assert status.lost_samples == sum(
        chunk.gap_samples.sum() for chunk in open_log(tmp_path / "a.etlog").chunks()
    )
    assert status.coverage >= 0.95
    for name in ("a.etlog", "a.csv"):
        assert_equals_predict(get_results(events), model_path, tmp_path / name)


def test_stream_with_corruption_yields_only_source_samples(source, monkeypatch):
    monkeypatch.setattr(serial_port, "USE_READER_THREAD", True)  # as on Windows and macOS

    async def run_scenario():
        async with simulate("tsnd151", source, speed=30, faults=Faults(corruption=0.1), loop=True) as device:
            return await collect_events(device.address, lambda status: status.samples > 1500)

    (status,), events = run_with_timeout(run_scenario())
    joined, expected = (
        Chunk.concatenate_chunks([event.chunk for event in events if isinstance(event, Samples)]),
        read_values(source),
    )
    numbers = np.rint((joined.times_s() - joined.times_s()[0]) * 100).astype(int)
    assert np.abs(joined.values() - expected[numbers % len(expected)]).max() < 0.0051
    assert 0.03 < status.loss < 0.1
    assert status.damaged_frames > 0


@pytest.mark.usefixtures("ble")
def test_stream_after_disconnection_reconnects_and_marks_gap(slow_source, model_path, tmp_path):
    async def run_scenario():
        faults = Faults(disconnect_every_s=0.9, disconnect_for_s=0.2)
        async with (
            simulate("tsnd151", slow_source, speed=10, faults=faults) as serial_simulator,
            simulate("wax9", slow_source, speed=10, faults=faults) as ble_simulator,
        ):
            addresses, model = [serial_simulator.address, ble_simulator.address], load_model(model_path)
            seen = await collect_events(
                addresses, lambda status: status.reconnections, model=model, record=tmp_path
            )
            assert ble_simulator.port.connection_count >= 2
            return seen

    statuses, events = run_with_timeout(run_scenario())
    for status in statuses:
        recording = open_log(status.recording)
        assert len({chunk.epoch for chunk in recording.chunks()}) >= 2
        assert "link dropped" in recording.problems[0]
        assert_equals_predict(get_results(events, status.device), model_path, recording.path)
    assert statuses[0].lost_samples >= 25


def test_stream_with_failing_devices_keeps_other_devices_running(source, tmp_path, monkeypatch):
    monkeypatch.setattr(device_session, "_INACTIVITY_TIMEOUT_S", 0.5)
    silent_fd, client_fd = os.openpty()

    async def run_scenario():
        async with (
            simulate("tsnd151", source, speed=100) as short,
            simulate("ax3", source, loop=True, socket=True) as steady,
        ):
            addresses = [
                f"tsnd151:{os.ttyname(client_fd)}",
                f"ax3:{tmp_path}/missing",
                short.address,
                steady.address,
            ]

            def is_short_device_timeout(event):
                return event.error and (event.error.code, event.error.path) == (
                    ErrorCode.TIMEOUT,
                    short.address,
                )

            async with Stream(addresses) as stream:
                async for event in stream:
                    if isinstance(event, StateChange) and is_short_device_timeout(event):
                        stream.stop()
            assert not short.device.is_measuring  # The session reconnected to stop it.
            return stream

    stream = run_with_timeout(run_scenario())
    os.close(silent_fd), os.close(client_fd)
    assert [bool(status.samples) for status in stream.status.values()] == [False, False, True, True]
    assert stream.failures[-1].code == ErrorCode.NOT_FOUND


def test_stream_after_host_stall_does_not_time_out(source, tmp_path, monkeypatch):
    monkeypatch.setattr(device_session, "_INACTIVITY_TIMEOUT_S", 0.5)
    add_chunk = Recorder.add_chunk

    def add_chunk_after_stall(recorder, chunk):
        time.sleep(0.6)
        add_chunk(recorder, chunk)

    monkeypatch.setattr(Recorder, "add_chunk", add_chunk_after_stall)

    async def run_scenario():
        async with simulate("tsnd151", source, loop=True, socket=True) as device:
            return await collect_events(device.address, lambda status: status.samples > 150, record=tmp_path)

    (status,), _ = run_with_timeout(run_scenario())
    assert (status.reconnections, status.lost_samples, status.error) == (0, 0, None)


def test_stream_with_slow_device_does_not_time_out_during_probe(monkeypatch):
    monkeypatch.setattr(device_session, "_INACTIVITY_TIMEOUT_S", 0)

    async def send_lines(_, writer):
        with closing(writer):
            while not writer.is_closing():
                writer.write(b"0,0,1\n")
                await asyncio.sleep(0.5)

    async def run_scenario():
        async with await asyncio.start_server(send_lines, "127.0.0.1") as server:
            address = f"lines:socket://127.0.0.1:{server.sockets[0].getsockname()[1]},rate=2"
            return await collect_events(address, lambda status: status.samples)

    (status,), _ = run_with_timeout(run_scenario())
    assert status.samples >= 5


def test_stream_retries_dropped_ax3_start_command(source):
    async def run_scenario():
        async with simulate("ax3", source, loop=True) as simulator:
            receive, dropped_commands = simulator.device.receive_bytes, []

            def drop_first_stream_command(data, characteristic):
                if b"STREAM" in data and not dropped_commands:
                    dropped_commands.append(data)
                else:
                    receive(data, characteristic)

            simulator.device.receive_bytes = drop_first_stream_command
            return dropped_commands, await collect_events(simulator.address, lambda status: status.samples)

    dropped_commands, ((status,), _) = run_with_timeout(run_scenario())
    assert (dropped_commands, status.samples > 0) == ([b"STREAM\r\n"], True)


def test_stream_end_stops_tsnd151_and_restores_settings(source):
    async def run_scenario():
        async with simulate("tsnd151", source, loop=True) as simulator:
            device, before = simulator.device, dict(simulator.device.settings)
            async for event in Stream(f"{simulator.address},rate=50", duration_s=0.1):
                if isinstance(event, Samples):
                    chunk = event.chunk
            assert (chunk.signal.rate_hz, device.is_measuring, device.settings) == (50, False, before)
            assert device.clock_offset.total_seconds() == -42
            assert abs(to_datetime(chunk.times_s()[0]) - datetime.now()).total_seconds() < 30

    run_with_timeout(run_scenario())


@pytest.mark.usefixtures("ble")
@pytest.mark.parametrize(
    ("kind", "expected_commands"),
    [("tsnd151", {bytes.fromhex("9a3c00a6")}), ("wax9", set()), ("lines", set()), ("ax3", None)],
)
def test_stream_joins_running_measurement_and_leaves_it_running(source, kind, expected_commands):
    async def run_scenario():
        async with simulate(kind, source, running=True, loop=True, speed=3) as simulator:
            (status,), _ = await collect_events(simulator.address, lambda status: status.samples)
            await asyncio.sleep(0.05)
            return status, simulator.device

    status, device = run_with_timeout(run_scenario())
    assert (status.nominal_rate_hz, device.is_streaming) == (100, True)
    assert expected_commands is None or set(device.received_commands) == expected_commands


@pytest.mark.usefixtures("ble")
def test_stream_with_slow_device_raises_rate_unless_fixed(tmp_path_factory, model_path):
    source, model = make_synthetic_recording(tmp_path_factory, 60, 12.5, gyro=False), load_model(model_path)

    async def run_scenario():
        async with simulate("witmotion", source, speed=4, loop=True) as simulator:
            with expect_error(ErrorCode.INCOMPATIBLE_SIGNAL, "10 Hz"):
                await collect_events(f"{simulator.address},rate=10", lambda _: False, model=model)
            (status,), _ = await collect_events(simulator.address, lambda status: status.samples, model=model)
            assert status.nominal_rate_hz == 50

    run_with_timeout(run_scenario())


def test_use_model_leaves_no_window_missing_or_duplicated(source, model_path):
    models = [load_model(model_path), load_model(model_path)]

    async def run_scenario():
        seen = []
        async with (
            simulate("tsnd151", source, speed=30, loop=True) as simulator,
            Stream(simulator.address, model=models[0], keep_trying=True) as stream,
        ):
            async for event in stream:
                assert not isinstance(event, ModelFailure)
                if isinstance(event, Behaviour):
                    seen.append(event)
                    await asyncio.sleep(0.013)
                    stream.use_model(models[len(seen) % 2])
                if len(seen) >= 12:
                    stream.stop()
        return seen

    seen = run_with_timeout(run_scenario())
    assert {id(event.model) for event in seen} == set(map(id, models))
    for before, after in pairwise(event.result for event in seen):
        assert after.start_s == pytest.approx(before.end_s, abs=1e-4, rel=0)


def test_stop_during_tick_timeout_ends_stream(source):
    async def run_scenario():
        async with simulate("ax3", source, loop=True) as simulator, Stream(simulator.address) as stream:
            await anext(aiter(stream))
            await asyncio.sleep(0.01)
            asyncio.get_running_loop().call_later(0, stream.stop)
            time.sleep(0.3)  # The session's tick expires in the same event loop iteration.
            async for _ in stream:
                pass
        return stream

    assert [status.state for status in run_with_timeout(run_scenario()).status.values()] == ["stopped"]
