"""Merges a file's labels into the stored answers, as one change."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace as replace_fields

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.jobs.diagnostics import emit_warning
from ethotag.host.parsing.names import casefold_name, format_count, format_list, is_same_name
from ethotag.host.parsing.tables import MISSING_VALUE_MARKERS
from ethotag.models.labelling.class_list import MAX_NAME_CHARACTERS, is_valid_class_name
from ethotag.models.labelling.imports.batch_file import iter_batch_candidates, read_batch_rows
from ethotag.models.labelling.imports.candidates import Candidate, DescriptionsByReason
from ethotag.models.labelling.imports.events import iter_event_candidates, read_relative_annotations
from ethotag.models.labelling.imports.interval_index import AnswerIntervalIndex
from ethotag.models.labelling.session import Labelling

_SKIP_WORDS = {"skip", "skipped", "out of view", "not visible"}
_UNDECIDED_WORDS = {*map(casefold_name, MISSING_VALUE_MARKERS), "n/a", "unknown", "unsure", "unclear", "todo"}
# A question mark, or a spreadsheet's error value such as #REF!.
_UNDECIDED_PATTERN = re.compile(r"\?|^#.+!$")


class ImportCounts(NamedTuple):
    added: int
    changed: int


def import_file(labelling: Labelling, path: Path) -> ImportCounts:
    skipped: DescriptionsByReason = defaultdict(list)
    batch_rows = read_batch_rows(path)
    if batch_rows is None:
        annotations = read_relative_annotations(path)
        candidates = list(iter_event_candidates(labelling, annotations, skipped))
        is_table = annotations.format == "table"
    else:
        candidates, is_table = list(iter_batch_candidates(labelling, path, batch_rows, skipped)), True
    with labelling.lock:
        state, previous_classes = labelling.state, labelling.ethogram.classes
        index, answers, changed_count = AnswerIntervalIndex(state), [], 0
        # Unchanged labels that have not been imported before. Recording them protects later edits.
        confirmed_answers = []
        candidates = list(_resolve_candidates(labelling, candidates, skipped))
        for answer, description in candidates:
            existing, class_name = index.find_overlapping_answers(answer), state.get_class_name(answer)
            if any(is_same_name(other.imported, answer.imported) for other in existing):
                continue
            if existing and all(state.get_class_name(other) == class_name for other in existing):
                confirmed_answers += [
                    replace_fields(other, imported=answer.imported)
                    for other in existing
                    if other.id == answer.id and (is_table or other.imported)
                ]
            elif not is_table and any(other.label and not other.imported for other in existing):
                skipped["their windows have a different answer from the page"].append(description)
            else:
                answers.append(answer)
                changed_count += bool(existing)
        if answers or confirmed_answers:
            removed_ids, remainders = index.subtract_answers(answers)
            state.save_answers(
                answers,
                removed_ids,
                summary=f"Imported {format_count(len(answers), 'answer')} from {path.name}",
                unchanged_answers=[*confirmed_answers, *remainders],
            )
            labelling.notify_change()
        new_classes = [name for name in labelling.ethogram.classes if name not in previous_classes]
    for reason, descriptions in skipped.items():
        count = format_count(len(descriptions), "label")
        emit_warning(
            "events_skipped", f"Ignored {count}, because {reason}: {format_list(descriptions)}.", path
        )
    if new_classes:
        message = f"New classes: {format_list(new_classes)}. The page can rename, merge and delete them."
        emit_warning("classes_added", message, path)
    if skipped and not candidates:
        raise EthotagError(
            "the file contains no usable answer", "See the warnings", path, code=ErrorCode.NO_DATA
        )
    return ImportCounts(len(answers) - changed_count, changed_count)


def _resolve_candidates(
    labelling: Labelling, candidates: list[Candidate], skipped: DescriptionsByReason
) -> Iterator[Candidate]:
    """Convert each text to a class name or a skip. Yield one candidate for each window that has only one."""
    by_window: defaultdict[str, dict[str | None, Candidate]] = defaultdict(dict)
    classes = labelling.state.classes
    imported_texts = {answer.imported for answer in labelling.state.log.answers.values()}
    for answer, description in candidates:
        text = answer.label or ""
        name, word = classes.find_class(text), casefold_name(text)
        letters = re.sub(r"[\W_]+", " ", word).strip()
        is_skip = name is None and letters in _SKIP_WORDS and "?" not in word
        if name is None and not is_skip:
            if not letters or {word, letters} & _UNDECIDED_WORDS or _UNDECIDED_PATTERN.search(word):
                skipped["they name no class"].append(f"{text!r} ({description})")
                continue
            if not is_valid_class_name(text):
                reason = f"a class name must have 1 to {MAX_NAME_CHARACTERS} printable characters"
                skipped[reason].append(description)
                continue
            if classes.scope and text not in imported_texts:
                skipped[f"ethogram {classes.scope} has no class for them"].append(text)
                continue
        label = None if is_skip else text
        imported_answer = replace_fields(answer, label=label, imported=text)
        by_window[answer.id][name or (label and word)] = Candidate(imported_answer, description)
    for by_class in by_window.values():
        if len(by_class) > 1:
            skipped["they disagree about one window"] += [item.description for item in by_class.values()]
        else:
            yield from by_class.values()
