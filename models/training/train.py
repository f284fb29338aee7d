"""Trains a model from a study."""

import hashlib
from importlib.metadata import version
from pathlib import Path
from typing import Unpack

import msgspec
import numpy as np

from ethotag.edge.inference.model import Model
from ethotag.host.jobs.diagnostics import emit_warning
from ethotag.host.jobs.progress import start_task
from ethotag.host.output.paths import OutputPath, check_replaceable, write_result
from ethotag.host.study.load import InputPaths, load_study
from ethotag.host.study.study import Study
from ethotag.models.classifiers.base import FittedClassifier
from ethotag.models.classifiers.trainer import ClassifierTrainer
from ethotag.models.data.dataset import Dataset, load_dataset
from ethotag.models.data.feature_matrix import compute_feature_matrix
from ethotag.models.data.provenance import FlashSummary, Provenance, TrainingEthogram
from ethotag.models.data.splits import Split, TooFewWindowsError, make_split
from ethotag.models.evaluation.cross_validation import cross_validate
from ethotag.models.onnx_export.model_builder import build_model
from ethotag.models.recipe import Recipe, TrainingKeywords
from ethotag.models.training.mounting import fit_mounting


def train(
    sources: InputPaths,
    output: OutputPath | None = None,
    *,
    validate: bool = True,
    max_flash_bytes: int | None = None,
    workers: int | None = None,
    **options: Unpack[TrainingKeywords],
) -> Model:
    """Train a model on every labelled window.

    Args:
        sources: A study file, or labelled logs.
        output: The ``.onnx`` file to write.
        validate: Cross-validate first, as `evaluate` does, and store the result in ``metadata.validation``.
        max_flash_bytes: Shrink a tree model until its exported C fits in this much flash.
        workers: The number of worker processes. By default it depends on the estimated work.
        **options: The fields of `Recipe` and the settings of `load_study`.

    Returns:
        The model, which has been verified against the trained classifier.

    Raises:
        EthotagError: An option or input is invalid, fewer than two classes have windows, no model fits
            `max_flash_bytes`, or the export differs from the trained classifier. Nothing is written.
    """
    recipe, study_settings = Recipe.split_keywords(options)
    study = load_study(sources, **study_settings)
    if output is not None:
        check_replaceable(output, study.files, "model")
    model = _fit_model(study, recipe, validate, max_flash_bytes, workers)
    if output is not None:
        with write_result(output, study.files, "model") as file:
            file.write(model.content)
        model.path = Path(output)
    return model


def _fit_model(
    study: Study, recipe: Recipe, validate: bool, max_flash_bytes: int | None, workers: int | None
) -> Model:
    """Fit the folds and the final model from one `recipe`, so that the validation applies to that model."""
    dataset = load_dataset(study, recipe)
    split = _find_usable_split(dataset) if validate or max_flash_bytes is not None else None
    feature_set, matrix = compute_feature_matrix(dataset, recipe, [split] if split else [])
    fitted: FittedClassifier
    flash = None
    if max_flash_bytes is None:
        evaluation = None if split is None else cross_validate(dataset, matrix, recipe, split, workers)
        with start_task("Training", None):
            fitted = ClassifierTrainer(matrix, recipe.seed).fit(recipe)
    else:
        from ethotag.models.training.flash_budget import fit_within_flash_budget

        fitted, evaluation, flash = fit_within_flash_budget(
            max_flash_bytes,
            feature_set,
            dataset,
            matrix,
            recipe,
            split,
            validate,
            workers,
        )
    provenance = msgspec.to_builtins(_build_provenance(study, dataset, recipe, fitted, flash))
    validation = None if evaluation is None else evaluation.as_dict()
    mounting = fit_mounting(dataset, recipe.seed)
    return build_model(
        feature_set, fitted, dataset.classes, dataset.windows.samples, provenance, validation, mounting
    )


def _find_usable_split(dataset: Dataset) -> Split | None:
    """Return the default split, or None with a warning if there are too few windows."""
    try:
        split = make_split(dataset)
        list(split.iter_folds(dataset))  # This raises if a fold has no training rows.
    except TooFewWindowsError:
        emit_warning(
            "validation_skipped",
            "There are too few windows to hold any out, so the model's accuracy is unknown.",
        )
        return None
    return split


def _build_provenance(
    study: Study, dataset: Dataset, recipe: Recipe, fitted: FittedClassifier, flash: FlashSummary | None
) -> Provenance:
    ethogram = study.ethogram(recipe.ethogram)
    digest = hashlib.sha256(np.ascontiguousarray(dataset.windows.samples, "<i2").data)
    digest.update(dataset.labels.astype("<i8").tobytes())
    return Provenance(
        study=study.path.name if study.path else None,
        animals=sorted(set(dataset.animals.tolist())),
        placements=sorted({track.placement for track in study.tracks if track.placement}),
        ethogram=TrainingEthogram(
            ethogram.name, {name: list(ethogram.labels[name]) for name in dataset.classes}
        ),
        windows_by_class=dict(zip(dataset.classes, np.bincount(dataset.labels).tolist(), strict=True)),
        data_sha256=digest.hexdigest(),
        feature_set=recipe.features_name,
        seed=recipe.seed,
        versions={name: version(name) for name in ("ethotag", "onnxruntime", "scikit-learn")},
        flash=flash or msgspec.UNSET,
        tuned_parameters=fitted.tuned_parameters if recipe.tune else None,
    )
