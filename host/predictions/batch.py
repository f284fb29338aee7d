"""Batch prediction: classifies whole recordings into a prediction table."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass, field
from datetime import datetime, tzinfo
from functools import partial
from operator import add
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

import numpy as np

from ethotag.edge.errors import EthotagError
from ethotag.edge.inference.model import Model, load_model
from ethotag.edge.inference.sequence import SequenceClassifier
from ethotag.edge.mounting.sample import WindowSample
from ethotag.edge.postprocessing.novelty import round_up_novelty
from ethotag.edge.signals.samples import Floats
from ethotag.edge.signals.windowing import WindowingStatistics
from ethotag.host.jobs.diagnostics import emit_warning
from ethotag.host.jobs.executor import map_on_spare_cores, run_in_order
from ethotag.host.logs.recording import Recording
from ethotag.host.mounting.check import MountingCheck, check_placements
from ethotag.host.mounting.orient import resolve_axes
from ethotag.host.output.paths import OutputPath
from ethotag.host.output.records import ResultOrigin
from ethotag.host.output.tables import Columns, TextColumn, to_table
from ethotag.host.parsing.prediction_columns import PLACEMENT_COLUMN
from ethotag.host.predictions.schema import make_prediction_columns, write_prediction_table
from ethotag.host.study.config.keywords import StudyKeywords, add_default_time_zone
from ethotag.host.study.load import InputPath, InputPaths
from ethotag.host.study.recording_jobs import (
    attribute_error_to_recording,
    estimate_classification_cpu_s,
    load_cached_model,
    load_study_for_jobs,
    report_failures,
)
from ethotag.host.study.study import Study, Track
from ethotag.host.study.windows import iter_recording_windows, make_no_windows_error
from ethotag.host.timebase.time_zones import UtcOffsetTracker

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass
class PredictionSummary:
    """The totals of a `write_predictions` run.

    Attributes:
        windows_by_label: The number of windows with each label.
        statistics: The recorded and classified time, and the number of saturated values.
        failures: The errors of the recordings that could not be read, none of whose rows were written.
    """

    windows_by_label: Counter[str] = field(default_factory=Counter)
    statistics: WindowingStatistics = field(default_factory=WindowingStatistics)
    failures: list[EthotagError] = field(default_factory=list)

    def as_dict(self) -> dict[str, Any]:
        """Return the totals as ``ethotag predict --json`` prints them."""
        return {
            "windows": self.windows_by_label.total(),
            "windows_by_label": dict(self.windows_by_label),
            "coverage": self.statistics.coverage,
            "saturated_values": self.statistics.saturated_values,
            "failures": list(map(str, self.failures)),
        }


class _PredictionBatch(NamedTuple):
    """The windows of one batch, without the scores that a worker need not send back."""

    start_s: Floats
    end_s: Floats
    label: TextColumn
    confidence: Floats
    novelty: Floats | None


def _iter_predictions(
    model: Model, recording: Recording, statistics: WindowingStatistics, sample: WindowSample
) -> Iterator[_PredictionBatch]:
    """Read `recording` on this thread and score it on the others, updating `statistics` and `sample`."""
    classifier = SequenceClassifier(model)
    window_batches = sample.collect_batches(iter_recording_windows(recording, model.spec, statistics))
    for scored in map_on_spare_cores(classifier.score_windows, window_batches):
        windows = classifier.decode_scores(scored)
        label = TextColumn(classifier.label_names, windows.labels)
        novelty = None if windows.novelty is None else round_up_novelty(windows.novelty)
        yield _PredictionBatch(windows.start_s, windows.end_s, label, windows.confidence.round(4), novelty)


def _classify_recording(
    model_content: bytes, recording: Recording
) -> tuple[list[_PredictionBatch], WindowingStatistics, WindowSample]:
    model = load_cached_model(model_content)
    statistics, sample = WindowingStatistics(), WindowSample.from_spec(model.spec)
    return list(_iter_predictions(model, recording, statistics, sample)), statistics, sample


class _PredictionRun:
    """Produces the prediction table of a study. `summary` is complete once `iter_columns` is exhausted."""

    def __init__(
        self, model: Model, study: Study, scheduler: str | None, workers: int | None, utc: bool
    ) -> None:
        check_placements(model, study.tracks)
        study = resolve_axes(model, study, scheduler, workers)
        self._model, self._study = model, study
        self._scheduler, self._workers = scheduler, workers
        self._offset_trackers = {
            track: UtcOffsetTracker(track.wearer.log.require_zone()) for track in study.tracks if utc
        }
        self.summary = PredictionSummary()

    def iter_columns(self) -> Iterator[Columns]:
        """Yield the table in batches, in track order."""
        tracks, window_counts = self._study.tracks, self.summary.windows_by_label
        has_mixed_times = len({track.recording.dated for track in tracks}) > 1
        has_several_placements = len({track.placement for track in tracks}) > 1
        short_paths = []
        for track, batches in self._iter_track_predictions():
            previous_window_count = window_counts.total()
            offset_tracker = self._offset_trackers.get(track)
            for batch in batches:
                row_count, label = len(batch.start_s), batch.label
                label_counts = np.bincount(label.codes, minlength=len(label.names)).tolist()
                window_counts.update(dict(zip(label.names, label_counts, strict=True)))
                placement = TextColumn.from_constant(track.placement or "", row_count)
                yield make_prediction_columns(
                    start_s=batch.start_s,
                    end_s=batch.end_s,
                    animal=TextColumn.from_constant(track.animal, row_count),
                    label=label,
                    confidence=batch.confidence,
                    novelty=batch.novelty,
                    dated=track.recording.dated,
                    times_as_text=has_mixed_times,
                    utc_offsets_s=offset_tracker.get_offsets_s(batch.start_s) if offset_tracker else None,
                    extra_columns={PLACEMENT_COLUMN: placement} if has_several_placements else None,
                )
            if window_counts.total() == previous_window_count:
                short_paths.append(track.recording.path)
        if not window_counts:
            raise make_no_windows_error(self._study, self._model.spec)
        if short_paths:
            emit_warning(
                "recording_too_short",
                f"{len(short_paths)} recording(s) are shorter than one window, such as {short_paths[0]}.",
            )

    def _iter_track_predictions(self) -> Iterator[tuple[Track, Iterable[_PredictionBatch]]]:
        """Stream a single recording. With several, each is a job that gives all of its rows or none."""
        model, tracks, summary = self._model, self._study.tracks, self.summary
        errors = list(self._study.unreadable)
        mounting_check = MountingCheck(model)
        if len(tracks) == 1 and not self._scheduler:
            sample = WindowSample.from_spec(model.spec)
            yield tracks[0], _iter_predictions(model, tracks[0].recording, summary.statistics, sample)
            mounting_check.add_track(tracks[0], sample)
        else:
            recordings = [track.recording for track in tracks]
            for outcome in run_in_order(
                partial(_classify_recording, model.content),
                recordings,
                scheduler=self._scheduler,
                workers=self._workers,
                estimated_cpu_s=estimate_classification_cpu_s(recordings),
                title="Classifying",
            ):
                track = tracks[outcome.index]
                if outcome.error:
                    errors.append(attribute_error_to_recording(outcome.error, model, track.recording))
                    continue
                batches, statistics, sample = outcome.result()
                mounting_check.add_track(track, sample)
                field_sums = map(add, astuple(summary.statistics), astuple(statistics), strict=True)
                summary.statistics = WindowingStatistics(*field_sums)
                yield track, batches
        mounting_check.raise_if_mismatched()
        summary.failures = report_failures(errors, has_results=bool(summary.windows_by_label))


def _format_zone(zone: tzinfo) -> str:
    """Return `zone` as the setting `logger_zone` spells it."""
    return str(zone) if zone.utcoffset(None) is None else datetime.now(zone).strftime("%:z")


def _list_stated_zones(study: Study) -> dict[str, frozenset[str | None]]:
    """Return the zones of each animal's dated logs, if one of them states its zone."""
    zones_by_animal: dict[str, set[str | None]] = defaultdict(set)
    for track in study.tracks:
        if track.recording.dated:
            zone = track.wearer.log.zones.logger
            zones_by_animal[track.animal].add(_format_zone(zone) if zone else None)
    return {
        track.animal: frozenset(zones_by_animal[track.animal])
        for track in study.tracks
        if track.recording.zone
    }


