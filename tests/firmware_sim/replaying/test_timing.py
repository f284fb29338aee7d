"""A gateway replay times a sample of packets, and runs the rest in batches."""

from dataclasses import replace
from datetime import timedelta
from itertools import pairwise, starmap

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ethotag.edge import Chunk, Clock, Runtime, Signal, WindowSpec, load_model
from ethotag.firmware_sim import Conditions, replay
from ethotag.firmware_sim.replaying.link import ReceiveBuffer, generate_packet_batches
from ethotag.firmware_sim.replaying.targets import GatewayTarget
from ethotag.firmware_sim.replaying.timing import PacketSampler, QueueSimulation
from ethotag.host import open_recording, predict
from ethotag.host.timebase.timestamps import format_time, to_seconds

from .faults import ignore_leading_gap, plant_packet_fault, write_model_with_rare_fault, zero_first_sample

pytestmark = pytest.mark.usefixtures("_short_timed_start")
SPEC = WindowSpec(("ax",), 1.0, 4, 4)


def make_chunk(sample_count):
    return Chunk(
        Signal(("ax",), 1.0, (1.0,)), np.arange(sample_count)[:, None], Clock.even(0, 1, sample_count)
    )


def make_batches(chunks, **conditions):
    return list(generate_packet_batches(chunks, Conditions(**conditions), np.random.default_rng(0)))


def test_replay_long_log_runs_every_window_through_graph(model_path, long_log, monkeypatch):
    model, batch_sizes = load_model(model_path), []
    run_graph = model.run_graph_sequence
    model.run_graph_sequence = lambda windows, *rest: (
        batch_sizes.append(len(windows)) or run_graph(windows, *rest)
    )
    report = replay(model, long_log)
    assert report.windows == sum(batch_sizes) == len(predict(model_path, long_log))
    assert report.timed_windows == batch_sizes.count(1) < report.windows / 5
    assert report.timed_packets < report.packets / 5
    assert (report.mismatches, report.findings) == (0, [])


def test_replay_graph_fault_in_one_untimed_window_is_located(cli, model_path, long_log, tmp_path):
    start_s = write_model_with_rare_fault(model_path, long_log, 400, tmp_path / "faulty.onnx")
    report = cli("replay", tmp_path / "faulty.onnx", long_log, "--json", status=1)
    finding = report["findings"][0]
    assert 1 <= report["mismatches"] <= 8  # The decoder's history
    assert (finding["recording"], finding["start"]) == ("long.cwa", format_time(start_s, dated=True))
    assert "long.cwa (long) at " + finding["start"][:10] in report["failures"][0]


@pytest.mark.parametrize("fault", [zero_first_sample, ignore_leading_gap])
def test_replay_packet_fault_only_in_second_half_is_caught(model_path, long_log, monkeypatch, fault):
    middle_s = next(open_recording(long_log).chunks()).times_s()[0] + 600
    plant_packet_fault(monkeypatch, lambda chunk: fault(chunk) if chunk.times_s()[0] > middle_s else chunk)
    report = replay(model_path, long_log, loss=0.06, packet_samples=3)
    assert report.mismatches
    assert report.findings[0].start > format_time(middle_s - 3, dated=True)


@pytest.mark.parametrize(("copy_count", "difference"), [(0, "missing window"), (2, "extra window")])
def test_replay_last_window_dropped_or_repeated_is_one_mismatch(
    model_path, long_log, monkeypatch, copy_count, difference
):
    end = predict(model_path, long_log)["end"][19].as_py() + timedelta(seconds=1)
    push = Runtime.push

    def push_with_fault(runtime, chunk):
        results = push(runtime, chunk)
        return results * copy_count if results and results[0].end_s > to_seconds(end) - 2 else results

    monkeypatch.setattr(Runtime, "push", push_with_fault)
    report = replay(model_path, long_log, end=end, timed_fraction=1)
    assert (report.mismatches, report.findings[0].difference) == (1, difference)


def test_replay_with_speed_times_every_packet(model_path, long_log):
    report = replay(model_path, long_log, speed=1e6, buffer_samples=10**6, end="2025-05-12 10:06:00")
    assert (report.timed_packets, report.timed_windows) == (report.packets, report.windows)


def test_classify_deferred_wrong_predicted_states_give_sequential_result(model_path, long_log):
    model, chunk = load_model(model_path), next(open_recording(long_log).chunks()).slice_rows(0, 5000)
    wrong_state = model.postprocessor.create_state()
    wrong_state[model.postprocessor.detachment_slice.stop - 2] = 10_000  # A tag that is detached
    target = GatewayTarget(model)
    target.defer_chunk(chunk)
    table = target.classify_deferred({30: wrong_state, 60: wrong_state, 1000: wrong_state})
    expected_labels = predict(model_path, long_log)["label"].to_pylist()[:100]
    assert [model.label_names[label] for label in table["label"]] == expected_labels


