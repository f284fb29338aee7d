"""The window source of an audit, and its precision so far."""

import math
import zlib
from collections import defaultdict
from dataclasses import replace
from itertools import chain, compress
from pathlib import Path
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.inference.model import Model
from ethotag.edge.signals.samples import Floats, Ints
from ethotag.host.mounting.check import check_placements
from ethotag.host.mounting.orient import resolve_axes
from ethotag.host.parsing.names import casefold_name, format_count
from ethotag.host.report.analysis.audit.estimator import MIN_ANSWER_COUNT, AuditEstimator, AuditSample
from ethotag.host.report.analysis.audit.population import (
    NO_STRATUM,
    compute_stratum_s,
    find_strata,
    get_hop_s,
    get_label_index,
)
from ethotag.host.report.analysis.audit.sampling import order_windows
from ethotag.host.report.inputs.sources import select_one_placement
from ethotag.host.study.answer_records import AuditSetup, CoveredLog
from ethotag.host.study.answers import AnswerLog
from ethotag.host.study.audits import build_audit_ethogram, list_blank_windows, replace_answers
from ethotag.host.study.config.glob_patterns import format_relative_path
from ethotag.host.study.study import Study
from ethotag.host.study.windows import check_signals
from ethotag.host.timebase.intervals import merge_intervals
from ethotag.host.timebase.label_intervals import LabelIntervals
from ethotag.models.labelling.audit_predictions import load_summaries
from ethotag.models.labelling.label_state import LabelState
from ethotag.models.labelling.planning import LabelSnapshot, QueryPlan
from ethotag.models.labelling.windows import WindowTable, find_repeated_times

DEFAULT_PRECISION = 0.02
_BISECTION_STEP_COUNT = 12
_NO_POSITION = -1


class AuditProgress(TypedDict):
    """Fractions are of the time from which windows are drawn. The keys are JSON keys."""

    precision: float
    half_width: float | None
    """Of the least precise class's 95% interval. None until there are enough answers."""
    answers_needed: int
    budget: dict[str, dict[str, float]]


def prepare_study(model: Model, study: Study, log: AnswerLog) -> Study:
    """Return `study` with the tracks and axes that a report on `model` uses, and with the audit's answers."""
    is_selected = select_one_placement([(track.animal, track.placement) for track in study.tracks], model)
    study = replace(study, tracks=list(compress(study.tracks, is_selected)))
    check_placements(model, study.tracks)
    study = resolve_axes(model, study)
    check_signals(study, model.spec)
    return replace_answers(study, log)


