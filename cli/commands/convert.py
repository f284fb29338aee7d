from pathlib import Path
from typing import Any

import click

from ethotag.cli.options.common import PATH, make_output_option, utc_option
from ethotag.cli.options.study import add_log_options
from ethotag.cli.views.console import json_option, print_json


@click.command("convert")
@click.argument("file", type=PATH)
@make_output_option("OUT", "A .csv or .parquet file.")
@click.option("--overwrite", is_flag=True, help="Replace OUT if it exists.")
@utc_option
@json_option
@add_log_options
def command(
    file: Path, output: Path, overwrite: bool, utc: bool, as_json: bool, settings: dict[str, Any]
) -> None:
    """Write a log as a table in g and deg/s."""
    from ethotag.host import convert

    sample_count = convert(file, output, overwrite=overwrite, utc=utc, **settings)
    if as_json:
        print_json({"samples": sample_count}, output)
    else:
        click.echo(f"Wrote {sample_count:,} samples to {output}.")
