"""Drafts a study file from the logs and annotation files in a directory."""

import os
import re
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.jobs.progress import track_progress
from ethotag.host.logs.registry import is_log
from ethotag.host.output.directory import list_result_files
from ethotag.host.output.paths import write_result
from ethotag.host.parsing.names import format_list
from ethotag.host.study.drafting.renderer import DraftRenderer
from ethotag.host.study.drafting.sensor_files import find_other_sensor_files
from ethotag.host.study.file_kinds import contains_annotations

_MAX_FILES = 20_000
_NON_DATA_EXTENSION = re.compile(r"\.(toml|onnx|png|jpe?g|svg|pdf|html?|md|py|r|wav)", re.IGNORECASE)
_VIDEO_EXTENSION = re.compile(r"\.(mp4|m4v|mov|avi|mkv|mts|m2ts|webm|wmv|mpe?g)", re.IGNORECASE)


@dataclass
class StudyDraft:
    """The study file that `draft_study` wrote, what it found, and what the user must still add."""

    path: Path
    logs: list[Path] = field(default_factory=list)
    annotations: list[Path] = field(default_factory=list)
    ignored: list[Path] = field(default_factory=list)
    animals: list[str] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    to_do: list[str] = field(default_factory=list)
    videos: list[Path] = field(default_factory=list)
    needs_labelling: bool = False
    """Whether neither the logs nor any other file appears to have labels."""

    def as_dict(self) -> dict[str, Any]:
        return {
            "output": str(self.path),
            "logs": list(map(str, self.logs)),
            "annotations": list(map(str, self.annotations)),
            "videos": list(map(str, self.videos)),
            "ignored": list(map(str, self.ignored)),
            "animals": self.animals,
            "labels": self.labels,
            "to_do": self.to_do,
        }


def draft_study(folder: str | PathLike[str], output: str | PathLike[str] | None = None) -> StudyDraft:
    """Write a commented study file for the logs, annotation files and videos in a directory.

    Args:
        folder: The directory to search recursively.
        output: The ``.toml`` file to create, by default ``study.toml`` in that directory.

    Returns:
        The path written, the files, animals and labels found, and the list `to_do` of missing settings.

    Raises:
        EthotagError: The directory has no logs or over 20,000 files, or `output` exists or is not ``.toml``.
    """
    directory = Path(folder)
    path = Path(output) if output else directory / "study.toml"
    if not directory.is_dir():
        remedy = "Give the directory that holds your logs"
        raise EthotagError("this is not a directory", remedy, directory, code=ErrorCode.INVALID_ARGUMENT)
    if path.suffix.lower() != ".toml":
        cause = f"the output's extension is {path.suffix!r}, expected '.toml'"
        raise EthotagError(cause, "Give another name", path, code=ErrorCode.INVALID_OUTPUT_PATH)
    if path.exists():
        raise EthotagError(
            "this file exists already", "Give another name as `output`", path, code=ErrorCode.OUTPUT_EXISTS
        )
    draft = StudyDraft(path)
    other_sensor_paths = _classify_files(directory, draft)
    path.parent.mkdir(parents=True, exist_ok=True)  # Candidate patterns are expanded from there.
    renderer = DraftRenderer(path, directory, draft.logs, draft.annotations)
    text = renderer.render_study(draft.videos, other_sensor_paths)
    with write_result(path) as output_file:
        output_file.write(text.encode())
    return replace(
        draft,
        animals=renderer.animals,
        labels=renderer.labels,
        to_do=renderer.to_do,
        needs_labelling=renderer.needs_labelling,
    )


def _classify_files(directory: Path, draft: StudyDraft) -> list[Path]:
    """Add each file below `directory` to a list of `draft`. Returns the ignored files of other sensors."""
    files = _list_candidate_files(directory)
    logs = []
    for file in track_progress(files, "Detecting file types", len(files)):
        if _VIDEO_EXTENSION.fullmatch(file.suffix):
            draft.videos.append(file)
        elif contains_annotations(file):
            draft.annotations.append(file)
        elif is_log(file):
            logs.append(file)
        else:
            draft.ignored.append(file)
    other_sensor_paths = find_other_sensor_files(logs, directory)
    draft.logs += [file for file in logs if file not in other_sensor_paths]
    if not logs:
        remedy = f"`ethotag info {draft.ignored[0]}` says why that one is not" if draft.ignored else ""
        raise EthotagError("no file in this directory is a log", remedy, directory, code=ErrorCode.NO_DATA)
    if not draft.logs:
        cause = f"no file holds acceleration, only other sensors: {format_list(file.name for file in logs)}"
        raise EthotagError(cause, "Add the accelerometer's files", directory, code=ErrorCode.NO_DATA)
    draft.ignored += sorted(other_sensor_paths)
    return sorted(other_sensor_paths)


def _list_candidate_files(directory: Path) -> list[Path]:
    """List the files below `directory`, except hidden and temporary files, results and non-data types."""
    files: list[Path] = []
    result_files: set[Path] = set()
    for parent, subdirectories, names in os.walk(directory):
        subdirectories[:] = [name for name in subdirectories if not name.startswith(".")]
        files += [Path(parent, name) for name in names if name[0] not in ".~"]
        result_files |= list_result_files(Path(parent))
        if len(files) > _MAX_FILES:
            cause = f"the directory has more than {_MAX_FILES:,} files"
            raise EthotagError(
                cause, "Give the directory of one study", directory, code=ErrorCode.LIMIT_EXCEEDED
            )
    data_files = (file for file in files if not _NON_DATA_EXTENSION.fullmatch(file.suffix))
    return sorted(file for file in data_files if file.is_file() and file not in result_files)
