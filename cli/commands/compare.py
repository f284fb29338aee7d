from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import click

from ethotag.cli.options.common import make_list_option, make_output_option, seed_option, sources_argument
from ethotag.cli.options.parallel import workers_option
from ethotag.cli.options.recipe import CLASSIFIER, FEATURE_SET, window_options
from ethotag.cli.options.study import add_study_options
from ethotag.cli.views.console import json_option, print_json
from ethotag.cli.views.scores import print_comparison
from ethotag.models.registry import CATTLE_CLASSIFIERS, CLASSIFIERS

if TYPE_CHECKING:
    from ethotag.models.recipe import TrainingKeywords


@click.command("compare")
@sources_argument
@make_output_option("DIR", "The directory for the page and the tables.", required=False, default="comparison")
@make_list_option(
    "--classifier",
    "classifiers",
    CLASSIFIER,
    "NAME",
    f"Any of {', '.join(CLASSIFIERS)}.",
    ",".join(CATTLE_CLASSIFIERS),
)
@click.option("--features", type=FEATURE_SET, help="The feature set.", show_default="cattle")
@click.option("--ethogram", metavar="NAME", help="Use only this ethogram.", show_default="all")
@window_options
@seed_option
@workers_option
@json_option
@add_study_options
def command(
    sources: tuple[Path, ...],
    output: Path,
    classifiers: Sequence[str],
    workers: int | None,
    as_json: bool,
    settings: dict[str, Any],
    **options: Unpack[TrainingKeywords],
) -> None:
    """Compare classifiers, ethograms and placements."""
    from ethotag.models import compare
    from ethotag.models.evaluation.comparison_output import PAGE_NAME

    comparison = compare(sources, output, classifiers=classifiers, workers=workers, **options, **settings)
    if as_json:
        print_json(comparison.as_dict(), output)
    else:
        print_comparison(comparison.summarize())
        click.echo(f"\nWrote {output / PAGE_NAME}, with the tables as CSV beside it.")
