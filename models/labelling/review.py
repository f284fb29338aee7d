"""Ranks answers by how much a cross-validated model disagrees with them."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, solve_triangular
from scipy.special import softmax

from ethotag.edge.signals.samples import Floats
from ethotag.models.active.pool import LabelledSet
from ethotag.models.labelling.session import Labelling

_SOFTMAX_GAIN = 4
_NEIGHBOUR_RADIUS_WINDOWS = 25
_NEIGHBOUR_GAIN = 3


class Disagreement(NamedTuple):
    score: float
    """One minus the probability of the answered class."""
    predicted: str


def predict_leave_one_out(labelled: LabelledSet) -> Floats:
    """Return ``[labels, classes]`` probabilities, each from a model that was fitted to all other labels.

    Ridge regression has a closed form for this. Labels of adjacent windows add evidence, because behaviour
    occurs in bouts.
    """
    features = labelled.pool.kernel_features[labelled.rows]
    targets = np.eye(labelled.class_count, dtype=np.float32)[labelled.labels]
    fitted = features @ cho_solve((labelled.ridge_factor, True), features.T @ targets, check_finite=False)
    whitened = solve_triangular(labelled.ridge_factor, features.T, lower=True, check_finite=False)
    leverage = np.einsum("ij,ij->j", whitened, whitened)[:, None]
    logits = _SOFTMAX_GAIN * (fitted - leverage * targets) / (1 - leverage)
    spans = labelled.pool.spans[labelled.rows]
    order = np.lexsort((spans.times_s[:, 0], spans.clock))
    window_s = np.median(np.diff(spans.times_s))
    for step in range(1, _NEIGHBOUR_RADIUS_WINDOWS + 1):
        earlier, later = order[:-step], order[step:]
        distances = np.maximum((spans.times_s[later, 0] - spans.times_s[earlier, 0]) / window_s, 1)
        is_near = (spans.clock[earlier] == spans.clock[later]) & (distances < _NEIGHBOUR_RADIUS_WINDOWS + 0.5)
        weights = (_NEIGHBOUR_GAIN * is_near / distances)[:, None]
        logits[earlier] += weights * targets[later]
        logits[later] += weights * targets[earlier]
    return np.asarray(softmax(logits.astype(np.float64), axis=1))


def rank_answers(labelling: Labelling) -> dict[str, Disagreement]:
    """Return the disagreement of each answer that labels a whole window, by id, highest first."""
    with labelling.lock:
        snapshot, classes = labelling.state.get_snapshot(), labelling.ethogram.classes
    if not len(snapshot.rows) or labelling.state.audit_id:
        return {}
    annotated = labelling.planner.get_annotated_rows(snapshot)
    rows = np.concatenate([snapshot.rows, annotated])
    labelled = LabelledSet(labelling.planner.make_pool(rows), snapshot.class_count)
    labelled.add(
        np.arange(len(rows)), np.concatenate([snapshot.labels, labelling.table.annotated[annotated]])
    )
    probabilities = predict_leave_one_out(labelled)
    indices_by_id = defaultdict(list)
    for index, answer_id in enumerate(snapshot.answer_ids):
        indices_by_id[answer_id].append(index)
    disagreements = {}
    for answer_id, indices in indices_by_id.items():
        means = probabilities[indices].mean(axis=0)
        score = 1 - float(means[snapshot.labels[indices[0]]])
        disagreements[answer_id] = Disagreement(score, classes[means.argmax()])
    return dict(sorted(disagreements.items(), key=lambda item: -item[1].score))
