"""The simulated link from sensor to processor: small packets, loss, jitter and a bounded buffer."""

import time
from array import array
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, pairwise

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.signals.samples import Chunk, Clock, Floats, Ints

# A recording can pause for days, so pauses are shortened to this.
_MAX_PAUSE_S = 1.0


@dataclass(frozen=True, kw_only=True)
class Conditions:
    """The simulated link and processor of a replay.

    Attributes:
        packet_samples: The number of samples in a packet.
        buffer_samples: The receive buffer's capacity. A packet that does not fit is lost, and counts as an
            overrun.
        loss: The fraction of samples lost at random.
        jitter_ms: The maximum random delay of a packet. Packets stay in order.
        slowdown: How many times slower the device is than this computer.
        speed: Pace the packets at this multiple of real time. If None, time is simulated and nothing waits.
        seed: The seed for loss and jitter.
        timed_fraction: The fraction of a long recording that a gateway receives packet by packet, and that is
            timed. The rest goes through the graph in batches. With `speed` or a Cortex-M, all is timed.

    Raises:
        EthotagError: A value is out of range, or a packet is larger than the buffer.
    """

    packet_samples: int = 10
    buffer_samples: int = 1024
    loss: float = 0.0
    jitter_ms: float = 0.0
    slowdown: float = 1.0
    speed: float | None = None
    seed: int = 0
    timed_fraction: float = 0.004

    def __post_init__(self) -> None:
        if not 1 <= self.packet_samples <= self.buffer_samples:
            raise EthotagError(
                f"`packet_samples` is {self.packet_samples}, but must be from 1 to `buffer_samples` "
                f"({self.buffer_samples})",
                "Change one of them",
                code=ErrorCode.INVALID_ARGUMENT,
            )
        if not (0 <= self.loss < 1 and 0 <= self.jitter_ms <= 1e6 and 0 < self.slowdown <= 1e9):
            raise EthotagError(
                f"`loss` ({self.loss}), `jitter_ms` ({self.jitter_ms}) or `slowdown` ({self.slowdown}) "
                "is out of range",
                "Use a loss from 0 to below 1, a jitter from 0 to 1e6, and a slowdown above 0 up to 1e9",
                code=ErrorCode.INVALID_ARGUMENT,
            )
        if not 0 < self.timed_fraction <= 1:
            raise EthotagError(
                f"`timed_fraction` is {self.timed_fraction}, but must be above 0 and at most 1",
                "Use 1 to time every packet",
                code=ErrorCode.INVALID_ARGUMENT,
            )
        if self.speed is not None and not self.speed > 0:
            raise EthotagError(
                f"`speed` is {self.speed}, but must be above 0",
                "Use 1 for real time",
                code=ErrorCode.INVALID_ARGUMENT,
            )


class PacketLossModel:
    """Removes samples from a stream and records them as gaps, across chunk boundaries too."""

    def __init__(self) -> None:
        self._trailing_lost_samples = 0
        self._epoch = 0

    def select_samples(self, chunk: Chunk, kept: NDArray[np.bool_] | bool) -> Chunk | None:
        """Return the rows of `chunk` that `kept` selects, or None if there are none."""
        leading_lost_samples = self._trailing_lost_samples if chunk.epoch == self._epoch else 0
        self._epoch, self._trailing_lost_samples = chunk.epoch, 0
        if kept is True and not leading_lost_samples:
            return chunk
        position = leading_lost_samples + np.arange(len(chunk)) + chunk.lost_before().cumsum()
        rows = np.flatnonzero(np.broadcast_to(kept, len(chunk)))
        self._trailing_lost_samples = int(position[-1] - (position[rows[-1]] if len(rows) else -1))
        if not len(rows):
            return None
        gaps = np.diff(position[rows], prepend=-1) - 1
        clock = Clock(chunk.clock.get_times_s(rows))
        return replace(
            chunk,
            counts=chunk.counts[rows],
            clock=clock,
            gap_rows=np.flatnonzero(gaps),
            gap_samples=gaps[gaps > 0],
        )


