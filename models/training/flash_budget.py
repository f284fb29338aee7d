"""Selects, by cross-validation, the most accurate tree model that fits a flash budget."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ethotag.edge.features.definition import FeatureSet
from ethotag.edge.signals.samples import Ints
from ethotag.host.jobs.executor import run_in_order
from ethotag.host.jobs.progress import start_task
from ethotag.models.classifiers.base import FittedTrees
from ethotag.models.classifiers.trainer import estimate_fit_cpu_s
from ethotag.models.data.dataset import Dataset
from ethotag.models.data.feature_matrix import FeatureMatrix
from ethotag.models.data.provenance import FlashSummary
from ethotag.models.data.splits import Split
from ethotag.models.evaluation.cross_validation import combine_fold_predictions
from ethotag.models.evaluation.deployment import WindowPredictions, predict_test_rows
from ethotag.models.evaluation.evaluation import Evaluation
from ethotag.models.evaluation.metrics import MAIN_METRICS, Scores
from ethotag.models.recipe import Recipe
from ethotag.models.training.flash_candidates import FlashAllocation, FlashCandidateBuilder

# The approximate time to prune and score one candidate, for the decision to start worker processes.
_CANDIDATE_CPU_S = 0.2


class FlashBudgetResult(NamedTuple):
    fitted: FittedTrees
    validation: Evaluation | None
    summary: FlashSummary


class _FoldPredictions(NamedTuple):
    unlimited: WindowPredictions
    by_candidate: list[WindowPredictions]


def _predict_fold(
    builder: FlashCandidateBuilder,
    matrix: FeatureMatrix,
    allocations: Sequence[FlashAllocation],
    fold: tuple[Ints, Ints],
) -> _FoldPredictions:
    """Predict one fold's test rows. Without `allocations`, the unlimited model is the only candidate."""
    train_matrix = matrix[fold[0]]
    unlimited = builder.fit_trees(train_matrix)
    unlimited_predictions = predict_test_rows(unlimited, matrix, fold)
    candidates = builder.iter_candidates(unlimited, train_matrix, allocations) if allocations else ()
    by_candidate = [predict_test_rows(candidate, matrix, fold) for candidate in candidates]
    return _FoldPredictions(unlimited_predictions, by_candidate or [unlimited_predictions])


def _select_best_candidate(dataset: Dataset, rows: Ints, labels: Sequence[Ints] | Ints) -> int:
    """Return the index of the best macro-F1, given each candidate's `labels` for `rows`."""
    truth = dataset.labels[rows]
    return int(np.argmax([Scores.from_labels(dataset.classes, truth, row).macro_f1 for row in labels]))


def _compare_candidates(
    dataset: Dataset, recipe: Recipe, split: Split, results: Sequence[_FoldPredictions]
) -> tuple[int, Evaluation]:
    """Return the best candidate's index, and an evaluation without selection bias.

    In that evaluation, each fold has the predictions of the best candidate on the other folds.
    """
    evaluations = [
        combine_fold_predictions(dataset, recipe, split, parts)
        for parts in zip(*(result.by_candidate for result in results), strict=True)
    ]
    rows, labels = evaluations[0].rows, np.array([evaluation.predicted for evaluation in evaluations])
    selected = []
    for result, test_rows in zip(results, split.test_rows_by_fold, strict=True):
        is_used = ~np.isin(rows, test_rows) | (len(results) == 1)
        selected.append(
            result.by_candidate[_select_best_candidate(dataset, rows[is_used], labels[:, is_used])]
        )
    return _select_best_candidate(dataset, rows, labels), combine_fold_predictions(
        dataset, recipe, split, selected
    )


def fit_within_flash_budget(
    max_bytes: int,
    feature_set: FeatureSet,
    dataset: Dataset,
    matrix: FeatureMatrix,
    recipe: Recipe,
    split: Split | None,
    validate: bool,
    workers: int | None = None,
) -> FlashBudgetResult:
    """Fit the best model within `max_bytes`.

    Candidates are compared on `split` even without `validate`, or on the training windows if it is None.
    """
    builder = FlashCandidateBuilder(feature_set, dataset.classes, recipe, max_bytes)
    with start_task("Training", None):
        unlimited = builder.fit_trees(matrix)
    unlimited_bytes = builder.estimate_total_bytes(unlimited)
    feasible = builder.find_feasible_candidates(unlimited, matrix) if unlimited_bytes > max_bytes else {}
    candidates = list(feasible.values()) or [unlimited]

    validation, unlimited_scores = None, None
    if split is None or not (validate or feasible):
        labels = np.array(
            [fitted.run_graph(matrix.values[:, fitted.columns]).labels for fitted in candidates]
        )
        best = _select_best_candidate(dataset, np.arange(len(dataset)), labels)
    else:
        folds = list(split.iter_folds(dataset))
        fit_count = 1 + len({allocation.feature_fraction for allocation in feasible})
        fold_cpu_s = fit_count * estimate_fit_cpu_s(matrix, recipe) + len(feasible) * _CANDIDATE_CPU_S
        outcomes = run_in_order(
            partial(_predict_fold, builder, matrix, list(feasible)),
            folds,
            workers=workers,
            title="Validating",
            estimated_cpu_s=len(folds) * fold_cpu_s,
        )
        results = [outcome.result() for outcome in outcomes]
        best, validation = _compare_candidates(dataset, recipe, split, results)
        scores = combine_fold_predictions(
            dataset, recipe, split, [result.unlimited for result in results]
        ).scores
        unlimited_scores = {name: getattr(scores, name) for name in MAIN_METRICS}
    summary = FlashSummary(
        max_bytes=max_bytes,
        bound_bytes=int(builder.estimate_total_bytes(candidates[best])),
        unlimited_bound_bytes=int(unlimited_bytes),
        unlimited_scores=unlimited_scores,
    )
    return FlashBudgetResult(candidates[best], validation, summary)