def _hash_windows(starts_s: Floats, hop_s: float, salt: int) -> Floats:
    """Return permanent random numbers (SplitMix64), so that a window's turn survives changes to the study."""
    values = np.rint(starts_s * 4 / hop_s).astype(np.int64).view(np.uint64)
    values = (values + np.uint64(salt << 32)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values = (values ^ (values >> np.uint64(shift))) * np.uint64(multiplier)
    return np.asarray(values / 2.0**64)


class AuditSampler:
    """Draws windows in a fixed random order. It clears `table.queryable` where a window is in no stratum."""

    def __init__(
        self, model: Model, study: Study, table: WindowTable, answers_path: Path, seed: int, precision: float
    ) -> None:
        self._model, self._seed, self._precision = model, seed, precision
        self._ethogram, self._hop_s = build_audit_ethogram(model), get_hop_s(model)
        assert study.path
        self._model_path = (
            format_relative_path(model.path.absolute(), study.path.absolute()) if model.path else None
        )
        self._animals = list(dict.fromkeys(track.animal for track in table.tracks))
        self._shape = len(self._animals), len(model.classes) + 1
        self._covered_logs: dict[str, list[CoveredLog]] = {animal: [] for animal in self._animals}
        self._cells, random_keys = np.zeros(len(table), np.int64), np.zeros(len(table))
        indices = [index for index in range(len(table.tracks)) if len(table.get_track_rows(index))]
        summaries = load_summaries(model, [table.tracks[index] for index in indices], answers_path)
        for index, summary in zip(indices, summaries, strict=True):
            track, rows = table.tracks[index], table.get_track_rows(index)
            runs = np.column_stack([summary.run_intervals_s, summary.run_classes])
            starts_s, ends_s = table.start_s[rows], table.end_s[rows]
            strata = find_strata(model, LabelIntervals.from_runs(runs), starts_s)
            table.queryable[rows] &= strata != NO_STRATUM
            if table.epoch[rows].any():
                table.queryable[rows] &= ~find_repeated_times(track, starts_s, ends_s - table.tolerance_s)
            self._cells[rows] = self._animals.index(track.animal) * self._shape[1] + strata.clip(0)
            salt = self._make_salt(track.animal, track.wearer.path.name)
            random_keys[rows] = _hash_windows(starts_s, self._hop_s, salt)
            windows_s = np.column_stack([starts_s, ends_s])[table.queryable[rows]]
            if len(windows_s):
                intervals_s = merge_intervals(windows_s, self._hop_s / 2)
                predicted_s = compute_stratum_s(len(model.classes), summary.to_label_intervals(), intervals_s)
                log = format_relative_path(track.wearer.path, study.path)
                covered = CoveredLog(
                    log, track.animal, intervals_s.tolist(), predicted_s.sum(axis=0).tolist()
                )
                self._covered_logs[track.animal].append(covered)
        rows = np.flatnonzero(table.queryable)
        offsets = [
            np.random.default_rng(self._make_salt(name)).random(self._shape[1]) for name in self._animals
        ]
        self._order = rows[order_windows(self._cells[rows], random_keys[rows], np.array(offsets))]
        self._positions = np.full(len(table), _NO_POSITION, np.int32)
        self._positions[self._order] = np.arange(len(rows))
        cell_sizes = np.bincount(self._cells[rows], minlength=math.prod(self._shape))
        self._total_s = cell_sizes.reshape(self._shape).astype(float) * self._hop_s
        self._progress: tuple[int, AuditProgress, str] | None = None

    def make_plan(self, snapshot: LabelSnapshot, count: int) -> QueryPlan:
        return QueryPlan(self._find_first_open_rows(snapshot.open, count).tolist(), is_exhaustive=True)

    def find_next_row(self, state: LabelState) -> int | None:
        rows = self._find_first_open_rows(state.open, 1)
        return int(rows[0]) if len(rows) else None

    def save_coverage(self, state: LabelState) -> None:
        """Store what the audit covers, for each animal whose answers are a random sample of that."""
        log = state.log
        changed = {
            name: logs for name, logs in self._covered_logs.items() if log.covered_logs.get(name) != logs
        }
        if changed:
            for index in np.unique(self._cells[self._find_overdue_rows(state)] // self._shape[1]):
                changed.pop(self._animals[index], None)
        model_path = self._model_path or (log.audit_setup.model if log.audit_setup else None)
        if changed or not log.audit_setup or log.audit_setup.model != model_path:
            state.save_audit_setup(AuditSetup(model_path, self._seed, changed))

    def get_progress(self, state: LabelState) -> tuple[AuditProgress, str]:
        """Return the precision so far, and advice."""
        if self._progress is None or self._progress[0] != state.revision:
            self._progress = state.revision, *self._compute_progress(state)
        return self._progress[1:]

    def _make_salt(self, *names: str) -> int:
        return zlib.crc32(casefold_name("|".join([str(self._seed), *names])).encode())

    def _find_first_open_rows(self, is_open: NDArray[np.bool_], count: int) -> Ints:
        """Search only the prefix of the order that must contain them, which is short in a large study."""
        closed_count = len(self._order) - np.count_nonzero(is_open)
        rows = self._order[: closed_count + count]
        return np.asarray(rows[is_open[rows]][:count])

    def _find_overdue_rows(self, state: LabelState) -> Ints:
        """Return the unasked windows that precede an answered one of their cell, as after adding a log."""
        answered_rows = np.concatenate([np.empty(0, np.int64), *state.rows_by_id.values()])
        last_positions = np.full(math.prod(self._shape), _NO_POSITION)
        np.maximum.at(last_positions, self._cells[answered_rows], self._positions[answered_rows])
        rows = self._order[: last_positions.max() + 1]
        rows = rows[state.open[rows] & (self._positions[rows] < last_positions[self._cells[rows]])]
        exported = chain.from_iterable(state.log.exported_windows) if len(rows) else ()
        return np.setdiff1d(rows, np.concatenate([np.empty(0, np.int64), *map(state.find_rows, exported)]))

    def _build_sample(self, state: LabelState) -> AuditSample:
        cell_count, label_count = math.prod(self._shape), self._shape[1]
        counts, skip_counts = np.zeros((cell_count, label_count)), np.zeros(cell_count)
        rows_by_label: defaultdict[str | None, list[Ints]] = defaultdict(list)
        for answer_id, answer in state.log.answers.items():
            rows_by_label[answer.label].append(state.rows_by_id[answer_id])
        rows_by_label[None] += map(state.find_rows, list_blank_windows(state.log))
        for label, row_arrays in rows_by_label.items():
            rows = [row for array in row_arrays for row in array[self._positions[array] != _NO_POSITION][:1]]
            cell_counts = np.bincount(self._cells[rows], minlength=cell_count)
            if label:
                counts[:, get_label_index(self._ethogram, label)] += cell_counts
            else:
                skip_counts += cell_counts
        total_s, counts_by_cell = self._total_s, counts.reshape(*self._shape, label_count)
        return AuditSample(total_s, total_s, counts_by_cell, skip_counts.reshape(self._shape), self._hop_s)

    def _compute_progress(self, state: LabelState) -> tuple[AuditProgress, str]:
        sample, open_count = self._build_sample(state), int(np.count_nonzero(state.open))
        answer_count = int(sample.answer_counts.sum())
        required_count = max(MIN_ANSWER_COUNT - answer_count, len(self._find_overdue_rows(state)))
        if required_count > 0:
            advice = f"The intervals need at least {format_count(required_count, 'more answer')}."
            return AuditProgress(
                precision=self._precision, half_width=None, answers_needed=required_count, budget={}
            ), advice

        estimator = AuditEstimator(sample)
        half_width, needed_count = estimator.compute_half_width(), 0
        fractions = np.vstack(estimator.estimate_herd(sample.total_s)).T / sample.total_s.sum()
        budget = {
            name: dict(zip(("value", "low", "high"), row.round(4).tolist(), strict=True))
            for name, row in zip(self._model.classes, fractions[:-1], strict=True)
        }
        advice = f"The least precise class is known to ±{half_width:.1%} of the time."
        if half_width > self._precision and open_count:
            low, high = 1.0, 1 + open_count / answer_count
            for _ in range(_BISECTION_STEP_COUNT):
                factor = math.sqrt(low * high)
                is_precise = estimator.compute_half_width(factor) <= self._precision
                low, high = (low, factor) if is_precise else (factor, high)
            needed_count = min(math.ceil(answer_count * (high - 1)), open_count)
            advice += f" For ±{self._precision:.1%}, give about {format_count(needed_count, 'more answer')}."
        progress = AuditProgress(
            precision=self._precision, half_width=half_width, answers_needed=needed_count, budget=budget
        )
        return progress, advice
