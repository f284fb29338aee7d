import numpy as np
import pytest

from ethotag.host.uplink.tracker import CounterTracker

from .helpers import SCHEMA, encode_payload


def track_payloads(*timed_payloads):
    tracker = CounterTracker()
    return [
        (interval.start_s, interval.end_s, interval.missing_reason or interval.window_counts)
        for time_s, content in timed_payloads
        for interval in tracker.add_payload(time_s, SCHEMA.decode_payload(content))
    ]


def generate_counts(rng, window_count):
    """Return the cumulative counts after each window, for bouts of up to 100 minutes."""
    labels = np.repeat(rng.integers(5, size=window_count // 500), rng.integers(1, 3000, window_count // 500))
    return np.cumsum(np.eye(5, dtype=int)[labels[:window_count]], axis=0)


@pytest.mark.parametrize("form", ["ble", "lorawan"])
@pytest.mark.parametrize("seed", range(3))
def test_add_payload_with_loss_duplicates_reordering_and_wrap_gives_exact_totals(form, seed):
    rng = np.random.default_rng(seed)
    counts = generate_counts(rng, 20_000)
    sent = [index for index in range(0, len(counts), 5) for _ in range(2) if rng.random() < 0.45]
    arrivals = sorted((2 * index + rng.uniform(0, 55), index) for index in sent)
    intervals = track_payloads(*((time_s, encode_payload(counts[index], form)) for time_s, index in arrivals))
    assert counts[-1].max() > 2 * 2**11
    assert np.sum([totals for *_, totals in intervals], axis=0).tolist() == counts[max(sent)].tolist()


@pytest.mark.parametrize("seed", range(5))
def test_add_payload_after_random_outages_is_exact_or_missing(seed):
    rng = np.random.default_rng(seed)
    counts = generate_counts(rng, 200_000)
    indices = np.unique(rng.integers(len(counts), size=100))
    intervals = track_payloads(*((2 * index, encode_payload(counts[index], "lorawan")) for index in indices))
    later_intervals = [interval for interval in intervals if interval[1] > 2 * indices[0]]
    assert len(later_intervals) == len(indices) - 1
    assert 0 < sum(totals == "outage" for *_, totals in later_intervals) < len(later_intervals)
    for start_s, end_s, totals in later_intervals:
        assert totals in ("outage", tuple(counts[end_s // 2] - counts[start_s // 2]))
        assert totals != "outage" or end_s - start_s > 3600


def test_add_payload_after_reboot_marks_only_unreported_time_missing():
    assert track_payloads(
        (100, encode_payload([50, 0, 0, 0, 0], "lorawan", boot_count=15)),
        (200, encode_payload([0, 20, 0, 0, 0], "lorawan", boot_count=16)),
        (205, encode_payload([55, 0, 0, 0, 0], "lorawan", boot_count=15)),
        (210, encode_payload([0, 25, 0, 0, 0], "lorawan", boot_count=16)),
    ) == [
        (0, 100, (50, 0, 0, 0, 0)),
        (100, 160, "reboot"),
        (160, 200, (0, 20, 0, 0, 0)),
        (200, 210, (0, 5, 0, 0, 0)),
    ]


def test_add_payload_after_reboot_with_unchanged_boot_count_resynchronises():
    counts = [(2000, 1000), (2100, 10), (2110, 15), (2120, 20)]
    assert track_payloads(*((time_s, encode_payload([count, 0, 0, 0, 0])) for time_s, count in counts))[
        1:
    ] == [
        (2000, 2110, "inconsistent counters"),
        (2110, 2120, (5, 0, 0, 0, 0)),
    ]


def test_add_payload_with_alternating_forms_gives_exact_totals():
    forms = ["ble", "lorawan", "ble", "ble"]
    payloads = [
        (10_000 + 100 * index, encode_payload([5000 + 50 * index, 0, 0, 0, 0], form, boot_count=20))
        for index, form in enumerate(forms)
    ]
    assert [totals[0] for *_, totals in track_payloads(*payloads)] == [5000, 50, 50, 50]
