"""The query strategies of the hen paper. Equation numbers refer to its section 2.3.

A batch is the highest-scoring windows of one round, except in core-set selection. Distances are between
standardised features.
"""

from collections.abc import Callable

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import entr

from ethotag.edge.signals.samples import Floats, Ints
from ethotag.models.active.default_strategy import select_by_default_strategy
from ethotag.models.active.learners import fit_learner
from ethotag.models.active.nystroem import compute_squared_distances
from ethotag.models.active.pool import QueryState

Strategy = Callable[[QueryState, int], Ints]

DEFAULT_STRATEGY = "default"
NEIGHBOUR_COUNT = 10
_CACHED_NEIGHBOUR_COUNT = 64
_BLOCK_ROWS = 256


def select_randomly(state: QueryState, count: int) -> Ints:
    return state.rng.permutation(state.candidates)[:count]


def select_by_least_confidence(state: QueryState, count: int) -> Ints:
    """Least confidence, Eq. 2."""
    return state.select_top(1 - state.probabilities[state.candidates].max(axis=1), count)


def select_by_entropy(state: QueryState, count: int) -> Ints:
    """Maximum entropy sampling, Eq. 3."""
    return state.select_top(entr(state.probabilities[state.candidates]).sum(axis=1), count)


def select_by_margin(state: QueryState, count: int) -> Ints:
    """Smallest margin sampling, Eq. 4."""
    ordered = np.sort(state.probabilities[state.candidates], axis=1)
    return state.select_top(ordered[:, -2] - ordered[:, -1], count)


def select_by_committee(state: QueryState, count: int) -> Ints:
    """Query by committee, Eq. 5. The paper lists no members, so use a 100-tree forest, `lr` and `knn`."""
    from sklearn.ensemble import RandomForestClassifier

    members = (RandomForestClassifier(), "lr", "knn")
    votes = np.zeros((len(state.candidates), state.labelled.class_count))
    for member in members:
        probabilities = fit_learner(member, state.labelled)(state.labelled.pool)
        votes[np.arange(len(votes)), probabilities[state.candidates].argmax(axis=1)] += 1
    return state.select_top(1 - votes.max(axis=1) / len(members), count)


def select_by_expected_change(state: QueryState, count: int) -> Ints:
    """Expected model change, Eq. 6. The first round has no previous model, so it selects randomly."""
    if state.previous_probabilities is None:
        return select_randomly(state, count)
    return state.select_top(
        np.linalg.norm((state.probabilities - state.previous_probabilities)[state.candidates], axis=1), count
    )


class CoreSet:
    """Greedy k-centre selection, Eq. 7 and 8. Distances to labelled windows are cached between rounds."""

    def __init__(self) -> None:
        self._processed_count = 0
        self._nearest: Floats | None = None

    def __call__(self, state: QueryState, count: int) -> Ints:
        points, rows = state.labelled.pool.standardised, state.labelled.rows
        nearest = np.full(len(points), np.inf) if self._nearest is None else self._nearest
        for start in range(self._processed_count, len(rows), _BLOCK_ROWS):
            new_distances = compute_squared_distances(points, points[rows[start : start + _BLOCK_ROWS]])
            nearest = np.minimum(nearest, new_distances.min(axis=1))
        self._processed_count, self._nearest = len(rows), nearest
        order = state.candidates[np.argsort(-nearest[state.candidates])]
        prefix_size = 8 * count
        while True:
            # Distances only decrease, so a prefix of `order` suffices unless the next candidate is farther.
            selected, last_distance = self._select_farthest(
                points[order[:prefix_size]], nearest[order[:prefix_size]], count
            )
            if prefix_size >= len(order) or last_distance >= nearest[order[prefix_size]]:
                return np.asarray(order[selected])
            prefix_size *= 4

    @staticmethod
    def _select_farthest(points: Floats, nearest: Floats, count: int) -> tuple[list[int], float]:
        """Return the indices from farthest-first traversal, and the squared distance of the last one."""
        norms, selected, last_distance = np.einsum("ij,ij->i", points, points), [], np.inf
        for _ in range(min(count, len(points))):
            best = int(nearest.argmax())
            selected.append(best)
            last_distance = nearest[best]
            nearest = np.minimum(nearest, np.maximum(norms + norms[best] - 2 * (points @ points[best]), 0))
            nearest[best] = -1
        return selected, last_distance


class DensityWeighted:
    """Density-weighted uncertainty, Eq. 9 and 10: least confidence times mean L1 neighbour distance.

    The equation favours outliers, although the paper's text describes typical windows. `inverse` divides by
    the distance instead.
    """

    def __init__(self, inverse: bool = False) -> None:
        self._power = -1 if inverse else 1
        self._neighbours: tuple[Ints, Floats] | None = None

    def __call__(self, state: QueryState, count: int) -> Ints:
        if len(state.candidates) < 2:
            return state.candidates
        density = np.maximum(
            self._compute_mean_distances(state.labelled.pool.standardised, state.candidates), 1e-12
        )
        return state.select_top(
            (1 - state.probabilities[state.candidates].max(axis=1)) * density**self._power, count
        )

    def _compute_mean_distances(self, points: Floats, rows: Ints) -> Floats:
        """Return the mean distance of each of `rows` to its nearest neighbours among `rows`.

        Extra neighbours are cached, so a row is searched again only when too few of them remain unlabelled.
        """
        if self._neighbours is None:
            shape = len(points), _CACHED_NEIGHBOUR_COUNT
            self._neighbours = np.zeros(shape, np.int64), np.full(shape, np.inf)
        neighbours, distances = self._neighbours
        distances[~np.isin(neighbours, rows)] = np.inf
        neighbour_count, cached_count = (
            min(NEIGHBOUR_COUNT, len(rows) - 1),
            min(_CACHED_NEIGHBOUR_COUNT, len(rows) - 1),
        )
        stale_rows, unlabelled = (
            rows[np.isfinite(distances[rows]).sum(axis=1) < neighbour_count],
            points[rows],
        )
        for start in range(0, len(stale_rows), _BLOCK_ROWS):
            block = stale_rows[start : start + _BLOCK_ROWS]
            block_distances = cdist(points[block], unlabelled, "cityblock")
            block_distances[block[:, None] == rows] = np.inf
            closest = np.argpartition(block_distances, cached_count - 1, axis=1)[:, :cached_count]
            distances[block] = np.inf
            neighbours[block, :cached_count] = rows[closest]
            distances[block, :cached_count] = np.take_along_axis(block_distances, closest, axis=1)
        return np.asarray(np.sort(distances[rows], axis=1)[:, :neighbour_count].mean(axis=1))


def make_strategy(name: str) -> Strategy:
    """Create a strategy for one run. Some strategies cache results between rounds."""
    strategies: dict[str, Strategy] = {
        DEFAULT_STRATEGY: select_by_default_strategy,
        "random": select_randomly,
        "uncertainty": select_by_least_confidence,
        "entropy": select_by_entropy,
        "margin": select_by_margin,
        "qbc": select_by_committee,
        "emc": select_by_expected_change,
        "css": CoreSet(),
        "dwu": DensityWeighted(),
        "dwu-inverse": DensityWeighted(inverse=True),
    }
    return strategies[name]
