"""Selects the packets that a gateway replay times, and simulates the queue for the rest."""

import math
from collections import deque
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.signals.samples import Chunk, Floats
from ethotag.edge.signals.windowing import WindowSpec, compute_max_dropout_samples
from ethotag.firmware_sim.replaying.link import ReceiveBuffer, SimulatedPacketBatch

# The recordings of a replay share this many timed windows at their starts.
INITIAL_TIMED_WINDOWS = 256
_SPAN_WINDOWS = 8
_MAX_RETAINED_TIMINGS = 2048


class PacketSampler:
    """Selects spans of consecutive packets in one recording. Positions count hops of sent samples.

    It selects the start, a span at each power of two in the first period, a span at the start of each later
    period, and a span around at most one gap or new epoch in each period.
    """

    def __init__(
        self, spec: WindowSpec, timed_fraction: float, recording_count: int, timed_from_hops: float = math.inf
    ) -> None:
        self._hop_s = spec.hop_samples / spec.rate_hz
        self._span_hops = _SPAN_WINDOWS + spec.window_samples / spec.hop_samples
        self._period_hops = self._span_hops / timed_fraction
        self._initial_hops = max(INITIAL_TIMED_WINDOWS / recording_count, self._span_hops)
        self._first_power_hops = self._span_hops * recording_count  # Many recordings are already a spread.
        self._timed_from_hops = timed_from_hops
        self._position_hops = 0.0
        self._last_gap_hops = -math.inf
        self._epoch: int | None = None

    def split_batch(
        self, packets: SimulatedPacketBatch, max_hops: float
    ) -> Iterator[tuple[SimulatedPacketBatch, bool]]:
        """Yield consecutive parts of about `max_hops` at most, and whether each is selected."""
        chunk = packets.chunk
        hop_rows = self._hop_s * chunk.signal.rate_hz
        positions = self._position_hops + (packets.stop_rows - packets.sample_counts) / hop_rows
        is_selected = (positions < self._initial_hops) | (positions >= self._timed_from_hops)
        is_selected |= positions % self._period_hops < self._span_hops
        if positions[0] < self._period_hops:
            offsets = positions - 2 ** np.floor(np.log2(np.maximum(positions, 1)))
            is_in_range = (positions >= self._first_power_hops) & (positions < self._period_hops)
            is_selected |= is_in_range & (offsets < self._span_hops)
        gap_rows = chunk.gap_rows if self._epoch in (None, chunk.epoch) else np.r_[0, chunk.gap_rows]
        self._select_gaps(self._position_hops + gap_rows / hop_rows, positions, is_selected)
        self._position_hops, self._epoch = self._position_hops + len(chunk) / hop_rows, chunk.epoch
        part_keys = 2 * ((positions - positions[0]) / max_hops).astype(np.int64) + is_selected
        for start, stop in pairwise([0, *(np.flatnonzero(np.diff(part_keys)) + 1).tolist(), len(packets)]):
            yield packets.slice_packets(start, stop), bool(is_selected[start])

    def _select_gaps(self, gaps_hops: Floats, positions: Floats, is_selected: NDArray[np.bool_]) -> None:
        def select_span() -> None:
            limits = self._last_gap_hops - self._span_hops / 2, self._last_gap_hops + self._span_hops / 2
            is_selected[slice(*positions.searchsorted(limits))] = True

        select_span()
        while (index := gaps_hops.searchsorted(self._last_gap_hops + self._period_hops)) < len(gaps_hops):
            self._last_gap_hops = float(gaps_hops[index])
            select_span()


class QueueSimulation:
    """Passes packets through a `ReceiveBuffer`, with processing times drawn from the latest measured ones.

    It assumes that a window completes every hop of delivered samples, and restarts after a dropout.
    """

    def __init__(self, spec: WindowSpec, buffer: ReceiveBuffer, rng: np.random.Generator) -> None:
        self._spec, self._buffer, self._rng = spec, buffer, rng
        self._packet_durations_s: deque[float] = deque(maxlen=_MAX_RETAINED_TIMINGS)
        self._window_durations_s: deque[float] = deque(maxlen=_MAX_RETAINED_TIMINGS)
        self._progress_hops = 0.0  # Towards the next window

    @property
    def has_timings(self) -> bool:
        return bool(self._window_durations_s)

    def add_timing(self, duration_s: float, window_count: int) -> None:
        """Record the processing time of a packet that completed `window_count` windows."""
        if window_count:
            self._window_durations_s.append(duration_s / window_count)
        else:
            self._packet_durations_s.append(duration_s)

    def simulate_batch(self, packets: SimulatedPacketBatch) -> tuple[Chunk | None, Floats]:
        """Return the delivered samples, and the latency of each window that the simulation completes."""
        buffer, sample_counts = self._buffer, packets.sample_counts
        packet_s = self._rng.choice(self._packet_durations_s or [0.0], len(packets))
        window_s = self._rng.choice(self._window_durations_s, len(packets))
        hop_rows = self._spec.hop_samples * packets.chunk.signal.rate_hz / self._spec.rate_hz
        progress_hops = self._progress_hops + packets.stop_rows / hop_rows
        window_counts = np.diff(progress_hops.clip(0).astype(np.int64), prepend=0)
        durations_s = np.where(window_counts, window_counts * window_s, packet_s)
        finished_s = buffer.process_batch(packets.arrived_s, sample_counts, durations_s)
        if finished_s is None:
            return self._simulate_overruns(packets, hop_rows, packet_s, window_s)
        self._progress_hops = float(progress_hops[-1] - window_counts.sum())
        latencies_s = np.repeat(finished_s - packets.sent_s, window_counts)
        return buffer.loss_model.select_samples(packets.chunk, True), latencies_s

    def _simulate_overruns(
        self,
        packets: SimulatedPacketBatch,
        hop_rows: float,
        packet_durations_s: Floats,
        window_durations_s: Floats,
    ) -> tuple[Chunk | None, Floats]:
        """Go packet by packet, because each overrun changes when the next window completes."""
        buffer, window_hops = self._buffer, self._spec.window_samples / self._spec.hop_samples
        max_dropout_samples, dropout_samples = compute_max_dropout_samples(window_hops * hop_rows), 0
        accepted: list[bool] = []
        latencies_s: list[float] = []
        columns = (
            packets.sample_counts,
            packets.sent_s,
            packets.arrived_s,
            packet_durations_s,
            window_durations_s,
        )
        for sample_count, sent_s, arrived_s, packet_s, window_s in zip(
            *(column.tolist() for column in columns), strict=True
        ):
            accepted.append(buffer.enqueue_packet(arrived_s, sample_count))
            if not accepted[-1]:
                dropout_samples += sample_count
                if dropout_samples > max_dropout_samples:
                    self._progress_hops, dropout_samples = 1 - window_hops, 0
                continue
            self._progress_hops += sample_count / hop_rows
            if self._progress_hops < 1:
                buffer.add_processing_time(packet_s)
                continue
            window_count, dropout_samples = int(self._progress_hops), 0
            self._progress_hops -= window_count
            buffer.add_processing_time(window_count * window_s)
            latencies_s += [buffer.busy_until_s - sent_s] * window_count
        kept = np.repeat(accepted, packets.sample_counts)
        return buffer.loss_model.select_samples(packets.chunk, kept), np.array(latencies_s)
