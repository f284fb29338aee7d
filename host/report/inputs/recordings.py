"""Report inputs from a study or from logs: each recording is summarised, or loaded from the cache."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.inference.model import Model
from ethotag.host.jobs.diagnostics import Diagnostic, collect_diagnostics, emit_diagnostic
from ethotag.host.jobs.executor import run_jobs
from ethotag.host.mounting.check import MountingCheck, check_placements
from ethotag.host.mounting.orient import resolve_axes
from ethotag.host.report.calendar import Calendar
from ethotag.host.report.inputs.recording_summary import RecordingSummary, summarise_recording
from ethotag.host.report.inputs.sources import (
    ReportInputs,
    SummaryCollection,
    SummarySource,
    select_one_placement,
)
from ethotag.host.report.inputs.summary_cache import (
    CachedSummary,
    SummaryCache,
    compute_cache_key,
    remove_stale_entries,
)
from ethotag.host.study.config.keywords import StudyKeywords
from ethotag.host.study.load import InputPaths
from ethotag.host.study.recording_jobs import (
    attribute_error_to_recording,
    estimate_classification_cpu_s,
    load_study_for_jobs,
    report_failures,
)
from ethotag.host.study.relative_paths import RelativePaths
from ethotag.host.study.study import Study, Track
from ethotag.host.study.wear_periods import build_unique_names


def open_recording_inputs(
    model: Model,
    sources: InputPaths,
    settings: StudyKeywords,
    cache: SummaryCache,
    scheduler: str | None,
    workers: int | None,
) -> ReportInputs:
    """Load the study or logs in `sources`, without reading their samples yet."""
    study = load_study_for_jobs(sources, **settings)
    unreadable_files = [Path(error.path) for error in study.unreadable if error.path]
    relative_paths = RelativePaths([*study.files, *unreadable_files], study.path)
    is_filtered = settings.get("animal") is not None or settings.get("placement") is not None
    return ReportInputs(
        study.files,
        sorted({track.animal for track in study.tracks}),
        Calendar(study.tracks[0].wearer.log.local_zone),
        has_all_animals=not study.unreadable and not is_filtered,
        read_summaries=partial(_summarise_study, model, study, relative_paths, cache, scheduler, workers),
        relative_paths=relative_paths,
        animal_attributes=study.animal_attributes,
        study=study,
    )


def _summarise_study(
    model: Model,
    study: Study,
    relative_paths: RelativePaths,
    cache: SummaryCache,
    scheduler: str | None,
    workers: int | None,
) -> SummaryCollection:
    """Summarise each uncached track, and cache it at once so that an interrupted run can resume."""
    is_selected = select_one_placement([(track.animal, track.placement) for track in study.tracks], model)
    study = replace(study, tracks=list(compress(study.tracks, is_selected)))
    check_placements(model, study.tracks)
    with collect_diagnostics() as mounting_diagnostics:
        study = resolve_axes(model, study, scheduler, workers)
    for diagnostic in mounting_diagnostics:
        emit_diagnostic(diagnostic)
    keys = {
        track: compute_cache_key(model, track.recording, relative_paths.get_name(track.recording.path))
        for track in study.tracks
    }
    diagnostics_by_track: dict[Track, list[Diagnostic]] = {}
    for track, key in keys.items():
        entry = cache.load(key)
        if entry is not None:
            diagnostics_by_track[track] = entry.diagnostics
            for diagnostic in entry.diagnostics:
                emit_diagnostic(diagnostic)

    new_directories = [path for path in (cache.directory, *cache.directory.parents) if not path.exists()]
    uncached_tracks = [track for track in keys if track not in diagnostics_by_track]
    recordings = [track.recording for track in uncached_tracks]
    error_by_index: dict[int, EthotagError] = {}
    for outcome in run_jobs(
        partial(summarise_recording, model.content),
        recordings,
        scheduler=scheduler,
        workers=workers,
        estimated_cpu_s=estimate_classification_cpu_s(recordings),
        title="Classifying",
    ):
        track = uncached_tracks[outcome.index]
        if outcome.error:
            error_by_index[outcome.index] = attribute_error_to_recording(
                outcome.error, model, track.recording
            )
            continue
        diagnostics = [_make_paths_relative(diagnostic, relative_paths) for diagnostic in outcome.diagnostics]
        diagnostics_by_track[track] = diagnostics
        summary, sample = outcome.result()
        cache.store(keys[track], CachedSummary(summary, diagnostics, sample))

    tracks = [track for track in keys if track in diagnostics_by_track]
    try:
        mounting_diagnostics += _check_mounting(model, cache, {track: keys[track] for track in tracks})
    except EthotagError:
        cache.remove_keys(keys[track] for track in uncached_tracks)
        for directory in new_directories:
            with suppress(OSError):
                directory.rmdir()
        raise
    errors = [*study.unreadable, *(error_by_index[index] for index in sorted(error_by_index))]
    failures = report_failures(errors, has_results=bool(tracks))
    remove_stale_entries(cache, keys.values())
    log_names = build_unique_names([track.recording.path for track in tracks])
    sources = [
        SummarySource(
            track.animal,
            log_names[track.recording.path],
            track.recording.dated,
            partial(_load_summary, cache, keys[track]),
            track.wearer.log.zones.logger if track.wearer.log.zones.local else None,
            track.wearer,
        )
        for track in tracks
    ]
    all_diagnostics = [diagnostic for track in tracks for diagnostic in diagnostics_by_track[track]]
    all_diagnostics += [_make_paths_relative(item, relative_paths) for item in mounting_diagnostics]
    return SummaryCollection(
        sources,
        cache_hit_count=len(keys) - len(uncached_tracks),
        failures=failures,
        diagnostics=list(dict.fromkeys(all_diagnostics)),
    )


def _check_mounting(model: Model, cache: SummaryCache, keys: dict[Track, str]) -> list[Diagnostic]:
    """Raise if a track's cached windows fail the mounting check, and return the check's warnings.

    The tracks are checked in the order of `keys`, so that a rerun has the same outcome.
    """
    if not model.metadata.mounting:
        return []
    check = MountingCheck(model)
    with collect_diagnostics() as diagnostics:
        for track, key in keys.items():
            check.add_track(track, _load_entry(cache, key).sample)
        check.raise_if_mismatched()
    for diagnostic in diagnostics:
        emit_diagnostic(diagnostic)
    return diagnostics


def _make_paths_relative(diagnostic: Diagnostic, relative_paths: RelativePaths) -> Diagnostic:
    path = diagnostic.path and relative_paths.replace_paths(diagnostic.path)
    return replace(diagnostic, message=relative_paths.replace_paths(diagnostic.message), path=path)


def _load_summary(cache: SummaryCache, key: str) -> RecordingSummary:
    return _load_entry(cache, key).summary


def _load_entry(cache: SummaryCache, key: str) -> CachedSummary:
    entry = cache.load(key)
    if entry is None:
        cause = "the cache entry was removed or changed during the run"
        raise EthotagError(cause, "Run the report again", cache.get_path(key), code=ErrorCode.IO_ERROR)
    return entry
