"""The report's figures, each shown on the page and written as an SVG file."""

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.signals.samples import Floats, Ints
from ethotag.host.output.palette import assign_class_colours
from ethotag.host.report.analysis.animal_summary import AnimalSummary
from ethotag.host.report.analysis.groups import GroupComparison
from ethotag.host.report.analysis.intake import Intake
from ethotag.host.report.analysis.measures import Measure
from ethotag.host.report.calendar import HOURS_PER_DAY
from ethotag.host.report.render.svg_chart import (
    FAINT_COLOUR,
    INK_COLOUR,
    Chart,
    compose_svg_file,
    compute_ticks,
    shorten_text,
)
from ethotag.host.timebase.timestamps import DAY_S, to_datetime

_FIGURE_NAMES = ("hours", "behaviour", "intake", "weighings", "activity", "groups")
FIGURE_FILE_NAMES = tuple(f"figure_{name}.svg" for name in _FIGURE_NAMES)
# Okabe and Ito's colours, which remain distinct with colour blindness.
_GROUP_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_MEAN_COLOUR, _TARGET_COLOUR, _RANGE_COLOUR = "#30638e", INK_COLOUR, "#dde2e7"
_MAX_DRAWN_ANIMAL_COUNT = 30
_MAX_DATE_TICK_COUNT = 5
_MAX_GROUP_NAME_CHARACTERS = 14
_GROUP_ROW_PX = 38


class Figure(NamedTuple):
    name: str
    charts: list[Chart]
    legend: list[tuple[str, str]]
    """Names and colours."""

    @property
    def file_name(self) -> str:
        return f"figure_{self.name}.svg"


class _Series(NamedTuple):
    """The animals whose daily mean is one line."""

    name: str
    colour: str
    is_member: NDArray[np.bool_]


def build_figures(
    classes: Sequence[str],
    animals: Sequence[AnimalSummary],
    measures: Sequence[Measure],
    comparisons: Sequence[GroupComparison],
    intake: Intake | None,
) -> dict[str, Figure]:
    """Return, by name, the figures for which there are data."""
    colours = assign_class_colours(classes)
    figures = [Figure("hours", _draw_hours(animals, colours), list(colours.items()))]
    series = [_Series("herd mean", _MEAN_COLOUR, np.ones(len(animals), bool))]
    if comparisons and len(comparisons[0].groups) <= len(_GROUP_COLOURS):
        series = [
            _Series(f"{group.name} mean", colour, group.is_member)
            for group, colour in zip(comparisons[0].groups, _GROUP_COLOURS, strict=False)
        ]
    legend = [(line.name, line.colour) for line in series]
    is_large_herd = len(animals) > _MAX_DRAWN_ANIMAL_COUNT
    legend.append(
        ("10th to 90th percentile", _RANGE_COLOUR) if is_large_herd else ("one animal", FAINT_COLOUR)
    )
    for kind in ("behaviour", "intake", "activity"):
        target_g = intake.target_g if intake and kind == "intake" else None
        charts = [
            _draw_days(measure, series, target_g, is_large_herd)
            for measure in measures
            if measure.kind == kind and len(measure.days)
        ]
        figures.append(Figure(kind, charts, [*legend, *([("target", _TARGET_COLOUR)] if target_g else [])]))
    if intake and intake.rate:
        legend = [("one weighing", _MEAN_COLOUR), ("equality", INK_COLOUR)]
        figures.append(Figure("weighings", [_draw_weighings(intake, intake.rate.value)], legend))
    legend = [("mean and 95% interval", INK_COLOUR)]
    figures.append(Figure("groups", list(map(_draw_groups, comparisons)), legend))
    return {figure.name: figure for figure in figures if figure.charts}


def write_figures(directory: Path, figures: Iterable[Figure]) -> None:
    for figure in figures:
        (directory / figure.file_name).write_bytes(compose_svg_file(figure.charts, figure.legend))


def _draw_hours(animals: Sequence[AnimalSummary], colours: Mapping[str, str]) -> list[Chart]:
    class_s = np.sum([animal.resolved_hourly_label_s[..., :-1].sum(axis=0) for animal in animals], axis=0)
    if not class_s.any():
        return []
    percentages = 100 * class_s / class_s.sum(axis=1, keepdims=True).clip(1e-9)
    chart = Chart("Behaviour by hour of the day", (0, HOURS_PER_DAY), (0, 100))
    hour_ticks = {float(hour): f"{hour:02}:00" for hour in range(0, HOURS_PER_DAY + 1, 6)}
    chart.draw_axes(hour_ticks, compute_ticks(100), y_label="% of classified time")
    for tops, heights, colour in zip(
        percentages.cumsum(axis=1).T, percentages.T, colours.values(), strict=True
    ):
        chart.draw_bars(np.arange(HOURS_PER_DAY) + 0.5, 0.92, tops - heights, tops, colour)
    return [chart]


