"""Formats the durations and quantities on the report's page."""

import math

from ethotag.host.report.calendar import HOUR_S
from ethotag.host.timebase.timestamps import DAY_S, format_duration

DASH = "\N{EN DASH}"


def format_duration_range(*durations_s: float) -> str:
    """Join `durations_s` with dashes, all in the unit that suits the last: 1h05, 12 min or 40 s."""
    last_s = durations_s[-1]
    if math.isnan(last_s):
        return DASH
    if last_s >= HOUR_S - 30:  # It would round to 60 min.
        hours_and_minutes = (divmod(round(duration_s / 60), 60) for duration_s in durations_s)
        return DASH.join(f"{hours:,}h{minutes:02}" for hours, minutes in hours_and_minutes)
    unit, unit_s = ("s", 1) if 0.5 <= last_s < 90 else ("min", 60)
    numbers = DASH.join(f"{duration_s / unit_s:.0f}" for duration_s in durations_s)
    return f"{numbers} {unit}"


def format_total_duration(duration_s: float) -> str:
    """Format `duration_s` like `format_duration_range`, or in days if it is at least two."""
    return format_duration(duration_s) if duration_s >= 2 * DAY_S else format_duration_range(duration_s)


def format_whole_percent(fraction: float) -> str:
    return "<1%" if 0 < fraction < 0.01 else f"{fraction:.0%}"


def format_grams(grams: float) -> str:
    return f"{grams:,.0f}" if grams >= 10 else f"{grams:.2g}"


def format_quantity(value: float, scale: float) -> str:
    """Format `value` with the decimals that give `scale` three significant digits."""
    if math.isnan(value):
        return DASH
    decimals = max(2 - math.floor(math.log10(scale)), 0) if scale > 0 else 0
    return f"{value:z,.{decimals}f}".replace("-", "\N{MINUS SIGN}")
