"""The order of labelled windows in their recordings, and what the deployed model sees before each.

A *position* numbers the windows of a study. Adjacent windows differ by 1, and windows of different sequences
(see `Windows.starts_sequence`) by far more, so adjacency survives any selection of rows.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.model_format.postprocessing import DetachmentRule
from ethotag.edge.postprocessing.detachment import find_detached_windows, trace_static_features
from ethotag.edge.signals.samples import Ints
from ethotag.edge.signals.windowing import Windows, WindowSpec

_SEQUENCE_SHIFT_BITS = 32
_HISTORY_WINDOW_LENGTHS, _MAX_HISTORY_WINDOWS = 8, 32


@dataclass(frozen=True)
class SequenceContext:
    """What postprocessing needs beyond the labelled windows. Indexing selects labelled windows."""

    positions: Ints
    """The position of each labelled window."""
    is_detached: NDArray[np.bool_]
    """Whether the detached-tag rule, run over the whole recording, holds at each labelled window."""
    unlabelled_positions: Ints
    """The positions of the unlabelled windows that are in the decoder's history of a labelled one."""
    unlabelled_samples: NDArray[np.int16]

    def __getitem__(self, rows: NDArray[Any]) -> SequenceContext:
        return replace(self, positions=self.positions[rows], is_detached=self.is_detached[rows])


def choose_history_windows(spec: WindowSpec) -> int:
    """Return the decoder's history, which spans 8 window lengths unless windows overlap heavily."""
    return min(round(_HISTORY_WINDOW_LENGTHS * spec.window_samples / spec.hop_samples), _MAX_HISTORY_WINDOWS)


def find_sequence_starts(positions: Ints) -> NDArray[np.bool_]:
    """Return a mask of the `positions` that are not adjacent to the previous entry."""
    return np.diff(positions, prepend=positions[:1]) != 1


def find_run_starts(positions: Ints, labels: Ints) -> NDArray[np.bool_]:
    """Return a mask of the first window of each run of adjacent windows with one label."""
    return np.asarray(find_sequence_starts(positions) | (np.diff(labels, prepend=labels[:1]) != 0))


def has_label_changes(positions: Ints, labels: Ints) -> bool:
    """Return whether any sequence has two labels. `positions` is sorted."""
    return bool(((np.diff(positions >> _SEQUENCE_SHIFT_BITS) == 0) & (np.diff(labels) != 0)).any())


def find_positions_near(positions: Ints, targets: Ints, before: int, after: int = 0) -> NDArray[np.bool_]:
    """Return a mask of the `positions` from `before` ahead of to `after` past one of the sorted `targets`."""
    return np.asarray(
        targets.searchsorted(positions + before, "right") > targets.searchsorted(positions - after)
    )


class SequenceContextBuilder:
    """Collects a `SequenceContext` from all the windows of each recording, in bounded memory."""

    def __init__(self, spec: WindowSpec, decoder_history: int, detachment: DetachmentRule | None) -> None:
        self._context_length = decoder_history - 1
        self._detachment = detachment
        self._static_features = trace_static_features(spec) if detachment else None
        self._last_position = 0
        self._positions: list[Ints] = []
        self._is_detached: list[NDArray[np.bool_]] = []
        # Each pair is positions and samples. The tail holds the last unlabelled windows, not yet needed.
        self._tail = np.empty(0, np.int64), np.empty((0, spec.window_samples, len(spec.channels)), np.int16)
        self._unlabelled = [self._tail]
        self.start_recording()

    def start_recording(self) -> None:
        self._detachment_state: NDArray[np.int32] | None = None

    def add_batch(self, batch: Windows, is_labelled: NDArray[np.bool_]) -> None:
        """Add the recording's next windows. `batch` is not empty."""
        steps = 1 + (batch.starts_sequence.astype(np.int64) << _SEQUENCE_SHIFT_BITS)
        positions = self._last_position + steps.cumsum()
        self._last_position = int(positions[-1])
        self._positions.append(positions[is_labelled])
        self._is_detached.append(self._find_detached_windows(batch)[is_labelled])

        is_needed = find_positions_near(self._tail[0], positions[is_labelled], self._context_length)
        self._unlabelled.append((self._tail[0][is_needed], self._tail[1][is_needed]))
        is_context = ~is_labelled & find_positions_near(
            positions, positions[is_labelled], self._context_length
        )
        self._unlabelled.append((positions[is_context], batch.samples[is_context]))
        first_tail_position = self._last_position - self._context_length + 1
        old_rows = ~is_needed & (self._tail[0] >= first_tail_position)
        new_rows = ~is_labelled & ~is_context & (positions >= first_tail_position)
        self._tail = (
            np.concatenate([self._tail[0][old_rows], positions[new_rows]]),
            np.concatenate([self._tail[1][old_rows], batch.samples[new_rows]]),
        )

    def _find_detached_windows(self, batch: Windows) -> NDArray[np.bool_]:
        if self._detachment is None or self._static_features is None:
            return np.zeros(len(batch), bool)
        is_detached, self._detachment_state = find_detached_windows(
            self._detachment, self._static_features.compute(batch.samples), self._detachment_state
        )
        return is_detached

    def build_context(self) -> SequenceContext:
        positions, samples = map(np.concatenate, zip(*self._unlabelled, strict=True))
        return SequenceContext(
            np.concatenate(self._positions), np.concatenate(self._is_detached), positions, samples
        )
