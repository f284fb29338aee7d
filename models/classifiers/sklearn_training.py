"""The fit function of every classifier kind that is backed by a scikit-learn estimator."""

from dataclasses import dataclass

import numpy as np

from ethotag.edge.classifiers.base import Predictions
from ethotag.edge.signals.samples import Ints
from ethotag.models.classifiers.base import FittedClassifier, SourceEstimator
from ethotag.models.classifiers.onnx_graph import GraphFragment
from ethotag.models.classifiers.trainer import ClassifierTrainer
from ethotag.models.classifiers.tree_quantization import is_tree_model, quantize_trees
from ethotag.models.classifiers.tuning import search_parameters
from ethotag.models.recipe import Recipe
from ethotag.models.registry import RANKING_CLASSIFIER


@dataclass(frozen=True, kw_only=True)
class FittedFloatClassifier(FittedClassifier):
    """A scaler and estimator that are exported as floating-point ONNX nodes."""

    is_exact = False

    source: SourceEstimator

    def predict(self, features: Ints) -> Predictions:
        # scikit-learn's scores differ by rounding, so the exported graph is the reference.
        return self.run_graph(features)

    def build_score_graph(self) -> GraphFragment:
        # skl2onnx takes seconds to import.
        from ethotag.models.classifiers.sklearn_onnx import convert_pipeline_to_onnx

        return convert_pipeline_to_onnx(self.source.estimator, self.class_count)


def fit_sklearn_classifier(trainer: ClassifierTrainer, recipe: Recipe) -> FittedClassifier:
    """Tune if the recipe asks for it, fit, and quantise the estimator if it is a tree model."""
    matrix, tuning = trainer.matrix, recipe.classifier_kind.tuning
    columns = np.arange(matrix.augmented_values.shape[2])
    parameters = {}
    if recipe.tune and tuning:
        if tuning.top_feature_count:
            columns = np.argsort(-trainer.gini_importances, kind="stable")[: tuning.top_feature_count]
        parameters = search_parameters(
            recipe.classifier, tuning.parameter_grid, matrix, columns, trainer.seed
        )
    if recipe.classifier == RANKING_CLASSIFIER:
        estimator = trainer.ranking_forest  # A comparison has fitted it already.
    else:
        estimator = trainer.fit_estimator(recipe.classifier, columns, parameters)
    fitted = FittedFloatClassifier(
        name=recipe.classifier_name,
        class_count=matrix.class_count,
        columns=columns,
        source=SourceEstimator(estimator, columns),
        tuned_parameters=parameters,
    )
    if is_tree_model(estimator):
        return fitted.with_trees(*quantize_trees(estimator, matrix.class_count))
    return fitted
