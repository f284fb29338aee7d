from pathlib import Path
from typing import Any

import click

from ethotag.cli.options.common import POSITIVE, make_output_option, sources_argument
from ethotag.cli.options.study import add_study_options
from ethotag.cli.views.console import escape_control_characters, json_option, print_json, print_table


@click.command()
@sources_argument
@make_output_option(
    "OUT", "Plot the scores and the aligned labels to this .png, .svg or .pdf file.", required=False
)
@click.option(
    "--within", "within_s", type=POSITIVE, metavar="SECONDS", help="Move the labels at most this far."
)
@json_option
@add_study_options
def command(
    sources: tuple[Path, ...],
    output: Path | None,
    within_s: float | None,
    as_json: bool,
    settings: dict[str, Any],
) -> None:
    """Find the offset between video labels and a logger.

    Slides the labels along each log, and proposes the offset at which they best explain the movement.
    """
    from ethotag.host.study.load import load_study
    from ethotag.host.sync.propose import sync_study

    study = load_study(sources, **settings)
    if output:
        from ethotag.host.plots.style import check_plot_output

        check_plot_output(output, study.files, "sync")
    proposals = sync_study(study, within_s)
    if output:
        from ethotag.host.plots.sync import plot_sync

        plot_sync(study, proposals, output)
    results = [proposal.as_dict() for proposal in proposals]
    if as_json:
        print_json({"proposals": results}, output)
        return
    rows = [
        [
            result["observation"] or result["file"],
            ", ".join(filter(None, (result["animal"], result["placement"]))),
            result["log"],
            "" if result["video_start"] is None else result["video_start"],
            f"{result['offset_s']:.2f}" if result["confident"] else "can't tell",
            f"{result['confidence']:.2f}",
        ]
        for result in results
    ]
    print_table(["labels", "animal", "log", "video start", "offset (s)", "confidence"], rows, text_columns=4)
    for reason in sorted({result["doubt"] for result in results if result["doubt"]}):
        click.echo(f"\nCan't tell: {reason}.\nCheck that the labels are this animal's, or give sync marks.")
    corrections = [result for result in results if result["needed"]]
    if not corrections and any(result["confident"] for result in results):
        click.echo("\nWhere it can tell, the labels fit already.")
    elif corrections and study.path is None and len(results) == len(study.tracks) == 1:
        click.echo(f"\nTo apply it, give --offset {corrections[0]['offset_s']}")
    elif corrections:
        click.echo("\nTo apply, add this to the study, below the [[annotations]] table of these labels:\n")
        click.echo(escape_control_characters("\n\n".join(result["toml"] for result in corrections)))
    click.echo(
        escape_control_characters(
            f"\nWrote {output}." if output else "\nTo see the evidence, add -o sync.png"
        )
    )
