"""Rejecting a repeated option that does not accumulate. click would silently use its last value."""

import copy
from collections.abc import Sequence

import click


def _copy_as_multiple(parameter: click.Parameter) -> click.Parameter:
    """Return a copy of an option that collects every occurrence, or an argument unchanged."""
    if not isinstance(parameter, click.Option):
        return parameter
    option = copy.copy(parameter)
    option.multiple = True
    return option


def reject_repeated_options(
    name: str | None, command: click.Command, args: Sequence[str], parent: click.Context
) -> None:
    """Raise a usage error if `args` give different values to a single-valued option of `command`.

    Both forms of an on/off flag count as one option. Subcommands are checked too. Other errors in `args` are
    left to click.
    """
    collector = copy.copy(command)
    collector.params = [_copy_as_multiple(parameter) for parameter in command.params]
    context = click.Context(collector, parent, name, resilient_parsing=True)
    values_by_name, remaining_args, occurrences = collector.make_parser(context).parse_args(list(args))
    if any(parameter.is_eager for parameter in occurrences):  # --help takes precedence.
        return
    for option in command.params:
        if isinstance(option, click.Option) and not option.multiple:
            values = values_by_name.get(option.name or "", ())
            if len(set(values)) > 1:
                flags = " / ".join([*option.opts, *option.secondary_opts])
                raise click.UsageError(
                    f"Option {flags} was given {len(values)} times. Give it once.", context
                )
    if isinstance(command, click.Group) and remaining_args:
        subcommand = command.get_command(context, remaining_args[0])
        if subcommand:
            reject_repeated_options(remaining_args[0], subcommand, remaining_args[1:], context)
