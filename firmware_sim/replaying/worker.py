"""Replays recordings: sends each to the device, to the host's bulk path and to the baseline."""

from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.errors import EthotagError
from ethotag.edge.inference.runtime import Result
from ethotag.edge.signals.samples import Chunk
from ethotag.firmware_sim.cortex_m.metrics import DeviceMetrics
from ethotag.firmware_sim.replaying.baseline import LabelledWindows, OutcomeCounts, compare_recording
from ethotag.firmware_sim.replaying.findings import DifferenceRun, DifferenceTable, FindingKind, find_runs
from ethotag.firmware_sim.replaying.jobs import RecordingTask, ReplaySetup
from ethotag.firmware_sim.replaying.link import ReceiveBuffer, SimulatedPacketBatch
from ethotag.firmware_sim.replaying.parity_checker import ParityChecker
from ethotag.firmware_sim.replaying.reference import HostClassifier
from ethotag.firmware_sim.replaying.targets import GatewayTarget, ReplayTarget
from ethotag.firmware_sim.replaying.timing import PacketSampler, QueueSimulation
from ethotag.firmware_sim.replaying.uplink import UplinkReport, UplinkSimulation
from ethotag.firmware_sim.replaying.window_table import tabulate_results
from ethotag.host.logs.problems import emit_problem_warnings

# Windows are compared once this many of their samples are queued, which bounds memory.
_MAX_QUEUED_WINDOW_SAMPLES = 1 << 20
_MAX_QUEUED_PACKETS = 4096


@dataclass(kw_only=True)
class RecordingOutcome:
    """The counts and findings of one recording."""

    window_count: int = 0
    mismatch_count: int = 0
    labelled_count: int = 0
    correct_count: int = 0
    packet_count: int = 0
    timed_packet_count: int = 0
    timed_window_count: int = 0
    sent_duration_s: float = 0.0
    windowed_duration_s: float = 0.0
    latencies_s: array[float] = field(default_factory=lambda: array("f"))
    overrun_indices: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))
    baseline_counts: OutcomeCounts = field(default_factory=Counter)
    runs: list[DifferenceRun] = field(default_factory=list)


@dataclass(frozen=True)
class JobResult:
    recordings: list[RecordingOutcome]
    device: DeviceMetrics
    uplink: UplinkReport | None


