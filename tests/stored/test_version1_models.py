"""Version 1 models, trained on synthetic data. Each has a CSV file of its self-test windows' features."""

import csv

import pytest

from ethotag.edge import load_model
from ethotag.edge.kernel.op_types import OpType

MODEL_NAMES = ["all_operators", "float_classifier"]


def test_all_operators_model_uses_21_known_operators(stored):
    graph = load_model(stored / "models/all_operators.onnx").features.graph
    operators = {node.op for node in graph.nodes}
    assert len(operators) == 21
    assert operators <= set(OpType)


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_compute_features_matches_stored_values(stored, name):
    model = load_model(stored / f"models/{name}.onnx")
    with (stored / f"models/{name}.features.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    windows, _ = model.self_test()
    assert model.features.names == header
    assert model.features.compute(windows).tolist() == [list(map(int, row)) for row in rows]


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_replay_on_gateway_has_no_mismatches(cli, stored, name):
    report = cli("replay", stored / f"models/{name}.onnx", stored / "logs/cow2.cwa", "--json")
    assert (report["windows"], report["mismatches"]) == (225, 0)


def test_replay_all_operators_in_c_has_no_mismatches(cli, stored):
    model_path = stored / "models/all_operators.onnx"
    report = cli("replay", model_path, stored / "logs/cow2.cwa", "--target", "cortex-m4", "--json")
    assert (report["windows"], report["mismatches"]) == (225, 0)


def test_info_leads_with_classes_and_score(cli, model):
    assert [" ".join(line.split()) for line in cli("info", model).stdout.splitlines()[:3]] == [
        "Model classifies licking, eating, standing, lying",
        "Score macro-F1 0.805, accuracy 0.830, kappa 0.770",
        "Scored on 348 windows: each of 2 animals held out in turn",
    ]
