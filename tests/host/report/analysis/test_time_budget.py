import msgspec
import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ethotag.edge.inference.model import Model
from ethotag.edge.model_format.metadata import Metadata
from ethotag.edge.model_format.serialization import serialize_model
from ethotag.host import write_report
from ethotag.host.report.analysis.time_budget import ValidationErrors

# The cattle paper's Table 7 (ear), transposed so that rows are the true classes: licking, other.
EAR_CONFUSION = np.array([[160, 18], [11, 491]])


def make_errors(confusions):
    confusions = np.array(confusions, float)
    return ValidationErrors(confusions.sum(axis=0), confusions, hop_s=10)


def replace_validation(model, validation):
    metadata = msgspec.structs.replace(model.metadata, validation=validation)
    return Model(serialize_model(onnx.load_from_string(model.content), metadata))


@pytest.mark.parametrize("validation_count", [2, 3, 8])
@pytest.mark.parametrize("herd_size", [1, 20])
@pytest.mark.parametrize("window_counts", [(2000, 8000), (200, 9800)], ids=["same_frequency", "rare"])
def test_intervals_cover_simulated_new_animals(validation_count, herd_size, window_counts):
    rng, covered, widths = np.random.default_rng(2), [], []

    def draw_confusion(counts):
        return rng.multinomial(counts, [rng.dirichlet([17, 3]), rng.dirichlet([2, 38])])

    for _ in range(200):
        errors = make_errors([draw_confusion([100, 400]) for _ in range(validation_count)])
        confusion_s = 10.0 * sum(draw_confusion(window_counts) for _ in range(herd_size))
        (low_s,), (high_s,) = errors.estimate_budget(confusion_s.sum(axis=0)[None], herd_size).interval_s
        true_s = confusion_s.sum(axis=1)
        covered.append((low_s <= true_s) & (true_s <= high_s))
        widths.append((high_s - low_s) / true_s.sum())
    assert np.mean(covered, axis=0).min() >= 0.9
    assert np.median(widths) < 0.3


def test_interval_matches_t_table():
    # Both animals have fractions 0.5 (true) and 0.55 (counted). Student's t(3) is 3.182 at 97.5%.
    errors = make_errors([[[5000, 0], [500, 4500]]] * 2)
    _, high_s = errors.estimate_budget(np.array([[5e5, 5e5]])).interval_s
    expected = np.sin(np.pi / 4 + 3.182 * (1 + 1 / 2) ** 0.5 * (np.arcsin(0.55**0.5) - np.pi / 4)) ** 2
    assert high_s[0, 0] / 1e6 == pytest.approx(expected, abs=1e-3)


def test_animals_without_a_class_do_not_narrow_its_interval():
    confusions = [[[80, 0, 0], [0, 60, 20], [0, 10, 30]]] * 2

    def compute_width(extra_count):
        errors = make_errors(confusions + [[[100, 0, 0], [0, 0, 0], [0, 0, 0]]] * extra_count)
        return np.ptp(errors.estimate_budget(np.array([[4e4, 3e4, 1e4]])).interval_s, axis=0)[0, 2]

    assert compute_width(20) > 0.8 * compute_width(0)


@given(st.lists(st.integers(0, 10**5), min_size=3, max_size=3), st.integers(0, 20))
def test_interval_contains_counted_time_and_has_nonzero_width(counted, error_count):
    errors = make_errors([[[80, error_count, 0], [0, 70, 0], [0, 0, 0]]] * 3)
    counted_s = np.array([counted], float)
    low_s, high_s = errors.estimate_budget(counted_s).interval_s
    assert ((low_s >= 0) & (low_s <= counted_s) & (counted_s <= high_s) & (high_s <= sum(counted))).all()
    assert (high_s > low_s).all() == any(counted)


@pytest.mark.parametrize(("fraction", "expected"), [(0, False), (0.022, True), (0.04, True), (0.1, False)])
def test_time_near_false_positive_rate_is_flagged(fraction, expected):
    errors = make_errors([EAR_CONFUSION] * 4)  # false-positive rate: 11 / 502 = 2.2%
    estimate = errors.estimate_budget(np.array([[fraction, 1 - fraction]]) * 86_400)
    assert estimate.near_false_positive_rate.tolist() == [[expected, False]]
    assert (estimate.interval_s[0][0, 0] == 0) == (fraction < 0.1)


def test_one_validation_animal_gives_no_interval():
    errors = make_errors([EAR_CONFUSION])
    assert np.isnan(errors.estimate_budget(np.array([[10.0, 90]])).interval_s).all()


def test_page_flags_only_the_class_near_its_false_positive_rate(
    validated_model, tmp_path, write_label_runs, cli
):
    confusion = 97 * np.eye(4, dtype=int) + 1  # false-positive rate: 1%
    per_animal = {name: {"confusion": confusion.tolist()} for name in "abc"}
    validation = {"split": "animal", "confusion": (3 * confusion).tolist(), "per_animal": per_animal}
    model_path = tmp_path / "model.onnx"
    model_path.write_bytes(replace_validation(validated_model, validation).content)
    source = write_label_runs(tmp_path / "p.csv", [(0, 100, "ada", "licking"), (100, 10_000, "ada", "lying")])
    output = cli("report", model_path, source, "-o", tmp_path / "out").output
    assert "possibly absent: licking." in output
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    (row,) = [row for row in page.split("<tr") if "validated false-positive rate: 0.99%" in row]
    assert "<th>licking</th>" in row
    assert page.count("may be false positives") == 4  # tile, herd, animal and day


def test_corrected_seconds_equal_seconds(validated_model, short_pasture, tmp_path, read_csv_rows):
    write_report(validated_model, short_pasture.study, tmp_path)
    for name in ("budget.csv", "budget_total.csv", "budget_hourly.csv"):
        assert {row["corrected_seconds"] == row["seconds"] for row in read_csv_rows(tmp_path / name)} == {
            True
        }
    for row in read_csv_rows(tmp_path / "budget.csv", label="eating"):
        assert float(row["low_seconds"]) <= float(row["seconds"]) < float(row["high_seconds"])


@pytest.mark.parametrize("changes", [None, {"split": "day"}, {"per_animal": {}}])
def test_model_without_animal_errors_has_no_intervals(
    validated_model, tmp_path, write_label_runs, read_csv_rows, changes
):
    model = replace_validation(validated_model, changes and validated_model.metadata.validation | changes)
    write_report(model, write_label_runs(tmp_path / "p.csv", [(0, 100, "ada", "lying")]), tmp_path / "out")
    assert "not tested on animals" in (tmp_path / "out/report.html").read_text(encoding="utf-8")
    (row,) = read_csv_rows(tmp_path / "out/budget.csv", label="lying")
    assert (row["corrected_seconds"], row["low_seconds"], row["high_seconds"]) == ("100.0", "", "")


def test_released_model_with_stretches_keeps_its_budget(validated_model, short_pasture, tmp_path):
    # Release 0.1.0 wrote this additional metadata entry: fingerprint, seconds and class index.
    released_type = msgspec.defstruct("Metadata", [("stretches", list)], bases=(Metadata,), kw_only=True)
    metadata = released_type(**msgspec.structs.asdict(validated_model.metadata), stretches=[[2**52, 40.0, 1]])
    content = serialize_model(onnx.load_from_string(validated_model.content), metadata)
    assert b"stretches" in content
    actual, expected = (
        write_report(model, short_pasture.study, tmp_path).as_dict()["budget"]
        for model in (Model(content), validated_model)
    )
    assert actual == expected
