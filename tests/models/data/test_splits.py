import numpy as np
import pytest

from ethotag.edge.errors import ErrorCode
from ethotag.models.data.splits import make_split, make_stratified_folds

from ...errors import expect_error
from .helpers import read_dataset


@pytest.mark.parametrize("name", ["animal", "time", "random"])
def test_iter_folds_purges_overlapping_windows(name, small_log):
    dataset = read_dataset(small_log, window_s=2, hop_s=1)
    for train, test in make_split(dataset, name).iter_folds(dataset):
        distances_s = np.abs(dataset.windows.start_s[:, None] - dataset.windows.start_s[test])
        overlaps = ((dataset.animals[:, None] == dataset.animals[test]) & (distances_s < 1.95)).any(axis=1)
        assert train.tolist() == np.flatnonzero(~overlaps).tolist()


def test_random_split_with_high_overlap_keeps_most_training_rows(small_log):
    dataset = read_dataset(small_log, window_s=2, hop_s=0.2)
    ((train, test),) = make_split(dataset, "random").iter_folds(dataset)
    assert len(test) / len(dataset) == pytest.approx(0.3, abs=0.01)
    assert len(train) / len(dataset) > 0.55


def test_animal_split_of_large_herd_holds_out_each_animal_once(write_log):
    dataset = read_dataset(write_log({f"cow{n}": [("graze", 4), ("rest", 4)] for n in range(30)}), window_s=2)
    split = make_split(dataset)
    assert len(split.test_rows_by_fold) == 12
    assert sorted(np.concatenate(split.test_rows_by_fold)) == list(range(len(dataset)))
    assert not any(
        set(dataset.animals[train]) & set(dataset.animals[test]) for train, test in split.iter_folds(dataset)
    )


def test_random_split_is_stratified_and_seeded(small_log):
    dataset = read_dataset(small_log, window_s=2)
    first, again, other = (
        make_split(dataset, "random", seed).test_rows_by_fold[0].tolist() for seed in (1, 1, 2)
    )
    assert np.bincount(dataset.labels[first]).tolist() == [18, 18, 18]
    assert first == again != other
    folds = make_stratified_folds(dataset.labels, 10, 0)
    assert [np.bincount(dataset.labels[rows]).tolist() for rows in folds] == [[6, 6, 6]] * 10


DAY_BOUTS = [("graze", 20), ("rest", 20)]


@pytest.mark.parametrize(
    ("bouts", "expected_name", "expected_fold_count"),
    [(DAY_BOUTS, "time", 5), ([*DAY_BOUTS, ("graze", 20, "2025-05-02T10:00"), ("rest", 20)], "day", 2)],
)
def test_default_split_of_one_animal_uses_day_or_time(bouts, expected_name, expected_fold_count, write_log):
    split = make_split(read_dataset(write_log({"a": bouts}), window_s=2))
    assert (split.name, len(split.test_rows_by_fold)) == (expected_name, expected_fold_count)
    assert "only one animal" in split.description


def test_animal_split_of_one_animal_raises(write_log):
    with expect_error(ErrorCode.INSUFFICIENT_DATA, '`split="animal"`'):
        make_split(read_dataset(write_log({"a": DAY_BOUTS}), window_s=2), "animal")
