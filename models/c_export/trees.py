"""Extracts the trees of a model for export."""

from ethotag.edge.classifiers.base import Predictions
from ethotag.edge.classifiers.tree_ensemble import TreeEnsemble
from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.inference.model import Model
from ethotag.edge.model_format.serialization import make_invalid_model_error
from ethotag.models.registry import TREE_CLASSIFIERS

TREE_MODEL_REMEDY = f"Train a tree model, with one of the classifiers {', '.join(TREE_CLASSIFIERS)}"


def extract_verified_trees(model: Model) -> TreeEnsemble:
    """Return the trees in the model's ONNX graph, after checking them against its self-test."""
    if not model.metadata.exact:
        cause = f"a {model.metadata.classifier} model computes in floats, so it does not export to C"
        raise EthotagError(cause, TREE_MODEL_REMEDY, model.path, code=ErrorCode.UNSUPPORTED_OPERATION)
    windows, expected = model.self_test()
    values = model.features.compute(windows)
    scores = model.trees.compute_scores(values)
    if Predictions(scores.argmax(axis=1), scores).find_mismatches(expected).any():
        raise make_invalid_model_error("the model's trees are not valid", model.path)
    if model.metadata.postprocessing:
        _ = model.measure_windows  # Runs the self-test of postprocessing.
    return model.trees
