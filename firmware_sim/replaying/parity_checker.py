"""Compares a device's windows with the host's, in order."""

import numpy as np

from ethotag.edge.classifiers.base import Predictions
from ethotag.edge.inference.model import Model
from ethotag.edge.signals.samples import Ints
from ethotag.firmware_sim.replaying.findings import (
    DIFFERENCES,
    NO_LABEL,
    DifferenceTable,
    tabulate_differences,
)
from ethotag.firmware_sim.replaying.window_table import (
    TIME_TOLERANCE_S,
    WindowTable,
    create_window_table,
    get_true_labels,
)
from ethotag.host.study.labels import NO_CLASS, Timeline

_MISSING, _EXTRA = DIFFERENCES.index("missing window"), DIFFERENCES.index("extra window")


def _find_differences(host: WindowTable, device: WindowTable) -> tuple[Ints, Ints]:
    """Return the rows that differ, and the index in `DIFFERENCES` of what differs in each."""
    host_predictions, device_predictions = (
        Predictions(side["label"], side["scores"]) for side in (host, device)
    )
    prediction_differs = host_predictions.find_mismatches(device_predictions)
    masks = {
        "start": np.abs(host["start_s"] - device["start_s"]) > TIME_TOLERANCE_S,
        "label": prediction_differs & (host["label"] != device["label"]),
        "scores": prediction_differs,
        "novelty": host["novelty"] != device["novelty"],
    }
    differences = np.select(list(masks.values()), list(map(DIFFERENCES.index, masks)), -1)
    rows = np.flatnonzero(differences >= 0)
    return rows, differences[rows]


class ParityChecker:
    """Checks one recording. A window that only one side has is a mismatch."""

    def __init__(self, model: Model, timeline: Timeline) -> None:
        self.window_count = self.labelled_count = self.correct_count = 0
        self._timeline = timeline
        self._unpaired_device_windows = create_window_table(model, 0)
        self._mismatch_tables: list[DifferenceTable] = []

    def compare_windows(self, host: WindowTable, device: WindowTable) -> None:
        """Compare the next windows of each side. The device may be ahead of the host, but not behind."""
        device = np.concatenate([self._unpaired_device_windows, device])
        pair_count = min(len(host), len(device))
        host, missing = host[:pair_count], host[pair_count:]
        device, self._unpaired_device_windows = device[:pair_count], device[pair_count:]
        rows, differences = _find_differences(host, device)
        labels = host["label"][rows], device["label"][rows]
        self._mismatch_tables.append(
            tabulate_differences(host[rows], self.window_count + rows, *labels, differences)
        )
        self.window_count += pair_count
        self._add_unpaired_windows(missing, _MISSING)
        true_labels = get_true_labels(self._timeline, host)
        self.labelled_count += int((true_labels != NO_CLASS).sum())
        self.correct_count += int((true_labels == device["label"]).sum())

    def _add_unpaired_windows(self, windows: WindowTable, difference: int) -> None:
        no_labels = np.full(len(windows), NO_LABEL)
        expected = windows["label"] if difference == _MISSING else no_labels
        actual = no_labels if difference == _MISSING else windows["label"]
        indices = self.window_count + np.arange(len(windows))
        self._mismatch_tables.append(tabulate_differences(windows, indices, expected, actual, difference))
        self.window_count += len(windows)

    def finish_recording(self) -> DifferenceTable:
        """End the recording, and return all of its mismatches."""
        self._add_unpaired_windows(self._unpaired_device_windows, _EXTRA)
        return np.concatenate(self._mismatch_tables)
