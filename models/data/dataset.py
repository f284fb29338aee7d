"""A study's labelled windows, in memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.model_format.postprocessing import DetachmentRule
from ethotag.edge.postprocessing.detachment import create_detachment_rule, trace_static_features
from ethotag.edge.signals.samples import ACCELERATION, Floats, Ints
from ethotag.edge.signals.windowing import MAX_WINDOW_SAMPLES, Windows, WindowSpec
from ethotag.host.jobs.diagnostics import emit_warning
from ethotag.host.jobs.progress import track_progress
from ethotag.host.logs.settings import format_setting_hint
from ethotag.host.study.labels import NO_CLASS, Ethogram, Timeline
from ethotag.host.study.study import Study, Track
from ethotag.host.study.windows import build_window_spec, get_lowest_rate_hz, iter_recording_windows
from ethotag.host.timebase.intervals import merge_intervals
from ethotag.models.data.sequences import SequenceContext, SequenceContextBuilder, choose_history_windows
from ethotag.models.recipe import Recipe

MIN_DEFAULT_WINDOW_SAMPLES = 16
_WINDOW_CHOICES_S = (0.5, 1, 2, 3, 5, 10)
_MIN_RETAINED_FRACTION = 0.7
_OVERLAP_TOLERANCE_S = 1e-4
_MAX_LISTED_CLASSES = 8


@dataclass(frozen=True)
class WindowIntervals:
    """The time interval of each window."""

    clock: Ints
    """An identifier of each window's time base. Times on different clocks are not comparable."""
    times_s: Floats
    """``[N, 2]``: the times of the first and last sample."""
    overlap_factor: int = 1
    """The maximum number of windows that contain one sample."""

    def __getitem__(self, rows: NDArray[Any]) -> WindowIntervals:
        return WindowIntervals(self.clock[rows], self.times_s[rows], self.overlap_factor)

    def find_disjoint_rows(self, rows: Ints) -> Ints:
        """Return the indices of the windows that overlap none of the windows in `rows`."""
        overlaps = np.zeros(len(self.clock), bool)
        for clock_id in np.unique(self.clock[rows]):
            excluded_s = self.times_s[rows[self.clock[rows] == clock_id]]
            excluded_start_s, excluded_end_s = merge_intervals(excluded_s, _OVERLAP_TOLERANCE_S).T
            candidates = np.flatnonzero(self.clock == clock_id)
            first_s, last_s = self.times_s[candidates].T
            preceding = excluded_start_s.searchsorted(last_s + _OVERLAP_TOLERANCE_S) - 1
            starts_before_end = first_s <= excluded_end_s[preceding] + _OVERLAP_TOLERANCE_S
            overlaps[candidates] = (preceding >= 0) & starts_before_end
        return np.flatnonzero(~overlaps)


@dataclass(frozen=True)
class Dataset:
    """The windows of a study that lie entirely within one class. Index it with an array to select rows.

    Attributes:
        spec: The channels, rate, length and hop of the windows.
        classes: The class names.
        tracks: The study's tracks.
        windows: The samples and times of the windows.
        labels: Each window's index into `classes`.
        track: Each window's index into `tracks`.
        context: The order of the windows, and the unlabelled windows that a decoder sees before them.
        detachment: The detached-tag rule that `context` was computed with, if any.
    """

    spec: WindowSpec
    classes: tuple[str, ...]
    tracks: Sequence[Track]
    windows: Windows
    labels: Ints
    track: Ints
    context: SequenceContext
    detachment: DetachmentRule | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: NDArray[Any]) -> Dataset:
        return replace(
            self,
            windows=self.windows[rows],
            labels=self.labels[rows],
            track=self.track[rows],
            context=self.context[rows],
        )

    @property
    def animals(self) -> NDArray[np.str_]:
        """The name of each window's animal."""
        return np.asarray(np.array([track.animal for track in self.tracks])[self.track])

    @property
    def animal_indices(self) -> Ints:
        """Each window's index into the sorted animal names."""
        return np.unique(self.animals, return_inverse=True)[1]

    @property
    def is_dated(self) -> NDArray[np.bool_]:
        """Whether each window's recording has calendar dates."""
        return np.array([track.recording.dated for track in self.tracks])[self.track]

    @property
    def spans(self) -> WindowIntervals:
        """Each window's interval. An animal's dated files share a clock; an undated epoch has its own."""
        epoch_clocks = self.track * (self.windows.epoch.max() + 1) + self.windows.epoch
        animal_clocks = -1 - self.animal_indices
        return WindowIntervals(
            np.where(self.is_dated, animal_clocks, epoch_clocks),
            np.column_stack([self.windows.start_s, self.windows.last_s]),
            ceil(self.spec.window_samples / self.spec.hop_samples),
        )


