import csv
from dataclasses import replace

import numpy as np
import pytest

from ethotag.edge import load_model
from ethotag.edge.errors import ErrorCode
from ethotag.edge.inference.sequence import SequenceClassifier
from ethotag.edge.postprocessing.detachment import create_detachment_rule, trace_static_features
from ethotag.edge.signals.windowing import Windows, WindowSpec
from ethotag.host import load_study, predict
from ethotag.host.study.windows import iter_recording_windows
from ethotag.models import Recipe, evaluate, load_dataset, train
from ethotag.models.classifiers.trainer import ClassifierTrainer
from ethotag.models.data.feature_matrix import compute_feature_matrix
from ethotag.models.data.sequences import SequenceContextBuilder
from ethotag.models.data.splits import make_split
from ethotag.models.evaluation.deployment import predict_test_rows
from ethotag.models.onnx_export.model_builder import build_model

from ...errors import expect_error

# Bouts of odd lengths leave unlabelled windows between them.
BOUTS = [("graze", 21), ("rest", 15), ("walk", 19), ("rest", 11)]


@pytest.fixture(scope="module")
def log(write_log):
    return write_log({"a": BOUTS, "b": BOUTS}, noise=0.7)


@pytest.fixture(scope="module")
def model_of_a(log):
    return train(log, animal="a", window_s=2, validate=False)


def test_evaluate_with_model_scores_labels_of_predict(log, model_of_a):
    evaluation = evaluate(log, model=model_of_a, animal="b")
    table = predict(model_of_a, log, animal="b").to_pydict()
    start_s = evaluation.data.windows.start_s
    rows = np.rint((start_s - start_s[0]) / 2).astype(int)
    assert len(rows) < len(table["label"])
    assert [model_of_a.label_names[label] for label in evaluation.predicted] == [
        table["label"][i] for i in rows
    ]
    assert (evaluation.predicted != evaluation.predictions.per_window).any()


@pytest.mark.parametrize("hop_s", [2, 0.5])
def test_predict_test_rows_matches_exported_model_on_whole_recording(hop_s, log):
    recipe = Recipe(window_s=2, hop_s=hop_s)
    dataset = load_dataset(load_study(log), recipe)
    features, matrix = compute_feature_matrix(dataset, recipe)
    fold = next(make_split(dataset).iter_folds(dataset))
    fitted = ClassifierTrainer(matrix[fold[0]], 0).fit(recipe)
    model = build_model(features, fitted, dataset.classes, dataset.windows.samples, {}, None)
    (windows,) = iter_recording_windows(dataset.tracks[0].recording, dataset.spec)
    expected = SequenceClassifier(model, use_full_graph=True).push(windows)
    is_scored = np.isin(windows.start_s, dataset.windows.start_s[fold[1]])
    predictions = predict_test_rows(fitted, matrix, fold)
    np.testing.assert_array_equal(predictions.deployed, expected.labels[is_scored])
    np.testing.assert_array_equal(predictions.novelty, expected.novelty[is_scored])
    assert (predictions.deployed != predictions.per_window).any()


@pytest.mark.parametrize("batch_size", [1, 3, 40])
def test_context_builder_keeps_history_and_detachment_for_any_batch_size(batch_size):
    spec, rows = WindowSpec(("ax", "ay", "az"), 2, 20, 20), np.arange(40)
    samples = np.zeros((40, 20, 3), np.int16) + np.int16([0, 0, 2048])
    samples[:, 0, 0] = rows
    windows = Windows(samples, rows, rows, rows, 0 * rows, np.isin(rows, [0, 28]))
    builder = SequenceContextBuilder(spec, 4, create_detachment_rule(trace_static_features(spec), 150))
    for start in range(0, 40, batch_size):
        batch_rows = rows[start : start + batch_size]
        builder.add_batch(windows[batch_rows], np.isin(batch_rows, [10, 12, 20, 29]))
    context = builder.build_context()
    assert context.unlabelled_samples[:, 0, 0].tolist() == [7, 8, 9, 11, 17, 18, 19, 28]
    assert context.is_detached.tolist() == [False, False, True, True]


@pytest.mark.parametrize(
    "corrupt", [np.zeros_like, lambda samples: samples[:, :1] + 0 * samples, lambda samples: samples * 4]
)
def test_default_model_labels_faulty_sensor_unknown(corrupt, herd, model_path):
    model = load_model(model_path)
    windows = load_dataset(load_study(herd), Recipe(window_s=2)).windows
    labels = SequenceClassifier(model).push(replace(windows, samples=corrupt(windows.samples))).labels
    assert (labels == len(model.classes)).mean() >= 0.99
    assert (SequenceClassifier(model).push(windows).labels == len(model.classes)).mean() <= 0.005


def test_evaluate_with_one_bout_per_recording_scores_without_decoder(model_of_a, write_log):
    log = write_log({name: [(name, 60)] for name in ("graze", "rest", "walk")}, noise=0.7)
    result = evaluate(log, model=model_of_a).as_dict()
    assert result["scoring"] == "decoder_skipped"
    assert result["macro_f1"] <= result["per_window_macro_f1"] < result["decoded_macro_f1"]


def test_train_with_class_named_unknown_raises(write_log):
    with expect_error(ErrorCode.DUPLICATE_NAME, "Unknown"):
        train(write_log({"a": [("graze", 10), ("Unknown", 10)]}), window_s=2)


def test_evaluate_output_directory_has_consistent_tables(cli, log, model_of_a, tmp_path):
    (tmp_path / "m.onnx").write_bytes(model_of_a.content)
    command = "evaluate", log, "--model", tmp_path / "m.onnx", "--json", "-o", tmp_path / "scores"
    cli(*command)
    result = cli(*command)
    tables = {
        path.stem: list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))
        for path in (tmp_path / "scores").glob("*.csv")
    }
    predictions = tables["predictions"]
    accuracy = np.mean([row["label"] == row["true_label"] for row in predictions])
    assert float(tables["scores"][0]["accuracy"]) == pytest.approx(accuracy, abs=1e-6)
    assert accuracy == pytest.approx(result["accuracy"])
    assert sum(int(row["windows"]) for row in tables["confusion"]) == len(predictions)
    assert [row["class"] for row in tables["classes"]] == result["classes"]
    assert [row["animal"] for row in tables["animals"]] == ["a", "b"]
    for budget in tables["budgets"]:
        rows = [row for row in predictions if row["animal"] == budget["animal"]]
        for column, key in (("true_label", "true_fraction"), ("label", "predicted_fraction")):
            expected = np.mean([row[column] == budget["class"] for row in rows])
            assert float(budget[key]) == pytest.approx(expected, abs=1e-6)
    assert "Each window alone" in (tmp_path / "scores" / "evaluation.html").read_text(encoding="utf-8")


def test_default_model_on_held_out_real_seals_meets_headline(data):
    result = evaluate(data / "seals" / "coarse.toml", window_s=2).as_dict()
    assert result["macro_f1"] >= 0.81
    assert result["unknown_fraction"] <= 0.005
    assert result["spurious_transitions"] <= result["per_window_spurious_transitions"] / 2
