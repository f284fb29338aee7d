"""Cross-validates a recipe, or scores a trained model."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Unpack

import numpy as np

from ethotag.edge.errors import ErrorCode, UsageError
from ethotag.edge.inference.model import Model, load_model
from ethotag.edge.model_format.postprocessing import UNKNOWN_LABEL
from ethotag.edge.signals.samples import Ints
from ethotag.host.jobs.diagnostics import emit_warning
from ethotag.host.jobs.executor import run_in_order
from ethotag.host.mounting.orient import resolve_axes
from ethotag.host.output.paths import OutputPath
from ethotag.host.study.load import InputPath, InputPaths, load_study
from ethotag.host.study.study import Study
from ethotag.host.study.windows import check_signals
from ethotag.models.classifiers.trainer import ClassifierTrainer, estimate_fit_cpu_s
from ethotag.models.data.class_mapping import find_training_animals, match_ethogram
from ethotag.models.data.dataset import Dataset, extract_labelled_windows, load_dataset, read_timelines
from ethotag.models.data.feature_matrix import FeatureMatrix, compute_feature_matrix
from ethotag.models.data.planned_sensor import (
    PlannedSensor,
    SensorKeywords,
    degrade_study,
    format_sensor,
    split_sensor_keywords,
)
from ethotag.models.data.provenance import Provenance
from ethotag.models.data.splits import Split, make_split
from ethotag.models.evaluation.deployment import WindowPredictions, predict_dataset, predict_test_rows
from ethotag.models.evaluation.evaluation import Evaluation, choose_scored_labels
from ethotag.models.evaluation.evaluation_output import EvaluationWriter
from ethotag.models.evaluation.sensor_cost import WindowLabels, compare_window_labels, degrade_study_for_model
from ethotag.models.recipe import Recipe, TrainingKeywords

_MAX_LISTED_ANIMALS = 8


class EvaluationKeywords(TrainingKeywords, SensorKeywords, total=False):
    """The fields of `Recipe` and `PlannedSensor`, and the settings of `load_study`."""


def combine_fold_predictions(
    dataset: Dataset, recipe: Recipe, split: Split, fold_predictions: Sequence[WindowPredictions]
) -> Evaluation:
    """Combine the predictions of each fold of `split` into one evaluation."""
    predictions = WindowPredictions.concatenate_parts(fold_predictions)
    predicted, scoring = choose_scored_labels(
        dataset, predictions, recipe.classifier_kind.uses_postprocessing
    )
    return Evaluation(
        data=dataset,
        classifier=recipe.classifier_name,
        features=recipe.features_name,
        split=split.name,
        description=split.description,
        rows=np.concatenate(split.test_rows_by_fold),
        predicted=predicted,
        scoring=scoring,
        window_predictions=predictions,
    )


def _predict_fold(matrix: FeatureMatrix, recipe: Recipe, fold: tuple[Ints, Ints]) -> WindowPredictions:
    fitted = ClassifierTrainer(matrix[fold[0]], recipe.seed).fit(recipe)
    return predict_test_rows(fitted, matrix, fold)


def cross_validate(
    dataset: Dataset, matrix: FeatureMatrix, recipe: Recipe, split: Split, workers: int | None = None
) -> Evaluation:
    """Train on each fold's training rows, and predict its test rows with the exported classifier."""
    folds = list(split.iter_folds(dataset))
    outcomes = run_in_order(
        partial(_predict_fold, matrix, recipe),
        folds,
        workers=workers,
        title="Validating",
        estimated_cpu_s=len(folds) * estimate_fit_cpu_s(matrix, recipe),
    )
    return combine_fold_predictions(dataset, recipe, split, [outcome.result() for outcome in outcomes])


