"""The in-memory state of a labelling session, kept consistent with the answers file."""

from collections import Counter
from collections.abc import Iterable, Sequence
from copy import copy
from itertools import chain

import numpy as np
from msgspec.structs import replace

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.signals.samples import Ints
from ethotag.host.parsing.names import format_count, is_same_name
from ethotag.host.study.answer_matching import AssignmentIndex
from ethotag.host.study.answer_records import (
    Answer,
    AuditSetup,
    BatchExport,
    Change,
    ClassKey,
    Record,
    Redo,
    Undo,
)
from ethotag.host.study.answers import Patch
from ethotag.host.study.config.glob_patterns import format_relative_path
from ethotag.host.study.labels import NO_CLASS, Ethogram
from ethotag.host.study.study import Study
from ethotag.models.labelling.answer_file import AnswerFile
from ethotag.models.labelling.class_list import CLASS_KEYS, ClassList, validate_class_name
from ethotag.models.labelling.planning import LabelSnapshot
from ethotag.models.labelling.windows import WindowTable

# The windows of one bout are similar, so a few represent it in the planner's model.
_MAX_ROWS_PER_ANSWER = 5


class LabelState:
    """Every method that writes appends exactly one record. `client` identifies a browser tab."""

    def __init__(self, study: Study, table: WindowTable, defined: Ethogram, file: AnswerFile) -> None:
        assert study.path
        self._study, self._table, self._file, self._defined = study, table, file, defined
        self._assignments = AssignmentIndex((track.wearer for track in study.tracks), study.path)
        self._track_indices = {track.wearer: index for index, track in enumerate(study.tracks)}
        self._scope = defined.name if study.ethograms else None
        self._answer_counts = np.zeros(len(table), np.int32)
        self._scoped_label_counts: Counter[str] = Counter()
        self.log, self.audit_id = file.log, file.audit_id
        self.revision = 0
        self.open = table.queryable.copy()
        self.rows_by_id: dict[str, Ints] = {}
        """The windows that each answer overlaps. Empty if its animal is not selected."""
        self.label_counts: Counter[str | None] = Counter()
        """The number of answers that overlap a window, by label. Skips are under None."""
        self._update_index(Patch(dict.fromkeys(self.log.answers), {}))

    def find_tracks(self, answer: Answer) -> list[int]:
        return [self._track_indices[assignment] for assignment in self._assignments.find_assignments(answer)]

    def find_rows(self, answer: Answer) -> Ints:
        interval = answer.epoch, answer.start_s, answer.end_s
        rows = [self._table.find_overlapping_rows(track, *interval) for track in self.find_tracks(answer)]
        return np.concatenate([np.empty(0, np.int64), *rows])

    def get_answer(self, answer_id: str) -> Answer:
        if answer_id not in self.log.answers:
            raise EthotagError("that answer no longer exists", code=ErrorCode.NOT_FOUND)
        return self.log.answers[answer_id]

    def get_class_name(self, answer: Answer) -> str | None:
        return self.classes.get_class_of_label(answer.label) or answer.label

    def make_answer(self, rows: Sequence[int] | Ints, label: str | None) -> Answer:
        """Return an answer for the contiguous `rows`."""
        table, first_row = self._table, rows[0]
        track, video = table.tracks[table.track[first_row]], table.get_video(first_row)
        return Answer(
            log=format_relative_path(track.wearer.path, self._study.path),
            animal=track.animal,
            epoch=int(table.epoch[first_row]),
            start_s=round(float(table.start_s[first_row]), 6),
            end_s=round(float(table.end_s[rows[-1]]), 6),
            window_s=table.spec.window_s,
            label=label,
            ethogram=self._scope,
            video=format_relative_path(video.path, self._study.path) if video else None,
            video_s=round(float(video.to_video_time_s(table.start_s[first_row])), 3) if video else None,
            audit=self.audit_id,
        )

    def save_answers(
        self,
        answers: Sequence[Answer],
        removed_ids: Iterable[str] = (),
        *,
        summary: str,
        client: str | None = None,
        unchanged_answers: Sequence[Answer] = (),
    ) -> None:
        """Save `answers`, whose labels are class names that may be new, and `unchanged_answers` verbatim."""
        classes = copy(self.classes)
        names = dict.fromkeys(answer.label for answer in answers if answer.label is not None)
        labels = {name: classes.resolve_label(name) for name in names}
        resolved = [replace(answer, label=answer.label and labels[answer.label]) for answer in answers]
        change = Change(
            summary=summary,
            client=client,
            answers=[*unchanged_answers, *resolved],
            removed_answers=list(removed_ids),
            new_classes=classes.get_unsaved_entries(),
        )
        self._append_record(change)

    def save_interval(
        self, rows: Ints, name: str | None, answer_id: str | None, client: str | None = None
    ) -> None:
        """Answer those of `rows` that are open or belong to the answer `answer_id`, which is replaced."""
        if self.audit_id:
            cause = "an audit takes an answer for each drawn window, and none for an interval"
            raise EthotagError(cause, code=ErrorCode.REQUEST_REJECTED)
        previous = self.get_answer(answer_id) if answer_id else None
        is_free = self.open[rows] | np.isin(rows, self.rows_by_id[previous.id] if previous else [])
        runs = self._table.split_runs(rows[is_free])
        if not runs:
            raise EthotagError("every selected window has an answer already", code=ErrorCode.NO_DATA)
        summary = f"Saved {name} for" if name else "Out of view for"
        summary += f" {format_count(int(is_free.sum()), 'window')}"
        if not is_free.all():
            summary += f"; {int((~is_free).sum()):,} kept their labels"
        answers = [self.make_answer(run, name) for run in runs]
        self.save_answers(answers, [previous.id] if previous else [], summary=summary, client=client)

    def edit_answer(self, answer_id: str, name: str | None, client: str | None = None) -> None:
        answer = self.get_answer(answer_id)
        summary = f"Changed {self.get_class_name(answer) or 'a skip'} to {name or 'a skip'}"
        self.save_answers([replace(answer, label=name, ethogram=self._scope)], summary=summary, client=client)

    def delete_answer(self, answer_id: str, client: str | None = None) -> None:
        self.save_answers([], [self.get_answer(answer_id).id], summary="Deleted an answer", client=client)

    def save_audit_setup(self, setup: AuditSetup) -> None:
        self._file.append(setup)

    def save_export(self, windows: list[Answer]) -> None:
        if self.audit_id:
            self._file.append(BatchExport(self._table.spec.window_s, windows))
        elif self.log.exported_window_s != self._table.spec.window_s:
            self._file.append(BatchExport(self._table.spec.window_s))

    def rename_class(self, name: str, new_name: str, client: str | None = None) -> None:
        """Rename a class or, if `new_name` is another class, merge it into that one."""
        name, new_name = self._require_added_class(name), validate_class_name(new_name)
        target, entry = self.classes.find_class(new_name), self.classes.make_entry(name)
        if target in (None, name):
            label, entries, summary = new_name, [replace(entry, name=new_name)], f"Renamed {name} to"
        else:
            label, entries, summary = copy(self.classes).resolve_label(new_name), [], f"Merged {name} into"
        change = Change(
            summary=f"{summary} {new_name}",
            answers=[replace(answer, label=label) for answer in self._find_class_answers(name)],
            classes=entries,
            removed_classes=[entry],
        )
        self._append_class_change(change, client)

    def delete_class(self, name: str, client: str | None = None) -> None:
        name = self._require_added_class(name)
        answer_ids = [answer.id for answer in self._find_class_answers(name)]
        change = Change(
            summary=f"Deleted {name} and {format_count(len(answer_ids), 'answer')}",
            removed_answers=answer_ids,
            removed_classes=[self.classes.make_entry(name)],
        )
        self._append_class_change(change, client)

    def set_class_key(self, name: str, key: str, client: str | None = None) -> None:
        name, key = self.classes.require_class(name), key.lower()
        if key and key not in CLASS_KEYS:
            cause = f"{key!r} cannot be a class key"
            raise EthotagError(cause, f"Use one of {''.join(CLASS_KEYS)}", code=ErrorCode.INVALID_VALUE)
        for other, other_key in self.classes.keys.items():
            if key and other_key == key and other != name:
                cause = f"{key!r} is the key of {other}"
                raise EthotagError(cause, "Clear or change that first", code=ErrorCode.DUPLICATE_NAME)
        summary = f"Set the key of {name} to {key.upper() or 'none'}"
        self._append_class_change(Change(summary=summary, classes=[ClassKey(name, key, self._scope)]), client)

    def undo(self, client: str | None = None) -> Patch:
        """Revert the last change of `client`, and return the values that were reverted."""
        index = self.log.find_last_change(client)
        if index is None:
            raise EthotagError("there is nothing to undo", code=ErrorCode.REQUEST_REJECTED)
        self._check_no_conflict(self.log.changes[index].after, self.log.changes[index].before)
        return self._append_record(Undo(index, client))

    def redo(self, client: str | None = None) -> None:
        index = self.log.find_last_undone_change(client)
        if index is None:
            raise EthotagError("there is nothing to redo", code=ErrorCode.REQUEST_REJECTED)
        self._check_no_conflict(self.log.changes[index].before, self.log.changes[index].after)
        self._append_record(Redo(index, client))

    def get_snapshot(self) -> LabelSnapshot:
        """Return a copy of the current labels for the planner."""
        labels: dict[int, tuple[int, str]] = {}
        skipped = [np.empty(0, np.int64)]
        for answer_id, answer in self.log.answers.items():
            rows = self.rows_by_id[answer_id]
            class_index = self.classes.ethogram.get_class_index(answer.label) if answer.label else NO_CLASS
            if answer.label is None:
                skipped.append(rows)
            elif class_index != NO_CLASS:
                rows = self._table.filter_contained(rows, answer.start_s, answer.end_s)
                step = max(-(-len(rows) // _MAX_ROWS_PER_ANSWER), 1)
                labels |= dict.fromkeys(rows[step // 2 :: step].tolist(), (class_index, answer_id))
        return LabelSnapshot(
            class_count=len(self.classes.ethogram.classes),
            rows=np.fromiter(labels, np.int64),
            labels=np.array([class_index for class_index, _ in labels.values()], np.int64),
            skipped=np.concatenate(skipped),
            open=self.open.copy(),
            answer_ids=[answer_id for _, answer_id in labels.values()],
        )

    def _require_added_class(self, name: str) -> str:
        name = self.classes.require_class(name)
        if name in self._defined.labels:
            cause = f"the class {name!r} comes from the study file or its annotations"
            raise EthotagError(cause, "Change it in the study's ethogram", code=ErrorCode.REQUEST_REJECTED)
        return name

    def _find_class_answers(self, name: str) -> list[Answer]:
        answers = self.log.answers.values()
        return [
            answer for answer in answers if self._is_in_scope(answer) and is_same_name(answer.label, name)
        ]

    def _is_in_scope(self, answer: Answer) -> bool:
        return self._scope is None or is_same_name(answer.ethogram, self._scope)

    def _check_no_conflict(self, expected: Patch, patch: Patch) -> None:
        """Raise unless the current values are `expected`, and `patch` would leave a consistent state."""
        log = self.log
        has_conflict = any(log.answers.get(key) != value for key, value in expected.answers.items())
        has_conflict |= any(log.classes.get(key) != value for key, value in expected.classes.items())
        entries = [entry for entry in (log.classes | patch.classes).values() if entry]
        keys = [(entry.ethogram, entry.key) for entry in entries if entry.key]
        has_conflict |= len(set(keys)) < len(keys)
        # No answer may be left with a class that was renamed or deleted.
        restored = [answer for answer in patch.answers.values() if answer]
        answers = (log.answers | patch.answers).values() if patch.classes else restored
        labels = {answer.label for answer in answers if answer and answer.label and self._is_in_scope(answer)}
        classes = ClassList(self._defined, self._scope, entries, ())
        has_conflict |= bool(log.classes) and not all(map(classes.find_class, labels))
        # A restored answer may not overlap one that was given since.
        replaced_rows = [self.rows_by_id.get(key, ()) for key in patch.answers]
        replaced_counts = Counter(chain.from_iterable(replaced_rows))
        for answer in restored:
            if answer.id not in log.answers:
                rows = self._table.filter_contained(self.find_rows(answer), answer.start_s, answer.end_s)
                has_conflict |= any(self._answer_counts[row] > replaced_counts[row] for row in rows)
        if has_conflict:
            raise EthotagError(
                "a later change, possibly in another tab, affects the same answers or classes",
                "Correct them in the history instead",
                code=ErrorCode.REQUEST_REJECTED,
            )

    def _append_class_change(self, change: Change, client: str | None) -> None:
        self._append_record(replace(change, client=client, new_classes=self.classes.get_unsaved_entries()))

    def _append_record(self, record: Record) -> Patch:
        previous = self._file.append(record)
        self._update_index(previous)
        self.revision += 1
        return previous

    def _update_index(self, previous: Patch) -> None:
        for answer_id, previous_answer in previous.answers.items():
            if previous_answer:
                self._update_counts(previous_answer, self.rows_by_id.pop(answer_id), -1)
            answer = self.log.answers.get(answer_id)
            if answer:
                self.rows_by_id[answer_id] = self.find_rows(answer)
                self._update_counts(answer, self.rows_by_id[answer_id], 1)
        labels = +self._scoped_label_counts
        self.classes = ClassList(self._defined, self._scope, self.log.classes.values(), labels)

    def _update_counts(self, answer: Answer, rows: Ints, step: int) -> None:
        self._answer_counts[rows] += step
        self.open[rows] = self._table.queryable[rows] & (self._answer_counts[rows] == 0)
        if len(rows):
            self.label_counts[answer.label] += step
        if answer.label and self._is_in_scope(answer):
            self._scoped_label_counts[answer.label] += step
