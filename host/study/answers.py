"""Locates and replays a study's answers files, which are append-only JSON Lines named after the study."""

import glob
import hashlib
from codecs import BOM_UTF8
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec

from ethotag.edge.errors import ErrorCode, EthotagError, check_format_version
from ethotag.host.study.answer_records import (
    VERSION,
    Answer,
    AuditSetup,
    BatchExport,
    Change,
    ClassKey,
    CoveredLog,
    Header,
    Record,
    Redo,
    Undo,
)

_SUFFIX = ".answers.jsonl"
_MAX_BYTES = 500_000_000


_RECORD_DECODER = msgspec.json.Decoder(Answer | Change | Undo | Redo | BatchExport | AuditSetup)


class Patch(NamedTuple):
    """New values by id. None removes an entry."""

    answers: dict[str, Answer | None]
    classes: dict[tuple[str | None, str], ClassKey | None]


@dataclass
class AppliedChange:
    summary: str
    client: str | None
    before: Patch
    after: Patch
    is_undone: bool = False


class AnswerLog:
    """The state that results from replaying answers files."""

    def __init__(self) -> None:
        self.answers: dict[str, Answer] = {}
        """By id, oldest first. An edit keeps the position."""
        self.classes: dict[tuple[str | None, str], ClassKey] = {}
        self.changes: list[AppliedChange] = []
        self.redo_stacks: defaultdict[str | None, list[int]] = defaultdict(list)
        self.exported_window_s: float | None = None
        self.exported_windows: list[list[Answer]] = []
        self.audit_setup: AuditSetup | None = None
        self.covered_logs: dict[str, list[CoveredLog]] = {}
        self.version = 0
        """The format version at the end of the last file, or 0 if it has no header."""

    def replay_file(self, path: Path) -> None:
        """Apply the records of `path`, which may be absent. Earlier files' changes cannot be undone."""
        self.changes, self.version = [], 0
        self.redo_stacks.clear()
        for line_number, line in _iter_lines(path) if path.is_file() else ():
            try:
                # A version 1 file is upgraded by appending a second header.
                if not self.version or line.startswith(b'{"ethotag_answers"'):
                    self.version = msgspec.json.decode(line, type=Header).ethotag_answers
                    check_format_version(self.version, VERSION, path)
                else:
                    self.apply_record(_RECORD_DECODER.decode(line))
            except (msgspec.DecodeError, UnicodeError, RecursionError, IndexError) as error:
                raise EthotagError(
                    f"invalid line in the answers file ({error})",
                    "Correct it, and save the file as UTF-8",
                    path,
                    f"line {line_number}",
                    ErrorCode.CORRUPT_DATA,
                ) from None

    def find_last_change(self, client: str | None) -> int | None:
        """Return the index of the change that `client` would undo. A tab never undoes another tab's."""
        for index in reversed(range(len(self.changes))):
            change = self.changes[index]
            if not change.is_undone and (client is None or change.client in (client, None)):
                return index
        return None

    def find_last_undone_change(self, client: str | None) -> int | None:
        """Return the index of the change that `client` would redo."""
        indices = reversed(self.redo_stacks[client])
        return next((index for index in indices if self.changes[index].is_undone), None)

    def apply_record(self, record: Record | Answer) -> Patch:
        """Apply `record`, and return the values that it replaced."""
        match record:
            case Answer():
                summary = f"Saved {record.label}" if record.label else "Skipped"
                return self._apply_change(Change(summary=summary, answers=[record]))
            case Change():
                return self._apply_change(record)
            case BatchExport():
                self.exported_window_s = record.window_s
                self.exported_windows.append(record.windows)
                return Patch({}, {})
            case AuditSetup():
                self.audit_setup = record
                self.covered_logs |= record.covered_logs
                return Patch({}, {})
        index = self.find_last_change(None) if record.change is None else record.change
        if index is None:
            return Patch({}, {})
        change = self.changes[index]
        change.is_undone = isinstance(record, Undo)
        stack = self.redo_stacks[record.client]
        if change.is_undone:
            stack.append(index)
        elif index in stack:
            stack.remove(index)
        return self._apply_patch(change.before if change.is_undone else change.after)

    def _apply_change(self, change: Change) -> Patch:
        self.classes.update((entry.id, entry) for entry in change.new_classes)
        after = Patch(
            dict.fromkeys(change.removed_answers) | {answer.id: answer for answer in change.answers},
            {entry.id: None for entry in change.removed_classes}
            | {entry.id: entry for entry in change.classes},
        )
        before = self._apply_patch(after)
        self.changes.append(AppliedChange(change.summary, change.client, before, after))
        self.redo_stacks[change.client].clear()
        return before

    def _apply_patch(self, patch: Patch) -> Patch:
        return Patch(_swap_values(self.answers, patch.answers), _swap_values(self.classes, patch.classes))


def _swap_values[K, V](target: dict[K, V], values: dict[K, V | None]) -> dict[K, V | None]:
    previous_values = {key: target.get(key) for key in values}
    for key, value in values.items():
        if value is None:
            target.pop(key, None)
        else:
            target[key] = value
    return previous_values


def get_answer_paths(study_path: Path, audit_id: str | None = None) -> tuple[Path, Path]:
    """Return the path beside the study, and the per-user fallback for when that cannot be written."""
    from platformdirs import user_data_path

    digest = hashlib.sha256(bytes(study_path.resolve())).hexdigest()[:12]
    suffix = f".audit-{audit_id}{_SUFFIX}" if audit_id else _SUFFIX
    fallback_path = user_data_path("ethotag", appauthor=False) / f"{study_path.stem}-{digest}{suffix}"
    return study_path.with_name(study_path.stem + suffix), fallback_path


def list_audit_paths(study_path: Path) -> list[Path]:
    """Return the answers files of the study's audits, of any model."""
    return [
        audit_path
        for path in get_answer_paths(study_path)
        for audit_path in path.parent.glob(f"{glob.escape(path.name.removesuffix(_SUFFIX))}.audit-*{_SUFFIX}")
    ]


def is_truncated(last_line: bytes) -> bool:
    """Return whether the write of `last_line` was interrupted. Such a line was never acknowledged."""
    try:
        msgspec.json.decode(last_line)
    except msgspec.DecodeError, UnicodeError, RecursionError:
        return not last_line.endswith(b"\n")
    return False


def _iter_lines(path: Path) -> Iterator[tuple[int, bytes]]:
    if path.stat().st_size > _MAX_BYTES:
        cause = f"the answers file exceeds the limit of {_MAX_BYTES / 1e6:g} MB"
        raise EthotagError(cause, "Move this file elsewhere", path, code=ErrorCode.LIMIT_EXCEEDED)
    # Read as bytes: a line truncated inside a multi-byte character must not affect how others are decoded.
    lines = path.read_bytes().removeprefix(BOM_UTF8).splitlines(keepends=True)
    if len(lines) > 1 and is_truncated(lines[-1]):
        lines.pop()
    return ((number, line) for number, line in enumerate(lines, 1) if line.strip())


def read_answer_log(study_path: Path, audit_id: str | None = None) -> AnswerLog:
    """Replay the study's own answers, or those of the audit `audit_id`."""
    log = AnswerLog()
    for path in get_answer_paths(study_path, audit_id):
        log.replay_file(path)
    return log


def read_answers(*paths: Path) -> list[Answer]:
    """Return the current answers, oldest first. A later file of `paths` can edit an earlier one's."""
    log = AnswerLog()
    for path in paths:
        log.replay_file(path)
    return list(log.answers.values())
