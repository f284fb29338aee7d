import csv
import json
from dataclasses import replace

import numpy as np
import pytest

from ethotag.models.active.grid import simulate_labelling
from ethotag.models.active.simulation import SimulationInputs, SimulationJob
from ethotag.models.data.dataset import WindowIntervals

QUICK = ("--window", 5, "--features", "cattle")


def test_active_defaults_run_default_and_random_on_whole_pool(cli, herd, tmp_path):
    result = cli("active", herd, *QUICK, "-o", tmp_path, "--json")
    assert [(run["strategy"], run["batch"]) for run in result["runs"]] == [("default", 30), ("random", 30)]
    for run in result["runs"]:
        pool, curve = run["pool_windows"], run["curve"]
        assert pool / (pool + run["test_windows"]) == pytest.approx(0.7, abs=0.01)
        assert [point["labels"] for point in curve] == [*range(pool // 100, pool, 30), pool]
        assert curve[-1]["macro_f1"] == run["full_macro_f1"] > 0.9
        assert run["peak_macro_f1"]["macro_f1"] == max(point["macro_f1"] for point in curve)
        assert curve[-1]["cost_s"] == pytest.approx(3.28 * pool + curve[-1]["fit_s"])
        assert run["stop"]["labels"] < pool
    with (tmp_path / "curves.csv").open() as file:
        assert len(list(csv.DictReader(file))) == sum(len(run["curve"]) for run in result["runs"])
    assert json.loads((tmp_path / "active.json").read_text())["runs"] == result["runs"]
    page = (tmp_path / "active.html").read_text()
    assert (page.count("<polyline"), page.count('class="matrix"')) == (4, 4)
    assert "These scores are optimistic" in page
    assert "Kernel ridge regression" in page


def test_active_resumes_only_runs_with_same_settings(cli, herd, tmp_path):
    def run(window_s=5):
        grid = ("--classifier", "gnb,dt", "--strategy", "margin", "--batch", "20,40", "--max-labels", 100)
        return cli(
            "active", herd, "--window", window_s, "--features", "cattle", *grid, "-o", tmp_path, "--json"
        )

    first = run()
    lost, damaged, *_ = sorted((tmp_path / "runs").iterdir())
    lost.unlink()
    damaged.write_text("{")
    second = run()
    assert (first["resumed_runs"], second["resumed_runs"]) == (0, 2)
    scores = [[[point["macro_f1"] for point in r["curve"]] for r in each["runs"]] for each in (first, second)]
    assert scores[0] == scores[1]
    assert run(window_s=4)["resumed_runs"] == 0


def test_simulate_labelling_new_library_version_invalidates_cache(herd, tmp_path, monkeypatch):
    def count_resumed_runs():
        grid = {"classifiers": ["gnb"], "strategies": ["margin"], "max_labels": 20}
        return simulate_labelling(herd, tmp_path, window_s=5, features="cattle", **grid).resumed_runs

    assert (count_resumed_runs(), count_resumed_runs()) == (0, 1)
    (installed := tmp_path / "site/scikit_learn-99.dist-info").mkdir(parents=True)
    (installed / "METADATA").write_text("Name: scikit-learn\nVersion: 99\n")
    monkeypatch.syspath_prepend(installed.parent)
    assert count_resumed_runs() == 0


def test_simulate_labelling_animal_split_averages_seeds(cli, herd):
    options = {"window_s": 5, "features": "cattle", "max_labels": 60, "split": "animal", "seeds": 4}
    result = simulate_labelling(herd, classifiers=["gnb"], strategies=["entropy"], **options).as_dict()
    by_animal = cli("evaluate", herd, *QUICK, "--classifier", "gnb", "--json")["per_animal"].values()
    assert {run["test_windows"] for run in result["runs"]} <= {animal["windows"] for animal in by_animal}
    last = [run["curve"][-1]["macro_f1"] for run in result["runs"]]
    assert result["means"][0]["curve"][-1]["macro_f1"] == pytest.approx(np.mean(last))


def test_simulation_queries_and_stop_ignore_test_labels():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=400)
    values = (rng.normal(size=(400, 4)) * 100 + labels[:, None] * 300).astype(int)
    spans = WindowIntervals(np.zeros(400, int), np.arange(400.0)[:, None] + [0, 0.9])
    trial = SimulationInputs(
        ("a", "b", "c"), values, labels, spans, {0: (np.arange(300), np.arange(300, 400))}
    )
    wrong = replace(trial, labels=np.r_[labels[:300], (labels[300:] + 1) % 3])
    one, other = (each.run(SimulationJob("krr", "default", 30, 0)) for each in (trial, wrong))
    assert one.full_macro_f1 > 0.9 > 0.1 > other.full_macro_f1
    assert [point.agreement for point in one.curve] == [point.agreement for point in other.curve]
    assert one.stop.labels == other.stop.labels


def test_active_unknown_strategy_is_usage_error(cli, herd):
    assert "marginal" in cli("active", herd, "--strategy", "css,marginal", status=2).output


@pytest.mark.parametrize("name", ["summary.csv", "curves.csv", "active.json", "active.html"])
def test_active_does_not_overwrite_user_file(cli, herd, tmp_path, name):
    (tmp_path / name).write_text(user_content := "pen,eggs\nA,12\n")
    assert name in cli("active", herd, *QUICK, "--max-labels", 5, "-o", tmp_path, status=1).stderr
    assert (tmp_path / name).read_text() == user_content