def choose_window_s(tracks: Sequence[Track], timelines: Sequence[Timeline], rate_hz: float) -> float:
    """Return the longest standard window that retains 70% of the labelled time of three classes in four.

    A bout is expected to lose one window length in total at its two ends. A bout can span the pauses of a
    logger that records in bursts, so the window must also fit within the median recorded interval.
    """
    all_runs = [runs for timeline in timelines for runs in timeline.runs.values()]
    lengths_s = np.concatenate([runs.get_lengths_s() for runs in all_runs])
    class_indices = np.unique(np.concatenate([runs.codes for runs in all_runs]), return_inverse=True)[1]

    def estimate_retained_fraction(window_s: float) -> float:
        retained_s = np.bincount(class_indices, np.maximum(lengths_s - window_s, 0))
        return float(np.quantile(retained_s / np.bincount(class_indices, lengths_s), 0.25))

    labelled_tracks = [track for track, timeline in zip(tracks, timelines, strict=True) if timeline.runs]
    recorded_s = _compute_median_interval_s(labelled_tracks) + 0.5 / rate_hz
    min_s, max_s = MIN_DEFAULT_WINDOW_SAMPLES / rate_hz, min(MAX_WINDOW_SAMPLES / rate_hz, recorded_s)
    choices_s = [window_s for window_s in _WINDOW_CHOICES_S if min_s <= window_s <= max_s] or [min_s]
    return max(
        (choice for choice in choices_s if estimate_retained_fraction(choice) >= _MIN_RETAINED_FRACTION),
        default=choices_s[0],
    )


def _compute_median_interval_s(tracks: Sequence[Track]) -> float:
    """Return the median length of the recorded intervals of `tracks`, weighted by length."""
    lengths_s = np.diff(np.concatenate([track.recorded_intervals_s for track in tracks])).ravel()
    if not len(lengths_s):
        return 0.0
    return float(np.quantile(lengths_s, 0.5, weights=lengths_s, method="inverted_cdf"))


def _make_no_labelled_window_error(
    study: Study, spec: WindowSpec, timelines: Sequence[Timeline]
) -> EthotagError:
    default_s = choose_window_s(study.tracks, timelines, spec.rate_hz)
    example = f", such as {default_s:.4g}" if default_s < spec.window_s - 1 / spec.rate_hz else ""
    return EthotagError(
        f"no window of {spec.window_s:.4g} s has one label throughout and no gap",
        f"Use a shorter `window_s`{example}",
        study.path or study.files[0],
        code=ErrorCode.INSUFFICIENT_DATA,
    )


def read_timelines(study: Study, ethogram: Ethogram) -> list[Timeline]:
    """Return the label timeline of each track. At least one must have labelled time."""
    tracks = track_progress(study.tracks, "Reading labels", len(study.tracks))
    timelines = [track.timeline(ethogram) for track in tracks]
    if not any(timeline.runs for timeline in timelines):
        cause = "no recorded time is labelled"
        remedy = "`ethotag check` shows what the labels cover"
        if ethogram.classes:
            cause += " " + " or ".join(ethogram.classes[:_MAX_LISTED_CLASSES])
        else:
            remedy = f"Give annotations or {format_setting_hint('columns', 'label=NAME')}. {remedy}"
        raise EthotagError(cause, remedy, study.path or study.files[0], code=ErrorCode.NO_DATA)
    return timelines


