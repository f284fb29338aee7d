from html.parser import HTMLParser

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier

from ethotag.edge.errors import ErrorCode
from ethotag.models import Recipe, evaluate, train
from ethotag.models.data.feature_matrix import compute_feature_matrix
from ethotag.models.data.splits import make_split
from ethotag.models.evaluation.cross_validation import cross_validate

FAST_OPTIONS = ("--window", 2, "--features", "cattle", "--classifier", "dt")


class ParsedPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.sources = set(), [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.sources += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text.append(data)


def test_evaluate_reports_each_animal_and_lone_classes_with_escaped_names(cli, write_log, tmp_path):
    common_bouts, markup_name = [("graze", 20), ("rest", 20)], "<script>a</script>"
    log = write_log(
        {markup_name: [*common_bouts, ("<i>walk", 10)], "b": common_bouts, "c": common_bouts}, noise=0
    )
    result = cli("evaluate", log, *FAST_OPTIONS, "--json", "-o", tmp_path / "page.html")
    assert result["lone_classes"] == {"<i>walk": markup_name}
    assert result["per_class"]["<i>walk"]["sensitivity"] == 0
    assert {name: row["windows"] for name, row in result["per_animal"].items()} == {
        markup_name: 25,
        "b": 20,
        "c": 20,
    }
    assert (
        np.sum([row["confusion"] for row in result["per_animal"].values()], 0).tolist() == result["confusion"]
    )
    low, high = result["intervals"]["accuracy"]
    assert low < result["accuracy"] < high

    page = ParsedPage(tmp_path / "page.html")
    assert {markup_name, "<i>walk", f"{result['macro_f1']:.3f}"} <= set(page.text)
    assert not page.tags & {"script", "i", "link"}
    assert not page.sources
    assert f"Only {markup_name} shows <i>walk" in cli("evaluate", log, *FAST_OPTIONS).stdout


def test_train_stores_same_validation_as_evaluate(cli, small_log, tmp_path):
    model = cli("train", small_log, *FAST_OPTIONS, "-o", tmp_path / "m.onnx", "--json")
    assert model["validation"] == cli("evaluate", small_log, *FAST_OPTIONS, "--json")


@pytest.mark.parametrize("classifier", ["default", "dt"])
def test_train_with_too_few_windows_skips_validation(classifier, cli, write_log, tmp_path):
    log, model = write_log({"a": [("graze", 2), ("rest", 2)]}), tmp_path / "m.onnx"
    assert (
        "accuracy is unknown"
        in cli("train", log, "--window", 2, "--classifier", classifier, "-o", model).stderr
    )
    assert cli("info", model, "--json")["validation"] is None
    assert cli("evaluate", log, *FAST_OPTIONS, status=1).error.code == ErrorCode.INSUFFICIENT_DATA


def test_evaluate_with_model_scores_without_training(cli, small_log, tmp_path):
    model, page = tmp_path / "m.onnx", tmp_path / "page.html"
    cli("train", small_log, *FAST_OPTIONS, "--animal", "a", "--no-validate", "-o", model)
    result = cli("evaluate", small_log, "--model", model, "--json", "-o", page)
    assert (result["windows"], result["split"], result["per_animal"]["a"]["accuracy"]) == (180, "none", 1)
    assert 0.5 < result["per_animal"]["b"]["accuracy"] < 1
    assert "trained on 1 of these animals" in "".join(ParsedPage(page).text)


def test_evaluate_with_model_and_split_is_usage_error(cli, small_log, model_path):
    result = cli("evaluate", small_log, "--model", model_path, "--split", "day", status=2)
    assert result.error.code == ErrorCode.CONFLICTING_ARGUMENTS
    assert "--split" in result.stderr
    assert "--model" in result.stderr


def test_evaluate_with_model_matches_training_animals_case_insensitively(write_log):
    bouts = [("graze", 10), ("rest", 10)]
    model = train(write_log({"Daisy": bouts}), window_s=2, features="cattle", classifier="dt", validate=False)
    scored = evaluate(write_log({"DAISY": bouts, "Bella": bouts}), model=model)
    assert "trained on 1 of these animals" in scored.description


def test_evaluate_output_with_table_extension_is_rejected(cli, small_log):
    before = small_log.read_bytes()
    assert ".html" in cli("evaluate", small_log, "-o", small_log, status=1).stderr
    assert small_log.read_bytes() == before


def test_cattle_forest_on_real_cows_scores_higher_on_random_split(cow_windows):
    def compute_accuracy(classifier, split):
        recipe = Recipe(features="cattle", classifier=classifier)
        matrix = compute_feature_matrix(cow_windows, recipe)[1]
        return cross_validate(cow_windows, matrix, recipe, make_split(cow_windows, split)).scores.accuracy

    assert len(cow_windows) == 1343
    assert compute_accuracy("rf", "random") >= 0.94
    # A small forest replaces the 500 trees, to keep the many folds fast.
    assert compute_accuracy(RandomForestClassifier(20, max_features=5), "animal") == pytest.approx(
        0.53, abs=0.07
    )


def test_cattle_forest_on_held_out_real_seals_reaches_expected_accuracy(data):
    forest = RandomForestClassifier(20, max_features=5, max_samples=1000, min_samples_leaf=3)
    unseen = evaluate(data / "seals" / "coarse.toml", window_s=2, features="cattle", classifier=forest)
    assert len(unseen.data) == 4951
    assert unseen.scores.accuracy == pytest.approx(0.70, abs=0.03)