@dataclass(frozen=True, slots=True)
class SimulatedPacket:
    """A packet, with its send and arrival times on the simulated clock."""

    chunk: Chunk
    sent_s: float
    arrived_s: float


@dataclass(frozen=True)
class SimulatedPacketBatch:
    """Consecutive packets of one epoch. `stop_rows` holds the end of each in `chunk`, exclusive."""

    chunk: Chunk
    stop_rows: Ints
    sent_s: Floats
    arrived_s: Floats

    def __len__(self) -> int:
        return len(self.stop_rows)

    def __iter__(self) -> Iterator[SimulatedPacket]:
        row_ranges = pairwise([0, *self.stop_rows.tolist()])
        for rows, *times_s in zip(row_ranges, self.sent_s.tolist(), self.arrived_s.tolist(), strict=True):
            yield SimulatedPacket(self.chunk.slice_rows(*rows), *times_s)

    @property
    def sample_counts(self) -> Ints:
        return np.diff(self.stop_rows, prepend=0)

    def slice_packets(self, start: int, stop: int) -> SimulatedPacketBatch:
        start_row = int(self.stop_rows[start - 1]) if start else 0
        return SimulatedPacketBatch(
            self.chunk.slice_rows(start_row, int(self.stop_rows[stop - 1])),
            self.stop_rows[start:stop] - start_row,
            self.sent_s[start:stop],
            self.arrived_s[start:stop],
        )


def _drop_random_samples(chunks: Iterable[Chunk], loss: float, rng: np.random.Generator) -> Iterator[Chunk]:
    loss_model = PacketLossModel()
    for source_chunk in chunks:
        kept: NDArray[np.bool_] | bool = rng.random(len(source_chunk)) >= loss if loss else True
        if (chunk := loss_model.select_samples(source_chunk, kept)) is not None:
            yield chunk


def _align_to_packets(chunks: Iterable[Chunk], size: int, first_size: int) -> Iterator[tuple[Chunk, Ints]]:
    """Yield chunks of whole packets and their stop rows, which do not depend on the reader's chunk size.

    Only the last packet of an epoch may be shorter than `size`, and the very first has `first_size` samples.
    """
    remainder: Chunk | None = None
    for next_chunk in chunks:
        chunk = next_chunk
        if remainder is not None and (remainder.epoch, remainder.signal) == (chunk.epoch, chunk.signal):
            chunk = Chunk.concatenate_chunks([remainder, chunk])
        elif remainder is not None:
            yield remainder, np.array([len(remainder)])
            first_size = size
        stop_rows, stop_row = np.arange(first_size, len(chunk) + 1, size), 0
        if len(stop_rows):
            stop_row, first_size = int(stop_rows[-1]), size
            yield chunk.slice_rows(0, stop_row), stop_rows
        remainder = chunk.slice_rows(stop_row, len(chunk)) if stop_row < len(chunk) else None
    if remainder is not None:
        yield remainder, np.array([len(remainder)])


def generate_packet_batches(
    chunks: Iterable[Chunk],
    conditions: Conditions,
    rng: np.random.Generator,
    first_packet_samples: int | None = None,
) -> Iterator[SimulatedPacketBatch]:
    """Split `chunks` into packets, with loss and jitter. Each is sent at the time of its last sample."""
    (loss_rng, jitter_rng), size = rng.spawn(2), conditions.packet_samples
    last_sent_s = last_arrived_s = 0.0
    sampled_s = None
    for chunk, stop_rows in _align_to_packets(
        _drop_random_samples(chunks, conditions.loss, loss_rng), size, min(first_packet_samples or size, size)
    ):
        times_s = chunk.clock.get_times_s(stop_rows - 1)
        steps_s = np.diff(times_s, prepend=chunk.clock.get_times_s(0) if sampled_s is None else sampled_s)
        steps_s = steps_s.clip(0, _MAX_PAUSE_S + size / chunk.signal.rate_hz) / (conditions.speed or 1)
        sent_s = last_sent_s + steps_s.cumsum()
        delayed_s = sent_s + jitter_rng.uniform(0, conditions.jitter_ms / 1000, len(stop_rows))
        arrived_s = np.maximum.accumulate(np.maximum(delayed_s, last_arrived_s))
        sampled_s, last_sent_s, last_arrived_s = times_s[-1], sent_s[-1], arrived_s[-1]
        yield SimulatedPacketBatch(chunk, stop_rows, sent_s, arrived_s)


