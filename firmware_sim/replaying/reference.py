"""The host's bulk path, on the samples that a replay delivers."""

import numpy as np

from ethotag.edge.inference.model import Model
from ethotag.edge.inference.sequence import SequenceClassifier
from ethotag.edge.postprocessing.postprocessor import State
from ethotag.edge.signals.axes import IDENTITY_AXES, Axes
from ethotag.edge.signals.samples import Chunk
from ethotag.edge.signals.windowing import Windower, Windows
from ethotag.edge.system.arithmetic import ceil_div
from ethotag.firmware_sim.replaying.window_table import (
    LABEL_FIELDS,
    WindowTable,
    create_window_table,
    tabulate_batch,
)
from ethotag.host.jobs.executor import get_available_cpu_count, map_on_spare_cores

_MAX_BATCH_SAMPLES = 1 << 18
_MIN_BATCH_WINDOWS = 64


class HostClassifier:
    """Classifies one recording as `predict` does, after mapping its samples by `axes`."""

    def __init__(self, model: Model, axes: Axes = IDENTITY_AXES, keep_labels: bool = False) -> None:
        self.windower = Windower(model.spec)
        self._model, self._axes, self._keep_labels = model, axes, keep_labels
        self._classifier = SequenceClassifier(model)
        self._chunks: list[Chunk] = []
        self._batches: list[Windows] = []
        self._label_tables = [np.zeros(0, LABEL_FIELDS)]

    def add_chunk(self, chunk: Chunk | None) -> None:
        """Queue the next samples. None ends the recording."""
        if self._chunks and (chunk is None or chunk.epoch != self._chunks[0].epoch):
            self._extract_windows()
        if chunk is None:
            self._batches += self.windower.finish()
        else:
            self._chunks.append(chunk)

    def _extract_windows(self) -> None:
        chunk, self._chunks = Chunk.concatenate_chunks(self._chunks), []
        self._batches += self.windower.push(
            chunk if self._axes == IDENTITY_AXES else self._axes.remap_chunk(chunk)
        )

    def classify_queued(self) -> tuple[WindowTable, dict[int, State]]:
        """Return the new windows, and the state before each of their batches by its first window's index."""
        if self._chunks:
            self._extract_windows()
        if not self._batches:
            return create_window_table(self._model, 0), {}
        windows, self._batches = Windows.concatenate_batches(self._batches), []
        # Every core gets the same number of equal batches.
        cpu_count, sample_count = get_available_cpu_count(), len(windows) * self._model.spec.window_samples
        batch_count = cpu_count * ceil_div(sample_count, cpu_count * _MAX_BATCH_SAMPLES)
        batch_size = max(ceil_div(len(windows), batch_count), _MIN_BATCH_WINDOWS)
        batches = {start: windows[start : start + batch_size] for start in range(0, len(windows), batch_size)}
        tables, states, classifier = [], {}, self._classifier
        scored_batches = map_on_spare_cores(classifier.score_windows, batches.values())
        for (start, batch), scored in zip(batches.items(), scored_batches, strict=True):
            states[start] = classifier.state
            tables.append(tabulate_batch(self._model, batch, classifier.decode_scores(scored)))
        table = np.concatenate(tables)
        if self._keep_labels:
            self._label_tables.append(table[[name for name, _ in LABEL_FIELDS]].astype(LABEL_FIELDS))
        return table, states

    def get_labels(self) -> WindowTable:
        """With `keep_labels`, return the `LABEL_FIELDS` of all windows so far."""
        return np.concatenate(self._label_tables)
