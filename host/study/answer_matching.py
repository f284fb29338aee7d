"""Matches stored answers to a study's logs and ethograms."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from ethotag.host.jobs.diagnostics import emit_warning
from ethotag.host.parsing.names import casefold_name, format_list, is_same_name
from ethotag.host.study.alignment.alignment import SensorAssignment
from ethotag.host.study.answer_records import Answer, CoveredLog
from ethotag.host.study.config.glob_patterns import format_relative_path
from ethotag.host.study.labels import NO_CLASS, Ethogram


class AssignmentIndex:
    """Finds the assignments of an answer's log. A moved log is matched by file name and animal."""

    def __init__(self, assignments: Iterable[SensorAssignment], study_path: Path) -> None:
        self._by_path: defaultdict[str, list[SensorAssignment]] = defaultdict(list)
        self._by_name_and_animal: defaultdict[tuple[str, str], list[SensorAssignment]] = defaultdict(list)
        for assignment in assignments:
            self._by_path[casefold_name(format_relative_path(assignment.path, study_path))].append(assignment)
            name_and_animal = casefold_name(assignment.path.name), casefold_name(assignment.animal)
            self._by_name_and_animal[name_and_animal].append(assignment)

    def find_assignments(self, answer: Answer | CoveredLog) -> list[SensorAssignment]:
        candidates = self._by_path[casefold_name(answer.log)]
        if not candidates:
            file_name = answer.log.rpartition("/")[2]
            moved = self._by_name_and_animal[casefold_name(file_name), casefold_name(answer.animal)]
            if len({assignment.path for assignment in moved}) == 1:
                candidates = moved
        # A log with an animal column has several animals at the same timestamps.
        return [
            assignment
            for assignment in candidates
            if not assignment.log.recording.animal or is_same_name(assignment.animal, answer.animal)
        ]


def group_answers_by_assignment(
    answers: Iterable[Answer], assignments: Sequence[SensorAssignment], study_path: Path
) -> dict[SensorAssignment, list[Answer]]:
    """Match each answer to the assignments of its log, and warn about those that match none."""
    index = AssignmentIndex(assignments, study_path)
    answers_by_assignment = defaultdict(list)
    missing_logs = []
    for answer in answers:
        matches = index.find_assignments(answer)
        for assignment in matches:
            answers_by_assignment[assignment].append(answer)
        if not matches:
            missing_logs.append(answer.log)
    if missing_logs:
        reason = f"the study no longer has {format_list(missing_logs)}"
        emit_warning(
            "orphaned_answers", f"{len(missing_logs)} answers are skipped, because {reason}.", study_path
        )
    return dict(answers_by_assignment)


def extend_ethogram(ethogram: Ethogram, answers: Iterable[Answer]) -> Ethogram:
    """Return `ethogram` with each label that was answered under it but that it does not cover.

    Such a label joins the class of the same name, or becomes a new class.
    """
    labels_by_class = {name: list(labels) for name, labels in ethogram.labels.items()}
    answered_labels = (answer.label for answer in answers if is_same_name(answer.ethogram, ethogram.name))
    for label in dict.fromkeys(filter(None, answered_labels)):
        if ethogram.get_class_index(label) != NO_CLASS:
            continue
        class_name = label
        if label not in labels_by_class:
            class_name = next((name for name in labels_by_class if is_same_name(name, label)), label)
        labels_by_class.setdefault(class_name, []).append(label)
    return Ethogram(ethogram.name, {name: tuple(labels) for name, labels in labels_by_class.items()})
