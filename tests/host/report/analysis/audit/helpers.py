"""Simulated audits, shared with benchmarks/audit.py."""

import numpy as np

from ethotag.host.report.analysis.audit.estimator import AuditEstimator, AuditSample
from ethotag.host.report.analysis.audit.sampling import order_windows


def simulate_audits(population, answer_count, seed_count):
    """Yield an estimator for each audit of `population`, the ``[animals, predicted, true]`` window counts."""
    flat_indices = np.repeat(np.arange(population.size), population.ravel())
    cells, total_s = flat_indices // population.shape[2], population.sum(axis=2).astype(float)
    for rng in map(np.random.default_rng, range(seed_count)):
        drawn = order_windows(cells, rng.random(len(cells)), rng.random(total_s.shape))[:answer_count]
        counts = np.bincount(flat_indices[drawn], minlength=population.size).reshape(population.shape)
        yield AuditEstimator(AuditSample(total_s, total_s, counts.astype(float), 0 * total_s, 1))
