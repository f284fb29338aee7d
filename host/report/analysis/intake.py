"""Converts minutes of licking to grams, at a rate fitted to the user's weighings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from ethotag.edge.signals.samples import Floats
from ethotag.host.jobs.diagnostics import emit_warning
from ethotag.host.report.analysis.animal_summary import MIN_CLASSIFIED_FRACTION, AnimalSummary
from ethotag.host.report.analysis.audit.population import compute_stratum_s
from ethotag.host.report.analysis.audit.result import Audit
from ethotag.host.report.analysis.findings import DISTORTING_FAULTS, merge_finding_intervals_s
from ethotag.host.report.analysis.time_budget import Estimate
from ethotag.host.report.inputs.weighings import Weighing
from ethotag.host.timebase.label_intervals import LabelIntervals

_MIN_INDIVIDUAL_WEIGHING_COUNT = 3
_DRAW_COUNT = 1000
_MAX_T_DEVIATE = 20
_NORMAL_QUANTILE_975 = 1.96

Verdict = Literal["below", "above", "unclear", ""]
WeighingBudgets = Mapping[tuple[Weighing, str], Floats]
"""The time counted in each class and as unknown during a weighing's period, by weighing and animal."""


@dataclass(frozen=True, kw_only=True)
class IntakeRate:
    """Grams per minute, counted or audited. Fitting it absorbs a bias that all animals share.

    Attributes:
        value: The ratio estimate.
        low: The lower bound of its 95% interval; NaN for one weighing.
        high: The upper bound; NaN for one weighing.
        weighing_count: The number of weighings used.
        animal_count: The number of distinct animals in them.
        prediction_factors: Monte Carlo draws of the factor by which a new weighing would differ from the fit.
        individually_weighed: Those animals, if there are enough weighings and each is of one animal.
    """

    value: float
    low: float = np.nan
    high: float = np.nan
    weighing_count: int
    animal_count: int
    prediction_factors: Floats = field(default_factory=lambda: np.ones(_DRAW_COUNT))
    individually_weighed: frozenset[str] = frozenset()


class IntakeEstimate(NamedTuple):
    """The intake in the classified time of each row, with its 95% interval. NaN is unknown."""

    grams: Floats
    low_g: Floats
    high_g: Floats


class WeighingFit(NamedTuple):
    """A weighing and the minutes counted during it."""

    weighing: Weighing
    minutes: float
    """The sum over its animals; NaN if it is left out of the fit."""
    skip_reason: str = ""


@dataclass(frozen=True)
class Intake:
    """Estimates intake from the time counted in class `class_index`, and compares it with a daily target."""

    class_index: int
    rate: IntakeRate | None
    target_g: float | None
    weighings: Sequence[WeighingFit] = ()

    def get_minutes(self, budget: Estimate) -> Floats:
        return budget.corrected_s[:, self.class_index] / 60

    def estimate_grams(self, animal_name: str, budget: Estimate) -> IntakeEstimate:
        """Return the intake for each row of `budget`."""
        minutes, rate = self.get_minutes(budget), self.rate
        unknown = np.full_like(minutes, np.nan)
        if rate is None:
            return IntakeEstimate(unknown, unknown, unknown)
        grams = minutes * rate.value
        if rate.weighing_count == 1 and np.isnan(budget.low_s).all():
            return IntakeEstimate(grams, unknown, unknown)
        # The variance between individual weighings already includes the model's per-animal errors.
        includes_model_errors = (
            animal_name in rate.individually_weighed
            or len(rate.individually_weighed) >= _MIN_INDIVIDUAL_WEIGHING_COUNT
        )
        if includes_model_errors:
            draws_g = grams
        else:
            draws_g = _draw_minutes(budget, self.class_index, rate.animal_count) * rate.value
        return IntakeEstimate(grams, *_compute_interval(draws_g * rate.prediction_factors[:, None], grams))

    def compare_with_target(self, animal: AnimalSummary, intake: IntakeEstimate) -> list[Verdict]:
        """Return each row's verdict: "unclear" if its interval contains the target, "" if not evaluated."""
        verdicts: list[Verdict] = [""] * len(animal.dates)
        for row in animal.valid_day_rows.tolist():
            if self.target_g is None or np.isnan(intake.low_g[row]):
                continue
            if intake.high_g[row] / animal.classified_fractions[row] < self.target_g:
                verdicts[row] = "below"
            elif intake.low_g[row] > self.target_g:
                verdicts[row] = "above"
            else:
                verdicts[row] = "unclear"
        return verdicts


