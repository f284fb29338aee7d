"""Describes a log, an annotation file, a model or a study."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, NotRequired, TypedDict, Unpack

import numpy as np

from ethotag.edge.signals.samples import CHANNELS, Chunk
from ethotag.host.annotations.registry import read_annotations
from ethotag.host.logs.recording import Recording
from ethotag.host.logs.registry import has_model_signature
from ethotag.host.parsing.encoding import read_head
from ethotag.host.study.config.keywords import StudyKeywords
from ethotag.host.study.file_kinds import contains_annotations
from ethotag.host.study.labels import group_spellings
from ethotag.host.study.load import Source, load_study
from ethotag.host.study.study import Study
from ethotag.host.timebase.timestamps import format_time


class _LogInfo(TypedDict):
    kind: str
    format: str
    samples: int
    segments: int
    missing_samples: int | None
    rate_hz: float
    nominal_rate_hz: float
    start: str | float
    end: str | float
    recorded_s: float
    channels: list[str]
    mean: list[float]
    metadata: dict[str, Any]
    problems: list[str]
    animal: NotRequired[str]


def info(source: Source, **settings: Unpack[StudyKeywords]) -> dict[str, Any]:
    """Describe a file of any kind that ethotag reads.

    Args:
        source: A log, a table of samples in memory, an annotation file, a model or a study file.
        **settings: Study keys for a log, as for `load_study`.

    Returns:
        JSON-compatible data. Its ``kind`` is "log", "annotations", "model" or "study".

    Raises:
        EthotagError: If the file cannot be read, or is a log that needs a setting.
    """
    if not isinstance(source, str | PathLike):
        return _describe_tracks(load_study(source, **settings))
    path = Path(source)
    if path.suffix.lower() == ".onnx" or (path.is_file() and has_model_signature(read_head(path, 16))):
        from ethotag.edge.inference.model import load_model

        return {"kind": "model"} | load_model(path).describe()
    if path.is_file() and not settings and contains_annotations(path, or_results=True):
        return _describe_annotations(path)
    study = load_study(path, **settings)
    return _describe_study(study) if study.path else _describe_tracks(study)


def _describe_tracks(study: Study) -> dict[str, Any]:
    if len(study.tracks) == 1:
        return dict(_describe_recording(study.tracks[0].recording))
    return _combine_log_infos(
        [{**_describe_recording(track.recording), "animal": track.animal} for track in study.tracks]
    )


def _describe_annotations(path: Path) -> dict[str, Any]:
    annotations = read_annotations(path)
    group_spellings(event.label for event in annotations.events)  # Warns of labels that a study merges.
    all_events = annotations.events + annotations.points
    return {
        "kind": "annotations",
        "format": annotations.format,
        "bouts": len(annotations.events),
        "points": len(annotations.points),
        "seconds_by_label": annotations.seconds_by_label(),
        "subjects": sorted({event.subject for event in all_events if event.subject}),
        "observations": sorted({event.observation for event in all_events if event.observation}),
        "problems": annotations.problems,
    }


def _describe_study(study: Study) -> dict[str, Any]:
    return {
        "kind": "study",
        "recordings": len(study.tracks),
        "animals": sorted({track.animal for track in study.tracks}),
        "placements": sorted({track.placement for track in study.tracks if track.placement}),
        "nominal_rates_hz": sorted({track.recording.signal.rate_hz for track in study.tracks}),
        "ethograms": {name: list(ethogram.classes) for name, ethogram in study.ethograms.items()},
    }


def _combine_log_infos(logs: Sequence[_LogInfo]) -> dict[str, Any]:
    """Describe a file with several recordings: the totals, and each recording under ``per_recording``."""
    weights = [log["samples"] for log in logs]
    return {
        **logs[0],
        "animal": None,
        "samples": sum(weights),
        "segments": sum(log["segments"] for log in logs),
        "recorded_s": sum(log["recorded_s"] for log in logs),
        "missing_samples": sum(log["missing_samples"] or 0 for log in logs),
        "start": min(log["start"] for log in logs),
        "end": max(log["end"] for log in logs),
        "mean": np.average([log["mean"] for log in logs], axis=0, weights=weights).tolist(),
        "problems": list(dict.fromkeys(problem for log in logs for problem in log["problems"])),
        "per_recording": list(logs),
    }


def _describe_recording(recording: Recording) -> _LogInfo:
    """Read all of `recording`. ``start`` and ``end`` are the times of its first and last samples."""
    statistics = _RecordingStatistics()
    for chunk in recording.chunks():
        statistics.add_chunk(chunk)
    channels = [channel for channel in CHANNELS if channel in statistics.channel_counts]
    rate_hz = recording.signal.rate_hz
    if statistics.duration_s > 0:
        rate_hz = (statistics.sample_count - statistics.segment_count) / statistics.duration_s
    is_loss_known = recording.metadata.get("loss") != "unknown"
    return {
        "kind": "log",
        "format": recording.format,
        "samples": statistics.sample_count,
        "segments": statistics.segment_count,
        "missing_samples": statistics.missing_sample_count if is_loss_known else None,
        "rate_hz": round(rate_hz, 6),
        "nominal_rate_hz": recording.signal.rate_hz,
        "start": format_time(statistics.first_s, recording.dated),
        "end": format_time(statistics.last_s, recording.dated),
        "recorded_s": round(statistics.sample_count / rate_hz, 3),
        "channels": channels,
        "mean": [round(statistics.get_mean(channel), 9) for channel in channels],
        "metadata": recording.metadata,
        "problems": list(recording.problems),
    }


@dataclass
class _RecordingStatistics:
    """Running totals over the chunks of a recording. A segment is a run of samples with no gap."""

    sample_count: int = 0
    segment_count: int = 0
    missing_sample_count: int = 0
    first_s: float = 0.0
    last_s: float = 0.0
    duration_s: float = 0.0
    """The total time within segments."""
    epoch: int | None = None
    channel_sums: dict[str, float] = field(default_factory=dict)
    channel_counts: Counter[str] = field(default_factory=Counter)

    def add_chunk(self, chunk: Chunk) -> None:
        interior_gap_rows = chunk.gap_rows[chunk.gap_rows > 0]
        starts_s = chunk.clock.get_times_s(np.concatenate([[0], interior_gap_rows]))
        ends_s = chunk.clock.get_times_s(np.concatenate([interior_gap_rows, [len(chunk)]]) - 1)
        duration_s, segment_count = (ends_s - starts_s).sum(), len(starts_s)
        if chunk.epoch == self.epoch and len(interior_gap_rows) == len(chunk.gap_rows):
            # The chunk continues the last segment of the previous chunk.
            duration_s += starts_s[0] - self.last_s
            segment_count -= 1
        if self.epoch is None:
            self.first_s = float(starts_s[0])
        self.last_s, self.epoch = float(ends_s[-1]), chunk.epoch
        self.duration_s += float(duration_s)
        self.segment_count += segment_count
        self.sample_count += len(chunk)
        self.missing_sample_count += int(chunk.gap_samples.sum())
        sum_type = np.float64 if chunk.counts.dtype.kind == "f" else np.int64
        signal = chunk.signal
        for channel, counts, scale in zip(
            signal.channels, chunk.counts.T, signal.units_per_count, strict=True
        ):
            chunk_sum = float(counts.sum(dtype=sum_type)) * scale
            self.channel_sums[channel] = self.channel_sums.get(channel, 0.0) + chunk_sum
            self.channel_counts[channel] += len(chunk)

    def get_mean(self, channel: str) -> float:
        return self.channel_sums[channel] / self.channel_counts[channel]
