"""Builds recordings for formats that store packets: runs of evenly spaced samples with one start time."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.signals.samples import Chunk, Clock, Floats, Ints, Signal
from ethotag.host.logs.problem_log import ProblemLog, describe_gap
from ethotag.host.logs.recording import Recording
from ethotag.host.timebase.timestamps import format_time

BLOCK_BYTES = 2_000_000


class PacketBatch(NamedTuple):
    """Consecutive packets, each with at least one sample."""

    counts: NDArray[Any]
    """``[rows, channels]``: the samples of all packets."""
    starts_s: Floats
    sample_counts: Ints


@dataclass(eq=False, kw_only=True)
class PacketRecording(Recording):
    """A dated recording whose gaps and epochs follow from its packets' start times."""

    jitter_s: float = 0.0
    """The maximum error of a start time. A larger step is a gap or a new epoch."""

    @abstractmethod
    def read_packets(self, problem_log: ProblemLog) -> Iterator[PacketBatch]:
        """Yield non-empty batches of valid packets, and report skipped data to `problem_log`."""

    def chunks(self) -> Iterator[Chunk]:
        self.problems, problem_log = [], ProblemLog()
        builder = _ChunkBuilder(self.signal, self.jitter_s, problem_log)
        is_empty = True
        for batch, next_batch in pairwise(chain(self.read_packets(problem_log), [None])):
            assert batch
            is_empty = False
            yield from builder.build_chunks(batch, next_batch.starts_s[0] if next_batch else np.nan)
        self.problems = problem_log.get_problems()
        if is_empty:
            raise EthotagError(
                f"the {self.format} file contains no valid raw acceleration samples",
                "Check that the device recorded raw data, and download it again",
                self.path,
                code=ErrorCode.NO_DATA,
            )


class _ChunkBuilder:
    """The state of one pass over a recording's packets."""

    def __init__(self, signal: Signal, jitter_s: float, problem_log: ProblemLog) -> None:
        self._signal, self._problem_log = signal, problem_log
        self._tolerance_s = max(jitter_s, 0.5 / signal.rate_hz)
        self._previous_end_s = np.nan
        self._epoch = 0

    def build_chunks(self, batch: PacketBatch, next_start_s: float) -> Iterator[Chunk]:
        """Yield one chunk for each epoch. `next_start_s` is the start of the next batch, or NaN."""
        rate_hz, sample_counts = self._signal.rate_hz, batch.sample_counts
        durations_s = sample_counts / rate_hz
        starts_s = self._repair_outliers(batch.starts_s, durations_s, next_start_s)
        ends_s = starts_s + durations_s
        previous_ends_s = np.append(self._previous_end_s, ends_s[:-1])
        self._previous_end_s = ends_s[-1]

        # A packet's samples are spread evenly up to the start of the next packet, if that is contiguous.
        intervals_s = np.diff(starts_s, append=next_start_s)
        is_contiguous = (abs(intervals_s - durations_s) <= self._tolerance_s) & (intervals_s > 0)
        periods_s = np.where(is_contiguous, intervals_s, durations_s) / sample_counts
        first_rows = np.cumsum(sample_counts) - sample_counts
        rows = np.column_stack([first_rows, first_rows + sample_counts - 1]).ravel()
        times_s = np.column_stack([starts_s, starts_s + periods_s * (sample_counts - 1)]).ravel()
        is_distinct = np.diff(rows, prepend=-1) > 0
        clock = Clock(times_s[is_distinct], rows[is_distinct].astype(np.float64))

        steps_s = starts_s - previous_ends_s
        is_gap = steps_s > self._tolerance_s
        gap_samples = np.maximum(np.rint(steps_s[is_gap] * rate_hz).astype(np.int64), 1)
        gap_ends_s = starts_s[is_gap]
        self._problem_log.add_problems(
            "gaps",
            range(len(gap_samples)),
            lambda gap: describe_gap(gap_samples[gap], 1 / rate_hz, format_time(gap_ends_s[gap], dated=True)),
        )
        chunk = Chunk(self._signal, batch.counts, clock, 0, first_rows[is_gap], gap_samples)

        start_row = 0
        for index in np.flatnonzero(steps_s < -self._tolerance_s).tolist():
            if first_rows[index] > start_row:
                yield replace(chunk.slice_rows(start_row, first_rows[index]), epoch=self._epoch)
            start_row, self._epoch = first_rows[index], self._epoch + 1
            self._problem_log.add_problem(
                "backward clock steps",
                f"The clock steps back from {format_time(previous_ends_s[index], dated=True)} "
                f"to {format_time(starts_s[index], dated=True)}.",
            )
        yield replace(chunk.slice_rows(start_row, len(chunk)), epoch=self._epoch)

    def _repair_outliers(self, starts_s: Floats, durations_s: Floats, next_start_s: float) -> Floats:
        """Replace the start of each packet that exactly fills the interval between its neighbours."""
        expected_s = np.append(self._previous_end_s, (starts_s + durations_s)[:-1])
        next_errors_s = np.append(starts_s[1:], next_start_s) - expected_s - durations_s
        is_outlier = (abs(starts_s - expected_s) > self._tolerance_s) & (
            abs(next_errors_s) <= self._tolerance_s
        )
        for time_s in expected_s[is_outlier].tolist():
            self._problem_log.add_problem(
                "corrupt timestamps",
                f"A corrupt timestamp was replaced by {format_time(time_s, dated=True)}.",
            )
        return np.where(is_outlier, expected_s, starts_s)
