"""Matches a stored audit to a report's predictions, and rejects the parts that no longer apply."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ethotag.edge.inference.model import Model
from ethotag.edge.signals.samples import Floats, Ints
from ethotag.host.jobs.diagnostics import emit_warning
from ethotag.host.parsing.names import casefold_name, format_count, format_list
from ethotag.host.report.analysis.animal_summary import AnimalSummary
from ethotag.host.report.analysis.audit.estimator import MIN_ANSWER_COUNT, AuditEstimator, AuditSample
from ethotag.host.report.analysis.audit.population import (
    NO_STRATUM,
    compute_stratum_s,
    find_strata,
    get_hop_s,
    get_label_index,
)
from ethotag.host.report.analysis.audit.result import Audit
from ethotag.host.report.calendar import HOURS_PER_DAY
from ethotag.host.report.inputs.recording_summary import RecordingSummary
from ethotag.host.report.inputs.sources import SummarySource
from ethotag.host.study.alignment.alignment import SensorAssignment
from ethotag.host.study.answer_matching import AssignmentIndex
from ethotag.host.study.answer_records import Answer, CoveredLog
from ethotag.host.study.answers import list_audit_paths, read_answer_log
from ethotag.host.study.audits import (
    build_audit_ethogram,
    get_audit_id,
    list_blank_windows,
    replace_answers,
)
from ethotag.host.study.study import Study
from ethotag.host.study.videos import find_shifted_answers
from ethotag.host.timebase.intervals import compute_cumulative_overlap_s, contains_times, merge_intervals
from ethotag.host.timebase.label_intervals import LabelIntervals
from ethotag.host.timebase.time_zones import get_utc_offsets_s


class _MatchedLog(NamedTuple):
    """One log's covered intervals and drawn windows, in report time."""

    intervals_s: Floats
    starts_s: Floats
    strata: Ints
    answers: list[Answer]


