"""The stratified estimator of true time from an audit (Olofsson et al. 2014, doi:10.1016/j.rse.2014.02.015).

A stratum is a predicted label, and a cell is one stratum of one animal. Every label axis has the model's
classes and one more entry: unknown as a prediction, and any other behaviour as an answer.

The herd's rates are the design-based estimate. An animal's rates are shrunk towards them (empirical Bayes,
Dirichlet-multinomial), and then raked so that the animals sum to the herd. Each stratum has a Jeffreys
interval at its effective sample size, and these are combined by square-and-add (MOVER).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ethotag.edge.signals.samples import Floats

MIN_ANSWER_COUNT = 20
"""With fewer answers, the sampling error exceeds the error of counting, so nothing is corrected."""

# The prior grid for the number of answers that the herd's rates are worth in one animal.
_CONCENTRATIONS = np.geomspace(0.25, 16, 7)
_RAKING_ITERATION_COUNT = 50
_MIN_INVERSE_SIZE = 1e-6
_EPSILON = 1e-12


@dataclass(frozen=True)
class AuditSample:
    """The population and the answers of an audit.

    Attributes:
        total_s: ``[animals, strata]`` predicted time.
        covered_s: ``[animals, strata]`` the part of `total_s` from which windows were drawn.
        answer_counts: ``[animals, strata, labels]`` answers.
        skip_counts: ``[animals, strata]`` drawn windows that have no label.
        hop_s: The time that one window counts for.
    """

    total_s: Floats
    covered_s: Floats
    answer_counts: Floats
    skip_counts: Floats
    hop_s: float


class Interval(NamedTuple):
    """Estimates with the bounds of their 95% intervals."""

    value: Floats
    low: Floats
    high: Floats


def divide_or_zero(numerator: Floats, denominator: Floats) -> Floats:
    return np.asarray(np.where(denominator > 0, numerator / np.maximum(denominator, _EPSILON), 0))


def compute_allocation(covered_s: Floats) -> Floats:
    """Return each cell's relative sample size: equal for all animals, and within one by square root."""
    roots = np.sqrt(covered_s)
    return divide_or_zero(roots, roots.sum(axis=1, keepdims=True))


