"""Counted time budgets, with 95% intervals from the per-animal budget errors in validation.

An animal's error in a class is its counted minus its true fraction of time, after the variance-stabilising
arcsine square-root transform. Errors do not transfer between animals, so their mean widens the interval and
never shifts the estimate.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.inference.model import Model
from ethotag.edge.signals.samples import Floats, Ints
from ethotag.host.timebase.timestamps import DAY_S

# New animals' error rates may be at least this multiple of the pooled validated rates.
_ERROR_RATE_FACTOR = 2
# Rule of three: the 95% upper bound on the count of an error that validation never observed.
_UNOBSERVED_ERROR_COUNT = 3


@dataclass(frozen=True)
class Estimate:
    """A time budget with its uncertainty. Each array has the shape ``[rows, classes]``."""

    counted_s: Floats
    interval_s: tuple[Floats, Floats]
    """Lower and upper bounds of the true time; NaN if the model was not validated by animal."""
    near_false_positive_rate: NDArray[np.bool_]
    """True where false positives alone could explain a nonzero `counted_s`."""
    audited_s: Floats | None = None
    """``[rows, classes + 1]`` true time according to an audit. The last column is in none of the classes."""

    @property
    def low_s(self) -> Floats:
        return self.interval_s[0]

    @property
    def high_s(self) -> Floats:
        return self.interval_s[1]

    @property
    def corrected_s(self) -> Floats:
        """Equal to `counted_s` without an audit: only one of the deployment itself can correct it."""
        return self.counted_s if self.audited_s is None else self.audited_s[:, :-1]

    @property
    def total_s(self) -> Floats:
        """``[rows]`` time of which `corrected_s` is a part. With an audit, it includes unknown time."""
        return np.asarray((self.counted_s if self.audited_s is None else self.audited_s).sum(axis=1))

    def scale_to_day(self) -> Estimate:
        """Return each row per 24 classified hours. Every row must have classified time."""
        factors = DAY_S / self.total_s[:, None]
        interval_s = self.low_s * factors, self.high_s * factors
        audited_s = None if self.audited_s is None else self.audited_s * factors
        counted_s = self.counted_s * (DAY_S / self.counted_s.sum(axis=1, keepdims=True))
        return replace(self, counted_s=counted_s, interval_s=interval_s, audited_s=audited_s)


@dataclass(frozen=True)
class ValidationErrors:
    """Confusion matrices in windows, with true classes in rows."""

    confusion: Floats
    """``[classes, classes]``; all zero if the model was not validated."""
    animal_confusions: Floats
    """``[animals, classes, classes]``; empty unless validation held out whole animals."""
    hop_s: float

    @classmethod
    def from_model(cls, model: Model) -> ValidationErrors:
        validation = model.metadata.validation or {}
        shape = (len(model.classes),) * 2
        animals = validation.get("per_animal", {}) if validation.get("split") == "animal" else {}
        return cls(
            np.array(validation.get("confusion", np.zeros(shape)), float),
            np.array([animal["confusion"] for animal in animals.values()], float).reshape(-1, *shape),
            model.spec.hop_samples / model.spec.rate_hz,
        )

    @property
    def has_intervals(self) -> bool:
        """One animal gives no estimate of the variance between animals."""
        return len(self.animal_confusions) > 1

    @cached_property
    def false_positive_rates(self) -> Floats:
        """For each class, the fraction of the other classes' windows that were predicted as it."""
        error_counts, window_counts = _count_false_positives(self.confusion)
        return np.asarray(error_counts / np.maximum(window_counts, 1))

    def estimate_budget(self, counted_s: Floats, animal_count: int = 1) -> Estimate:
        """Add intervals to `counted_s` (``[rows, classes]``), each row a sum over `animal_count` animals."""
        total_s = counted_s.sum(axis=1, keepdims=True)
        fractions = counted_s / np.where(total_s > 0, total_s, 1)
        thresholds = _ERROR_RATE_FACTOR * self.false_positive_rates
        near_false_positive_rate = (fractions > 0) & (fractions <= thresholds * (1 - fractions))
        if not self.has_intervals:
            return Estimate(counted_s, (counted_s * np.nan,) * 2, near_false_positive_rate)

        angles, half_widths = _transform_fractions(fractions), self._compute_half_widths(animal_count)
        low, high = np.sin(np.clip([angles - half_widths, angles + half_widths], 0, np.pi / 2)) ** 2
        # False positives and negatives that cancel in validation do not cancel at other class frequencies.
        false_positive_bounds, false_negative_bounds = (
            _bound_error_rates(*count_errors(self.animal_confusions), animal_count)
            for count_errors in (_count_false_positives, _count_false_negatives)
        )
        low = np.minimum(low, fractions - false_positive_bounds * (1 - fractions))
        high = np.maximum(high, fractions * (1 + false_negative_bounds))
        # The margin keeps the width above zero after a validation without errors.
        margin_s = total_s * _UNOBSERVED_ERROR_COUNT / self.confusion.sum() + self.hop_s
        low_s, high_s = np.clip([low * total_s - margin_s, high * total_s + margin_s], 0, total_s)
        return Estimate(counted_s, (low_s, high_s), near_false_positive_rate)

    def _compute_half_widths(self, animal_count: int) -> Floats:
        """For each class, a Student's t prediction interval of the mean error of `animal_count` animals."""
        window_counts = self.animal_confusions.sum(axis=(1, 2))[:, None]
        true, counted = (self.animal_confusions.sum(axis=axis) / window_counts for axis in (2, 1))
        errors = _transform_fractions(counted) - _transform_fractions(true)
        # A class that is neither true nor predicted for an animal is no evidence of a small error.
        sample_sizes = ((true > 0) | (counted > 0)).sum(axis=0)
        # The geometric mean over classes is one prior observation, which stabilises small samples without
        # letting one confused pair of classes dominate. A class with no observation gets the maximum.
        squared_sums, divisors = (errors**2).sum(axis=0), np.maximum(sample_sizes, 1)
        observed = (squared_sums / divisors)[sample_sizes > 0] + window_counts.mean() ** -2
        prior = np.where(sample_sizes > 0, np.exp(np.log(observed).mean()), observed.max())
        mean_squares = (squared_sums + prior) / (sample_sizes + 1)
        # The bias and its standard error are common to all animals, so they do not average out in a herd.
        common = np.minimum((errors.sum(axis=0) / divisors) ** 2 + mean_squares / divisors, mean_squares)
        variances = common + (mean_squares - common) / max(animal_count, 1)
        return np.asarray(compute_t_quantiles(sample_sizes + 1) * np.sqrt(variances * (1 + 1 / divisors)))


