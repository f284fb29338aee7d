import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

from ethotag.cli.options.common import PATH
from ethotag.cli.views.console import json_option, print_json, quote_path_for_shell
from ethotag.cli.views.replay import print_replay
from ethotag.cli.views.report import print_report_summary
from ethotag.cli.views.scores import print_classes, print_headline


def _print_step(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


@click.command("demo")
@click.argument("directory", type=PATH, required=False, metavar="[DIR]")
@json_option
def command(directory: Path | None, as_json: bool) -> None:
    """Train, predict, replay and report on a synthetic herd.

    The files are written to DIR, by default a new directory named ethotag-demo.
    """
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        result = _run_demo(directory)
    if as_json:
        print_json(result)


def _run_demo(directory: Path | None) -> dict[str, Any]:
    from ethotag.firmware_sim import demo_herd, replay
    from ethotag.firmware_sim.herd.demo import PASTURE_DIRECTORY_NAME
    from ethotag.host import write_predictions, write_report
    from ethotag.host.output.paths import check_replaceable
    from ethotag.models import train

    study = demo_herd(directory)
    directory = study.parent
    check_replaceable(directory / "predictions.csv", kind="predictions")
    _print_step(
        f"1. Made a synthetic herd in {directory}: collar logs, labels as BORIS exports them, and a study."
    )

    _print_step("2. Training, and testing on each animal with a model that has not seen it.")
    model = train(study, directory / "model.onnx")
    assert model.metadata.validation
    print_headline(model.metadata.validation)
    click.echo()
    print_classes(model.metadata.validation)

    _print_step("3. Classifying the logs.")
    summary = write_predictions(model, study, directory / "predictions.csv")
    click.echo(f"Wrote {summary.windows_by_label.total():,} windows to {directory / 'predictions.csv'}.")

    _print_step("4. Replaying them through the device path, packet by packet.")
    replay_report = replay(model, study)
    print_replay(replay_report)
    if failures := replay_report.failures():
        raise click.ClickException(f"The replay failed: {failures[0]}.")

    _print_step(
        "5. Reporting on two days of four other synthetic animals, with faults planted in their collars."
    )
    pasture = directory / PASTURE_DIRECTORY_NAME
    herd_report = write_report(
        model,
        pasture / "study.toml",
        directory / "report",
        weighings=pasture / "weighings.csv",
        intake_target_g=100,
    )
    print_report_summary(herd_report.as_dict())

    _print_step("Try next:")
    quoted_paths = {
        name: quote_path_for_shell(directory / name)
        for name in ("study.toml", "model.onnx", "logs/cow1.cwa", "labels.png")
    }
    for line in (
        f"info {quoted_paths['logs/cow1.cwa']}",
        f"check {quoted_paths['study.toml']}",
        f"plot {quoted_paths['study.toml']} -o {quoted_paths['labels.png']}",
        f"evaluate {quoted_paths['study.toml']} --ethogram licking",
        f"replay {quoted_paths['model.onnx']} {quoted_paths['study.toml']} --loss 0.01 --slowdown 20",
        "init YOUR_DIRECTORY",
    ):
        click.echo(f"  ethotag {line}")
    return {
        "output": str(directory),
        "validation": model.metadata.validation,
        "predict": summary.as_dict(),
        "replay": replay_report.as_dict(),
        "report": herd_report.as_dict(),
    }