def compute_weighing_budgets(
    weighings: Sequence[Weighing], animal: AnimalSummary, timeline: LabelIntervals
) -> WeighingBudgets:
    """Return the animal's time in each class during each weighing that includes it, outside tag faults."""
    animal_name, class_count = animal.name, animal.counted_s.shape[1]
    timeline = timeline.subtract_intervals(merge_finding_intervals_s(animal.findings, DISTORTING_FAULTS))
    own_weighings = [weighing for weighing in weighings if animal_name in weighing.animals]
    periods_s = np.reshape([(weighing.start_s, weighing.end_s) for weighing in own_weighings], (-1, 2))
    counted_s = compute_stratum_s(class_count, timeline, periods_s)
    return {(weighing, animal_name): row_s for weighing, row_s in zip(own_weighings, counted_s, strict=True)}


def fit_intake_rate(fits: Sequence[WeighingFit]) -> IntakeRate | None:
    """Fit the ratio estimator, total loss over total minutes. Returns None if either total is zero."""
    used_fits = [fit for fit in fits if not fit.skip_reason]
    losses_g, minutes = [fit.weighing.loss_g for fit in used_fits], [fit.minutes for fit in used_fits]
    groups = {fit.weighing.animals for fit in used_fits}
    if not sum(minutes) or not sum(losses_g):
        emit_warning(
            "no_intake_rate", "No weighing has both a loss and licking, so intake is in minutes only."
        )
        return None

    weighing_count, rate = len(minutes), sum(losses_g) / sum(minutes)
    animals = frozenset(name for group in groups for name in group)
    if weighing_count == 1:
        return IntakeRate(value=rate, weighing_count=1, animal_count=len(animals))
    # The estimator's relative error follows Student's t, since there are few periods.
    residuals_g = np.array(losses_g) - np.array(minutes) * rate
    relative_sd = float(residuals_g.std(ddof=1) / np.mean(losses_g))
    deviates = np.random.default_rng(1).standard_t(weighing_count - 1, _DRAW_COUNT)
    log_errors = relative_sd * deviates.clip(-_MAX_T_DEVIATE, _MAX_T_DEVIATE)
    low, high = _compute_interval(rate * np.exp(log_errors / weighing_count**0.5), np.array(rate))
    are_individual = weighing_count >= _MIN_INDIVIDUAL_WEIGHING_COUNT and max(map(len, groups)) == 1
    return IntakeRate(
        value=rate,
        low=float(low),
        high=float(high),
        weighing_count=weighing_count,
        animal_count=len(animals),
        prediction_factors=np.exp(log_errors * (1 + 1 / weighing_count) ** 0.5),
        individually_weighed=animals if are_individual else frozenset(),
    )


def count_weighing_minutes(
    weighing: Weighing, budgets: WeighingBudgets, class_index: int, audit: Audit | None = None
) -> WeighingFit:
    """Sum the group's minutes in the class, or warn and skip `weighing` if an animal has too little data."""
    period_s, total_s = weighing.end_s - weighing.start_s, 0.0
    for name in weighing.animals:
        counted_s = budgets.get((weighing, name))
        if counted_s is None or counted_s[:-1].sum() < MIN_CLASSIFIED_FRACTION * period_s:
            reason = f"under {MIN_CLASSIFIED_FRACTION:.0%} of it is classified without a tag fault for {name}"
            message = f"The weighing on line {weighing.line_number} is skipped: {reason}."
            emit_warning("weighing_skipped", message)
            return WeighingFit(weighing, np.nan, reason)
        # Extrapolate to the whole period, because the block also lost mass during unclassified time.
        class_s = audit.correct_times_s(name, counted_s) if audit else counted_s[:-1]
        total_s += class_s[class_index] * period_s / class_s.sum()
    return WeighingFit(weighing, total_s / 60)


def _compute_interval(draws: Floats, estimate: Floats) -> tuple[Floats, Floats]:
    """Return the central 95% of `draws`, widened to contain `estimate`."""
    low, high = np.quantile(draws, [0.025, 0.975], axis=0)
    return np.minimum(low, estimate), np.maximum(high, estimate)


def _draw_minutes(budget: Estimate, class_index: int, weighed_animal_count: int) -> Floats:
    """Return ``[draws, rows]`` from a split normal distribution that matches the budget's interval.

    The rate contains the weighed animals' mean error, which adds 1 / `weighed_animal_count` of the variance.
    """
    class_s = budget.corrected_s[:, class_index]
    below_s, above_s = (
        np.nan_to_num(abs(bound_s[:, class_index] - class_s)) for bound_s in budget.interval_s
    )
    scale = (1 + 1 / weighed_animal_count) ** 0.5 / _NORMAL_QUANTILE_975
    deviates = np.random.default_rng(0).normal(0, scale, (_DRAW_COUNT, 1))
    return np.maximum(class_s + deviates * np.where(deviates < 0, below_s, above_s), 0) / 60
