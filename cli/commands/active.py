from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import click

from ethotag.cli.options.common import (
    ethogram_option,
    make_list_option,
    make_output_option,
    seed_option,
    sources_argument,
)
from ethotag.cli.options.parallel import scheduler_option, workers_option
from ethotag.cli.options.recipe import features_option, window_options
from ethotag.cli.options.study import add_study_options
from ethotag.cli.views.console import json_option, print_json, print_table
from ethotag.models.registry import (
    HEN_BATCH_SIZES,
    HEN_CLASSIFIERS,
    HEN_STRATEGIES,
    LEARNERS,
    SPLITS,
    STRATEGIES,
)

if TYPE_CHECKING:
    from ethotag.models.active.results import MeanSummary, SimulationSummary
    from ethotag.models.active.simulation import CurvePoint
    from ethotag.models.recipe import TrainingKeywords

_POSITIVE_INTEGER = click.IntRange(min=1)


@click.command("active")
@sources_argument
@make_output_option("DIR", "The directory for the page and the tables.", required=False, default="active")
@make_list_option(
    "--classifier",
    "classifiers",
    click.Choice(LEARNERS, case_sensitive=False),
    "NAME",
    f"Any of {', '.join(LEARNERS)}.",
    "krr",
)
@make_list_option(
    "--strategy",
    "strategies",
    click.Choice(STRATEGIES, case_sensitive=False),
    "NAME",
    f"Any of {', '.join(STRATEGIES)}.",
    "default,random",
)
@make_list_option("--batch", "batches", _POSITIVE_INTEGER, "N", "Labels per round.", "30")
@click.option(
    "--paper", is_flag=True, help="Use the hen paper's grid and features for options that are not given."
)
@click.option(
    "--split",
    type=click.Choice(SPLITS, case_sensitive=False),
    default="random",
    help="What to hold out. The default is the hen paper's.",
)
@click.option("--seeds", type=_POSITIVE_INTEGER, default=1, metavar="N", help="Average over this many seeds.")
@click.option(
    "--max-labels",
    type=_POSITIVE_INTEGER,
    metavar="N",
    help="End each run at this many labels.",
    show_default="the whole pool",
)
@window_options
@features_option
@ethogram_option
@seed_option
@workers_option
@scheduler_option
@json_option
@add_study_options
def command(
    sources: tuple[Path, ...],
    output: Path,
    classifiers: Sequence[str],
    strategies: Sequence[str],
    batches: Sequence[int],
    paper: bool,
    split: str,
    seeds: int,
    max_labels: int | None,
    workers: int | None,
    scheduler: str | None,
    as_json: bool,
    settings: dict[str, Any],
    **options: Unpack[TrainingKeywords],
) -> None:
    """Simulate how many labels active learning saves."""
    from ethotag.models import simulate_labelling
    from ethotag.models.active.output import PAGE_FILE
    from ethotag.models.active.results import summarize_simulation

    if paper:
        classifiers, strategies = classifiers or HEN_CLASSIFIERS, strategies or HEN_STRATEGIES
        batches, options["features"] = batches or HEN_BATCH_SIZES, options.get("features") or "hen"
    simulation = simulate_labelling(
        sources,
        output,
        classifiers=classifiers,
        strategies=strategies,
        batches=batches,
        seeds=seeds,
        split=split,
        max_labels=max_labels,
        workers=workers,
        scheduler=scheduler,
        **options,
        **settings,
    )
    if as_json:
        print_json(simulation.as_dict(), output)
    else:
        _print_simulation(summarize_simulation(simulation))
        click.echo(f"Wrote {output / PAGE_FILE}, with CSV and JSON beside it.")


def _print_simulation(result: SimulationSummary) -> None:
    header = [
        "Classifier",
        "Strategy",
        "Batch",
        "Whole pool",
        "Labels to 95%",
        "Peak",
        "Stopping rule",
        "Hours",
    ]
    print_table(header, map(_format_row, result.means), text_columns=2)
    click.echo(
        "\nScores are macro-F1. The 95% mark and the peak are picked by test scores; the rule sees none."
    )
    click.echo(f"Hours are those until it stops, at {result.label_s} s a label plus fitting.")
    if result.resumed_runs:
        click.echo(f"{result.resumed_runs} of the {len(result.runs)} runs were finished already.")


def _format_point(point: CurvePoint | None) -> str:
    return f"{point.macro_f1:.3f} at {point.labels:,}" if point else "-"


def _format_row(mean: MeanSummary) -> list[object]:
    return [
        mean.classifier,
        mean.strategy,
        mean.batch,
        f"{mean.full_macro_f1:.3f} at {mean.pool_windows:,}",
        f"{mean.reaches_95.labels:,}" if mean.reaches_95 else "-",
        _format_point(mean.peak_macro_f1),
        _format_point(mean.stop),
        f"{mean.stop.cost_s / 3600:.2f}" if mean.stop else "-",
    ]