def test_replay_batched_overruns_match_timed_overruns(model_path, long_log, monkeypatch):
    """With constant processing times, the simulated queue must behave like the packet-by-packet one."""
    push = GatewayTarget.push

    def push_in_constant_time(target, chunk):
        results, _ = push(target, chunk)
        return results, 1.3 * len(results) or 0.5

    monkeypatch.setattr(GatewayTarget, "push", push_in_constant_time)
    sampled, timed = (
        replay(
            model_path, long_log, packet_samples=25, buffer_samples=400, slowdown=1.2, timed_fraction=fraction
        )
        for fraction in (0.004, 1)
    )
    assert sampled.timed_packets < timed.timed_packets / 3
    assert sampled.mismatches == timed.mismatches == 0
    assert sampled.overruns == pytest.approx(timed.overruns, rel=0.1)
    assert sampled.latency_ms.p50 == pytest.approx(timed.latency_ms.p50, rel=0.1)
    assert timed.overruns > 20


def test_replay_workers_do_not_change_results(model_path, herd, monkeypatch):
    monkeypatch.chdir(herd.parent)
    options = {"loss": 0.04, "packet_samples": 50, "buffer_samples": 10**6}
    serial, parallel = (replay(model_path, herd.name, workers=count, **options) for count in (1, 2))
    timings = {name: getattr(serial, name) for name in ("latency_ms", "timed_packets", "timed_windows")}
    assert replace(parallel, **timings) == serial


def test_packet_sampler_spreads_spans_and_includes_rare_gap():
    chunk = replace(make_chunk(400_000), gap_rows=np.array([222_222]), gap_samples=np.array([99]))
    (batch,) = make_batches([chunk], packet_samples=2)
    parts = list(PacketSampler(SPEC, 0.004, 1).split_batch(batch, max_hops=500))
    timed_rows = np.concatenate([part.chunk.counts[:, 0] for part, is_timed in parts if is_timed])
    assert np.array_equal(np.concatenate([part.chunk.counts for part, _ in parts]), chunk.counts)
    assert max(len(part.chunk) for part, _ in parts) <= 2000
    assert 0.004 < len(timed_rows) / len(chunk) < 0.006
    assert np.diff([*timed_rows, len(chunk)]).max() <= 9000
    assert {222_221, 222_222} <= set(timed_rows.tolist())


@given(st.lists(st.integers(1, 39), max_size=6, unique=True))
def test_generate_packet_batches_do_not_depend_on_chunk_boundaries(cut_rows):
    chunk, bounds = make_chunk(40), [0, *sorted(cut_rows), 40]
    batches = make_batches(starmap(chunk.slice_rows, pairwise(bounds)), packet_samples=7)
    packets = [(packet.chunk.counts[0, 0], packet.sent_s) for batch in batches for packet in batch]
    assert packets == [(0, 6), (7, 13), (14, 20), (21, 27), (28, 34), (35, 39)]


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(1, 3), st.integers(0, 5)), min_size=2, max_size=12))
def test_receive_buffer_batch_matches_single_packets(packets):
    steps_s, sample_counts, durations_s = np.array(packets).T
    arrived_s, conditions = steps_s.cumsum().astype(float), Conditions(packet_samples=1, buffer_samples=6)
    single, batched, expected_s = ReceiveBuffer(conditions), ReceiveBuffer(conditions), []
    for arrival_s, sample_count, duration_s in zip(arrived_s, sample_counts, durations_s, strict=True):
        if single.enqueue_packet(arrival_s, sample_count):
            single.add_processing_time(duration_s)
            expected_s.append(single.busy_until_s)
    halves = [slice(len(packets) // 2), slice(len(packets) // 2, None)]
    finished_s = [
        batched.process_batch(arrived_s[half], sample_counts[half], durations_s[half]) for half in halves
    ]
    if single.overruns:
        assert any(half_s is None for half_s in finished_s)
    else:
        assert np.concatenate(finished_s).tolist() == expected_s


def test_queue_simulation_latency_matches_worked_example():
    """A packet each second takes 0.25 s, or 4 s if it ends a window: each window waits 0.75 s more."""
    conditions = Conditions(packet_samples=1)
    simulation = QueueSimulation(SPEC, ReceiveBuffer(conditions), np.random.default_rng(0))
    simulation.add_timing(0.25, window_count=0)
    simulation.add_timing(8.0, window_count=2)
    (batch,) = make_batches([make_chunk(12)], packet_samples=1)
    assert simulation.simulate_batch(batch)[1].tolist() == [4, 4.75, 5.5]
