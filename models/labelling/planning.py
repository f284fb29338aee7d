"""Retrains the classifier, and selects the next windows to label."""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.features.definition import FeatureSet
from ethotag.edge.signals.samples import Ints
from ethotag.models.active import stopping
from ethotag.models.active.default_strategy import select_by_default_strategy
from ethotag.models.active.learners import fit_learner
from ethotag.models.active.pool import LabelledSet, Pool, QueryState
from ethotag.models.labelling.windows import WindowTable
from ethotag.models.registry import KERNEL_RIDGE

# A larger pool is resampled for each plan, so planning time does not grow with the study.
_SAMPLE_WINDOWS = 8000
_SEGMENT_RADIUS = 4
_ANNOTATED_PER_CLASS = 300
_SKIP_RADIUS = 3


@dataclass(frozen=True)
class LabelSnapshot:
    """An immutable copy of a session's answers."""

    class_count: int
    rows: Ints
    """The answered windows, oldest first."""
    labels: Ints
    skipped: Ints
    open: NDArray[np.bool_]
    """For each window, whether it can still be queried."""
    answer_ids: list[str]
    """The answer that labels each of `rows`. A bout labels several."""


@dataclass(frozen=True)
class QueryPlan:
    rows: list[int] = field(default_factory=list)
    """In descending order of priority."""
    suggestions: dict[int, int] = field(default_factory=dict)
    """The predicted class of each window that was considered."""
    agreement: float | None = None
    is_exhaustive: bool = False
    """If True, no window outside `rows` is queried. Otherwise random windows follow until the next plan."""


class WindowSource(Protocol):
    """Selects the windows to query. It is called again after every change, from a background thread."""

    def make_plan(self, snapshot: LabelSnapshot, count: int) -> QueryPlan: ...


class QueryPlanner:
    def __init__(self, table: WindowTable, features: FeatureSet, seed: int) -> None:
        self._table, self._features, self._rng = table, features, np.random.default_rng(seed)
        self._rows = np.sort(self._rng.permutation(len(table))[:_SAMPLE_WINDOWS])
        self._pool = Pool(self._compute_features(self._rows), table.get_spans(self._rows), seed)
        by_class = (np.flatnonzero(table.annotated == index) for index in range(table.annotated.max() + 1))
        kept = [self._rng.permutation(rows)[:_ANNOTATED_PER_CLASS] for rows in by_class]
        self._annotated = np.concatenate([np.empty(0, np.int64), *kept])

    def make_plan(self, snapshot: LabelSnapshot, count: int) -> QueryPlan:
        """Fit to `snapshot` and a sample of the study's annotations, and select `count` windows."""
        table, annotated = self._table, self.get_annotated_rows(snapshot)
        rows, pool = self._sample_working_set(snapshot, annotated, count)
        labelled, earlier_predicted = LabelledSet(pool, snapshot.class_count), None
        labelled.add(rows.searchsorted(annotated), table.annotated[annotated])
        recent_ids = list(dict.fromkeys(snapshot.answer_ids))[-stopping.LOOK_BACK_LABELS :]
        recent_start = snapshot.answer_ids.index(recent_ids[0]) if recent_ids else 0
        labelled.add(rows.searchsorted(snapshot.rows[:recent_start]), snapshot.labels[:recent_start])
        if len(labelled) and len(recent_ids) == stopping.LOOK_BACK_LABELS:
            earlier_predicted = fit_learner(KERNEL_RIDGE, labelled)(pool).argmax(axis=1)
        labelled.add(rows.searchsorted(snapshot.rows[recent_start:]), snapshot.labels[recent_start:])
        probabilities = (
            fit_learner(KERNEL_RIDGE, labelled)(pool) if len(labelled) else np.zeros((len(pool), 0))
        )

        # Avoid the neighbours of skipped windows, where the animal is probably hidden too.
        candidates = np.flatnonzero(snapshot.open[rows])
        visible_candidates = candidates[
            ~np.isin(rows[candidates], table.find_neighbours(snapshot.skipped, _SKIP_RADIUS))
        ]
        state = QueryState(
            labelled,
            visible_candidates if len(visible_candidates) >= count else candidates,
            probabilities,
            None,
            self._rng,
        )
        selected_rows = rows[select_by_default_strategy(state, count)].tolist() if len(candidates) else []
        if not len(labelled):
            return QueryPlan(selected_rows)
        predicted = probabilities.argmax(axis=1)
        agreement = (
            None if earlier_predicted is None else stopping.compute_agreement(earlier_predicted, predicted)
        )
        return QueryPlan(selected_rows, dict(zip(rows.tolist(), predicted.tolist(), strict=True)), agreement)

    def get_annotated_rows(self, snapshot: LabelSnapshot) -> Ints:
        """Return the sample of annotated windows to train on. An answer overrides an annotation."""
        return np.setdiff1d(self._annotated, snapshot.rows)

    def make_pool(self, rows: Ints) -> Pool:
        return Pool(self._compute_features(rows), self._table.get_spans(rows), kernel_source=self._pool)

    def _compute_features(self, rows: Ints) -> NDArray[np.int32]:
        """A plan uses few of a large study's windows, so their features are computed on demand."""
        return self._features.compute(self._table.samples[rows], threads=False).astype(np.int32)

    def _sample_working_set(self, snapshot: LabelSnapshot, annotated: Ints, count: int) -> tuple[Ints, Pool]:
        """Return the rows to plan with, and their pool. Temporal smoothing needs contiguous segments."""
        table = self._table
        if len(self._rows) == len(table):
            return self._rows, self._pool
        segment_count = max(_SAMPLE_WINDOWS // (2 * _SEGMENT_RADIUS + 1), count)
        open_rows = np.flatnonzero(snapshot.open)
        centres = self._rng.choice(open_rows, min(segment_count, len(open_rows)), replace=False)
        rarest = snapshot.rows[
            np.argsort(np.bincount(snapshot.labels)[snapshot.labels])[: segment_count // 4]
        ]
        sampled = table.find_neighbours(np.concatenate([centres, rarest]), _SEGMENT_RADIUS)
        rows = np.unique(np.concatenate([sampled, snapshot.rows, annotated]))
        return rows, self.make_pool(rows)
