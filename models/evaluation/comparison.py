"""The cattle paper's experiment: each classifier, ethogram and placement, on random and by-animal splits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice, product
from typing import Any, Unpack

import msgspec
import numpy as np

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.features.definition import FeatureSet
from ethotag.edge.signals.samples import Floats, Ints
from ethotag.host.jobs.diagnostics import emit_warning
from ethotag.host.jobs.executor import run_in_order
from ethotag.host.output.directory import ResultDirectory
from ethotag.host.output.paths import OutputPath
from ethotag.host.study.load import InputPaths, load_study
from ethotag.host.study.study import Study
from ethotag.models.classifiers.trainer import ClassifierTrainer, estimate_fit_cpu_s
from ethotag.models.data.dataset import Dataset, load_dataset
from ethotag.models.data.feature_matrix import FeatureMatrix, compute_feature_matrix
from ethotag.models.data.splits import make_split
from ethotag.models.evaluation.comparison_output import FILE_NAMES, write_comparison
from ethotag.models.evaluation.cross_validation import combine_fold_predictions
from ethotag.models.evaluation.deployment import WindowPredictions, predict_test_rows
from ethotag.models.evaluation.evaluation import Evaluation
from ethotag.models.evaluation.summary import CaseSummary, ComparisonSummary, RunSummary
from ethotag.models.recipe import Recipe, TrainingKeywords
from ethotag.models.registry import CATTLE_CLASSIFIERS

_PLOTTED_FEATURE_COUNT = 6
_PERCENTILES = (5, 25, 50, 75, 95)


@dataclass(frozen=True)
class ClassifierRun:
    """The results of one classifier. `features` and `parameters` are those tuned on the random split."""

    random: Evaluation
    unseen: Evaluation
    """By animal; by day or time if there is only one animal."""
    features: list[str] | None
    """None if it uses all the features."""
    parameters: dict[str, Any]

    def summarize_run(self) -> RunSummary:
        return RunSummary(
            classifier=self.random.classifier,
            features=self.features,
            parameters=self.parameters,
            random=self.random.summarize(),
            unseen=self.unseen.summarize(),
        )

    def as_dict(self) -> dict[str, Any]:
        return dict(msgspec.to_builtins(self.summarize_run()))


@dataclass(frozen=True)
class ComparisonCase:
    """The results for one ethogram at one placement."""

    ethogram: str
    placement: str | None
    runs: list[ClassifierRun]
    ranking: dict[str, float]
    """Each feature's Gini importance on the training rows of the random split, highest first."""
    distributions: dict[str, dict[str, list[float]]]
    """Percentiles 5, 25, 50, 75 and 95 in physical units, by top feature and class."""

    def summarize_case(self) -> CaseSummary:
        field_values: dict[str, Any] = vars(self) | {"runs": [run.summarize_run() for run in self.runs]}
        return CaseSummary(**field_values)

    def as_dict(self) -> dict[str, Any]:
        return dict(msgspec.to_builtins(self.summarize_case()))


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`.

    Attributes:
        cases: One entry for each ethogram at each placement, with a run for each classifier.
    """

    cases: list[ComparisonCase]

    def summarize(self) -> ComparisonSummary:
        """Compute every reported figure.

        Returns:
            The metrics of each case and classifier.
        """
        evaluation = self.cases[0].runs[0].random
        return ComparisonSummary(
            window_s=float(evaluation.data.spec.window_s),
            feature_set=evaluation.features,
            cases=[case.summarize_case() for case in self.cases],
        )

    def as_dict(self) -> dict[str, Any]:
        """Convert the result of `summarize` for JSON.

        Returns:
            The mapping that ``compare --json`` prints.
        """
        return dict(msgspec.to_builtins(self.summarize()))


@dataclass(frozen=True)
class _FoldJob:
    matrix: FeatureMatrix
    recipes: Sequence[Recipe]
    train_rows: Ints
    test_rows: Ints
    ranks_features: bool


@dataclass(frozen=True)
class _FoldResult:
    """Each list has an entry for each recipe."""

    predictions: list[WindowPredictions]
    estimator_columns: list[Ints | None]
    parameters: list[dict[str, Any]]
    importances: Floats | None


def _run_fold(job: _FoldJob) -> _FoldResult:
    """Fit every recipe with one trainer, so that the ranking forest is fitted once."""
    trainer = ClassifierTrainer(job.matrix[job.train_rows], job.recipes[0].seed)
    classifiers = [trainer.fit(recipe) for recipe in job.recipes]
    return _FoldResult(
        [predict_test_rows(fitted, job.matrix, (job.train_rows, job.test_rows)) for fitted in classifiers],
        [fitted.source.columns if fitted.source else None for fitted in classifiers],
        [fitted.tuned_parameters for fitted in classifiers],
        trainer.gini_importances if job.ranks_features else None,
    )


class _CasePlan:
    """The fold jobs of one case. The random split's single fold comes first."""

    def __init__(self, study: Study, recipes: Sequence[Recipe]) -> None:
        self._study, self._recipes = study, recipes
        # The recipes share one matrix, which is augmented if any of them needs that.
        matrix_recipe = max(recipes, key=lambda recipe: recipe.classifier_kind.uses_augmentation)
        self.dataset = load_dataset(study, matrix_recipe)
        self._random_split = make_split(self.dataset, "random", recipes[0].seed)
        self._unseen_split = make_split(self.dataset)
        splits = self._random_split, self._unseen_split
        self._feature_set, matrix = compute_feature_matrix(self.dataset, matrix_recipe, splits)
        self.jobs = [
            _FoldJob(matrix, recipes, train_rows, test_rows, ranks_features=split is self._random_split)
            for split in splits
            for train_rows, test_rows in split.iter_folds(self.dataset)
        ]

    def build_case(self, results: Sequence[_FoldResult]) -> ComparisonCase:
        """Combine `results`, which are in the order of `jobs`."""
        random_result, *unseen_results = results
        feature_names = self._feature_set.names
        runs = []
        for index, recipe in enumerate(self._recipes):
            columns = random_result.estimator_columns[index]
            selected_names = None
            if columns is not None and len(columns) < len(feature_names):
                selected_names = [feature_names[column] for column in columns]
            unseen_predictions = [result.predictions[index] for result in unseen_results]
            runs.append(
                ClassifierRun(
                    combine_fold_predictions(
                        self.dataset, recipe, self._random_split, [random_result.predictions[index]]
                    ),
                    combine_fold_predictions(self.dataset, recipe, self._unseen_split, unseen_predictions),
                    selected_names,
                    random_result.parameters[index],
                )
            )
        assert random_result.importances is not None
        ranked_columns = np.argsort(-random_result.importances, kind="stable").tolist()
        top_features = self._feature_set.select(ranked_columns[:_PLOTTED_FEATURE_COUNT])
        return ComparisonCase(
            self._study.ethogram(self._recipes[0].ethogram).name,
            self._study.tracks[0].placement,
            runs,
            {feature_names[column]: float(random_result.importances[column]) for column in ranked_columns},
            _compute_distributions(self.dataset, top_features),
        )


def _compute_distributions(dataset: Dataset, feature_set: FeatureSet) -> dict[str, dict[str, list[float]]]:
    """Return `_PERCENTILES` of each feature in each class, in physical units."""
    values_by_feature = feature_set.compute_physical_values(dataset.windows.samples).T
    return {
        feature_name: {
            class_name: np.percentile(values[dataset.labels == label], _PERCENTILES).tolist()
            for label, class_name in enumerate(dataset.classes)
        }
        for feature_name, values in zip(feature_set.names, values_by_feature, strict=True)
    }


def _plan_cases(study: Study, base_recipe: Recipe, classifiers: Sequence[Any]) -> list[_CasePlan]:
    """Plan each case with the first case's window length. Skip, with a warning, a case that lacks data."""
    recipes = [
        replace(base_recipe, classifier=classifier, tune=classifier in CATTLE_CLASSIFIERS)
        for classifier in classifiers
    ]
    ethograms = (
        [base_recipe.ethogram] if base_recipe.ethogram or not study.ethograms else list(study.ethograms)
    )
    placements = dict.fromkeys(track.placement for track in study.tracks)
    window_s = base_recipe.window_s
    plans, error_by_case = [], {}
    for placement, ethogram in product(placements, ethograms):
        case_study = replace(study, tracks=[track for track in study.tracks if track.placement == placement])
        case_recipes = [replace(recipe, ethogram=ethogram, window_s=window_s) for recipe in recipes]
        try:
            plans.append(_CasePlan(case_study, case_recipes))
        except EthotagError as error:
            error_by_case[" at ".join(filter(None, (ethogram, placement)))] = error
        else:
            window_s = window_s or plans[-1].dataset.spec.window_s
    if not plans:
        raise next(iter(error_by_case.values()))
    for case_name, case_error in error_by_case.items():
        emit_warning("comparison_case_skipped", f"Skipped {case_name}: {case_error}")
    return plans


def compare(
    sources: InputPaths,
    output: OutputPath | None = None,
    *,
    classifiers: Sequence[Any] = (),
    workers: int | None = None,
    **options: Unpack[TrainingKeywords],
) -> Comparison:
    """Compare classifiers on every ethogram and placement, by the cattle paper's protocol.

    Args:
        sources: A study file, or labelled logs.
        output: A directory to write an HTML page and CSV tables to.
        classifiers: Names or scikit-learn classifiers. By default the paper's four.
        workers: The number of worker processes. By default it depends on the estimated work.
        **options: As for `train`, without ``classifier`` and ``tune``. ``features`` defaults to ``cattle``,
            and ``ethogram`` or ``placement`` restricts the comparison to one.

    Returns:
        The results of each case. A case with too little data is skipped, with a warning.

    Raises:
        EthotagError: An option or input is invalid, no case has enough data, or `output` holds other files.
    """
    recipe, study_settings = Recipe.split_keywords(
        {**options, "features": options.get("features") or "cattle"}
    )
    if recipe.classifier != Recipe.classifier or recipe.tune:
        raise EthotagError(
            "compare does not take `classifier` or `tune`, because it tunes a list of classifiers",
            "Set `classifiers`",
            code=ErrorCode.CONFLICTING_ARGUMENTS,
        )
    study = load_study(sources, **study_settings)
    directory = None if output is None else ResultDirectory(output, "compare", FILE_NAMES, study.files)
    plans = _plan_cases(study, recipe, classifiers or CATTLE_CLASSIFIERS)
    jobs = [job for plan in plans for job in plan.jobs]
    cpu_s = sum(estimate_fit_cpu_s(job.matrix, job_recipe) for job in jobs for job_recipe in job.recipes)
    outcomes = run_in_order(_run_fold, jobs, workers=workers, title="Comparing", estimated_cpu_s=cpu_s)
    results = iter([outcome.result() for outcome in outcomes])
    comparison = Comparison([plan.build_case(list(islice(results, len(plan.jobs)))) for plan in plans])
    if directory:
        with directory.replace_files() as staging_directory:
            write_comparison(staging_directory, comparison.summarize(), study.files)
    return comparison
