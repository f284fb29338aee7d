from functools import partial

import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier

from ethotag.edge import load_model
from ethotag.edge.errors import ErrorCode
from ethotag.firmware_sim.cortex_m.tag import build_firmware
from ethotag.firmware_sim.cortex_m.toolchain import CORES
from ethotag.models import evaluate, train


@pytest.mark.parametrize(
    "classifier", [RandomForestClassifier(8, random_state=0), HistGradientBoostingClassifier(max_iter=4)]
)
def test_train_with_flash_budget_fits_real_builds_and_keeps_accuracy(herd, classifier):
    recipe = {"classifier": classifier, "features": "cattle", "window_s": 2}
    model = train(herd, max_flash_bytes=6000, **recipe)
    flash = model.metadata.provenance["flash"]
    built_bytes = max(build_firmware(model, core).flash_bytes for core in CORES.values())
    assert built_bytes <= flash["bound_bytes"] <= 6000 < flash["unlimited_bound_bytes"]
    assert flash["unlimited_scores"]["accuracy"] == evaluate(herd, **recipe).scores.accuracy
    assert model.metadata.validation["accuracy"] > flash["unlimited_scores"]["accuracy"] - 0.1


@pytest.fixture
def run_train(cli, herd, tmp_path):
    return partial(cli, "train", herd, "-o", tmp_path / "m.onnx", "--window", 2, "--no-validate")


def test_train_command_with_binding_budget_prints_accuracy_change(run_train):
    assert "The limit changed accuracy by" in run_train("--classifier", "dt", "--max-flash", "5K").stdout


def test_train_command_with_large_budget_skips_validation(run_train, tmp_path):
    assert "cost nothing" in run_train("--classifier", "dt", "--max-flash", "1M").stdout
    assert load_model(tmp_path / "m.onnx").metadata.validation is None


@pytest.mark.parametrize(
    ("classifier", "budget", "code", "expected_value"),
    [("dt", "1K", ErrorCode.LIMIT_EXCEEDED, "1,024"), ("gnb", "1M", ErrorCode.UNSUPPORTED_OPERATION, "gnb")],
)
def test_train_command_with_infeasible_budget_fails(classifier, budget, code, expected_value, run_train):
    result = run_train("--classifier", classifier, "--max-flash", budget, status=1)
    assert result.error.code == code
    assert expected_value in result.stderr
    assert "--max-flash" in result.stderr
