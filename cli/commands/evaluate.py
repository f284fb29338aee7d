from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import click

from ethotag.cli.options.common import PATH, make_output_option, sources_argument
from ethotag.cli.options.parallel import workers_option
from ethotag.cli.options.recipe import recipe_options
from ethotag.cli.options.sensor import planned_sensor_options
from ethotag.cli.options.study import add_study_options
from ethotag.cli.views.console import json_option, print_json
from ethotag.cli.views.scores import print_evaluation
from ethotag.cli.views.sensor_cost import format_sensor_cost
from ethotag.models.registry import SPLITS

if TYPE_CHECKING:
    from ethotag.models.evaluation.cross_validation import EvaluationKeywords


@click.command("evaluate")
@sources_argument
@click.option(
    "--model", type=PATH, metavar="MODEL", help="Score this trained model instead of cross-validating."
)
@click.option(
    "--split",
    type=click.Choice(SPLITS, case_sensitive=False),
    help="What each fold holds out.",
    show_default="animal",
)
@make_output_option(
    "DIR|PAGE.html", "Write a page, CSV tables and the predictions, or only the page.", required=False
)
@recipe_options
@planned_sensor_options
@workers_option
@json_option
@add_study_options
def command(
    sources: tuple[Path, ...],
    output: Path | None,
    model: Path | None,
    split: str | None,
    workers: int | None,
    as_json: bool,
    settings: dict[str, Any],
    **options: Unpack[EvaluationKeywords],
) -> None:
    """Estimate accuracy on animals that were not trained on."""
    from ethotag.models import evaluate

    evaluation = evaluate(sources, output, model=model, split=split, workers=workers, **options, **settings)
    if as_json:
        print_json(evaluation.as_dict(), output)
    else:
        print_evaluation(evaluation.summarize())
        if evaluation.sensor_cost:
            click.echo(f"\nWith the planned sensor, {format_sensor_cost(evaluation.sensor_cost)}.")
        if output:
            click.echo(f"\nWrote {output}.")
