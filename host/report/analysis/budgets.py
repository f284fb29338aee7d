"""The time budgets that a report shows. The tables, figures and page get every `Estimate` from here."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ethotag.edge.signals.samples import Floats
from ethotag.host.report.analysis.animal_summary import AnimalSummary
from ethotag.host.report.analysis.audit.result import Audit
from ethotag.host.report.analysis.time_budget import Estimate, ValidationErrors


class AnimalBudgets(NamedTuple):
    animal: AnimalSummary
    daily: Estimate
    """A row for each row of `animal`."""
    total: Estimate
    mean_day: Estimate | None
    """The valid days, per 24 classified hours; None if there are none."""


class HerdBudgets(NamedTuple):
    total: Estimate
    mean_day: Estimate | None
    valid_day_count: int
    """The number of animal-days in `mean_day`."""


def estimate_animal_budgets(
    animal: AnimalSummary, errors: ValidationErrors, audit: Audit | None = None
) -> AnimalBudgets:
    def estimate_budget(label_s: Floats) -> Estimate:
        if audit:
            return audit.estimate_animal_budget(animal.name, label_s)
        return errors.estimate_budget(label_s[:, :-1])

    daily_s, valid_rows = animal.hourly_label_s.sum(axis=1), animal.valid_day_rows
    total, valid = (estimate_budget(rows_s.sum(axis=0)[None]) for rows_s in (daily_s, daily_s[valid_rows]))
    return AnimalBudgets(
        animal, estimate_budget(daily_s), total, valid.scale_to_day() if len(valid_rows) else None
    )


def estimate_herd_budgets(
    animals: Sequence[AnimalSummary], errors: ValidationErrors, audit: Audit | None = None
) -> HerdBudgets:
    def estimate_budget(label_s: Floats) -> Estimate:
        if audit:
            return audit.estimate_herd_budget(label_s)
        counted_s = label_s[:, :-1]
        return errors.estimate_budget(counted_s.sum(axis=0, keepdims=True), int(counted_s.any(axis=1).sum()))

    total_s = np.array([animal.hourly_label_s.sum(axis=(0, 1)) for animal in animals])
    valid_s = np.array([animal.hourly_label_s[animal.valid_day_rows].sum(axis=(0, 1)) for animal in animals])
    valid_day_count = sum(len(animal.valid_day_rows) for animal in animals)
    mean_day = estimate_budget(valid_s).scale_to_day() if valid_day_count else None
    return HerdBudgets(estimate_budget(total_s), mean_day, valid_day_count)
