import numpy as np
import pytest

from ethotag.host import predict
from ethotag.models import Recipe, train
from ethotag.models.data.feature_matrix import compute_feature_matrix
from ethotag.models.data.transitions import splice_windows

from .helpers import read_dataset


@pytest.fixture(scope="module")
def dataset(write_log):
    bouts = [("graze", 20), ("rest", 20)]
    return read_dataset(write_log({"a": bouts, "b": bouts, "c": bouts[:1]}), window_s=2)


def test_splice_windows_joins_two_classes_of_one_animal(dataset):
    windows, source_rows = splice_windows(dataset, 0)
    first, last = (dataset[rows] for rows in source_rows.T)
    assert first.animals.tolist() == last.animals.tolist()
    assert sorted(first.animals) == ["a"] * 20 + ["b"] * 20
    assert (first.labels != last.labels).all()
    for window, head, tail in zip(windows, first.windows.samples, last.windows.samples, strict=True):
        assert any(
            (window == np.concatenate([head[:cut], tail[cut:]])).all() for cut in range(1, len(window))
        )


def test_selected_rows_keep_only_transitions_between_them(dataset):
    _, matrix = compute_feature_matrix(dataset, Recipe())
    rows = np.arange(5, 35)
    expected = [set(pair) <= set(rows) for pair in matrix.transitions.source_rows]
    assert 0 < sum(expected) < len(rows)
    selected = matrix[rows].transitions
    assert rows[selected.source_rows].tolist() == matrix.transitions.source_rows[expected].tolist()
    assert selected.values.tolist() == matrix.transitions.values[expected].tolist()


def test_default_model_on_new_animal_does_not_label_transitions_unknown(write_log):
    """Training has one transition, and every second window of the new animal spans one."""
    training_log = write_log({name: [("graze", 200), ("rest", 200)] for name in "ab"}, noise=0.02)
    model = train(training_log, window_s=10, validate=False)
    bouts = [("graze", 5), *[("rest", 20), ("graze", 20)] * 10]
    labels = predict(model, write_log({"c": bouts}, noise=0.02))["label"]
    assert set(np.array(labels)) == {"graze", "rest"}