def _draw_days(
    measure: Measure, series: Sequence[_Series], target: float | None, is_large_herd: bool
) -> Chart:
    days, values = measure.days, measure.daily_values
    if is_large_herd:
        has_values = np.isfinite(values).any(axis=0)
        background = np.full((2, len(days)), np.nan)
        background[:, has_values] = np.nanpercentile(values[:, has_values], [10, 90], axis=0)
    else:
        background = values
    means = [_compute_daily_means(values[line.is_member]) for line in series]
    y_ticks = compute_ticks(np.nanmax([np.nanmax(np.vstack([background, *means])), 1.05 * (target or 0)]))
    x_range = days[0] - 0.5, days[-1] + 0.5
    chart = Chart(measure.name, x_range, (0, max(y_ticks)))
    chart.draw_axes(_compute_date_ticks(days), y_ticks, _describe_years(days), measure.unit)
    gap_indices = np.flatnonzero(np.diff(days) > 1) + 1

    def draw_series(daily_values: Floats, colour: str, width_px: float, radius_px: float) -> None:
        chart.draw_line(
            np.insert(days, gap_indices, 0), np.insert(daily_values, gap_indices, np.nan), colour, width_px
        )
        chart.draw_points(days, daily_values, colour, min(radius_px, 90 / len(days)))

    if is_large_herd:
        chart.draw_bars(days.astype(float), 1, background[0], background[1], _RANGE_COLOUR)
    else:
        for animal_values in values:
            draw_series(animal_values, FAINT_COLOUR, 0.8, 1.5)
    if target:
        chart.draw_line(x_range, target, _TARGET_COLOUR, 1.4, "5 4")
    for line, daily_means in zip(series, means, strict=True):
        draw_series(daily_means, line.colour, 2, 3)
    return chart


def _compute_daily_means(values: Floats) -> Floats:
    counts = np.isfinite(values).sum(axis=0)
    return np.asarray(np.nansum(values, axis=0) / np.where(counts, counts, np.nan))


def _compute_date_ticks(days: Ints) -> dict[float, str]:
    first_day, last_day = int(days[0]), int(days[-1])
    step = math.ceil((last_day - first_day + 1) / _MAX_DATE_TICK_COUNT)
    dates = {day: to_datetime(day * DAY_S) for day in range(first_day, last_day + 1, step)}
    return {day: f"{date.day} {date:%b}" for day, date in dates.items()}


def _describe_years(days: Ints) -> str:
    return " to ".join(dict.fromkeys(str(to_datetime(int(day) * DAY_S).year) for day in days[[0, -1]]))


def _draw_weighings(intake: Intake, grams_per_minute: float) -> Chart:
    used_fits = [fit for fit in intake.weighings if not fit.skip_reason]
    weighed_g = [fit.weighing.loss_g for fit in used_fits]
    estimated_g = [fit.minutes * grams_per_minute for fit in used_fits]
    ticks = compute_ticks(max(*weighed_g, *estimated_g))
    limits = 0, max(ticks)
    chart = Chart("Weighed against estimated intake", limits, limits)
    chart.draw_axes(ticks, ticks, "estimated (g)", "weighed (g)")
    chart.draw_line(limits, limits, INK_COLOUR, 1, "4 4")
    chart.draw_points(estimated_g, weighed_g, _MEAN_COLOUR, 3, 0.8)
    return chart


def _draw_groups(comparison: GroupComparison) -> Chart:
    """Draw a row for each group: a dot for each animal, above the mean and its interval."""
    groups, measure = comparison.groups, comparison.measure
    max_value = max(np.max(group.values, initial=0) for group in groups)
    max_bound = np.nan_to_num([group.mean.high for group in groups]).max()
    ticks = compute_ticks(max(max_value, min(max_bound, 2 * max_value)))
    chart = Chart(
        f"{measure.name} by {comparison.attribute}",
        (0, max(ticks)),
        (0, len(groups)),
        left_px=100,
        plot_height_px=_GROUP_ROW_PX * len(groups),
    )
    rows = np.arange(len(groups), 0, -1) - 0.5
    names = (shorten_text(group.name, _MAX_GROUP_NAME_CHARACTERS) for group in groups)
    chart.draw_axes(ticks, dict(zip(rows.tolist(), names, strict=True)), measure.unit)
    for index, (row, group) in enumerate(zip(rows, groups, strict=True)):
        colour = _GROUP_COLOURS[index % len(_GROUP_COLOURS)]
        jitter = (np.arange(len(group.values)) * 0.618 % 1 - 0.5) * 0.24
        chart.draw_points(group.values, row + 0.16 + jitter, colour, 2.8 if len(jitter) < 40 else 1.5, 0.7)
        if len(group.values) > 1:
            chart.draw_line([group.mean.low, group.mean.high], row - 0.2, INK_COLOUR, 1.4)
            chart.draw_points(group.mean.value, row - 0.2, INK_COLOUR, 3.2)
    return chart
