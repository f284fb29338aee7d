from pathlib import Path
from types import SimpleNamespace

import pytest

from ethotag.host.live import alarms, uplink_session
from ethotag.host.live.uplink_session import UplinkContext, UplinkSession
from ethotag.host.uplink.address import parse_uplink_address
from ethotag.host.uplink.events import Totals

from ..uplink.helpers import SCHEMA, encode_payload

BOOT_TIME_S = 1_747_008_000


class BeaconReceiver:
    """Passes the payloads of an always-lying beacon to a session. Times are true seconds since its boot."""

    def __init__(self):
        self.time_s, self._events, self._context = 0, [], UplinkContext(Path())
        self._context.schemas[SCHEMA.sha256] = SCHEMA
        self.restart_session()

    def restart_session(self):
        address = parse_uplink_address("beacon:E7:00:00:00:00:01")
        self.session = UplinkSession(address, "daisy", self._events.append, self._context, {})

    def receive_payloads(self, start_s, stop_s, clock_error_s=0, rate_factor=1):
        for self.time_s in range(start_s, stop_s + 1, 10):
            content = encode_payload([0, 0, 0, int(rate_factor * self.time_s / SCHEMA.hop_s), 0])
            self.session.handle_payload(BOOT_TIME_S + self.time_s + clock_error_s, content)

    def get_intervals(self):
        """Return the start, end and counted seconds of each interval."""
        return [
            (item.start_s - BOOT_TIME_S, item.end_s - BOOT_TIME_S, sum(item.seconds_by_label.values()))
            for event in self._events
            if isinstance(event, Totals)
            for item in event.intervals
        ]


@pytest.fixture
def receiver(monkeypatch):
    receiver = BeaconReceiver()
    monkeypatch.setattr(uplink_session, "time", SimpleNamespace(monotonic=lambda: receiver.time_s))
    return receiver


@pytest.fixture
def session(receiver):
    return receiver.session


@pytest.mark.parametrize("clock_error_s", [-7200, -9000, -BOOT_TIME_S])
def test_beacon_with_stale_clock_after_restart_gives_exact_totals_once_corrected(receiver, clock_error_s):
    receiver.receive_payloads(100, 100)
    receiver.restart_session()
    receiver.receive_payloads(7320, 7500, clock_error_s)
    assert "deferred" in receiver.session.status.alarms[0]
    receiver.receive_payloads(7510, 7520)
    assert receiver.get_intervals() == [(0, 100, 100), (100, 7510, 7410), (7510, 7520, 10)]
    assert receiver.session.status.alarms == []


def test_beacon_after_permanent_backward_step_keeps_totals_and_raises_alarm(receiver):
    receiver.receive_payloads(100, 100, clock_error_s=5000)
    receiver.receive_payloads(110, 720)
    assert receiver.get_intervals() == [(5000, 5100, 100), (100, 710, 610), (710, 720, 10)]
    assert "overlap" in receiver.session.status.alarms[0]
    receiver.receive_payloads(5100, 5100)
    assert receiver.session.status.alarms == []


def test_beacon_after_unset_clock_is_set_gives_no_interval_from_1970(receiver):
    receiver.receive_payloads(100, 100, clock_error_s=-BOOT_TIME_S)
    receiver.receive_payloads(110, 110)
    assert receiver.get_intervals()[1:] == [(100, 110, 10)]


@pytest.mark.parametrize("rate_factor", [1.5, 5])
def test_beacon_with_fast_counters_raises_alarm_and_stops_counting(receiver, rate_factor):
    receiver.receive_payloads(0, 3600, rate_factor=rate_factor)
    assert sum(counted_s for *_, counted_s in receiver.get_intervals()) < 300
    assert "faster than time" in receiver.session.status.alarms[0]


def test_beacon_with_counters_within_rate_tolerance_counts_all_windows(receiver):
    receiver.receive_payloads(0, 3600, rate_factor=1.08)
    assert sum(counted_s for *_, counted_s in receiver.get_intervals()) == 3888
    assert receiver.session.status.alarms == []


def test_beacon_with_unset_clock_logs_one_alarm_until_clock_is_set(session, monkeypatch, caplog):
    with monkeypatch.context() as patch:
        patch.setattr(alarms, "EARLIEST_YEAR", 9999)
        for count in 1, 2:
            session.handle_payload(2 * count, encode_payload([count, 0, 0, 0, 0]))
    (alarm,) = session.status.alarms
    assert ("clock is not set" in alarm, caplog.text.count(alarm)) == (True, 1)
    session.handle_payload(6, encode_payload([3, 0, 0, 0, 0]))
    assert session.status.alarms == []
