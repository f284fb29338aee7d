"""Compares the labels from a planned sensor with those from the original recordings."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.inference.model import Model
from ethotag.edge.inference.sequence import SequenceClassifier
from ethotag.edge.signals.samples import GYRO, Floats, Ints
from ethotag.edge.signals.windowing import ADJACENCY_TOLERANCE_S
from ethotag.host.jobs.progress import track_progress
from ethotag.host.study.labels import NO_CLASS, Ethogram
from ethotag.host.study.study import Study
from ethotag.host.study.windows import check_signals, iter_recording_windows, make_no_windows_error
from ethotag.models.data.planned_sensor import PlannedSensor, degrade_study
from ethotag.models.evaluation.metrics import Scores


@dataclass(frozen=True, kw_only=True)
class SensorCost:
    """What a planned sensor changes. A score is None if no window is labelled.

    Attributes:
        compared_windows: The degraded windows whose midpoint is in an original window.
        changed_labels: Those whose label differs from that of the nearest original window.
        original_accuracy: The accuracy on the original recordings.
        accuracy: The accuracy on the degraded recordings.
        original_macro_f1: The macro-F1 on the original recordings.
        macro_f1: The macro-F1 on the degraded recordings.
    """

    compared_windows: int
    changed_labels: int
    original_accuracy: float | None
    accuracy: float | None
    original_macro_f1: float | None
    macro_f1: float | None


class WindowLabels(NamedTuple):
    """The predicted label names of a study's windows, and their scores."""

    track: Ints
    epoch: Ints
    start_s: Floats
    end_s: Floats
    names: NDArray[np.str_]
    scores: Scores | None


def pair_windows(reference_s: Floats, reference_streams: Ints, windows_s: Floats, streams: Ints) -> Ints:
    """Return, for each window, the index of the nearest reference window that contains its midpoint, or -1.

    Times are ``[N, 2]`` starts and ends. Only windows with the same stream number are paired.
    """
    indices = np.full(len(windows_s), -1)
    reference_middles_s, middles_s = reference_s.mean(axis=1), windows_s.mean(axis=1)
    reference_order, order = np.lexsort((reference_middles_s, reference_streams)), streams.argsort()
    sorted_reference_streams, sorted_streams = reference_streams[reference_order], streams[order]
    for stream in np.intersect1d(reference_streams, streams):
        candidates = reference_order[slice(*sorted_reference_streams.searchsorted([stream, stream + 1]))]
        rows = order[slice(*sorted_streams.searchsorted([stream, stream + 1]))]
        boundaries_s = (reference_middles_s[candidates[1:]] + reference_middles_s[candidates[:-1]]) / 2
        nearest = candidates[boundaries_s.searchsorted(middles_s[rows])]
        start_s, end_s = reference_s[nearest].T
        is_paired = np.maximum(start_s - middles_s[rows], middles_s[rows] - end_s) <= ADJACENCY_TOLERANCE_S
        indices[rows[is_paired]] = nearest[is_paired]
    return indices


def compare_window_labels(original: WindowLabels, degraded: WindowLabels) -> SensorCost:
    """Pair windows by time, because another rate moves their boundaries."""
    epoch_count = max(original.epoch.max(initial=0), degraded.epoch.max(initial=0)) + 1
    indices = pair_windows(
        np.column_stack([original.start_s, original.end_s]),
        original.track * epoch_count + original.epoch,
        np.column_stack([degraded.start_s, degraded.end_s]),
        degraded.track * epoch_count + degraded.epoch,
    )
    is_paired = indices >= 0
    return SensorCost(
        compared_windows=int(is_paired.sum()),
        changed_labels=int((original.names[indices[is_paired]] != degraded.names[is_paired]).sum()),
        original_accuracy=original.scores.accuracy if original.scores else None,
        accuracy=degraded.scores.accuracy if degraded.scores else None,
        original_macro_f1=original.scores.macro_f1 if original.scores else None,
        macro_f1=degraded.scores.macro_f1 if degraded.scores else None,
    )


def degrade_study_for_model(model: Model, study: Study, sensor: PlannedSensor) -> Study:
    """Degrade `study`, whose axes are resolved, or raise if `model` cannot run on `sensor`."""
    if not sensor.gyro and set(GYRO) & set(model.spec.channels):
        raise EthotagError(
            f"the model reads {','.join(model.spec.channels)}, so it cannot run without a gyroscope",
            "Train on the channels ax,ay,az. `ethotag evaluate` without a model reports what that costs",
            model.path,
            code=ErrorCode.INCOMPATIBLE_SIGNAL,
        )
    degraded_study = degrade_study(study, sensor)
    check_signals(degraded_study, model.spec)
    return degraded_study


def classify_study(model: Model, study: Study, ethogram: Ethogram) -> WindowLabels:
    """Classify every window of `study`, labelled or not."""
    parts: list[Sequence[NDArray[np.generic]]] = []
    for index, track in enumerate(track_progress(study.tracks, "Comparing sensors", len(study.tracks))):
        classifier, timeline = SequenceClassifier(model), track.timeline(ethogram)
        for batch in iter_recording_windows(track.recording, model.spec):
            truth = timeline.get_window_classes(batch.start_s, batch.last_s, batch.epoch)
            labels = classifier.push(batch).labels
            parts.append((np.full(len(batch), index), batch.epoch, batch.start_s, batch.end_s, labels, truth))
    if not parts:
        raise make_no_windows_error(study, model.spec)
    track_indices, epochs, start_s, end_s, labels, truth = map(np.concatenate, zip(*parts, strict=True))
    is_labelled = truth != NO_CLASS
    scores = (
        Scores.from_labels(model.classes, truth[is_labelled], labels[is_labelled])
        if is_labelled.any()
        else None
    )
    return WindowLabels(track_indices, epochs, start_s, end_s, np.array(model.label_names)[labels], scores)
