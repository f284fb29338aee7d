import pytest

from ethotag.edge.errors import ErrorCode
from ethotag.host.jobs.diagnostics import collect_diagnostics

from ...errors import expect_error
from .helpers import read_dataset


def test_load_dataset_drops_mixed_windows_and_warns_of_empty_class(write_log):
    with collect_diagnostics() as diagnostics:
        dataset = read_dataset(write_log({"a": [("graze", 9), ("lick", 2), ("rest", 9)]}), window_s=4)
    assert dataset.classes == ("graze", "rest")
    assert dataset.labels.tolist() == [0, 0, 1, 1]
    assert (dataset.windows.start_s - dataset.windows.start_s[0]).round(2).tolist() == [0, 4, 12, 16]
    (warning,) = diagnostics
    assert warning.code == "class_without_windows"
    assert "lick" in warning.message


@pytest.mark.parametrize(("bout_s", "window_s"), [(60, 10), (20, 5), (8, 2)])
def test_load_dataset_default_window_follows_bout_length(bout_s, window_s, write_log):
    assert read_dataset(write_log({"a": [("graze", bout_s), ("rest", bout_s)] * 2})).spec.window_s == window_s


@pytest.mark.parametrize(
    ("bouts", "expected_value"),
    [([("graze", 20), ("rest", 2)], "graze"), ([("graze", 3), ("rest", 3)], "5 s")],
)
def test_load_dataset_with_too_few_classes_or_windows_raises(bouts, expected_value, write_log):
    with expect_error(ErrorCode.INSUFFICIENT_DATA, expected_value, "`window_s`"):
        read_dataset(write_log({"a": bouts}), window_s=5)


@pytest.fixture
def burst_log(write_log):
    """A burst of 4 s in each minute, with five minutes of each behaviour."""
    labels = ["graze"] * 5 + ["rest"] * 5
    return write_log({"a": [(label, 4, f"2025-05-01T10:0{minute}") for minute, label in enumerate(labels)]})


def test_load_dataset_default_window_fits_within_a_burst(burst_log):
    dataset = read_dataset(burst_log)
    assert dataset.spec.window_s == 3
    assert dataset.labels.tolist() == [0] * 5 + [1] * 5


def test_load_dataset_window_longer_than_bursts_suggests_a_length(burst_log):
    with expect_error(ErrorCode.INSUFFICIENT_DATA, "10 s", "`window_s`, such as 3"):
        read_dataset(burst_log, window_s=10)
