from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import click

from ethotag.cli.options.common import make_output_option, make_size_option, sources_argument
from ethotag.cli.options.parallel import workers_option
from ethotag.cli.options.recipe import recipe_options
from ethotag.cli.options.study import add_study_options
from ethotag.cli.views.console import escape_control_characters, json_option, print_json
from ethotag.cli.views.scores import print_headline

if TYPE_CHECKING:
    from ethotag.edge.inference.model import Model
    from ethotag.models.data.provenance import FlashSummary
    from ethotag.models.recipe import TrainingKeywords


def _print_model(model: Model, is_window_given: bool) -> None:
    from ethotag.edge.signals.samples import GYRO
    from ethotag.models.data.provenance import Provenance

    spec, metadata, provenance = model.spec, model.metadata, Provenance.from_model(model)
    origin = "" if is_window_given else ", chosen from the labels"
    click.echo(f"Window: {spec.window_s:.4g} s{origin} ({','.join(spec.channels)} at {spec.rate_hz:.6g} Hz).")
    if set(GYRO) & set(spec.channels):
        click.echo(
            "The model needs a gyroscope. `ethotag evaluate --no-gyro` reports the accuracy without one, "
            "and `--channels ax,ay,az` trains that model."
        )
    features = f"{len(metadata.features.names)} features of the {provenance.feature_set} set"
    click.echo(f"Classifier: {metadata.classifier}, on {features}.")
    counts = (f"{count:,} {name}" for name, count in provenance.windows_by_class.items())
    click.echo(escape_control_characters(f"Windows: {', '.join(counts)}."))
    if metadata.validation:
        print_headline(metadata.validation)
    if provenance.flash:
        _print_flash_summary(provenance.flash, metadata.validation)


def _print_flash_summary(flash: FlashSummary, validation: dict[str, Any] | None) -> None:
    click.echo(f"Flash: at most {flash.bound_bytes:,} of the {flash.max_bytes:,} bytes allowed.")
    unlimited_size = f"With no limit it would take up to {flash.unlimited_bound_bytes:,}"
    if flash.unlimited_bound_bytes <= flash.max_bytes:
        click.echo("It fits as it is, so the limit cost nothing.")
    elif validation is None or flash.unlimited_scores is None:
        click.echo(f"{unlimited_size}. What the limit cost in accuracy is unknown.")
    else:
        accuracy_change = validation["accuracy"] - flash.unlimited_scores["accuracy"]
        macro_f1_change = validation["macro_f1"] - flash.unlimited_scores["macro_f1"]
        click.echo(
            f"{unlimited_size}. The limit changed accuracy by {accuracy_change:+.3f} "
            f"and macro-F1 by {macro_f1_change:+.3f}."
        )


@click.command("train")
@sources_argument
@make_output_option("MODEL.onnx", "The model file to write.")
@recipe_options
@click.option("--validate/--no-validate", default=True, help="Cross-validate before the final fit.")
@make_size_option("--max-flash", "max_flash_bytes", "The flash budget of the exported C, such as 32K.")
@workers_option
@json_option
@add_study_options
def command(
    sources: tuple[Path, ...],
    output: Path,
    validate: bool,
    max_flash_bytes: int | None,
    workers: int | None,
    as_json: bool,
    settings: dict[str, Any],
    **options: Unpack[TrainingKeywords],
) -> None:
    """Train a model and write it as one ONNX file."""
    from ethotag.models import train

    model = train(
        sources,
        output,
        validate=validate,
        max_flash_bytes=max_flash_bytes,
        workers=workers,
        **options,
        **settings,
    )
    if as_json:
        print_json(model.describe(), output)
    else:
        _print_model(model, is_window_given=options.get("window_s") is not None)
        click.echo(f"Wrote {output} ({len(model.content) / 1000:,.0f} kB). NumPy and ONNX agree on it.")
