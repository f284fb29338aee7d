"""Converts the events of a BORIS project or export to labels of windows."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.annotations.events import Annotations, Event
from ethotag.host.annotations.registry import read_annotations
from ethotag.host.jobs.diagnostics import emit_warning
from ethotag.host.parsing.formula_escaping import unescape_formula
from ethotag.host.parsing.names import casefold_name, format_list, is_same_name
from ethotag.host.study.config.glob_patterns import matches_file_name
from ethotag.host.study.videos import Video
from ethotag.models.labelling.imports.candidates import Candidate, DescriptionsByReason
from ethotag.models.labelling.session import Labelling
from ethotag.models.labelling.view import make_placeholder_video

# The fraction of a window that a state event must cover. Manual key presses are imprecise.
_MIN_COVERED_FRACTION = 0.75


def iter_event_candidates(
    labelling: Labelling, annotations: Annotations, skipped: DescriptionsByReason
) -> Iterator[Candidate]:
    state = labelling.state
    exported_ids = {window.id for windows in state.log.exported_windows for window in windows}
    for event in map(_unescape_names, (*annotations.events, *annotations.points)):
        rows, description = list(_iter_event_rows(labelling, annotations, event)), _describe_event(event)
        if not rows:
            skipped["they match no window of the study's [[videos]] and animals"].append(description)
        answers = [state.make_answer([row], event.label) for row in rows]
        if state.audit_id and answers:
            answers = [answer for answer in answers if answer.id in exported_ids]
            if not answers:
                skipped["they cover no window that the audit exported"].append(description)
        for answer in answers:
            yield Candidate(answer, description)


def read_relative_annotations(path: Path) -> Annotations:
    annotations = read_annotations(path)
    if annotations.dated:
        raise EthotagError(
            "the file has absolute timestamps, expected video times",
            "List it under [[annotations]] in the study instead",
            path,
            code=ErrorCode.INVALID_TIMESTAMP,
        )
    for observation, offset_s in annotations.time_offsets_s.items():
        cause = f"the times of {observation!r} include a BORIS time offset of {offset_s:g} s"
        raise EthotagError(cause, "Set that to 0 in BORIS", path, code=ErrorCode.INVALID_TIMESTAMP)
    for note in annotations.notes:
        emit_warning("annotation_note", str(note), path)
    return annotations


def _unescape_names(event: Event) -> Event:
    """Remove the apostrophes that `export_batch` adds to prevent spreadsheet formula injection."""
    return replace(
        event,
        label=unescape_formula(event.label),
        subject=event.subject and unescape_formula(event.subject),
        observation=event.observation and unescape_formula(event.observation),
    )


def _describe_event(event: Event) -> str:
    return f"{event.subject or 'no subject'} at {event.start_s:.1f} s of {event.observation or 'the file'}"


def _iter_event_rows(labelling: Labelling, annotations: Annotations, event: Event) -> Iterator[int]:
    """Yield the rows of the windows that `event` labels."""
    table = labelling.table
    for index, video in _find_track_videos(labelling, annotations, event):
        rows = table.get_track_rows(index)
        start_s, end_s = (
            video.start_s + time_s * video.clock_ratio for time_s in (event.start_s, event.end_s)
        )
        track_slice = slice(rows[0], rows[-1] + 1) if len(rows) else slice(0)
        rows = rows[(table.start_s[track_slice] <= end_s) & (table.end_s[track_slice] > start_s)]
        if end_s > start_s:
            overlap_s = np.minimum(table.end_s[rows], end_s) - np.maximum(table.start_s[rows], start_s)
            rows = rows[overlap_s >= _MIN_COVERED_FRACTION * (table.end_s[rows] - table.start_s[rows])]
        # Skip times that occur in several epochs after a clock reset.
        if len(set(table.epoch[rows].tolist())) == 1:
            yield from rows.tolist()


def _find_track_videos(
    labelling: Labelling, annotations: Annotations, event: Event
) -> list[tuple[int, Video]]:
    """Return the index of each track that `event` refers to, with the video that defines its times."""
    study, videos = labelling.study, labelling.table.videos
    names = annotations.media.get(event.observation) or [event.observation or annotations.path.stem]
    if len(names) > 1:
        cause = f"observation {event.observation!r} has several videos"
        raise EthotagError(
            cause, "Make an observation for each", annotations.path, code=ErrorCode.AMBIGUOUS_INPUT
        )
    animal_by_subject = {
        casefold_name(s): a for table in study.scoring.tables for s, a in table.entry.subjects.items()
    }
    animal = event.subject and animal_by_subject.get(casefold_name(event.subject), event.subject)
    track_videos = [
        (index, video)
        for index, track in enumerate(study.tracks)
        if not animal or is_same_name(animal, track.animal)
        for video in (videos.get(track.wearer, ()) if videos else [make_placeholder_video(track)])
        # An observation named like a log need not start with it, so require the full file name.
        if matches_file_name(names[0], video.path)
        and (videos or casefold_name(names[0]).endswith(casefold_name(video.path.name)))
    ]
    paths = {video.path for _, video in track_videos}
    if len(paths) > 1:
        raise EthotagError(
            f"{names[0]} matches several files: {format_list(paths)}",
            "Rename them",
            annotations.path,
            code=ErrorCode.AMBIGUOUS_INPUT,
        )
    animals = {study.tracks[index].animal for index, _ in track_videos}
    if len(animals) > 1:
        cause = f"the event of {_describe_event(event)} could be about {format_list(sorted(animals))}"
        raise EthotagError(cause, "Give it a subject", annotations.path, code=ErrorCode.AMBIGUOUS_INPUT)
    return track_videos
