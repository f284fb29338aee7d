"""The quantities that a report plots over days and compares between groups."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ethotag.edge.signals.samples import Floats, Ints
from ethotag.host.report.analysis.budgets import AnimalBudgets
from ethotag.host.report.analysis.intake import Intake
from ethotag.host.report.calendar import MINUTES_PER_DAY


@dataclass(frozen=True)
class Measure:
    """One quantity for each animal, in the report's order. NaN is unknown."""

    kind: Literal["behaviour", "intake", "activity"]
    name: str
    unit: str
    animal_means: Floats
    days: Ints
    """The days since 1970 that are valid for any animal."""
    daily_values: Floats
    """``[animals, days]``."""


def compute_measures(
    budgets: Sequence[AnimalBudgets], classes: Sequence[str], intake: Intake | None
) -> list[Measure]:
    """Return the measures on valid days. If no animal has one, return the fractions of the observed time."""
    days = np.unique(np.concatenate([animal.days[animal.valid_day_rows] for animal, *_ in budgets]))
    daily_minutes = np.full((len(classes), len(budgets), len(days)), np.nan)
    means = np.full((len(classes), len(budgets)), np.nan)
    vedba_g, mean_vedba_g = np.full(daily_minutes.shape[1:], np.nan), np.full(len(budgets), np.nan)
    for index, (animal, daily, total, mean_day) in enumerate(budgets):
        rows = animal.valid_day_rows
        if mean_day:
            columns, class_s = days.searchsorted(animal.days[rows]), daily.corrected_s[rows].T
            daily_minutes[:, index, columns] = MINUTES_PER_DAY * class_s / daily.total_s[rows]
            means[:, index] = mean_day.corrected_s[0] / 60
            vedba_g[index, columns], mean_vedba_g[index] = animal.vedba_g[rows], animal.vedba_g[rows].mean()
        elif not len(days) and total.corrected_s.any():
            means[:, index] = 100 * total.corrected_s[0] / total.total_s[0]

    unit = "min/day" if len(days) else "% of classified time"
    measures = [
        Measure("behaviour", name, unit, means[index], days, daily_minutes[index])
        for index, name in enumerate(classes)
    ]
    if len(days) and intake and intake.rate:
        mean_g, daily_g = (
            minutes[intake.class_index] * intake.rate.value for minutes in (means, daily_minutes)
        )
        measures.append(Measure("intake", "intake", "g/day", mean_g, days, daily_g))
    if np.isfinite(mean_vedba_g).any():
        measures.append(Measure("activity", "VeDBA", "g", mean_vedba_g, days, vedba_g))
    return measures
