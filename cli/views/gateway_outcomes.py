"""One-line messages about the gateways of a target."""

from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

import click

from ethotag.cli.options.parameter_names import format_for_command
from ethotag.cli.views.console import escape_control_characters, print_json


def format_target(target: str, gateway: str | None) -> str:
    return target if gateway in (None, PurePath(target).name) else f"{target} ({gateway})"


def format_line(text: str) -> str:
    """Collapse `text` to one line, so that a gateway's response cannot imitate another gateway's output."""
    return escape_control_characters(" ".join(text.splitlines()).strip())


def format_message(target: str, gateway: str | None, message: str) -> str:
    text = format_for_command(message).removeprefix(f"{target}: ")
    return format_line(f"{format_target(target, gateway)}: {text}")


def finish_command(
    result: Mapping[str, Any], failures: Sequence[str], as_json: bool, output: Path | None = None
) -> None:
    """Print `result` if `as_json` is set, and exit with status 1 if there are `failures`."""
    import msgspec

    if as_json:
        print_json(msgspec.to_builtins({**result, "failures": failures}), output)
    if failures:
        raise click.ClickException("\n".join(failures))
