"""Spells the Python parameters in a library message as command-line options."""

from collections.abc import Sequence

import click

from ethotag.edge.errors import replace_parameter_names

_option_by_parameter: dict[str, str] = {}


def select_command(command: click.Command, args: Sequence[str]) -> None:
    """Make `format_for_command` use the options of `command`, or of the subcommand that `args` name."""
    if isinstance(command, click.Group) and args:
        command = command.commands.get(args[0], command)
    _option_by_parameter.clear()
    # Any command can advise training again at a lower rate, which is an option of `train`.
    _option_by_parameter["model_rate_hz"] = "--rate"
    for parameter in command.params:
        if isinstance(parameter, click.Option) and parameter.name:
            # Options that pass study keys have a prefixed destination, such as setting_rate_hz.
            _option_by_parameter[parameter.name.removeprefix("setting_")] = max(parameter.opts, key=len)


def format_for_command(message: object) -> str:
    """Replace each parameter that `message` names with the running command's option for it."""
    return replace_parameter_names(str(message), _option_by_parameter)
