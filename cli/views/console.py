"""What commands print. Results go to stdout; progress and warnings go to stderr."""

import json
import logging
import shlex
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ethotag.cli.options.parameter_names import format_for_command
from ethotag.host.jobs.progress import AdvanceCallback, ProgressDisplay

if TYPE_CHECKING:
    from rich.progress import Progress

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object instead of text.")


def escape_control_characters(value: object) -> str:
    """Escape non-printable characters, so that user text cannot send terminal control sequences."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in str(value))


def quote_path_for_shell(path: Path) -> str:
    """Quote `path` for a command that the user can paste. Windows' cmd supports only double quotes."""
    quoted = shlex.quote(path.as_posix())
    return f'"{path}"' if sys.platform == "win32" and quoted != path.as_posix() else quoted


def print_json(result: Mapping[str, Any], output: Path | None = None) -> None:
    """Print `result` as one JSON object, with `output` as the path that the command wrote, if any."""
    output_field = {} if output is None else {"output": str(output)}
    click.echo(json.dumps({**result, **output_field}, allow_nan=False))


def print_fields(fields: Mapping[str, object]) -> None:
    width = max(map(len, fields), default=0)
    for name, value in fields.items():
        click.echo(escape_control_characters(f"{name:<{width}}  {value}"))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1) -> None:
    """The first `text_columns` columns align left, and the numeric columns after them align right."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, name in enumerate(header):
        table.add_column(
            escape_control_characters(name),
            justify="left" if index < text_columns else "right",
            overflow="fold",
        )
    for row in rows:
        table.add_row(*map(escape_control_characters, row))
    width = None if sys.stdout.isatty() else 10_000
    Console(markup=False, emoji=False, highlight=False, width=width).print(table)


class WarningHandler(logging.Handler):
    """Prints each of the library's warnings once, though a file may be read several times."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._shown: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = escape_control_characters(format_for_command(record.getMessage()))
        if message not in self._shown:
            self._shown.add(message)
            print(f"Warning: {message}", file=sys.stderr)


def make_progress_display() -> ProgressDisplay:
    """Return a display that draws progress bars only if stderr is a terminal."""
    bars: Progress | None = None

    @contextmanager
    def show_task(title: str, total: float | None) -> Iterator[AdvanceCallback]:
        nonlocal bars
        if not sys.stderr.isatty():
            yield lambda _: None
            return
        shown = bars = bars or _create_progress_bars()
        bar = shown.add_task(escape_control_characters(title), total=total)
        shown.start()
        try:
            yield lambda steps: shown.advance(bar, steps)
        finally:
            shown.remove_task(bar)
            if not shown.tasks:
                shown.stop()

    return show_task


def _create_progress_bars() -> Progress:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    title = TextColumn("{task.description}", markup=False)
    columns = (title, BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
    return Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
