from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from ethotag.cli.options.common import PATH, POSITIVE, ethogram_option, seed_option
from ethotag.cli.options.recipe import features_option
from ethotag.cli.views.console import escape_control_characters, json_option, print_json

if TYPE_CHECKING:
    from ethotag.models.labelling.progress import LabellingProgress
    from ethotag.models.labelling.session import Labelling

_PROGRESS_KEYS = ("answers", "skipped", "left", "agreement", "stop", "advice")
_SUMMARY_TEMPLATE = "So far: {answers:,} answered, {skipped:,} skipped, {left:,} left. {advice}"


def _open_browser(study: Path, url: str, print_message: Callable[[str], None]) -> None:
    import webbrowser
    from threading import Thread

    from ethotag.models.labelling.authentication import write_redirect_file

    try:
        redirect_uri = write_redirect_file(study, url).as_uri()
    except OSError as error:
        print_message(f"Cannot write the browser's redirect file: {error.strerror}. Open the URL above.")
        return
    # A browser that runs in the terminal returns only when it is closed.
    Thread(target=webbrowser.open, args=[redirect_uri], daemon=True).start()


def _run_page(
    labelling: Labelling, study: Path, port: int | None, browser: bool, print_message: Callable[[str], None]
) -> None:
    from ethotag.models.labelling.server import serve_page

    def handle_server_ready(url: str) -> None:
        print_message(f"Labelling at {url}")
        print_message(f"Answers are saved in {labelling.answers_path} as you go. Ctrl-C stops.")
        if not labelling.study.videos:
            print_message("The study has no [[videos]], so the page shows only the signal.")
        if browser:
            _open_browser(study, url, print_message)

    serve_page(labelling, port, handle_server_ready)


def _print_progress(progress: LabellingProgress) -> None:
    click.echo(escape_control_characters(_SUMMARY_TEMPLATE.format_map(progress)))
    budget = progress["audit"]["budget"] if progress["audit"] else {}
    for name, fractions in budget.items():
        interval = "{value:.1%} (95% interval {low:.1%} to {high:.1%})".format_map(fractions)
        click.echo(escape_control_characters(f"  {name}: {interval}"))


@click.command("label")
@click.argument("study", type=PATH)
@click.option(
    "--window",
    "window_s",
    type=POSITIVE,
    metavar="SECONDS",
    help="The length of a window.",
    show_default="that of earlier answers, or chosen from the bouts",
)
@click.option(
    "--audit", type=PATH, metavar="MODEL", help="Label a random sample, from which `report` corrects budgets."
)
@click.option(
    "--precision",
    type=POSITIVE,
    metavar="FRACTION",
    help="The half-width of the intervals that an audit aims at.",
    show_default="0.02",
)
@click.option("--fresh", is_flag=True, help="Ignore the study's annotations.")
@click.option("--animal", metavar="NAME", multiple=True, help="Ask only about these animals.")
@click.option("--placement", metavar="NAME", multiple=True, help="Use only sensors with this placement.")
@ethogram_option
@features_option
@seed_option
@click.option(
    "--port", type=click.IntRange(0, 65535), metavar="N", help="The port on 127.0.0.1.", show_default="8765"
)
@click.option("--browser/--no-browser", default=True, help="Open the page.")
@click.option("--export", type=PATH, metavar="BATCH.csv", help="Write windows to label, without the page.")
@click.option("--batch", type=click.IntRange(min=1), default=30, metavar="N", help="Windows to export.")
@click.option(
    "--import", "answers", type=PATH, metavar="FILE", help="Read answers from BORIS or a batch file."
)
@click.option(
    "--realign",
    type=click.Choice(["move", "keep"]),
    help="After a video's clock has changed, move its answers with it or keep their samples.",
)
@json_option
def command(
    study: Path,
    window_s: float | None,
    audit: Path | None,
    precision: float | None,
    fresh: bool,
    animal: tuple[str, ...],
    placement: tuple[str, ...],
    ethogram: str | None,
    features: str | None,
    seed: int,
    port: int | None,
    browser: bool,
    export: Path | None,
    batch: int,
    answers: Path | None,
    realign: Literal["move", "keep"] | None,
    as_json: bool,
) -> None:
    """Label the windows that are most informative for a model, or audit one."""
    from ethotag.host.parsing.names import format_count
    from ethotag.models.labelling.batches import (
        check_export_arguments,
        export_batch,
        make_nothing_to_label_error,
    )
    from ethotag.models.labelling.imports.batch_file import read_exported_options
    from ethotag.models.labelling.imports.merge import import_file
    from ethotag.models.labelling.session import Labelling

    def print_message(text: str) -> None:
        click.echo(escape_control_characters(text), err=as_json)

    if answers and not audit:
        exported_window_s, exported_ethogram, audit = read_exported_options(study, answers)
        window_s, ethogram = window_s or exported_window_s, ethogram or exported_ethogram
    if export:  # Fail before a large study is read.
        check_export_arguments(export, batch, is_audit=bool(audit))
    imported = changed = exported = 0
    with Labelling(
        study,
        window_s=window_s,
        features=features,
        ethogram=ethogram,
        fresh=fresh,
        seed=seed,
        audit=audit,
        precision=precision,
        animal=animal or None,
        placement=placement or None,
    ) as labelling:
        if realign:
            labelling.realign_answers(realign)
            print_message(f"{labelling.get_progress()['last']}.")
        if answers:
            imported, changed = import_file(labelling, answers)
            added = format_count(imported, "answer")
            print_message(f"Added {added} and changed {changed:,} in {labelling.answers_path}.")
        if export:
            exported = export_batch(labelling, export, batch)
            print_message(f"Wrote {format_count(exported, 'window')} to {export}.")
        elif answers or realign:
            labelling.select_batch()  # The stopping advice comes from retraining.
        elif labelling.get_progress()["left"] or labelling.state.log.changes:
            _run_page(labelling, study, port, browser, print_message)
        else:
            raise make_nothing_to_label_error(labelling)
        progress = labelling.get_progress()
    if as_json:
        result = {key: dict(progress)[key] for key in _PROGRESS_KEYS}
        result |= {"imported": imported, "changed": changed, "exported": exported}
        print_json(result | ({"audit": progress["audit"]} if progress["audit"] else {}), export)
    else:
        _print_progress(progress)
