from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ethotag.cli.options.common import ethogram_option, sources_argument
from ethotag.cli.options.parameter_names import format_for_command
from ethotag.cli.options.study import add_study_options
from ethotag.cli.views.console import escape_control_characters, json_option, print_json, print_table

if TYPE_CHECKING:
    from ethotag.host.study.validation.checks import CheckResult

_MAX_FINDINGS_PER_KIND = 5


@click.command()
@sources_argument
@ethogram_option
@json_option
@add_study_options
def command(sources: tuple[Path, ...], ethogram: str | None, as_json: bool, settings: dict[str, Any]) -> None:
    """Show a study's labelled time, and report problems.

    Exits with 1 if there is an error, which is anything that would invalidate a model or its scores.
    """
    from ethotag.host.study.load import load_study
    from ethotag.host.study.validation.checks import check_study

    check = check_study(load_study(sources, skip_unreadable=True, **settings), ethogram)
    if as_json:
        print_json(check.as_dict())
    else:
        if check.recorded_s:
            _print_durations(check)
            click.echo()
        _print_findings(check)
    if not check.ok:
        error_count = sum(finding.level == "error" for finding in check.findings)
        raise click.ClickException(f"The check failed, with {error_count:,} error(s).")


def _print_durations(check: CheckResult) -> None:
    from ethotag.host.timebase.timestamps import format_duration

    rows = [
        (animal, [check.recorded_s[animal], *class_totals_s.values()])
        for animal, class_totals_s in check.labelled_s.items()
    ]
    if len(rows) > 1:
        rows.append(("all", [sum(column) for column in zip(*(row for _, row in rows), strict=True)]))
    cells = [
        [animal, *(format_duration(duration_s) if duration_s else "-" for duration_s in values)]
        for animal, values in rows
    ]
    print_table(["animal", "recorded", *check.ethogram.classes], cells)


def _print_findings(check: CheckResult) -> None:
    total_counts, seen_counts = (
        Counter((finding.level, finding.kind) for finding in check.findings),
        Counter[tuple[str, str]](),
    )
    for finding in check.findings:
        key = finding.level, finding.kind
        seen_counts[key] += 1
        if seen_counts[key] <= _MAX_FINDINGS_PER_KIND:
            click.echo(
                escape_control_characters(
                    f"{finding.level.capitalize()}: {format_for_command(finding.message)}"
                )
            )
        if seen_counts[key] == _MAX_FINDINGS_PER_KIND < total_counts[key]:
            hidden_count = total_counts[key] - seen_counts[key]
            click.echo(f"  ...and {hidden_count} more like it ({finding.kind}), which --json lists.")
    if not check.findings:
        click.echo("Nothing looks wrong.")
