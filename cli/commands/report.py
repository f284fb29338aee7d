from pathlib import Path
from typing import Any

import click

from ethotag.cli.options.common import (
    PATH,
    POSITIVE,
    FiniteFloatRange,
    make_output_option,
    model_argument,
    sources_argument,
)
from ethotag.cli.options.parallel import fail_if_incomplete, scheduler_option, workers_option
from ethotag.cli.options.study import add_log_options
from ethotag.cli.views.console import json_option, print_json
from ethotag.cli.views.report import print_report_summary


@click.command("report")
@model_argument
@sources_argument
@make_output_option("DIR", "A directory for the page and the tables.")
@click.option(
    "--attributes", type=PATH, metavar="FILE", help="A TOML file of [animals.NAME] tables, to compare groups."
)
@click.option("--weighings", type=PATH, metavar="FILE", help="A table of start, end, animals and loss_g.")
@click.option(
    "--intake-target",
    "intake_target_g",
    type=POSITIVE,
    metavar="GRAMS",
    help="The target intake per animal and day.",
)
@click.option(
    "--intake-label", metavar="CLASS", help="The class that consumes the block.", show_default="licking"
)
@click.option(
    "--merge",
    "merge_s",
    type=FiniteFloatRange(min=0),
    default=30,
    metavar="SECONDS",
    help="The longest interruption by other behaviour that does not end a bout.",
)
@click.option(
    "--fallen-after",
    "fallen_after_s",
    type=POSITIVE,
    default=3600,
    metavar="SECONDS",
    help="Report a tag as fallen off after this long without movement.",
)
@workers_option
@scheduler_option
@json_option
@add_log_options
def command(
    model: Path,
    sources: tuple[Path, ...],
    output: Path,
    attributes: Path | None,
    weighings: Path | None,
    intake_target_g: float | None,
    intake_label: str | None,
    merge_s: float,
    fallen_after_s: float,
    workers: int | None,
    scheduler: str | None,
    as_json: bool,
    settings: dict[str, Any],
) -> None:
    """Time budgets, bouts, intake and tag health.

    The input is a study, logs, predictions from `predict` or a gateway, or a gateway's totals.
    A rerun reads only new and changed logs.
    """
    from ethotag.host import write_report

    result = write_report(
        model,
        sources,
        output,
        attributes=attributes,
        weighings=weighings,
        intake_target_g=intake_target_g,
        intake_label=intake_label,
        merge_s=merge_s,
        fallen_after_s=fallen_after_s,
        scheduler=scheduler,
        workers=workers,
        **settings,
    ).as_dict()
    if as_json:
        print_json(result)
    else:
        print_report_summary(result)
    fail_if_incomplete(result["failures"])