class RecordingReplay:
    """One continuous stream to the device. A gateway takes the packets that are not timed in batches."""

    def __init__(
        self, setup: ReplaySetup, task: RecordingTask, device: ReplayTarget, uplink: UplinkSimulation | None
    ) -> None:
        self.differences: dict[FindingKind, DifferenceTable] = {}
        """After `run`, every window that differs."""
        self._setup, self._task, self._device, self._uplink = setup, task, device, uplink
        model, conditions = setup.model, setup.conditions
        self._outcome, self._buffer = RecordingOutcome(), ReceiveBuffer(conditions)
        self._checker = ParityChecker(model, task.timeline)
        self._host = HostClassifier(model, keep_labels=setup.baseline is not None)
        self._baseline = (
            HostClassifier(setup.baseline, task.axes_to_baseline, keep_labels=True)
            if setup.baseline
            else None
        )
        self._queue_simulation = QueueSimulation(
            model.spec, self._buffer, np.random.default_rng(conditions.seed)
        )
        self._results: list[Result] = []
        self._queued_packet_count, self._deferred_hops = 0, 0.0
        self._last_sent_s, self._epoch = 0.0, 0

    def run(self) -> RecordingOutcome:
        setup, task, device = self._setup, self._task, self._device
        spec, conditions = setup.model.spec, setup.conditions
        sampler = PacketSampler(
            spec, conditions.timed_fraction, setup.recording_count, task.alignment.timed_from_hops
        )
        max_hops = _MAX_QUEUED_WINDOW_SAMPLES / spec.window_samples
        for batch in task.generate_batches(self._iter_sent_chunks(), conditions):
            for packets, is_timed in sampler.split_batch(batch, max_hops):
                can_defer = not is_timed and not conditions.speed and self._queue_simulation.has_timings
                if can_defer and isinstance(device, GatewayTarget):
                    self._defer_packets(device, packets)
                    if self._deferred_hops >= max_hops:
                        self._compare_windows()
                    continue
                if self._deferred_hops:
                    self._compare_windows()
                for packet in packets:
                    if (chunk := self._buffer.accept_packet(packet)) is not None:
                        self._last_sent_s = packet.sent_s
                        self._push_packet(chunk)
        if self._deferred_hops:
            self._compare_windows()
        self._push_packet(None)
        self._compare_windows()
        return self._build_outcome()

    def _iter_sent_chunks(self) -> Iterator[Chunk]:
        """Also measure the sent time, since the delivered samples would hide a loss at either end."""
        epoch, counted_to_s = None, 0.0
        for chunk in filter(len, self._task.recording.chunks()):
            if chunk.epoch != epoch:
                epoch, counted_to_s = chunk.epoch, float(chunk.clock.get_times_s(0))
            end_s = float(chunk.clock.get_times_s(len(chunk) - 1)) + 1 / chunk.signal.rate_hz
            self._outcome.sent_duration_s += end_s - counted_to_s
            counted_to_s = end_s
            yield chunk

    def _add_reference_chunk(self, chunk: Chunk | None) -> None:
        self._host.add_chunk(chunk)
        if self._baseline:
            self._baseline.add_chunk(chunk)
        if chunk is not None:
            self._epoch = chunk.epoch

    def _push_packet(self, chunk: Chunk | None) -> None:
        """Time one packet on the device. None ends the recording."""
        outcome, (results, duration_s) = self._outcome, self._device.push(chunk)
        self._buffer.add_processing_time(duration_s)
        self._queue_simulation.add_timing(duration_s, len(results))
        outcome.latencies_s.extend([self._buffer.busy_until_s - self._last_sent_s] * len(results))
        outcome.timed_packet_count += chunk is not None
        outcome.timed_window_count += len(results)
        self._results += results
        if self._uplink:
            self._uplink.record_results(results, is_last=chunk is None)
        self._queued_packet_count += 1
        if self._queued_packet_count >= _MAX_QUEUED_PACKETS:
            self._compare_windows()  # The host is one packet behind, so a device may lag by that much.
        self._add_reference_chunk(chunk)

    def _defer_packets(self, device: GatewayTarget, packets: SimulatedPacketBatch) -> None:
        if self._queued_packet_count:
            self._compare_windows()
        chunk, latencies_s = self._queue_simulation.simulate_batch(packets)
        self._outcome.latencies_s.frombytes(latencies_s.astype(np.float32).tobytes())
        self._last_sent_s = float(packets.sent_s[-1])
        if chunk is not None:
            spec = self._setup.model.spec
            self._deferred_hops += len(chunk) / chunk.signal.rate_hz * spec.rate_hz / spec.hop_samples
            device.defer_chunk(chunk)
            self._add_reference_chunk(chunk)

    def _compare_windows(self) -> None:
        host_windows, host_states = self._host.classify_queued()
        if self._deferred_hops and isinstance(self._device, GatewayTarget):
            device_windows = self._device.classify_deferred(host_states)
        else:
            device_windows = tabulate_results(self._setup.model, self._results, self._epoch)
        self._checker.compare_windows(host_windows, device_windows)
        self._results, self._queued_packet_count, self._deferred_hops = [], 0, 0.0
        if self._baseline:
            self._baseline.classify_queued()

    def _build_outcome(self) -> RecordingOutcome:
        setup, task, outcome, checker = self._setup, self._task, self._outcome, self._checker
        self.differences["mismatch"] = checker.finish_recording()
        if setup.baseline and self._baseline:
            outcome.baseline_counts, label_differences = compare_recording(
                LabelledWindows(
                    setup.baseline.label_names, self._baseline.get_labels(), task.baseline_timeline
                ),
                LabelledWindows(setup.model.label_names, self._host.get_labels(), task.timeline),
            )
            self.differences |= label_differences
        for kind, table in self.differences.items():
            outcome.runs += find_runs(kind, task.index, table)
        outcome.window_count, outcome.mismatch_count = checker.window_count, len(self.differences["mismatch"])
        outcome.labelled_count, outcome.correct_count = checker.labelled_count, checker.correct_count
        outcome.packet_count = self._buffer.packet_count
        outcome.overrun_indices = np.array(self._buffer.overrun_indices, np.int64)
        outcome.windowed_duration_s = self._host.windower.tally.windowed_s
        return outcome


def replay_tasks(setup: ReplaySetup, tasks: Sequence[RecordingTask]) -> JobResult:
    """Replay `tasks` in turn on one device."""
    device, uplink = setup.open_device(tasks[0].index)
    outcomes = []
    for task in tasks:
        try:
            outcomes.append(RecordingReplay(setup, task, device, uplink).run())
        except EthotagError as error:
            raise error.with_path(task.recording.path) from error
        emit_problem_warnings(task.recording)
    return JobResult(outcomes, device.get_metrics(), uplink.build_report() if uplink else None)
