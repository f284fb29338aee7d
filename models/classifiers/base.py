"""Fitted classifiers: what the fit function of a `ClassifierKind` returns, and what export consumes."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
from onnx import TensorProto, ValueInfoProto, helper

from ethotag.edge.classifiers.base import Predictions
from ethotag.edge.classifiers.tree_ensemble import TreeEnsemble
from ethotag.edge.classifiers.tree_onnx import convert_trees_to_onnx
from ethotag.edge.model_format.metadata import LinkFunction
from ethotag.edge.model_format.postprocessing import Postprocessing
from ethotag.edge.model_format.serialization import FEATURES, LABEL, SCORES
from ethotag.edge.onnx_io.session import OnnxSession
from ethotag.edge.signals.samples import Ints
from ethotag.models.classifiers.onnx_graph import GraphFragment, assemble_onnx_model


@dataclass(frozen=True)
class SourceEstimator:
    """The fitted scikit-learn estimator that a classifier was converted from, and must agree with."""

    estimator: Any
    columns: Ints
    """The columns of the feature matrix that it was fitted to."""


@dataclass(frozen=True, kw_only=True)
class FittedClassifier:
    """A trained, exportable classifier. It implements `ethotag.edge.classifiers.base.Classifier`."""

    is_exact: ClassVar[bool]
    """Whether the scores are integers, and so identical on every processor."""

    name: str
    class_count: int
    columns: Ints
    """The columns of the feature matrix that the exported classifier reads."""
    link: LinkFunction = field(default_factory=lambda: LinkFunction("share", 1))
    source: SourceEstimator | None = None
    tuned_parameters: dict[str, Any] = field(default_factory=dict)
    postprocessing: Postprocessing | None = None
    """The stages after the scores. They name their features, which need not be among `columns`."""

    @property
    def estimator(self) -> Any:
        """The scikit-learn estimator of `source`, or None."""
        return self.source.estimator if self.source else None

    def get_exported_columns(self, feature_names: Sequence[str]) -> list[int]:
        """Return `columns`, followed by the other columns that `postprocessing` reads."""
        names = self.postprocessing.feature_names if self.postprocessing else []
        return list(dict.fromkeys([*self.columns.tolist(), *map(feature_names.index, names)]))

    @abstractmethod
    def predict(self, features: Ints) -> Predictions:
        """Return the reference predictions for ``[N, len(columns)]`` `features`."""

    @abstractmethod
    def build_score_graph(self) -> GraphFragment:
        """Return the ONNX nodes from float32 `FEATURES` to `SCORES`."""

    def build_graph(self) -> GraphFragment:
        """Return the ONNX nodes from `FEATURES` to `SCORES` and `LABEL`."""
        nodes, constants = self.build_score_graph()
        argmax = helper.make_node("ArgMax", [SCORES], [LABEL], axis=1, keepdims=0)
        return GraphFragment([*nodes, argmax], constants)

    def describe_outputs(self) -> list[ValueInfoProto]:
        score_type = TensorProto.INT32 if self.is_exact else TensorProto.FLOAT
        return [
            helper.make_tensor_value_info(LABEL, TensorProto.INT64, ["N"]),
            helper.make_tensor_value_info(SCORES, score_type, ["N", self.class_count]),
        ]

    def run_graph(self, features: Ints) -> Predictions:
        """Classify ``[N, len(columns)]`` `features` with the ONNX graph that a model file would hold."""
        graph_input = helper.make_tensor_value_info(FEATURES, TensorProto.FLOAT, ["N", len(self.columns)])
        content = assemble_onnx_model(
            [self.build_graph()], graph_input, self.describe_outputs()
        ).SerializeToString()
        return Predictions(*OnnxSession(content)(features.astype(np.float32)))

    def with_trees(self, trees: TreeEnsemble, link: LinkFunction) -> FittedTrees:
        """Return this classifier replaced by `trees`, whose splits index `columns`."""
        field_values: dict[str, Any] = vars(self) | {"trees": trees, "link": link}
        return FittedTrees(**field_values).drop_unused_features()


@dataclass(frozen=True, kw_only=True)
class FittedTrees(FittedClassifier):
    """An integer tree ensemble, whose splits index `columns`."""

    is_exact = True

    trees: TreeEnsemble

    def predict(self, features: Ints) -> Predictions:
        scores = self.trees.compute_scores(features)
        return Predictions(scores.argmax(axis=1), scores)

    def build_score_graph(self) -> GraphFragment:
        return GraphFragment(convert_trees_to_onnx(self.trees, FEATURES, SCORES), [])

    def drop_unused_features(self) -> FittedTrees:
        """Keep only the features that splits use, or the first feature if there are no splits."""
        split_features = self.trees.feature
        used = np.unique(split_features) if len(split_features) else np.zeros(1, np.int64)
        trees = replace(self.trees, feature=used.searchsorted(split_features))
        return replace(self, columns=self.columns[used], trees=trees)
