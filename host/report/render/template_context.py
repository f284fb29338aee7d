"""The formatted values that report.html.jinja displays."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ethotag.edge.inference.model import Model
from ethotag.edge.model_format.postprocessing import UNKNOWN_LABEL
from ethotag.edge.signals.samples import Floats
from ethotag.host.output.palette import assign_class_colours
from ethotag.host.report.analysis.animal_summary import AnimalSummary
from ethotag.host.report.analysis.budgets import AnimalBudgets, HerdBudgets
from ethotag.host.report.analysis.findings import FindingKind
from ethotag.host.report.analysis.intake import Intake, Verdict
from ethotag.host.report.analysis.time_budget import Estimate
from ethotag.host.report.calendar import HOURS_PER_DAY, format_day
from ethotag.host.report.inputs.attributes import AnimalAttributes
from ethotag.host.report.inputs.sources import AnimalTotals, ReportInputs, SummaryCollection
from ethotag.host.report.render.finding_views import (
    FindingTimeline,
    FindingView,
    build_finding_views,
    build_timelines,
)
from ethotag.host.report.render.formatting import (
    DASH,
    format_duration_range,
    format_grams,
    format_quantity,
    format_total_duration,
    format_whole_percent,
)
from ethotag.host.report.render.heatmap import STATE_STYLES, HeatmapBlock, render_heatmap, stack_layers
from ethotag.host.timebase.label_intervals import DETACHED, UNCLASSIFIED, UNKNOWN
from ethotag.host.timebase.timestamps import format_duration


@dataclass(frozen=True)
class BudgetView:
    """One class's time, per day or as observed."""

    fraction: float
    duration: str
    interval: str
    near_false_positive_rate: bool


@dataclass(frozen=True)
class GramsView:
    grams: str = DASH
    interval: str = ""
    verdict: Verdict = ""


@dataclass(frozen=True)
class DayView:
    date: str
    classified: str
    durations: list[str]
    unknown: str
    near_false_positive_rate: list[bool]
    is_distorted: bool
    vedba: str
    resolution: str
    """The longest interval of uplink totals, or empty."""
    intake: GramsView


@dataclass(frozen=True, kw_only=True)
class AnimalView:
    number: int
    name: str
    attributes: list[tuple[str, str]]
    valid_day_count: int
    budget: list[BudgetView]
    """Per day if `valid_day_count` is nonzero, and otherwise as observed."""
    classified: str
    unknown: str
    bout_counts: list[int]
    median_bouts: list[str]
    heatmap: list[HeatmapBlock]
    days: list[DayView]
    findings: list[FindingView]
    finding_kinds: list[str]
    timelines: list[FindingTimeline]
    mean_intake: GramsView
    day_count_by_verdict: Counter[str]
    last_below_row: int | None


def build_page_context(
    model: Model,
    inputs: ReportInputs,
    summaries: SummaryCollection,
    budgets: Sequence[AnimalBudgets],
    herd: HerdBudgets,
    intake: Intake | None,
    attributes: AnimalAttributes,
) -> dict[str, Any]:
    """Return the template's variables for the animals and the herd."""
    has_unknown_label = model.postprocessor.parameters.has_unknown_label
    styles = dict(enumerate(assign_class_colours(model.classes).items())) | STATE_STYLES
    absent_codes = [] if has_unknown_label else [UNKNOWN]
    if summaries.totals:
        absent_codes += [UNCLASSIFIED, DETACHED]
    animals = [animal_budgets.animal for animal_budgets in budgets]
    views = [
        _build_animal_view(number, animal_budgets, intake, attributes, styles)
        for number, animal_budgets in enumerate(budgets, 1)
    ]
    days = np.unique(np.concatenate([animal.days for animal in animals]))
    layers_s = np.zeros((len(days), HOURS_PER_DAY, len(styles)))
    for animal in animals:
        layers_s[days.searchsorted(animal.days)] += stack_layers(animal)
    dates = list(map(format_day, days.tolist()))
    first_file, *other_files = inputs.files
    is_study = first_file.suffix.lower() == ".toml"
    below_target = [view for view in views if view.last_below_row is not None]
    return {
        "model": model,
        "classes": model.classes,
        "unknown_label": UNKNOWN_LABEL if has_unknown_label else None,
        "source_name": f"{first_file.name} and others" if other_files and not is_study else first_file.name,
        "zone": inputs.calendar.zone,
        "dates": dates,
        "legend": [style for code, style in styles.items() if code not in absent_codes],
        "herd_budget": _build_budget_views(herd.mean_day or herd.total),
        "herd_heatmap": render_heatmap(layers_s, dates, [colour for _, colour in styles.values()]),
        "animals": views,
        "below_target": sorted(
            below_target,
            key=lambda view: -view.day_count_by_verdict["below"] / view.day_count_by_verdict.total(),
        ),
        "intake": intake,
        "has_vedba": any(np.isfinite(animal.vedba_g).any() for animal in animals),
        "finding_kinds": [kind.value for kind in FindingKind],
        "has_signal": summaries.has_signal,
        "interval_lengths_s": _describe_interval_lengths(summaries.totals),
        "failures": [inputs.relative_paths.replace_paths(str(error)) for error in summaries.failures],
        "warnings": list(map(str, summaries.diagnostics)),
        "format_duration": format_duration,
        "format_duration_range": format_duration_range,
        "format_total_duration": format_total_duration,
        "format_quantity": format_quantity,
    }