def _count_false_positives(confusions: Floats) -> tuple[Floats, Floats]:
    """Return, for each class, its false positives and the other classes' window count."""
    true_counts = confusions.sum(axis=-1)
    error_counts = confusions.sum(axis=-2) - confusions.diagonal(axis1=-2, axis2=-1)
    return error_counts, true_counts.sum(axis=-1, keepdims=True) - true_counts


def _count_false_negatives(confusions: Floats) -> tuple[Floats, Floats]:
    """Return, for each class, its false negatives and its window count."""
    true_counts = confusions.sum(axis=-1)
    return true_counts - confusions.diagonal(axis1=-2, axis2=-1), true_counts


def _bound_error_rates(error_counts: Floats, window_counts: Floats, animal_count: int) -> Floats:
    """Return upper prediction bounds on the mean error rate of `animal_count` new animals, by class."""
    is_observed = window_counts > 0
    sample_sizes = np.maximum(is_observed.sum(axis=0), 1)
    angles = _transform_fractions(error_counts / np.maximum(window_counts, 1))
    means = angles.sum(axis=0) / sample_sizes
    variances = (is_observed * (angles - means) ** 2).sum(axis=0) / np.maximum(sample_sizes - 1, 1)
    standard_errors = np.sqrt(variances * (1 / sample_sizes + 1 / max(animal_count, 1)))
    upper_angles = means + compute_t_quantiles(sample_sizes + 1) * standard_errors
    pooled_rates = error_counts.sum(axis=0) / np.maximum(window_counts.sum(axis=0), 1)
    upper_rates = np.sin(np.minimum(upper_angles, np.pi / 2)) ** 2
    return np.asarray(np.clip(_ERROR_RATE_FACTOR * pooled_rates, upper_rates, 1))


def compute_t_quantiles(degrees_of_freedom: Ints | Floats) -> Floats:
    from scipy.special import stdtrit

    return np.asarray(stdtrit(degrees_of_freedom, 0.975))


def _transform_fractions(fractions: Floats) -> Floats:
    return np.asarray(np.arcsin(np.sqrt(fractions.clip(0, 1))))
