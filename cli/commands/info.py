from pathlib import Path
from typing import Any

import click

from ethotag.cli.options.common import PATH
from ethotag.cli.options.study import add_log_options
from ethotag.cli.views.console import json_option, print_fields, print_json
from ethotag.cli.views.model import print_model_description


def _format_value(value: Any) -> str:
    """Format a nested JSON value as text, omitting empty items."""
    if isinstance(value, dict):
        return "; ".join(
            f"{key} {_format_value(item)}" for key, item in value.items() if item not in ("", None, {})
        )
    if isinstance(value, list | tuple):
        separator = "\n" if any(isinstance(item, dict) for item in value) else ", "
        return separator.join(map(_format_value, value)) or "none"
    return f"{value:.7g}" if isinstance(value, float) else str(value)


def _print_description(description: dict[str, Any]) -> None:
    problems = description.pop("problems", [])
    print_fields({key: _format_value(value) for key, value in description.items() if value not in (None, {})})
    for problem in problems:
        print_fields({"problem": problem})


@click.command()
@click.argument("file", type=PATH)
@json_option
@add_log_options
def command(file: Path, as_json: bool, settings: dict[str, Any]) -> None:
    """Describe a log, annotations, a study or a model."""
    from ethotag.host import info

    description = info(file, **settings)
    if as_json:
        print_json(description)
    elif description["kind"] == "model":
        print_model_description(description)
    else:
        _print_description(description)