def extract_labelled_windows(
    study: Study,
    spec: WindowSpec,
    classes: tuple[str, ...],
    timelines: Sequence[Timeline],
    decoder_history: int = 1,
    detachment: DetachmentRule | None = None,
) -> Dataset:
    """Return the windows that lie within one class. `timelines` has an entry for each track.

    `decoder_history`, in windows, and `detachment` determine what the dataset's context holds.
    """
    batches, labels, track_indices = [], [], []
    context_builder = SequenceContextBuilder(spec, decoder_history, detachment)
    for track_index, track in enumerate(track_progress(study.tracks, "Cutting windows", len(study.tracks))):
        timeline = timelines[track_index]
        if not timeline.runs:
            continue
        context_builder.start_recording()
        for batch in iter_recording_windows(track.recording, spec):
            batch_labels = timeline.get_window_classes(batch.start_s, batch.last_s, batch.epoch)
            is_labelled = batch_labels != NO_CLASS
            context_builder.add_batch(batch, is_labelled)
            batches.append(batch[is_labelled])
            labels.append(batch_labels[is_labelled])
            track_indices.append(np.full(np.count_nonzero(is_labelled), track_index))
    if not sum(map(len, labels)):
        raise _make_no_labelled_window_error(study, spec, timelines)
    windows = Windows.concatenate_batches(batches)
    return Dataset(
        spec,
        classes,
        study.tracks,
        windows,
        np.concatenate(labels),
        np.concatenate(track_indices),
        context_builder.build_context(),
        detachment,
    )


def _resolve_window_spec(study: Study, recipe: Recipe, timelines: Sequence[Timeline]) -> WindowSpec:
    """Take the window length from the recipe, else from the labelling answers, else from the bout lengths."""
    answered_window_s = study.answered_window_s
    window_s = answered_window_s if recipe.window_s is None else recipe.window_s
    if window_s is None:
        window_s = choose_window_s(study.tracks, timelines, recipe.model_rate_hz or get_lowest_rate_hz(study))
    spec = build_window_spec(study, window_s, recipe.hop_s, recipe.model_rate_hz, recipe.channels)
    if answered_window_s and spec.window_s != answered_window_s and spec.window_s > answered_window_s / 2:
        emit_warning(
            "answer_window_mismatch",
            f"The answers are for windows of {answered_window_s:.4g} s, "
            f"so many contain no whole window of {spec.window_s:.4g} s.",
        )
    return spec


def _drop_empty_classes(dataset: Dataset, study: Study) -> Dataset:
    """Remove the classes that have no window, and renumber the labels. Two classes must remain."""
    present_labels, labels = np.unique(dataset.labels, return_inverse=True)
    classes = tuple(dataset.classes[label] for label in present_labels)
    window_s = dataset.spec.window_s
    if len(classes) < 2:
        raise EthotagError(
            f"only {classes[0]} has windows of {window_s:.4g} s, and a classifier needs two classes",
            "Label another behaviour, or use a shorter `window_s`",
            study.path or study.files[0],
            code=ErrorCode.INSUFFICIENT_DATA,
        )
    empty_classes = [name for name in dataset.classes if name not in classes]
    if empty_classes:
        emit_warning(
            "class_without_windows",
            f"No whole window of {window_s:.4g} s is {' or '.join(empty_classes)}, so that is left out.",
        )
    return replace(dataset, classes=classes, labels=labels)


def load_dataset(study: Study, recipe: Recipe) -> Dataset:
    """Read the labelled windows of a study into memory.

    Args:
        study: The recordings and their labels.
        recipe: The window length, hop, rate, channels and ethogram to use.

    Returns:
        The windows that lie within one class. A class without windows is dropped, with a warning.

    Raises:
        EthotagError: A file cannot be read, or fewer than two classes have windows.
    """
    ethogram = study.ethogram(recipe.ethogram)
    timelines = read_timelines(study, ethogram)
    spec = _resolve_window_spec(study, recipe, timelines)
    decoder_history, detachment = 1, None
    if recipe.classifier_kind.uses_postprocessing:
        decoder_history = choose_history_windows(spec)
        if recipe.uses_motion_features and set(ACCELERATION) <= set(spec.channels):
            detachment = create_detachment_rule(trace_static_features(spec))
    dataset = extract_labelled_windows(study, spec, ethogram.classes, timelines, decoder_history, detachment)
    dataset = _drop_empty_classes(dataset, study)
    placements = {track.placement for track in study.tracks}
    if len(placements) > 1:
        names = ", ".join(sorted(map(str, placements)))
        emit_warning("placements_pooled", f"Placements are pooled ({names}). Choose one with `placement`.")
    return dataset