def _score_model(model: Model, study: Study, ethogram: str | None) -> Evaluation:
    """Score a trained model on all the labelled windows of `study`, whose axes are resolved."""
    timelines = read_timelines(study, match_ethogram(model, study, ethogram))
    decoder, detachment = model.postprocessor.parameters.decoder, model.postprocessor.parameters.detachment
    decoder_history = decoder.history_windows if decoder else 1
    dataset = extract_labelled_windows(
        study, model.spec, model.classes, timelines, decoder_history, detachment
    )
    description = "a finished model on all the labelled windows"
    training_animals = find_training_animals(model, study)
    if training_animals:
        description += (
            f"; it was trained on {len(training_animals)} of these animals, so a new animal will score lower"
        )
        names = ", ".join(training_animals[:_MAX_LISTED_ANIMALS])
        emit_warning(
            "scored_on_training_animals", f"The model was trained on {names}, so these scores are optimistic."
        )
    predictions = predict_dataset(model, dataset)
    predicted, scoring = choose_scored_labels(dataset, predictions, decoder is not None)
    return Evaluation(
        data=dataset,
        classifier=model.metadata.classifier,
        features=Provenance.from_model(model).feature_set,
        split="none",
        description=description,
        rows=np.arange(len(dataset)),
        predicted=predicted,
        scoring=scoring,
        window_predictions=predictions,
    )


def _cross_validate_study(study: Study, recipe: Recipe, split: str | None, workers: int | None) -> Evaluation:
    dataset = load_dataset(study, recipe)
    resolved_split = make_split(dataset, split, recipe.seed)
    _, matrix = compute_feature_matrix(dataset, recipe, [resolved_split])
    return cross_validate(dataset, matrix, recipe, resolved_split, workers)


def _get_window_labels(evaluation: Evaluation) -> WindowLabels:
    data, rows = evaluation.data, evaluation.rows
    times = (data.windows.epoch[rows], data.windows.start_s[rows], data.windows.end_s[rows])
    names = np.array([*data.classes, UNKNOWN_LABEL])[evaluation.predicted]
    return WindowLabels(data.track[rows], *times, names, evaluation.scores)


def _add_sensor_cost(degraded: Evaluation, original: Evaluation, sensor: PlannedSensor) -> Evaluation:
    return replace(
        degraded,
        description=f"{degraded.description}, degraded to {format_sensor(sensor)}",
        sensor_cost=compare_window_labels(_get_window_labels(original), _get_window_labels(degraded)),
    )


def evaluate(
    sources: InputPaths,
    output: OutputPath | None = None,
    *,
    model: Model | InputPath | None = None,
    split: str | None = None,
    workers: int | None = None,
    **options: Unpack[EvaluationKeywords],
) -> Evaluation:
    """Cross-validate a recipe, or score a trained model.

    Args:
        sources: A study file, or labelled logs.
        output: An HTML file for the page, or a directory for the page, CSV tables and the predictions.
        model: A trained model to score on all the labelled windows. Nothing is trained.
        split: ``animal``, ``day``, ``time`` or ``random``. By default the first that the data allows.
        workers: The number of worker processes. By default it depends on the estimated work.
        **options: The fields of `Recipe` and `PlannedSensor`, and the settings of `load_study`. With a
            planned sensor, the result is for the degraded recordings, and has a `sensor_cost`.

    Returns:
        The predictions and their scores.

    Raises:
        EthotagError: An input cannot be read, there is too little data for `split`, `output` is not a valid
            target, or `model` is combined with `split` or a training option.
    """
    sensor, training_options = split_sensor_keywords(options)
    recipe, study_settings = Recipe.split_keywords(training_options)
    if model is not None and (split or recipe != Recipe(ethogram=recipe.ethogram)):
        raise UsageError(
            "`model` is scored without training",
            "Omit `split` and the training options, or omit `model`",
            code=ErrorCode.CONFLICTING_ARGUMENTS,
        )
    study = load_study(sources, **study_settings)
    writer = None if output is None else EvaluationWriter(output, study.files)
    if model is None:
        degraded_study = degrade_study(study, sensor) if sensor else None
        evaluate_study = partial(_cross_validate_study, recipe=recipe, split=split, workers=workers)
    else:
        model = load_model(model)
        check_signals(study, model.spec)
        study = resolve_axes(model, study)
        degraded_study = degrade_study_for_model(model, study, sensor) if sensor else None
        evaluate_study = partial(_score_model, model, ethogram=recipe.ethogram)
    evaluation = evaluate_study(degraded_study or study)
    if sensor:
        evaluation = _add_sensor_cost(evaluation, evaluate_study(study), sensor)
    if writer:
        writer.write_evaluation(evaluation)
    return evaluation
