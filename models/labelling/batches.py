"""Exports windows to label in another tool, such as a spreadsheet or BORIS, and imports the answers."""

from pathlib import Path

import numpy as np

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.output.paths import OutputPath, check_replaceable
from ethotag.host.output.tables import Columns, TextColumn, write_table
from ethotag.host.study.load import InputPath
from ethotag.host.study.relative_paths import RelativePaths
from ethotag.models.labelling.imports.merge import import_file
from ethotag.models.labelling.session import Labelling
from ethotag.models.labelling.view import describe_window, get_video_span_s, make_placeholder_video
from ethotag.models.labelling.window_ids import WINDOW_COLUMN, encode_window_id

MAX_BATCH, MAX_AUDIT_BATCH = 1000, 20_000


def check_export_arguments(output: OutputPath, batch: int, *, is_audit: bool) -> None:
    max_batch = MAX_AUDIT_BATCH if is_audit else MAX_BATCH
    if not 1 <= batch <= max_batch:
        cause = f"`batch` is {batch}, expected 1 to {max_batch:,}"
        raise EthotagError(cause, code=ErrorCode.INVALID_ARGUMENT)
    if Path(output).suffix.lower() != ".csv":
        raise EthotagError(
            "a batch is written as CSV", "Use the extension .csv", output, code=ErrorCode.INVALID_OUTPUT_PATH
        )


def export_batch(labelling: Labelling, output: OutputPath, batch: int = 30) -> int:
    """Write the next windows to label as CSV, sorted by video and time.

    Args:
        labelling: An open labelling session.
        output: The ``.csv`` file to write.
        batch: The number of windows, from 1 to 1,000, or to 20,000 in an audit.

    Returns:
        The number of windows written.

    Raises:
        EthotagError: `batch` or `output` is invalid, or no window is left to label.
    """
    check_export_arguments(output, batch, is_audit=bool(labelling.state.audit_id))
    table, study = labelling.table, labelling.study
    check_replaceable(output, study.files, "batch")
    video_paths = [video.path for videos in table.videos.values() for video in videos]
    relative_paths = RelativePaths([*study.files, *video_paths], study.path)
    clips = []
    for row in labelling.select_batch(batch):
        video = table.get_video(row) or make_placeholder_video(table.tracks[table.track[row]])
        clips.append((relative_paths.get_name(video.path), *get_video_span_s(table, row, video), row))
    if not clips:
        raise make_nothing_to_label_error(labelling)
    files, starts_s, ends_s, rows = zip(*sorted(clips), strict=True)
    windows = [describe_window(labelling, row) for row in rows]
    blank_answers = [labelling.state.make_answer([row], None) for row in rows]
    columns: Columns = {
        "file": TextColumn.from_strings(files),
        "position": TextColumn.from_strings(list(map(_format_position, starts_s))),
        "start": np.array(starts_s),
        "end": np.array(ends_s),
        "animal": TextColumn.from_strings([window["animal"] for window in windows]),
        "logger_time": TextColumn.from_strings([str(window["time"]).replace("T", " ") for window in windows]),
        "suggestion": TextColumn.from_strings([window["suggestion"] or "" for window in windows]),
        "label": TextColumn.from_constant("", len(rows)),
        WINDOW_COLUMN: TextColumn.from_strings(list(map(encode_window_id, blank_answers))),
    }
    row_count = write_table(output, [columns], study.files, "batch")
    with labelling.lock:
        labelling.state.save_export(blank_answers)
    return row_count


def import_answers(labelling: Labelling, source: InputPath) -> int:
    """Add and correct answers from a batch file with its labels filled in, or a BORIS project or export.

    A state event labels every window of which it covers at least 75%. A point event labels the window that
    contains it. A label that is unchanged since the last import has no effect. One undo reverts the import.

    Args:
        labelling: An open labelling session.
        source: The file to read.

    Returns:
        The number of answers that were added or changed.

    Raises:
        EthotagError: The file cannot be read, is ambiguous, or has only labels that cannot be used.
    """
    return sum(import_file(labelling, Path(source)))


def _format_position(time_s: float) -> str:
    return f"{time_s // 3600:02.0f}:{time_s // 60 % 60:02.0f}:{time_s % 60:06.3f}"


def make_nothing_to_label_error(labelling: Labelling) -> EthotagError:
    remedy = "Add logs or videos, or set `fresh=True` to relabel annotated windows"
    return EthotagError(
        "every window has a label or was skipped", remedy, labelling.study.path, code=ErrorCode.NO_DATA
    )
