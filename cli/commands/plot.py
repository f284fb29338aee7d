from pathlib import Path
from typing import Any

import click

from ethotag.cli.options.common import PATH, ethogram_option, make_output_option, sources_argument
from ethotag.cli.options.study import add_study_options
from ethotag.cli.views.console import escape_control_characters, json_option, print_json


@click.command()
@sources_argument
@make_output_option("OUT", "A .png, .svg or .pdf file.")
@click.option(
    "--predictions", type=PATH, metavar="FILE", help="A file from `predict`, to draw below the labels."
)
@ethogram_option
@click.option("--since", metavar="TIME", help="The first time to draw, local if there is a time zone.")
@click.option("--until", metavar="TIME", help="The last time to draw.")
@json_option
@add_study_options
def command(
    sources: tuple[Path, ...],
    output: Path,
    predictions: Path | None,
    ethogram: str | None,
    since: str | None,
    until: str | None,
    as_json: bool,
    settings: dict[str, Any],
) -> None:
    """Draw signals with their labels or predictions."""
    from ethotag.host.plots.signals import plot_study
    from ethotag.host.study.load import load_study

    study = load_study(sources, **settings)
    tracks = plot_study(study, output, predictions=predictions, ethogram=ethogram, since=since, until=until)
    if as_json:
        panels = [
            {"animal": track.animal, "placement": track.placement, "log": str(track.recording.path)}
            for track in tracks
        ]
        print_json({"panels": panels}, output)
    else:
        click.echo(escape_control_characters(f"Wrote {output}."))
