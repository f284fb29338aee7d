"""The terminal summary of a report."""

from collections.abc import Mapping
from typing import Any

import click

from ethotag.cli.views.console import escape_control_characters, print_table


def print_report_summary(result: Mapping[str, Any]) -> None:
    """Print the herd's time budget, intake rate and finding counts from `Report.as_dict`."""
    from ethotag.host.timebase.timestamps import format_duration

    classified_s, recorded_s, reused_count = result["classified_s"], result["recorded_s"], result["reused"]
    cache_note = f" {reused_count:,} unchanged recording(s) were not read again." if reused_count else ""
    click.echo(
        f"{len(result['animals']):,} animal(s), {recorded_s / 3600:,.1f} h recorded, "
        f"{classified_s / recorded_s:.1%} of it classified.{cache_note}"
    )
    is_from_totals = not result["recordings"]
    if is_from_totals:
        click.echo(
            f"Unknown, which includes a tag that has fallen off: {format_duration(result['unknown_s'])}."
        )
    elif result["unknown_s"] or result["fallen_off_s"]:
        click.echo(
            f"Not counted as behaviour: {format_duration(result['unknown_s'])} unknown, "
            f"{format_duration(result['fallen_off_s'])} fallen off."
        )
    click.echo()
    _print_budget(result)
    click.echo(escape_control_characters(result["correction"]))
    if result["near_false_positive_rate"]:
        labels = escape_control_characters(", ".join(result["near_false_positive_rate"]))
        click.echo(f"Near the validated false-positive rate, so possibly absent: {labels}.")
    rate = result["grams_per_minute"]
    if rate:
        interval = "" if rate["low"] is None else f" ({rate['low']:.3g} to {rate['high']:.3g})"
        click.echo(f"Intake: {rate['value']:.3g} g a minute{interval}.")
    findings = ", ".join(f"{kind} ({count:,})" for kind, count in result["findings_by_kind"].items())
    click.echo(f"Findings: {findings or 'none'}.")
    click.echo(escape_control_characters(f"Open {result['page']}. The tables are beside it."))


def _print_budget(result: Mapping[str, Any]) -> None:
    """Print minutes per day if any day is valid, and otherwise the observed minutes."""
    from ethotag.host.timebase.timestamps import DAY_S

    budget, decimals = (result["daily_budget"], 0) if result["daily_budget"] else (result["budget"], 1)
    total_s = sum(durations_s["corrected_s"] for durations_s in budget.values())
    titles_by_key = {"counted_s": "Counted", "low_s": "95% from", "high_s": "to"}
    if result["audit"]:
        titles_by_key = {"counted_s": "Counted", "corrected_s": "Corrected"} | titles_by_key
        total_s = DAY_S if result["daily_budget"] else result["classified_s"] + result["unknown_s"]
    rows = [
        [
            label,
            *(
                "-" if durations_s[key] is None else f"{durations_s[key] / 60:,.{decimals}f}"
                for key in titles_by_key
            ),
            f"{durations_s['corrected_s'] / total_s:.1%}" if total_s else "-",
        ]
        for label, durations_s in budget.items()
    ]
    title = "Minutes a day" if result["daily_budget"] else "Minutes observed"
    print_table([title, *titles_by_key.values(), "Fraction"], rows)
    if result["daily_budget"]:
        click.echo(
            f"\nFrom {result['valid_days']:,} animal-day(s) at least 80% classified, without a tag fault."
        )
    else:
        click.echo(
            "\nNo day is at least 80% classified without a tag fault, so there are no per-day figures."
        )
