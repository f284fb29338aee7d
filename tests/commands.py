"""Every command that a user can run, by its name."""

import click

from ethotag.cli.main import main


def _iter_leaf_commands(group, path=()):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from _iter_leaf_commands(command, (*path, name))
        elif not command.hidden:
            yield " ".join((*path, name)), command


COMMANDS = dict(_iter_leaf_commands(main))
