"""The command lists of ``--help``."""

import pkgutil
import re

import pytest

from ethotag.cli import commands

from ..commands import COMMANDS


def test_help_lists_each_command_module_once_under_a_task(cli):
    listed_names = re.findall(r"^  ([a-z]+)  ", cli("--help").stdout, re.MULTILINE)
    assert sorted(listed_names) == [module.name for module in pkgutil.iter_modules(commands.__path__)]
    assert listed_names[0] == "demo"


@pytest.mark.parametrize("group", [(), ("device",), ("gateway",)])
def test_help_shows_whole_summaries(cli, group):
    text = " ".join(cli(*group, "--help").stdout.split())
    assert not re.search(r"[a-z,]\.\.\.", text)
    for name, command in COMMANDS.items():
        if tuple(name.split()[:-1]) == group:
            assert command.help.splitlines()[0].split(". ")[0] in text
