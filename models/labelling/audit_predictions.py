"""The predictions from which an audit draws. They are cached, because every export and import needs them."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ethotag.edge.inference.model import Model
from ethotag.host.jobs.diagnostics import collect_diagnostics
from ethotag.host.jobs.executor import run_jobs
from ethotag.host.mounting.check import MountingCheck
from ethotag.host.report.inputs.recording_summary import RecordingSummary, summarise_recording
from ethotag.host.report.inputs.summary_cache import (
    CachedSummary,
    compute_cache_key,
    open_summary_cache,
    remove_stale_entries,
)
from ethotag.host.study.recording_jobs import estimate_classification_cpu_s
from ethotag.host.study.study import Track


def load_summaries(model: Model, tracks: Sequence[Track], answers_path: Path) -> list[RecordingSummary]:
    """Classify each of `tracks`, unless the hidden directory beside `answers_path` has its result.

    A mounting that `report` would refuse is refused here, before any answer is spent on it.
    """
    cache = open_summary_cache(answers_path.with_name(f".{answers_path.stem}"))
    keys = [compute_cache_key(model, track.recording, track.recording.path.name) for track in tracks]
    entries = {index: entry for index, key in enumerate(keys) if (entry := cache.load(key))}
    uncached_indices = [index for index in range(len(keys)) if index not in entries]
    uncached = [tracks[index].recording for index in uncached_indices]
    with collect_diagnostics():  # Reading the windows has reported the logs' problems.
        for outcome in run_jobs(
            partial(summarise_recording, model.content),
            uncached,
            estimated_cpu_s=estimate_classification_cpu_s(uncached),
            title="Classifying",
        ):
            index, (summary, sample) = uncached_indices[outcome.index], outcome.result()
            entries[index] = CachedSummary(summary, [], sample)
            cache.store(keys[index], entries[index])
    remove_stale_entries(cache, keys)
    mounting_check = MountingCheck(model)
    for index, track in enumerate(tracks):
        mounting_check.add_track(track, entries[index].sample)
    mounting_check.raise_if_mismatched()
    return [entries[index].summary for index in range(len(keys))]
