"""Train/test splits. Training windows that overlap a test window in time are purged."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.signals.samples import Ints
from ethotag.host.timebase.timestamps import DAY_S
from ethotag.models.data.dataset import Dataset
from ethotag.models.registry import SPLITS

TEST_FRACTION = 0.3
_MAX_GROUP_FOLDS = 12
_TIME_FOLDS = 5
# The length of a shuffled block, in window lengths.
_BLOCK_WINDOWS = 6


class TooFewWindowsError(EthotagError):
    """There are enough windows to train on, but too few to hold any out."""


@dataclass(frozen=True)
class Split:
    """The folds of a cross-validation."""

    name: str
    description: str
    test_rows_by_fold: list[Ints]
    """The test rows of each fold."""

    def iter_folds(self, dataset: Dataset) -> Iterator[tuple[Ints, Ints]]:
        """Yield the training rows and test rows of each fold."""
        spans = dataset.spans
        for test_rows in self.test_rows_by_fold:
            train_rows = spans.find_disjoint_rows(test_rows)
            if not len(train_rows):
                raise TooFewWindowsError(
                    f'no windows are left to train on with `split="{self.name}"`',
                    "Label more data, or reduce the overlap with a longer `hop_s`",
                    code=ErrorCode.INSUFFICIENT_DATA,
                )
            yield train_rows, test_rows


def _make_no_test_rows_error() -> TooFewWindowsError:
    cause = "there are too few labelled windows to hold any out"
    return TooFewWindowsError(cause, "Label more data", code=ErrorCode.INSUFFICIENT_DATA)


def _split_by_group(name: str, groups: NDArray[Any], group_noun: str) -> Split:
    """Leave one group out. Groups beyond `_MAX_GROUP_FOLDS` are assigned to folds round-robin."""
    unique_groups, group_indices = np.unique(groups, return_inverse=True)
    group_count = len(unique_groups)
    if group_count < 2:
        raise EthotagError(
            f'`split="{name}"` needs labelled windows from two {group_noun}s',
            "Omit `split`",
            code=ErrorCode.INSUFFICIENT_DATA,
        )
    fold_count = min(group_count, _MAX_GROUP_FOLDS)
    if fold_count == group_count:
        description = f"each of {group_count} {group_noun}s held out in turn"
    else:
        description = f"{group_count} {group_noun}s held out in {fold_count} groups"
    fold_indices = group_indices % fold_count
    return Split(name, description, [np.flatnonzero(fold_indices == fold) for fold in range(fold_count)])


def _split_by_time(dataset: Dataset) -> Split:
    """Split each class into consecutive segments, so that a class that occurs only early is still learnt."""
    is_dated = dataset.is_dated
    epoch_keys = np.where(is_dated, 0, dataset.windows.epoch)
    track_keys = np.where(is_dated, 0, dataset.track)
    time_order = np.lexsort((dataset.windows.start_s, epoch_keys, track_keys))
    fold_indices = np.empty(len(dataset), np.int64)
    for label in np.unique(dataset.labels):
        rows = time_order[dataset.labels[time_order] == label]
        fold_indices[rows] = np.arange(len(rows)) * _TIME_FOLDS // len(rows)
    if not fold_indices.any():
        raise _make_no_test_rows_error()
    tests = [np.flatnonzero(fold_indices == fold) for fold in np.unique(fold_indices)]
    return Split("time", f"each of {len(tests)} stretches of time held out in turn", tests)


def _shuffle_rows_by_class(labels: Ints, seed: int, overlap_factor: int) -> Iterator[Ints]:
    """Yield the rows of each class in random order.

    Overlapping windows are shuffled in contiguous blocks, because scattered test windows would cause nearly
    every training window to be purged.
    """
    rng = np.random.default_rng(seed)
    block_size = 1 if overlap_factor == 1 else overlap_factor * _BLOCK_WINDOWS
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        block_indices = np.arange(len(rows)) // block_size
        block_ranks = rng.permutation(block_indices[-1] + 1).argsort()
        yield rows[np.argsort(block_ranks[block_indices], kind="stable")]


def _split_randomly(dataset: Dataset, seed: int) -> Split:
    """Hold out one stratified random sample."""
    rows_by_class = _shuffle_rows_by_class(dataset.labels, seed, dataset.spans.overlap_factor)
    test_rows = np.sort(np.concatenate([rows[: round(len(rows) * TEST_FRACTION)] for rows in rows_by_class]))
    if not len(test_rows):
        raise _make_no_test_rows_error()
    return Split("random", "a random 30% held out; a new animal will score lower", [test_rows])


def make_stratified_folds(labels: Ints, fold_count: int, seed: int, overlap_factor: int = 1) -> list[Ints]:
    """Return the test rows of each non-empty stratified fold. `overlap_factor` is as in `WindowIntervals`."""
    rows_by_class = _shuffle_rows_by_class(labels, seed, overlap_factor)
    parts_by_class = [np.array_split(rows, fold_count) for rows in rows_by_class]
    folds = [np.sort(np.concatenate(parts)) for parts in zip(*parts_by_class, strict=True)]
    return [rows for rows in folds if len(rows)]


def make_split(dataset: Dataset, name: str | None = None, seed: int = 0) -> Split:
    """Return the split `name`. The default is by animal; for one animal, by day; for one day, by time."""
    days = np.floor(dataset.windows.start_s / DAY_S) if dataset.is_dated.all() else np.zeros(len(dataset))
    match name:
        case None if len(set(dataset.animals)) == 1:
            split = make_split(dataset, "day" if len(set(days)) > 1 else "time")
            description = f"only one animal, so {split.description}; a new animal may score lower"
            return replace(split, description=description)
        case None | "animal":
            return _split_by_group("animal", dataset.animals, "animal")
        case "day":
            return _split_by_group("day", days, "dated day")
        case "time":
            return _split_by_time(dataset)
        case "random":
            return _split_randomly(dataset, seed)
    raise EthotagError(
        f"unknown split {name!r}", f"Use one of {', '.join(SPLITS)}", code=ErrorCode.UNKNOWN_NAME
    )
