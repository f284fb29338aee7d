"""The entry point: finds the commands, and turns failures into one line and an exit status."""

import gc
import io
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from itertools import chain
from typing import Any

import click

from ethotag.cli import commands
from ethotag.cli.interrupt import InterruptHandler
from ethotag.cli.options.parameter_names import format_for_command, select_command
from ethotag.cli.options.repeated import reject_repeated_options
from ethotag.cli.views.console import WarningHandler, make_progress_display
from ethotag.edge.errors import EthotagError, UsageError
from ethotag.host.jobs.progress import show_progress

# Each name is a module of `commands`. The order is that of ``--help``.
_COMMANDS_BY_TASK = {
    "Start": ("demo", "info"),
    "Prepare a study": ("init", "sync", "check", "plot", "label"),
    "Train and test a model": ("train", "evaluate", "compare", "active", "replay"),
    "Classify logs": ("predict", "report", "orient"),
    "Convert logs to tables": ("convert", "features"),
    "Use live sensors": ("scan", "device", "stream", "simulate"),
    "Deploy a model": ("gateway", "flash", "export"),
}


class _UsageException(click.ClickException):
    exit_code = 2


@contextmanager
def _tune_short_process() -> Iterator[None]:
    """Reduce BLAS and garbage collection overhead, which is a quarter of a short command's time."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its threads would compete with our own.
    gc.set_threshold(20_000)  # Imports allocate many objects and little garbage.
    try:
        yield
    finally:
        gc.freeze()  # Skip the cycle collection at exit.


def _get_summary(command: click.Command) -> str:
    """Return the whole first sentence of the help text. By default, click truncates it to one line."""
    return command.get_short_help_str(limit=sys.maxsize)


def _import_command(name: str) -> click.Command:
    command: click.Command = import_module(f"{commands.__name__}.{name}").command
    if isinstance(command, click.Group):
        for subcommand in command.commands.values():
            subcommand.short_help = _get_summary(subcommand)
    return command


class _LazyCommandGroup(click.Group):
    """Imports a command's module from `commands` only when that command is used."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Run as the process's entry point."""
        if isinstance(sys.stdout, io.TextIOWrapper):  # A Windows pipe cannot encode every character.
            sys.stdout.reconfigure(errors="backslashreplace")
        with _tune_short_process():
            return InterruptHandler().run_command(partial(super().__call__, *args, **kwargs))

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(chain.from_iterable(_COMMANDS_BY_TASK.values()))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _import_command(cmd_name) if cmd_name in self.list_commands(ctx) else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        name_width = max(map(len, self.list_commands(ctx)))
        for task, names in _COMMANDS_BY_TASK.items():
            with formatter.section(task):
                formatter.write_dl(
                    [(name.ljust(name_width), _get_summary(_import_command(name))) for name in names]
                )

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        """Resolve the command. click's own suggestions cover only loaded commands, so supply all names."""
        try:
            name, command, command_args = super().resolve_command(ctx, args)
        except click.NoSuchCommand as error:
            raise click.NoSuchCommand(args[0], possibilities=self.list_commands(ctx), ctx=ctx) from error
        if command and not ctx.resilient_parsing:
            reject_repeated_options(name, command, command_args, ctx)
            select_command(command, command_args)
        return name, command, command_args

    def invoke(self, ctx: click.Context) -> Any:
        logging.getLogger("ethotag").handlers = [WarningHandler()]
        try:
            with show_progress(make_progress_display()):
                return super().invoke(ctx)
        except UsageError as error:
            raise _UsageException(format_for_command(error)) from error
        except EthotagError as error:
            raise click.ClickException(format_for_command(error)) from error
        except ModuleNotFoundError as error:  # A gateway-only install omits most dependencies.
            raise click.ClickException(
                f"this command needs the module {error.name}, which is not installed. "
                "Run it where ethotag is installed with all its dependencies."
            ) from error
        except BrokenPipeError:
            raise  # click exits silently on a broken pipe.
        except OSError as error:
            raise click.ClickException(str(EthotagError.from_os_error(error))) from error


@click.group(
    cls=_LazyCommandGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110, "show_default": True},
)
@click.version_option(package_name="ethotag")
def main() -> None:
    """Turn motion sensors worn by animals into behaviour. Start with `ethotag demo`."""
