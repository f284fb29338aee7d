"""Simulated audits of synthetic populations, whose true times are known."""

import numpy as np
import pytest

from ethotag.host.report.analysis.audit.estimator import AuditEstimator, AuditSample

from .helpers import simulate_audits


def test_estimate_herd_rare_class_is_unbiased_and_covered():
    # Licking at 2%, with the ear tag's error rates in the cattle paper's Table 7.
    population = np.tile([[72, 86, 0], [8, 3834, 0], [0, 0, 0]], (3, 1, 1))
    estimators = simulate_audits(population, 300, 200)
    value, low, high = np.array([item.estimate_herd(population.sum(axis=2)) for item in estimators]).T[0, 0]
    assert value.mean() == pytest.approx(240, rel=0.05)  # Counting gives 474.
    assert np.mean((low <= 240) & (high >= 240)) >= 0.9
    assert np.median(high - low) < 300


def test_estimate_animal_with_100_answers_halves_error_and_covers():
    rates = np.random.default_rng(0).dirichlet([1, 1, 1], (6, 4))
    rates[:, :3] = 0.4 * rates[:, :3] + 0.6 * np.eye(3)
    population = np.pad((rates * [[2000], [500], [200], [100]]).astype(int), ((0, 0), (0, 0), (0, 1)))
    predicted, expected = population.sum(axis=2), population.sum(axis=1)
    intervals = [
        [np.vstack(estimator.estimate_animal(index, row[None])) for index, row in enumerate(predicted)]
        for estimator in simulate_audits(population, 600, 30)
    ]
    value, low, high = np.moveaxis(intervals, 2, 0)
    assert np.abs(value - expected).mean() < np.abs(predicted - expected).mean() / 2
    assert np.mean(((low <= expected) & (expected <= high))[..., :3]) >= 0.9


def test_estimate_herd_with_fewer_answers_than_animals_is_unbiased():
    # The false-positive rate is high exactly in the animals with few predictions of the first class.
    population = np.array([[[90, 10, 0], [0, 100, 0], [0, 0, 0]], [[0, 10, 0], [0, 190, 0], [0, 0, 0]]] * 40)
    estimators = simulate_audits(population, 60, 150)
    value = np.mean([item.estimate_herd(population.sum(axis=2)).value[0, 0] for item in estimators])
    assert value == pytest.approx(3600, rel=0.03)


def build_estimator(covered_fraction=1.0, skip_count=0):
    total_s = np.array([[9000.0, 1000, 0], [9000, 1000, 0]])
    counts = np.array([[[90.0, 10, 0], [20, 80, 0], [0, 0, 0]], np.zeros((3, 3))])
    skip_counts = np.array([[skip_count, 0.0, 0], [0, 0, 0]])
    return AuditEstimator(AuditSample(total_s, total_s * covered_fraction, counts, skip_counts, 1))


def compute_width_s(estimator, animal_index=0):
    _, low, high = estimator.estimate_animal(animal_index, estimator.sample.total_s[:1])
    return (high - low)[0, 0]


def test_estimate_animal_without_answers_takes_herd_rates_with_wider_interval():
    estimator = build_estimator()
    assert estimator.estimate_animal(1, estimator.sample.total_s[:1]).value[0] == pytest.approx(
        [8300, 1700, 0]
    )
    assert compute_width_s(estimator, 1) > 2 * compute_width_s(estimator, 0)


@pytest.mark.parametrize("options", [{"covered_fraction": 0.2}, {"skip_count": 100}])
def test_estimate_animal_with_unobserved_time_has_wider_interval(options):
    assert compute_width_s(build_estimator(**options)) > 1.5 * compute_width_s(build_estimator())


def test_compute_skip_bounds_spans_the_skipped_time():
    low_s, high_s = build_estimator(skip_count=100).compute_skip_bounds_s()
    assert (low_s[1], high_s[1]) == pytest.approx((3400 - 450, 3400 - 450 + 4500))
