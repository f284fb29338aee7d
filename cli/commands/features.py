from pathlib import Path
from typing import Any

import click

from ethotag.cli.options.common import POSITIVE, make_output_option, sources_argument
from ethotag.cli.options.recipe import FEATURE_SET, sampling_options
from ethotag.cli.options.study import add_study_options
from ethotag.cli.views.console import json_option, print_json
from ethotag.edge.features.registry import DEFAULT_FEATURES


@click.command("features")
@sources_argument
@make_output_option("OUT", "A .csv or .parquet file.")
@click.option(
    "--set",
    "--features",
    "features",
    type=FEATURE_SET,
    default=DEFAULT_FEATURES,
    help="The feature set.",
)
@click.option(
    "--window", "window_s", type=POSITIVE, default=10, metavar="SECONDS", help="The length of a window."
)
@sampling_options
@json_option
@add_study_options
def command(
    sources: tuple[Path, ...],
    output: Path,
    features: str,
    window_s: float,
    hop_s: float | None,
    model_rate_hz: float | None,
    channels: tuple[str, ...] | None,
    as_json: bool,
    settings: dict[str, Any],
) -> None:
    """Write each window's features in physical units."""
    from ethotag.host import FeatureTable

    table = FeatureTable(
        sources, window_s, features, hop_s=hop_s, model_rate_hz=model_rate_hz, channels=channels, **settings
    )
    window_count = table.write(output)
    if as_json:
        print_json({"windows": window_count, "features": table.features.names}, output)
    else:
        click.echo(f"Wrote {len(table.features.names)} features of {window_count:,} windows to {output}.")
