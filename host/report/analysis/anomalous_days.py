"""Detects days on which an animal deviates both from its own baseline and from the herd's change that day."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ethotag.edge.signals.samples import Floats, Ints
from ethotag.host.report.analysis.animal_summary import AnimalSummary
from ethotag.host.report.analysis.findings import FindingKind, HealthFinding
from ethotag.host.report.calendar import MINUTES_PER_DAY

_MIN_VALID_DAY_COUNT = 4
_MIN_HERD_SIZE = 3
_BASELINE_RADIUS_DAYS = 14
_MIN_ROBUST_Z_SCORE = 4.5
_MIN_RELATIVE_CHANGE = 0.25
_MIN_CHANGE_MINUTES = 15
# The ratio of the standard deviation to the median absolute deviation in a normal distribution.
_SD_PER_MAD = 1.4826


def add_unusual_days(animals: Sequence[AnimalSummary], classes: Sequence[str]) -> list[AnimalSummary]:
    """Return copies of `animals` whose findings include their unusual days."""
    findings_by_animal = _find_unusual_days(animals, classes)
    return [
        replace(animal, findings=[*animal.findings, *findings_by_animal[animal.name]]) for animal in animals
    ]


def _find_unusual_days(
    animals: Sequence[AnimalSummary], classes: Sequence[str]
) -> dict[str, list[HealthFinding]]:
    """Flag outliers by robust z-score. The arrays below are ``[animal-days, classes]``."""
    findings_by_animal: dict[str, list[HealthFinding]] = {animal.name: [] for animal in animals}
    candidates = [(animal, _find_valid_day_rows(animal)) for animal in animals]
    eligible = [(animal, rows) for animal, rows in candidates if len(rows) >= _MIN_VALID_DAY_COUNT]
    if not eligible:
        return findings_by_animal

    observed_by_animal = [_compute_root_minutes(_impute_hours(animal, rows)) for animal, rows in eligible]
    observed = np.concatenate(observed_by_animal)
    baselines = np.concatenate(list(map(_compute_baselines, observed_by_animal)))
    residuals = observed - baselines
    days = np.concatenate([animal.days[rows] for animal, rows in eligible])
    herd_adjusted_residuals = residuals - _compute_herd_effects(residuals, days)
    robust_sds = _SD_PER_MAD * np.median(np.abs(residuals), axis=0)
    deviations = np.minimum(np.abs(residuals), np.abs(herd_adjusted_residuals))

    observed_minutes, baseline_minutes = observed**2, baselines**2
    min_change_minutes = np.maximum(_MIN_RELATIVE_CHANGE * baseline_minutes, _MIN_CHANGE_MINUTES)
    is_large_change = np.abs(observed_minutes - baseline_minutes) >= min_change_minutes
    is_outlier = is_large_change & (deviations > _MIN_ROBUST_Z_SCORE * robust_sds)

    animal_days = [(animal, row) for animal, rows in eligible for row in rows]
    for index in np.flatnonzero(is_outlier.any(axis=1)):
        animal, row = animal_days[index]
        start_s, end_s = animal.day_intervals_s[row].tolist()
        detail = "; ".join(
            f"{name} {observed_minutes[index, column]:.0f} min, usually {baseline_minutes[index, column]:.0f}"
            for column, name in enumerate(classes)
            if is_outlier[index, column]
        )
        findings_by_animal[animal.name].append(HealthFinding(FindingKind.UNUSUAL_DAY, start_s, end_s, detail))
    return findings_by_animal


def _find_valid_day_rows(animal: AnimalSummary) -> Ints:
    """Return the valid days, except those on which the tag may have fallen off."""
    is_unchanging = animal.find_distorted_days({FindingKind.UNCHANGING_LABEL})
    return animal.valid_day_rows[~is_unchanging[animal.valid_day_rows]]


def _impute_hours(animal: AnimalSummary, rows: Ints) -> Floats:
    """Return ``[rows, classes]`` time, with unclassified time filled in from the animal's usual hours.

    Otherwise a gap during the morning's grazing would look like a day of little grazing.
    """
    class_s = animal.hourly_class_s[rows]
    usual_s = class_s.sum(axis=0)
    usual_fractions = usual_s / usual_s.sum(axis=1, keepdims=True).clip(1e-9)
    unclassified_s = np.diff(animal.hour_edges_s[rows]) - class_s.sum(axis=2)
    return np.asarray(class_s.sum(axis=1) + unclassified_s.clip(0) @ usual_fractions)


def _compute_root_minutes(counted_s: Floats) -> Floats:
    """Return the square root of minutes per 24 classified hours, which stabilises the classes' variances."""
    return np.asarray(np.sqrt(MINUTES_PER_DAY * counted_s / counted_s.sum(axis=1, keepdims=True)))


def _compute_baselines(daily_values: Floats) -> Floats:
    """Return the leave-one-out rolling median of `daily_values`."""
    baselines = np.empty_like(daily_values)
    for row in range(len(daily_values)):
        earlier = daily_values[max(row - _BASELINE_RADIUS_DAYS, 0) : row]
        later = daily_values[row + 1 : row + 1 + _BASELINE_RADIUS_DAYS]
        baselines[row] = np.median(np.concatenate([earlier, later]), axis=0)
    return baselines


def _compute_herd_effects(residuals: Floats, days: Ints) -> Floats:
    """Return the herd's median residual on each row's day, or 0 if too few animals have that day."""
    effects = np.zeros_like(residuals)
    for day in np.unique(days):
        rows = np.flatnonzero(days == day)
        if len(rows) >= _MIN_HERD_SIZE:
            effects[rows] = np.median(residuals[rows], axis=0)
    return effects
