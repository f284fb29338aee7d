"""Selects the `Classifier` implementation for a model file."""

from ethotag.edge.classifiers.base import Classifier
from ethotag.edge.classifiers.onnx_subgraph import OnnxSubgraphClassifier
from ethotag.edge.classifiers.tree_lookup import MAX_SPLITS, TreeLookupClassifier, count_max_splits
from ethotag.edge.classifiers.tree_onnx import has_tree_operator, read_trees_from_onnx
from ethotag.edge.model_format.metadata import Metadata
from ethotag.edge.onnx_io.parser import parse_model

# A larger file contains deep trees, and parsing them only to confirm that is slow.
_MAX_LOOKUP_MODEL_BYTES = 1 << 20


def load_classifier(content: bytes, metadata: Metadata) -> Classifier:
    """Return the fastest implementation for the model: lookup tables for small integer trees, else ONNX."""
    if metadata.exact and len(content) < _MAX_LOOKUP_MODEL_BYTES:
        graph = parse_model(content).graph
        if has_tree_operator(graph):
            trees = read_trees_from_onnx(graph, len(metadata.features.names))
            if count_max_splits(trees) <= MAX_SPLITS:
                return TreeLookupClassifier(trees)
    return OnnxSubgraphClassifier(content)