def predict(
    model: Model | InputPath,
    sources: InputPaths,
    *,
    scheduler: str | None = None,
    workers: int | None = None,
    utc: bool = False,
    **settings: Unpack[StudyKeywords],
) -> pa.Table:
    """Classify every window of a study or of logs.

    Args:
        model: A model, or the path of a model file.
        sources: A study, or one or more logs or tables in memory.
        scheduler: The address of a Dask scheduler to classify on.
        workers: The number of local processes; by default chosen from the size of the input.
        utc: Whether to give times in UTC instead of logger time. Each logger's zone must be known.
        **settings: The study settings of `load_study`.

    Returns:
        A table of ``start,end,animal,label,confidence,novelty`` with one row per window. A ``placement``
        column precedes ``novelty`` if the recordings have several placements. The label is ``unknown`` if
        novelty exceeds 1 or the tag is detached. Novelty is null for a model without a novelty detector.

    Raises:
        EthotagError: If no recording fills a window, or if any file cannot be read, since the table could not
            show that it is incomplete. Also if a mounting, placement or gravity does not suit the model.
    """
    settings = add_default_time_zone(settings) if utc else settings
    run = _PredictionRun(load_model(model), load_study_for_jobs(sources, **settings), scheduler, workers, utc)
    table = to_table(run.iter_columns())
    if run.summary.failures:
        raise run.summary.failures[0]
    return table


def write_predictions(
    model: Model | InputPath,
    sources: InputPaths,
    output: OutputPath,
    *,
    scheduler: str | None = None,
    workers: int | None = None,
    utc: bool = False,
    **settings: Unpack[StudyKeywords],
) -> PredictionSummary:
    """Write the table of `predict` to a file, one recording at a time.

    An unreadable file is skipped with a warning, and listed in the summary's `failures`.

    Args:
        model: A model, or the path of a model file.
        sources: A study, or one or more logs or tables in memory.
        output: A .csv or .parquet path. Only unmodified earlier predictions are replaced.
        scheduler: The address of a Dask scheduler to classify on.
        workers: The number of local processes; by default chosen from the size of the input.
        utc: Whether to give times in UTC instead of logger time. Each logger's zone must be known.
        **settings: The study settings of `load_study`.

    Returns:
        The window counts, coverage and failures.

    Raises:
        EthotagError: If no recording is readable and fills a window, or if `output` must not be replaced.
            Also if a mounting, placement or gravity does not suit the model; nothing is then written.
    """
    settings = add_default_time_zone(settings) if utc else settings
    model, study = load_model(model), load_study_for_jobs(sources, **settings)
    run = _PredictionRun(model, study, scheduler, workers, utc)
    input_files = [*study.files, model.path] if model.path else study.files
    origin = ResultOrigin(frozenset([model.sha256]), _list_stated_zones(study))
    write_prediction_table(output, run.iter_columns(), input_files, reproducible=True, origin=origin)
    return run.summary