class AuditEstimator:
    """Estimates true time from predicted time.

    Attributes:
        sample: The audit.
        rates: ``[animals, strata, labels]`` fraction of a cell's time that truly has each label.
        herd_rates: ``[strata, labels]``. A stratum without answers keeps its predicted label.
    """

    def __init__(self, sample: AuditSample) -> None:
        self.sample = sample
        total_s, counts = sample.total_s, sample.answer_counts
        sizes = counts.sum(axis=2)
        self._has_answers = sizes.any(axis=0)
        direct_rates = divide_or_zero(counts, sizes[..., None])
        sampled_fractions = divide_or_zero(sizes * sample.hop_s, total_s).clip(0, 1)

        # With fewer answers than cells, a sampled cell also represents those that were not sampled.
        allocation = compute_allocation(sample.covered_s)
        expected_sizes = sizes.sum(axis=0) * divide_or_zero(allocation, allocation.sum(axis=0))
        is_incomplete = ((allocation > 0) & (sizes == 0)).any(axis=0)
        inclusion = np.where(is_incomplete, expected_sizes.clip(0, 1), 1)
        weights = divide_or_zero(total_s * (sizes > 0), inclusion)
        weights = divide_or_zero(weights, weights.sum(axis=0))
        self.herd_rates: Floats = np.where(
            self._has_answers[:, None], np.einsum("as,asl->sl", weights, direct_rates), np.eye(len(sizes.T))
        )
        # Kish's effective sample size, inverted, and its finite population correction.
        cell_terms = divide_or_zero(weights**2, sizes)
        self._herd_inverse_sizes = cell_terms.sum(axis=0)
        self._herd_corrections = (cell_terms * sampled_fractions * inclusion).sum(axis=0)

        self._correlations = _estimate_correlations(counts, self.herd_rates)
        concentrations = 1 / self._correlations - 1
        own_weights = sizes / (sizes + concentrations)
        shrunk = own_weights[..., None] * direct_rates + (1 - own_weights[..., None]) * self.herd_rates
        known_rates, unsampled = sampled_fractions[..., None] * direct_rates, 1 - sampled_fractions
        targets_s = (total_s[..., None] * (self.herd_rates - known_rates)).sum(axis=0).clip(0)
        raked = _scale_rates_to_targets(shrunk, total_s * unsampled, targets_s)
        self.rates: Floats = known_rates + unsampled[..., None] * raked

        # The beta-binomial predictive variance, and the error of the herd's rates.
        population_terms = 1 + divide_or_zero(
            concentrations * sample.hop_s, np.maximum(total_s, sample.hop_s)
        )
        self._cell_inverse_sizes = unsampled * population_terms / (sizes + concentrations + 1)
        self._cell_inverse_sizes += (unsampled * (1 - own_weights)) ** 2 * self._herd_inverse_sizes
        self._response_rates = np.where(
            sample.skip_counts > 0, divide_or_zero(sizes, sizes + sample.skip_counts), 1
        )
        self._observed_fractions = divide_or_zero(sample.covered_s, total_s).clip(0, 1) * self._response_rates
        self._is_sampled = sizes > 0

    def estimate_animal(self, animal_index: int, predicted_s: Floats) -> Interval:
        """Return ``[rows, labels]`` true seconds for ``[rows, strata]`` parts of one animal's time."""
        # Without answers, a cell's variance already includes the variation between animals.
        extrapolation = (
            self._compute_extrapolation(predicted_s, animal_index) * self._is_sampled[animal_index]
        )
        inverse_sizes = self._cell_inverse_sizes[animal_index] + self._correlations * extrapolation
        rates = self._compute_intervals(self.rates[animal_index], inverse_sizes)
        # The animal may not do at all what only the herd's answers show, so that is not in the lower bound.
        is_observed = self.sample.answer_counts[animal_index] > 0
        is_observed |= np.eye(len(is_observed), dtype=bool) & ~self._is_sampled[animal_index]
        observed_rates = Interval(*(bound * is_observed for bound in rates))
        low_s = self._sum_strata(predicted_s, observed_rates).low
        return self._sum_strata(predicted_s, rates)._replace(low=low_s)

    def estimate_herd(self, predicted_s: Floats) -> Interval:
        """Return ``[1, labels]`` true seconds for ``[animals, strata]`` parts of the animals' time."""
        return self._sum_strata(
            predicted_s.sum(axis=0, keepdims=True), self._compute_herd_intervals(predicted_s)
        )

    def estimate_accuracy(self) -> Interval:
        """Return the fraction of the predicted time whose label is right. Unknown counts as wrong."""
        class_s, total_s = self.sample.total_s.sum(axis=0)[None, :-1], self.sample.total_s.sum()
        bounds = self._compute_herd_intervals(self.sample.total_s)
        correct = self._sum_strata(class_s, Interval(*(rates.diagonal()[:-1, None] for rates in bounds)))
        return Interval(*(seconds.ravel() / total_s for seconds in correct))

    def compute_skip_bounds_s(self) -> tuple[Floats, Floats]:
        """Return each label's herd time if none, and if all, of the skipped time had that label."""
        total_s = self.sample.total_s
        low_s = np.einsum("as,asl->l", total_s * self._response_rates, self.rates)
        return low_s, low_s + (total_s * (1 - self._response_rates)).sum()

    def compute_half_width(self, sample_factor: float = 1) -> float:
        """Return the sampling error of the herd's least precise class, as a fraction of the time.

        It is half the width of the 95% interval, projected to `sample_factor` times as many answers.
        """
        inverse_sizes = self._herd_inverse_sizes / sample_factor - self._herd_corrections
        stratum_s = self.sample.total_s.sum(axis=0, keepdims=True)
        # A larger sample reaches the small strata that have no answer yet, so their width shrinks too.
        weights_s = stratum_s * np.where(self._has_answers, 1, 1 / sample_factor)
        _, low_s, high_s = self._sum_strata(
            weights_s, self._compute_intervals(self.herd_rates, inverse_sizes)
        )
        return float((high_s - low_s)[0, :-1].max() / 2 / stratum_s.sum())

    def _compute_extrapolation(self, predicted_s: Floats, animals: int | slice) -> Floats:
        """Return the variance that extrapolation adds, relative to the variance between animals.

        Unfilmed time, skipped time and single days are assumed to differ from the audited time by as much as
        one animal differs from the herd.
        """
        fractions = divide_or_zero(predicted_s, self.sample.total_s[animals]).clip(0, 1)
        return 1 - fractions * (1 - (1 - self._observed_fractions[animals]) ** 2)

    def _compute_herd_intervals(self, predicted_s: Floats) -> Interval:
        weights = divide_or_zero(predicted_s, predicted_s.sum(axis=0))
        extrapolation = (weights**2 * self._compute_extrapolation(predicted_s, slice(None))).sum(axis=0)
        inverse_sizes = self._herd_inverse_sizes - self._herd_corrections + self._correlations * extrapolation
        return self._compute_intervals(np.einsum("as,asl->sl", weights, self.rates), inverse_sizes)

    def _compute_intervals(self, rates: Floats, inverse_sizes: Floats) -> Interval:
        """Add intervals to ``[strata, labels]`` `rates`, for ``[..., strata]`` inverse sample sizes."""
        from scipy.special import betaincinv

        inverse_sizes = inverse_sizes.clip(_MIN_INVERSE_SIZE, 1)[..., None]
        # Jeffreys' half answer is added once to the herd, not to each animal.
        prior = 0.5 * np.minimum(inverse_sizes, self._herd_inverse_sizes.clip(_MIN_INVERSE_SIZE)[:, None])
        rates = rates.clip(0, 1)
        shapes = (rates + prior) / inverse_sizes, (1 - rates + prior) / inverse_sizes
        low, high = (betaincinv(*shapes, probability) for probability in (0.025, 0.975))
        has_answers = self._has_answers[:, None]
        return Interval(
            rates,
            np.where(has_answers, np.minimum(low, rates), 0),
            np.where(has_answers, np.maximum(high, rates), 1),
        )

    def _sum_strata(self, predicted_s: Floats, rates: Interval) -> Interval:
        value_s = predicted_s @ rates.value
        # The margin of one window allows for the discreteness of a small population.
        below_s, above_s = (
            np.linalg.norm(predicted_s[..., None] * (bound - rates.value), axis=-2) + self.sample.hop_s
            for bound in (rates.low, rates.high)
        )
        total_s = predicted_s.sum(axis=1, keepdims=True)
        return Interval(value_s, np.maximum(value_s - below_s, 0), np.minimum(value_s + above_s, total_s))


def _estimate_correlations(counts: Floats, herd_rates: Floats) -> Floats:
    """Return, for each stratum, the posterior mean of the correlation between one animal's answers."""
    from scipy.special import gammaln, softmax

    concentrations = _CONCENTRATIONS[:, None, None]
    shapes = concentrations[..., None] * herd_rates + _EPSILON
    log_likelihoods = (gammaln(counts + shapes) - gammaln(shapes)).sum(axis=3)
    log_likelihoods += gammaln(concentrations) - gammaln(concentrations + counts.sum(axis=2))
    return np.asarray(1 / (1 + _CONCENTRATIONS) @ softmax(log_likelihoods.sum(axis=1), axis=0))


def _scale_rates_to_targets(rates: Floats, weights_s: Floats, targets_s: Floats) -> Floats:
    """Scale `rates` so that their sum over animals, weighted by `weights_s`, is `targets_s`."""
    for _ in range(_RAKING_ITERATION_COUNT):
        scaled = rates * divide_or_zero(targets_s, np.einsum("as,asl->sl", weights_s, rates))
        sums = scaled.sum(axis=2, keepdims=True)
        rates = np.where(sums > _EPSILON, divide_or_zero(scaled, sums), rates)
    return rates
