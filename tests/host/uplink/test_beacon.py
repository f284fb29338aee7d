import asyncio
import csv
import tempfile
from collections import Counter
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from ethotag.edge import ErrorCode, EthotagError
from ethotag.firmware_sim import simulate_beacon
from ethotag.host import Stream, Totals, UnknownPayload, open_recording

from .helpers import encode_payload


@pytest.fixture
def run_bluez(program):
    program("dbus-daemon")
    from ethotag.firmware_sim.devices.bluez import run_fake_bluez

    @asynccontextmanager
    async def run_in_directory():
        with tempfile.TemporaryDirectory() as directory:
            async with asyncio.timeout(120), run_fake_bluez(Path(directory)) as bluez:
                yield bluez

    return run_in_directory


def test_stream_with_simulated_beacon_gives_totals_of_predict(cli, program, herd, model, tmp_path):
    program("dbus-daemon")
    log = herd.parent / "logs/cow1.cwa"
    cli("predict", model.path, log, "-o", tmp_path / "labels.csv")
    with (tmp_path / "labels.csv").open() as file:
        counts = Counter(row["label"] for row in csv.DictReader(file))

    async def receive_totals():
        has_ended = asyncio.Event()
        async with simulate_beacon(model, open_recording(log), speed=1e4, loss=0.3) as beacon:
            beacon.on_end = has_ended.set
            await has_ended.wait()
            async with Stream(f"{beacon.address},animal=daisy", model=model) as stream:
                async for event in stream:
                    if isinstance(event, Totals):
                        return event
        return None

    event = asyncio.run(receive_totals())
    (interval,) = event.intervals
    assert interval.seconds_by_label == pytest.approx({name: 2 * counts[name] for name in model.label_names})
    assert (event.animal, event.baseline.payload.battery_v) == ("daisy", 3.6)


def test_stream_with_unknown_model_raises_alarm_and_decodes_only_listed_beacons(run_bluez, model):
    known, unknown = (encode_payload([3, 0, 0, 0, 1], sha256=sha256) for sha256 in (model.sha256, "ab" * 32))

    async def receive_events():
        async with run_bluez() as bluez:
            addresses = [f"beacon:e7:00:00:00:00:0{number},bus={bluez.socket_path}" for number in (1, 2)]
            async with Stream(addresses, model=model) as stream:
                while not all(status.last_seen for status in stream.status.values()):
                    bluez.advertise_data("E7:00:00:00:00:03", 0xFFFF, known)
                    bluez.advertise_data("E7:00:00:00:00:01", 0x004C, unknown)
                    bluez.advertise_data("E7:00:00:00:00:01", 0xFFFF, known)
                    bluez.advertise_data("E7:00:00:00:00:02", 0xFFFF, unknown)
                    await asyncio.sleep(0.05)
            return [event async for event in stream], list(stream.status.values())

    events, (first, second) = asyncio.run(receive_events())
    (totals,) = [event for event in events if isinstance(event, Totals)]
    assert (totals.device, totals.intervals[0].window_counts) == (first.device, (3, 0, 0, 0, 1))
    kept = [(event.device, event.content) for event in events if isinstance(event, UnknownPayload)]
    assert kept == [(second.device, unknown)]
    assert (first.alarms, first.behaviour, second.behaviour) == ([], model.label_names[0], None)
    assert "unknown model ababab" in second.alarms[0]


@pytest.mark.parametrize(
    ("address", "code"),
    [
        ("beacon:cow7", ErrorCode.INVALID_ARGUMENT),
        ("beacon:E7:00:00:00:00:01,axes=x,y,z", ErrorCode.UNKNOWN_NAME),
        ("beacon:E7:00:00:00:00:01,speed=10", ErrorCode.CONFLICTING_ARGUMENTS),
        ("beacon:E7:00:00:00:00:01,company=89", ErrorCode.INVALID_ARGUMENT),
        ("lorawan:0004A30B001C0530", ErrorCode.MISSING_SETTING),
        ("lorawan:0004A30B001C0530,server=tts,broker=mqtt://farm@127.0.0.1", ErrorCode.MISSING_SETTING),
        (
            "lorawan:0004A30B001C0530,server=tts,broker=mqtt://127.0.0.1,application=#",
            ErrorCode.MISSING_SETTING,
        ),
    ],
)
def test_stream_with_invalid_uplink_address_raises(address, code):
    with pytest.raises(EthotagError) as caught:
        Stream(address)
    assert caught.value.code == code
