import numpy as np
import pytest

from ethotag.edge.postprocessing.novelty import compute_novelty_distances
from ethotag.models.training.postprocessing_budget import (
    list_required_features,
    restrict_novelty_inputs,
    scale_switch_penalty,
)

from ...postprocessing import build_synthetic_model, extract_windows, generate_stream, make_chunk


@pytest.fixture(scope="module")
def model():
    return build_synthetic_model()


def test_restrict_novelty_inputs_to_required_features_keeps_dead_sensor_unknown(model):
    postprocessing = model.metadata.postprocessing
    required_names = list_required_features(postprocessing)
    assert required_names == ["a_sd", "ax_mean", "ay_mean", "az_mean", "am_mean", "a_jerk_mean"]
    detector = restrict_novelty_inputs(postprocessing, required_names).novelty
    assert detector.feature_names == ["am_mean", "a_jerk_mean", "a_sd", "ay_mean"]
    windows = extract_windows(model.spec, make_chunk(*generate_stream(0))).samples
    values = model.features.compute(np.concatenate([windows, 0 * windows[:1]]))
    distances = compute_novelty_distances(detector, values, model.features.names)
    assert (
        distances <= compute_novelty_distances(postprocessing.novelty, values, model.features.names)
    ).all()
    assert distances[-1] > detector.threshold


def test_scale_switch_penalty_halved_scores_halve_penalty(model):
    assert scale_switch_penalty(model.metadata.postprocessing, 0.5).decoder.switch_penalty == 350