def _describe_interval_lengths(totals: Sequence[AnimalTotals]) -> dict[str, float] | None:
    """Return the median and longest interval of uplink `totals`, or None if there are none."""
    if not totals:
        return None
    lengths_s = np.concatenate([np.diff(animal_totals.intervals_s) for animal_totals in totals])
    return {"median": float(np.median(lengths_s)), "longest": float(lengths_s.max())}


def _build_animal_view(
    number: int,
    budgets: AnimalBudgets,
    intake: Intake | None,
    attributes: AnimalAttributes,
    styles: Mapping[int, tuple[str, str]],
) -> AnimalView:
    animal, findings = budgets.animal, build_finding_views(budgets.animal)
    daily_intake, mean_intake = [GramsView()] * len(animal.dates), GramsView()
    if intake and intake.rate:
        daily_grams = intake.estimate_grams(animal.name, budgets.daily)
        verdicts = intake.compare_with_target(animal, daily_grams)
        for row in animal.classified_rows.tolist():
            daily_intake[row] = _build_grams_view(np.array(daily_grams)[:, row], verdicts[row])
        if budgets.mean_day:
            mean_intake = _build_grams_view(np.ravel(intake.estimate_grams(animal.name, budgets.mean_day)))
    below_rows = [row for row, view in enumerate(daily_intake) if view.verdict == "below"]
    timeline_rows = [finding.row for finding in findings if finding.row is not None] + below_rows[-1:]
    if not timeline_rows and len(animal.days):
        timeline_rows = [int(animal.classified_fractions.argmax())]
    values = attributes.get_values(animal.name)
    colours = [colour for _, colour in styles.values()]
    return AnimalView(
        number=number,
        name=animal.name,
        attributes=[(key, value) for key, value in zip(attributes.keys, values, strict=True) if value],
        valid_day_count=len(animal.valid_day_rows),
        budget=_build_budget_views(budgets.mean_day or budgets.total),
        classified=format_total_duration(animal.counted_s.sum()),
        unknown=f"{animal.hourly_unknown_s.sum() / (animal.hourly_recorded_s.sum() or 1):.1%}",
        bout_counts=[statistics.bout_count for statistics in animal.bout_statistics],
        median_bouts=[format_duration_range(statistics.median_s) for statistics in animal.bout_statistics],
        heatmap=render_heatmap(stack_layers(animal), animal.dates[animal.dated_rows], colours),
        days=_build_day_views(animal, budgets.daily, daily_intake),
        findings=findings,
        finding_kinds=list(dict.fromkeys(finding.kind for finding in findings)),
        timelines=build_timelines(animal, timeline_rows, styles),
        mean_intake=mean_intake,
        day_count_by_verdict=Counter(view.verdict for view in daily_intake if view.verdict),
        last_below_row=below_rows[-1] if below_rows else None,
    )


def _build_budget_views(budget: Estimate) -> list[BudgetView]:
    """Return a view for each class of a one-row budget."""
    total_s = float(budget.total_s[0])
    arrays = budget.corrected_s, budget.low_s, budget.high_s, budget.near_false_positive_rate
    return [
        BudgetView(
            fraction=duration_s / (total_s or 1),
            duration=format_duration_range(duration_s) if total_s else DASH,
            interval=format_duration_range(low_s, high_s) if total_s and not np.isnan(low_s) else "",
            near_false_positive_rate=is_near,
        )
        for duration_s, low_s, high_s, is_near in zip(*(array[0].tolist() for array in arrays), strict=True)
    ]


def _build_day_views(animal: AnimalSummary, budget: Estimate, intake: Sequence[GramsView]) -> list[DayView]:
    is_distorted, resolutions_s = animal.find_distorted_days(), animal.hourly_resolution_s
    return [
        DayView(
            date=date or ("undated" if resolutions_s is None else "across midnight"),
            classified=format_whole_percent(animal.classified_fractions[row]) if date else DASH,
            durations=[format_duration_range(class_s) if any(row_s) else DASH for class_s in row_s],
            unknown=format_duration_range(animal.hourly_unknown_s[row].sum())
            if animal.hourly_recorded_s[row].any()
            else DASH,
            near_false_positive_rate=budget.near_false_positive_rate[row].tolist(),
            is_distorted=bool(date and is_distorted[row]),
            vedba=format_quantity(animal.vedba_g[row], 0.1),
            resolution=""
            if resolutions_s is None
            else format_duration_range(resolutions_s[row].max() or np.nan),
            intake=intake[row],
        )
        for row, (date, row_s) in enumerate(zip(animal.dates, budget.corrected_s.tolist(), strict=True))
    ]


def _build_grams_view(estimate_g: Floats, verdict: Verdict = "") -> GramsView:
    grams, low_g, high_g = estimate_g.tolist()
    interval = "" if np.isnan(low_g) else f"{format_grams(low_g)}{DASH}{format_grams(high_g)}"
    return GramsView(f"{format_grams(grams)} g", interval, verdict)
