from pathlib import Path
from typing import Any

import click

from ethotag.cli.options.common import model_argument, sources_argument
from ethotag.cli.options.parallel import scheduler_option, workers_option
from ethotag.cli.options.study import add_log_options
from ethotag.cli.views.console import json_option, print_json, print_table


@click.command("orient")
@model_argument
@sources_argument
@workers_option
@scheduler_option
@json_option
@add_log_options
def command(
    model: Path,
    sources: tuple[Path, ...],
    workers: int | None,
    scheduler: str | None,
    as_json: bool,
    settings: dict[str, Any],
) -> None:
    """Find the axes that match each log to a model, without labels."""
    from ethotag.host import orient

    results = orient(model, sources, scheduler=scheduler, workers=workers, **settings)
    if as_json:
        print_json({"recordings": [result.as_dict() for result in results]})
    else:
        rows = [[result.animal, result.path.name, result.axes or "cannot tell"] for result in results]
        print_table(["animal", "log", "axes"], rows)
