"""Synthetic streams and models for postprocessing, and a reference implementation in Python integers."""

import numpy as np
from msgspec.structs import replace

from ethotag.edge import Chunk, Clock, FeatureSet, Signal, Windower, WindowSpec
from ethotag.edge.classifiers.tree_ensemble import TreeEnsemble
from ethotag.edge.model_format.metadata import LinkFunction
from ethotag.edge.model_format.postprocessing import Decoder, NoveltyDetector, Postprocessing
from ethotag.edge.postprocessing.detachment import create_detachment_rule
from ethotag.models.classifiers.base import FittedTrees
from ethotag.models.onnx_export.model_builder import build_model

SIGNAL = Signal(("ax", "ay", "az"), 25.0, (1 / 2048,) * 3)
CLASSES = ("grazing", "lying", "walking")
LOG_FEATURES = ["am_mean", "a_jerk_mean", "a_sd", "ax_sd", "a_roughness", "ay_mean"]
UP_FEATURES = ["up_x", "up_y", "up_z"]
ALL_STAGES = ("decoder", "novelty", "detachment")


def generate_stream(seed, row_count=9000):
    """Return samples and the number lost before each: movement, a detached tag, a dead sensor and knocks."""
    rng, segments = np.random.default_rng(seed), []
    while sum(map(len, segments)) < row_count:
        kind = rng.choice(["moving", "static", "dead", "knock"], p=[0.5, 0.3, 0.1, 0.1])
        length = {"static": rng.integers(500, 2000), "knock": 20}.get(kind, rng.integers(50, 700))
        sd = {"moving": rng.uniform(100, 600), "static": rng.uniform(5, 72), "dead": 0, "knock": 30000}[kind]
        segments.append(rng.normal(rng.normal([0, 0, 2048], 150) * (kind != "dead"), sd, (length, 3)))
    samples = np.concatenate(segments)[:row_count].round().clip(-32768, 32767).astype(np.int16)
    gap_sizes = rng.choice([1, 2, 3, 500, 2**33], row_count)
    # Gaps are more likely at multiples of the window length, where the windowing rules have special cases.
    gap_probabilities = np.where(np.arange(row_count) % 50, 0.001, 0.1)
    return samples, gap_sizes * (rng.random(row_count) < gap_probabilities)


def make_chunk(samples, lost_before):
    clock = Clock(np.arange(len(samples)) / SIGNAL.rate_hz)
    return Chunk(SIGNAL, samples, clock, 0, np.flatnonzero(lost_before), lost_before[lost_before > 0])


def extract_windows(spec, chunk):
    (windows,) = Windower(spec).iter_batches([chunk])
    return windows


def compute_reference_inputs(features):
    """Return the novelty inputs for a dictionary of feature values."""
    positives = [max(features[name], 0) + 1 for name in LOG_FEATURES]
    logs = [16 * (u.bit_length() - 1) + (u << 4 >> u.bit_length() - 1) - 16 for u in positives]
    return logs + [(features[name] >> 7) + 32 for name in UP_FEATURES]


def compute_reference_distance(detector, features):
    inputs = compute_reference_inputs(features)
    distance = min(
        sum(weight * (value - mean) ** 2 for value, mean, weight in zip(inputs, centre, weights, strict=True))
        for centre, weights in zip(detector.centres, detector.weights, strict=True)
    )
    in_range = all(low <= x <= high for x, (low, high) in zip(inputs, detector.input_ranges, strict=True))
    return distance if in_range else distance + detector.threshold + 1


def decode_reference_label(decoder, sequence_scores):
    """Return the label of the last window of a sequence."""
    state = [0] * len(sequence_scores[0])
    for scores in sequence_scores[-decoder.history_windows :]:
        carries = [max(value - max(state), -decoder.switch_penalty) for value in state]
        state = [score + carry for score, carry in zip(scores, carries, strict=True)]
    return state.index(max(state))


