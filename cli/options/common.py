"""Arguments and options that several commands share."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

Command = Callable[..., Any]


class FiniteFloatRange(click.FloatRange):
    """A `click.FloatRange` that rejects nan and inf."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        if not math.isfinite(number := super().convert(value, param, ctx)):
            self.fail(f"{value} is not a finite number.", param, ctx)
        return float(number)


# A missing path is an input error (status 1), not a usage error, so click does not check it.
PATH = click.Path(path_type=Path, readable=False)
POSITIVE = FiniteFloatRange(min=0, min_open=True)
FRACTION = FiniteFloatRange(0, 1)


utc_option = click.option("--utc", is_flag=True, help="Write times in UTC. The logger's zone must be known.")


def combine_options(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def apply_options(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply_options


def make_output_option(
    metavar: str, text: str, required: bool = True, **more: Any
) -> Callable[[Command], Command]:
    return click.option("-o", "--output", type=PATH, metavar=metavar, required=required, help=text, **more)


def make_list_option(
    flag: str, name: str, kind: Any, metavar: str, text: str, show_default: str
) -> Callable[[Command], Command]:
    """Define a repeatable, comma-separated option. `kind` is the click type of each item."""

    def split_values(ctx: click.Context, param: click.Parameter, lists: tuple[str, ...]) -> list[Any]:
        values = (kind.convert(item.strip(), param, ctx) for items in lists for item in items.split(","))
        return list(dict.fromkeys(values))

    return click.option(
        flag,
        name,
        multiple=True,
        callback=split_values,
        metavar=f"{metavar},...",
        help=text,
        show_default=show_default,
    )


def _parse_size_bytes(ctx: click.Context, param: click.Parameter, text: str | None) -> int | None:
    """Parse a size such as 64K. K is 1,024 bytes, as in microcontroller data sheets."""
    if text is None:
        return None
    match = re.fullmatch(r"(\d{1,12}) ?b?|(\d{1,9}(?:\.\d+)?) ?([km])(?:i?b)?", text.strip().lower())
    if not match:
        raise click.BadParameter(f"{text!r} is not a size. Write it as 65536, 64K or 1.5MB.")
    return int(float(match[1] or match[2]) * 1024 ** {None: 0, "k": 1, "m": 2}[match[3]])


def make_size_option(flag: str, name: str, text: str) -> Callable[[Command], Command]:
    return click.option(flag, name, metavar="SIZE", callback=_parse_size_bytes, help=text)


model_argument = click.argument("model", type=PATH)
sources_argument = click.argument("sources", type=PATH, nargs=-1, required=True, metavar="STUDY|FILE...")
ethogram_option = click.option("--ethogram", metavar="NAME", help="Which of the study's ethograms to use.")
seed_option = click.option(
    "--seed", type=click.IntRange(0, 2**32 - 1), default=0, metavar="N", help="Random seed."
)