def generate_packets(
    chunks: Iterable[Chunk], conditions: Conditions, rng: np.random.Generator
) -> Iterator[SimulatedPacket]:
    return chain.from_iterable(generate_packet_batches(chunks, conditions, rng))


class ReceiveBuffer:
    """The queue in front of a processor that handles one packet at a time."""

    def __init__(self, conditions: Conditions) -> None:
        self.packet_count = 0
        self.overrun_indices = array("q")
        """The index of each packet that found the buffer full."""
        self.busy_until_s = 0.0
        """When the processor will have finished all that it has accepted."""
        self.loss_model = PacketLossModel()
        """Turns the samples of those packets into gaps."""
        self._conditions = conditions
        self._queue: deque[tuple[float, int]] = deque()  # Each packet's dequeue time and sample count
        self._queued_samples = 0
        self._start_s = time.perf_counter()

    @property
    def overruns(self) -> int:
        return len(self.overrun_indices)

    def accept_packet(self, packet: SimulatedPacket) -> Chunk | None:
        """Enqueue `packet` and return its samples, or None if the buffer is full."""
        is_accepted = self.enqueue_packet(packet.arrived_s, len(packet.chunk))
        if is_accepted and self._conditions.speed:
            time.sleep(max(self._start_s + self.busy_until_s - time.perf_counter(), 0))
        return self.loss_model.select_samples(packet.chunk, is_accepted)

    def enqueue_packet(self, arrived_s: float, sample_count: int) -> bool:
        """Return whether the buffer has room for the packet."""
        queue = self._queue
        while queue and queue[0][0] <= arrived_s:
            self._queued_samples -= queue.popleft()[1]
        self.packet_count += 1
        if self._queued_samples + sample_count > self._conditions.buffer_samples:
            self.overrun_indices.append(self.packet_count - 1)
            return False
        self.busy_until_s = max(self.busy_until_s, arrived_s)
        queue.append((self.busy_until_s, sample_count))
        self._queued_samples += sample_count
        return True

    def add_processing_time(self, duration_s: float) -> None:
        self.busy_until_s += duration_s * self._conditions.slowdown

    def process_batch(self, arrived_s: Floats, sample_counts: Ints, durations_s: Floats) -> Floats | None:
        """Vectorise `enqueue_packet` and `add_processing_time`, and return when each packet is finished.

        If any packet would overrun the buffer, return None and change nothing.
        """
        work_s = durations_s * self._conditions.slowdown
        earlier_work_s = work_s.cumsum() - work_s
        idle_s = np.maximum.accumulate(np.maximum(arrived_s - earlier_work_s, self.busy_until_s))
        start_s = np.maximum(earlier_work_s + idle_s, arrived_s)
        queue = np.array(self._queue).reshape(-1, 2)
        dequeue_s = np.concatenate([queue[:, 0], start_s])
        counts = np.concatenate([queue[:, 1].astype(np.int64), sample_counts])
        cumulative_counts = np.concatenate([[0], counts.cumsum()])
        indices = np.arange(len(queue), len(counts))
        head_indices = np.minimum(dequeue_s.searchsorted(arrived_s, "right"), indices)
        queued_samples = cumulative_counts[indices + 1] - cumulative_counts[head_indices]
        if queued_samples.max() > self._conditions.buffer_samples:
            return None
        head = head_indices[-1]
        self._queue = deque(zip(dequeue_s[head:].tolist(), counts[head:].tolist(), strict=True))
        self._queued_samples = int(queued_samples[-1])
        self.packet_count += len(arrived_s)
        self.busy_until_s = float(start_s[-1] + work_s[-1])
        return np.asarray(start_s + work_s)
