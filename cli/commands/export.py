from pathlib import Path

import click

from ethotag.cli.options.common import POSITIVE, make_output_option, model_argument
from ethotag.cli.views.console import json_option, print_json
from ethotag.models.registry import C_PACKAGES, DEFAULT_C_PACKAGE


@click.command("export")
@model_argument
@make_output_option("DIR", "The output directory for the C files.")
@click.option(
    "--axes",
    metavar="y,-x,z",
    help="The sensor's axes that serve as x, y and z.",
    show_default="as in training",
)
@click.option(
    "--sensor-rate", "sensor_rate_hz", type=POSITIVE, metavar="HZ", help="Add code for a sensor at this rate."
)
@click.option("--counts-per-g", type=POSITIVE, metavar="N", help="That sensor's counts for 1 g.")
@click.option("--counts-per-dps", type=POSITIVE, metavar="N", help="That sensor's counts for 1 deg/s.")
@click.option(
    "--package",
    type=click.Choice(C_PACKAGES, case_sensitive=False),
    default=DEFAULT_C_PACKAGE,
    help="The build system to lay the files out for. PlatformIO uses arduino.",
)
@json_option
def command(
    model: Path, output: Path, axes: str | None, package: str, as_json: bool, **sensor: float | None
) -> None:
    """Write a tree model as C99 for a microcontroller."""
    from ethotag.edge import load_model
    from ethotag.edge.signals.axes import IDENTITY_AXES, Axes
    from ethotag.models import export_c, flash_bound

    loaded_model = load_model(model)
    paths = export_c(loaded_model, output, axes=axes, package=package, **sensor)
    file_names = [path.relative_to(output).as_posix() for path in paths]
    spec, bound_bytes = loaded_model.spec, flash_bound(loaded_model, **sensor)
    applied_axes = loaded_model.metadata.default_axes if axes is None else Axes.parse(axes)
    if as_json:
        print_json({"files": file_names, "flash_bound_bytes": bound_bytes}, output)
    else:
        input_description = f"{','.join(spec.channels)} at {sensor['sensor_rate_hz'] or spec.rate_hz:.6g} Hz"
        click.echo(f"Wrote {', '.join(file_names)} in {output}.")
        click.echo(f"It takes {input_description}, and at most {bound_bytes:,} bytes of flash.")
        if applied_axes != IDENTITY_AXES:
            click.echo(f"It maps the sensor's axes {applied_axes} to x, y and z.")
        click.echo("`ethotag replay --target cortex-m4` checks its answers and measures it.")