def predict_reference(model, windows):
    """Return ``(label, novelty distance or None)`` for each of `windows`, from the start of a stream."""
    stages, values = model.metadata.postprocessing, model.features.compute(windows.samples)
    rule, sequence_scores, previous_means, counter, results = stages.detachment, [], [0, 0, 0], 0, []
    for index, scores in enumerate(model.trees.compute_scores(values).tolist()):
        features = dict(zip(model.features.names, values[index].tolist(), strict=True))
        sequence_scores = [scores] if windows.starts_sequence[index] else [*sequence_scores, scores]
        label = decode_reference_label(stages.decoder or Decoder(0), sequence_scores)
        distance = compute_reference_distance(stages.novelty, features) if stages.novelty else None
        if rule and index % rule.stride_windows == 0:
            sd, *means = (features[name] for name in rule.feature_names)
            change = sum(abs(a - b) for a, b in zip(means, previous_means, strict=True))
            is_static = sd <= rule.max_sd and change <= sd * rule.change_gain // 256 + rule.change_offset
            counter = (
                min(counter + 1, rule.max_count) if is_static else max(counter - rule.movement_penalty, 0)
            )
            previous_means = means
        if (stages.novelty and distance > stages.novelty.threshold) or (
            rule and counter >= rule.timeout_count
        ):
            label = len(model.classes)
        results.append((label, distance))
    return results


def _create_detector(rng, names, values):
    """Return a random detector whose threshold equals one window's distance."""
    rows = [dict(zip(names, row, strict=True)) for row in values.tolist()]
    centres = [compute_reference_inputs(rows[index]) for index in rng.choice(len(rows), 16)]
    detector = NoveltyDetector(
        log_features=LOG_FEATURES,
        up_features=UP_FEATURES,
        centres=centres,
        weights=rng.integers(0, 256, np.shape(centres)).tolist(),
        input_ranges=[(250, 280), (100, 384), *[(0, 384)] * 7],
        threshold=2**29,
    )
    distances = sorted(compute_reference_distance(detector, row) for row in rows)
    return replace(detector, threshold=distances[len(rows) * 3 // 4])


def build_synthetic_model(seed=0, hop_samples=50, stages=ALL_STAGES, classes=CLASSES):
    """Return a model of random stumps with frequent ties, and a detachment timeout of three checks."""
    rng, spec = np.random.default_rng(seed), WindowSpec(SIGNAL.channels, SIGNAL.rate_hz, 50, hop_samples)
    feature_set = FeatureSet.trace("motion", spec).saturate_values()
    windows = extract_windows(spec, make_chunk(*generate_stream(seed))).samples
    values = feature_set.compute(windows)
    columns = np.array([feature_set.names.index(name) for name in ("ax_max", "ay_crossings", "az_step")])
    split_features, indices = np.arange(12) % 3, np.arange(12)
    thresholds = values[rng.choice(len(values), 12), columns[split_features]]
    leaf_scores = rng.integers(-2, 3, (24, len(classes))) * 100
    trees = TreeEnsemble(
        indices,
        split_features,
        thresholds,
        ~indices,
        ~(indices + 12),
        leaf_scores,
        np.zeros(len(classes), int),
    )
    rule = create_detachment_rule(feature_set)
    parameters = {
        "decoder": Decoder(700, history_windows=8 if seed == 0 else int(rng.integers(2, 6))),
        "novelty": _create_detector(rng, feature_set.names, values),
        "detachment": replace(rule, timeout_count=3, max_count=5, movement_penalty=2, timeout_s=30.0),
    }
    fitted = FittedTrees(
        name="synthetic",
        class_count=len(classes),
        columns=columns,
        trees=trees,
        link=LinkFunction("softmax", 256),
        postprocessing=Postprocessing(**{stage: parameters[stage] for stage in stages}),
    )
    return build_model(feature_set, fitted, classes, windows, {}, None)
