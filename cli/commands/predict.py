from pathlib import Path
from typing import Any

import click

from ethotag.cli.options.common import make_output_option, model_argument, sources_argument, utc_option
from ethotag.cli.options.parallel import fail_if_incomplete, scheduler_option, workers_option
from ethotag.cli.options.study import add_log_options
from ethotag.cli.views.console import json_option, print_json


@click.command("predict")
@model_argument
@sources_argument
@make_output_option("OUT", "A .csv or .parquet file.")
@utc_option
@workers_option
@scheduler_option
@json_option
@add_log_options
def command(
    model: Path,
    sources: tuple[Path, ...],
    output: Path,
    utc: bool,
    workers: int | None,
    scheduler: str | None,
    as_json: bool,
    settings: dict[str, Any],
) -> None:
    """Classify logs, and write one row per window."""
    from ethotag.host import write_predictions

    summary = write_predictions(
        model, sources, output, scheduler=scheduler, workers=workers, utc=utc, **settings
    ).as_dict()
    if as_json:
        print_json(summary, output)
    else:
        click.echo(
            f"Wrote {summary['windows']:,} windows to {output}: {summary['coverage']:.1%} of the time."
        )
        unknown_count = summary["windows_by_label"].get("unknown")
        if unknown_count:
            click.echo(f"{unknown_count:,} ({unknown_count / summary['windows']:.1%}) are labelled unknown.")
    fail_if_incomplete(summary["failures"])
