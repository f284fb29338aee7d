"""One option for each study key, for commands that accept logs instead of a study file."""

import functools
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import click

from ethotag.cli.options.common import POSITIVE, Command, combine_options
from ethotag.host.parsing.names import casefold_name

_PairList = list[tuple[str, str]]


class _KeyValuePairsType(click.ParamType):  # type: ignore[type-arg]  # generic only in the latest click
    """``a=1,b=2`` as a list of (key, value) pairs."""

    name = "pairs"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> _PairList:
        pairs = [pair.partition("=") for pair in value.split(",")]
        if not all(key.strip() and equals for key, equals, _ in pairs):
            self.fail(f"{value!r} is not of the form KEY=VALUE,KEY=VALUE", param, ctx)
        return [(key.strip(), text.strip()) for key, _, text in pairs]


def _merge_pairs(ctx: click.Context, param: click.Parameter, lists: Sequence[_PairList]) -> dict[str, str]:
    """Merge all occurrences of a KEY=VALUE option. A key may occur once, in any letter case."""
    merged: dict[str, tuple[str, str]] = {}
    for key, value in chain.from_iterable(lists):
        if casefold_name(key) in merged:
            raise click.BadParameter(f"key {key!r} is repeated. Give each key once.")
        merged[casefold_name(key)] = key, value
    return dict(merged.values())


def _parse_columns(ctx: click.Context, param: click.Parameter, lists: Sequence[_PairList]) -> Any:
    """Merge the pairs, and convert column numbers to integers."""
    columns = _merge_pairs(ctx, param, lists)
    return {role: int(name) if name.isdecimal() else name for role, name in columns.items()}


def _parse_marks(ctx: click.Context, param: click.Parameter, marks: Sequence[str]) -> list[dict[str, str]]:
    if any(mark.count("=") != 1 for mark in marks):
        raise click.BadParameter("write each as VIDEO=LOGGER, such as '0:12.5=2024-05-31 10:00:41.2'")
    return [dict(zip(("video", "logger"), mark.split("="), strict=True)) for mark in marks]


def _make_setting_option(
    flag: str, key: str, metavar: str | None, text: str, **click_arguments: Any
) -> tuple[str, Callable[..., Any]]:
    # The prefix prevents a collision with a command's own parameters.
    return key, click.option(
        flag, f"setting_{key}", metavar=metavar, help=text, default=None, **click_arguments
    )


_KEY_VALUE_ARGUMENTS: dict[str, Any] = {
    "type": _KeyValuePairsType(),
    "multiple": True,
    "callback": _merge_pairs,
}
_LOG_OPTIONS = [
    _make_setting_option(
        "--animal",
        "animal",
        "NAME",
        "The animal in the logs. With a study, use only these animals.",
        multiple=True,
    ),
    _make_setting_option(
        "--placement",
        "placement",
        "NAME",
        "Where the sensor was worn. With a study, use only these.",
        multiple=True,
    ),
    _make_setting_option(
        "--columns",
        "columns",
        "ax=x,...",
        "Columns, by name or number.",
        **_KEY_VALUE_ARGUMENTS | {"callback": _parse_columns},
    ),
    _make_setting_option(
        "--units",
        "units",
        "acceleration=g,...",
        "Units of acceleration, gyro and time.",
        **_KEY_VALUE_ARGUMENTS,
    ),
    _make_setting_option(
        "--log-rate", "rate_hz", "HZ", "Assume this sample rate, and ignore timestamps.", type=POSITIVE
    ),
    _make_setting_option(
        "--date-order",
        "date_order",
        None,
        "The order of dates like 01/02/24.",
        type=click.Choice(["dmy", "mdy", "ymd", "ydm"], case_sensitive=False),
    ),
    _make_setting_option(
        "--date", "date", "YYYY-MM-DD", "The first day of a log that has only times of day."
    ),
    _make_setting_option(
        "--axes", "axes", "y,-x,z", "The sensor's axes that serve as x, y and z; with a model, also auto."
    ),
    _make_setting_option("--start", "start", "TIME", "When the animal began to wear the sensor."),
    _make_setting_option("--end", "end", "TIME", "When the sensor came off."),
    _make_setting_option(
        "--time-zone", "time_zone", "ZONE", "The zone of cameras and notes, such as Europe/London."
    ),
    _make_setting_option(
        "--logger-zone", "logger_zone", "ZONE", "The zone of the logger, if it was not set to local time."
    ),
]
_LABEL_OPTIONS = [
    _make_setting_option("--label", "label", "NAME", "The one behaviour that the logs show."),
    _make_setting_option(
        "--annotations", "annotations", "FILE", "Labels from a scoring program, or a table.", multiple=True
    ),
    _make_setting_option("--video-start", "video_start", "TIME", "When the labelled video began."),
    _make_setting_option(
        "--offset", "offset_s", "SECONDS", "Added to label times. Alone, it counts from the log's start."
    ),
    _make_setting_option(
        "--mark",
        "marks",
        "VIDEO=LOGGER",
        "A sync mark: one instant on both clocks.",
        multiple=True,
        callback=_parse_marks,
    ),
    _make_setting_option(
        "--contiguous", "contiguous", None, "A BORIS observation's videos have no gaps.", is_flag=True
    ),
    _make_setting_option("--background", "background", "NAME", "The label of observed time with no event."),
    _make_setting_option(
        "--subjects", "subjects", "SUBJECT=ANIMAL,...", "Map subjects to animals.", **_KEY_VALUE_ARGUMENTS
    ),
    _make_setting_option(
        "--observation", "observation", "NAME", "Read only this observation.", multiple=True
    ),
    _make_setting_option(
        "--modifiers", "modifiers", None, "Make BORIS modifiers part of the label.", is_flag=True
    ),
    _make_setting_option("--tier", "tiers", "NAME", "Read only this ELAN tier.", multiple=True),
    _make_setting_option("--label-from", "label_from", "text|tier", "Where ELAN has the label."),
    _make_setting_option("--animal-from", "animal_from", "participant|tier", "Where ELAN has the animal."),
    _make_setting_option("--sheet", "sheet", "NAME", "The workbook's sheet of labels."),
    _make_setting_option(
        "--annotation-columns",
        "annotation_columns",
        "start=from,...",
        "Columns of labels.",
        **_KEY_VALUE_ARGUMENTS,
    ),
    _make_setting_option(
        "--hours", "hours", "10:00-16:00", "Use only the labels in these hours of each day."
    ),
    _make_setting_option("--min-bout", "min_bout_s", "SECONDS", "Ignore bouts shorter than this."),
]


def add_log_options(command: Command) -> Command:
    """Add the options that control samples. The command receives the given ones as `settings`."""
    return _add_setting_options(command, _LOG_OPTIONS)


def add_study_options(command: Command) -> Command:
    """Add the options of `add_log_options`, and those that control labels."""
    return _add_setting_options(command, _LOG_OPTIONS + _LABEL_OPTIONS)


def _add_setting_options(command: Command, options: Sequence[tuple[str, Callable[..., Any]]]) -> Command:
    @functools.wraps(command)
    def call_with_settings(*args: Any, **kwargs: Any) -> Any:
        values = {key: kwargs.pop(f"setting_{key}") for key, _ in options}
        settings = {key: value for key, value in values.items() if value or type(value) in (str, float)}
        return command(*args, settings=settings, **kwargs)

    return combine_options(*(option for _, option in options))(call_with_settings)