class AuditCollector:
    """Call `add_animal` for each animal in the report's order, and then `build_audit`."""

    def __init__(self, model: Model, study: Study | None, sources: Sequence[SummarySource]) -> None:
        self._model, self._ethogram = model, build_audit_ethogram(model)
        self._rows: list[tuple[Floats, Floats, Floats, Floats]] = []
        self._names: list[str] = []
        self._changed_animals: list[str] = []
        self._covered_hours = np.zeros(HOURS_PER_DAY, bool)
        self._sources_by_animal = defaultdict(list)
        for source in sources:
            self._sources_by_animal[source.animal].append(source)
        self._covered_logs: defaultdict[SensorAssignment | None, list[CoveredLog]] = defaultdict(list)
        self._answers: defaultdict[SensorAssignment | None, list[Answer]] = defaultdict(list)
        self._has_audit = False
        self.notes: list[str] = []
        """Why an audit, or a part of it, is not used."""
        if study and study.path:
            self._read_audit(study)

    def _read_audit(self, study: Study) -> None:
        assert study.path
        log = read_answer_log(study.path, get_audit_id(self._model))
        self._has_audit = bool(log.answers)
        if not log.audit_setup and list_audit_paths(study.path):
            self._add_note("The study's audit is of another model, so it is not used.")
        if not self._has_audit:
            return
        shifted_ids = {item.answer.id for item in find_shifted_answers(replace_answers(study, log))}
        if shifted_ids:
            self._add_note(
                f"The audit is not used for {format_count(len(shifted_ids), 'answer')}, because a video's "
                "clock has changed. Open the audit to resolve this."
            )
        index = AssignmentIndex((track.wearer for track in study.tracks), study.path)
        for answer in (*log.answers.values(), *list_blank_windows(log)):
            if answer.id not in shifted_ids:
                for assignment in set(index.find_assignments(answer)):
                    self._answers[assignment].append(answer)
        for covered_logs in log.covered_logs.values():
            for covered in covered_logs:
                for assignment in set(index.find_assignments(covered)):
                    if casefold_name(assignment.animal) == casefold_name(covered.animal):
                        self._covered_logs[assignment].append(covered)

    def add_animal(self, animal: AnimalSummary, timeline: LabelIntervals) -> None:
        if not self._has_audit:
            return
        class_count = len(self._model.classes)
        counts, skip_counts = np.zeros((class_count + 1,) * 2), np.zeros(class_count + 1)
        logs = list(self._match_logs(animal))
        for log in logs:
            # The report may exclude a window's time, for example as a fallen-off tag.
            is_counted = find_strata(self._model, timeline, log.starts_s) != NO_STRATUM
            for answer, stratum, is_used in zip(
                log.answers, log.strata.tolist(), is_counted.tolist(), strict=True
            ):
                if is_used and answer.label:
                    counts[stratum, get_label_index(self._ethogram, answer.label)] += 1
                elif is_used:
                    skip_counts[stratum] += 1
        intervals_s = merge_intervals(np.vstack([np.empty((0, 2)), *(log.intervals_s for log in logs)]))
        covered_s = compute_stratum_s(class_count, timeline, intervals_s).sum(axis=0)
        hourly_s = np.diff(compute_cumulative_overlap_s(intervals_s, animal.hour_edges_s[animal.dated_rows]))
        self._covered_hours |= (hourly_s > get_hop_s(self._model) / 2).any(axis=0)
        self._rows.append((animal.hourly_label_s.sum(axis=(0, 1)), covered_s, counts, skip_counts))
        self._names.append(animal.name)

    def build_audit(self) -> Audit | None:
        """Return the audit, or None if there is none that can correct this report."""
        if not self._has_audit:
            return None
        if self._changed_animals:
            self._add_note(
                f"The predictions of {format_list(self._changed_animals)} have changed since the audit, so "
                "their answers are not used. Open the audit to complete it."
            )
        total_s, covered_s, counts, skip_counts = map(np.array, zip(*self._rows, strict=True))
        if counts.sum() < MIN_ANSWER_COUNT:
            self._add_note(
                f"The audit has {format_count(int(counts.sum()), 'usable answer')}, and a correction needs "
                f"at least {MIN_ANSWER_COUNT}."
            )
            return None
        sample = AuditSample(total_s, covered_s, counts, skip_counts, get_hop_s(self._model))
        animal_indices = {name: index for index, name in enumerate(self._names)}
        hours = np.flatnonzero(self._covered_hours).tolist()
        return Audit(self._model.classes, animal_indices, AuditEstimator(sample), hours)

    def _match_logs(self, animal: AnimalSummary) -> Iterator[_MatchedLog]:
        """Yield the animal's covered logs, or none if any has other predictions than when it was audited."""
        model, logs = self._model, []
        is_matched: dict[int, bool] = {}
        for source in self._sources_by_animal[animal.name]:
            if not self._covered_logs[source.assignment]:
                continue
            summary = source.load_summary()
            predictions = summary.to_label_intervals()
            for covered in self._covered_logs[source.assignment]:
                intervals_s = np.array(covered.intervals_s)
                stratum_s = compute_stratum_s(len(model.classes), predictions, intervals_s).sum(axis=0)
                # A log with several wear periods has several sources, of which one must match.
                is_matched.setdefault(id(covered), False)
                if np.abs(stratum_s - covered.predicted_s).max() > get_hop_s(model) / 2:
                    continue
                is_matched[id(covered)] = True
                answers = self._answers[source.assignment]
                starts_s = np.array([answer.start_s for answer in answers])
                strata = find_strata(model, predictions, starts_s)
                is_covered = contains_times(intervals_s, starts_s + get_hop_s(model) / 2) == 1
                indices = np.flatnonzero(is_covered & (strata != NO_STRATUM))
                logs.append(
                    _MatchedLog(
                        intervals_s + _get_offsets_s(animal, source, summary, intervals_s[:, 0])[:, None],
                        (starts_s + _get_offsets_s(animal, source, summary, starts_s))[indices],
                        strata[indices],
                        [answers[index] for index in indices],
                    )
                )
        if all(is_matched.values()):
            yield from logs
        else:
            self._changed_animals.append(animal.name)

    def _add_note(self, message: str) -> None:
        self.notes.append(message)
        emit_warning("audit_not_used", message)


def _get_offsets_s(
    animal: AnimalSummary, source: SummarySource, summary: RecordingSummary, times_s: Floats
) -> Floats:
    """Return report time minus logger time."""
    if not source.dated:
        key = source.log_name, summary.start_s
        log = next(log for log in animal.undated_logs if (log.name, log.log_start_s) == key)
        return np.full_like(times_s, log.report_start_s - log.log_start_s)
    if source.logger_zone and len(times_s):
        return -get_utc_offsets_s(source.logger_zone, times_s)
    return np.zeros_like(times_s)
