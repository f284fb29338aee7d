"""A repeated option either accumulates or is a usage error."""

import click
import pytest
from click.testing import CliRunner

from ethotag.cli.main import main
from ethotag.cli.options.study import add_study_options

from ..commands import COMMANDS


def get_options(name):
    return [param for param in COMMANDS[name].params if isinstance(param, click.Option)]


@pytest.mark.parametrize("name", COMMANDS)
def test_every_single_valued_option_rejects_a_repeat(name):
    for option in get_options(name):
        if not option.multiple and (option.secondary_opts or not option.is_flag):
            flags = [*option.opts, *option.secondary_opts]
            repeat = [flags[0], flags[-1]] if option.is_flag else [flags[0], "1", f"{flags[-1]}=2"]
            result = CliRunner().invoke(main, [*name.split(), *repeat])
            assert result.exit_code == 2
            assert f"{flags[-1]} was given 2 times" in result.stderr


def test_repeat_with_same_value_is_accepted(cli, herd):
    log = herd.parent / "logs/cow1.cwa"
    assert cli("info", log, "--date-order", "dmy", "--date-order", "dmy", "--json") == cli(
        "info", log, "--json"
    )


def test_help_takes_precedence_over_a_repeat(cli):
    assert "Usage:" in cli("train", "--seed", 1, "--seed", 2, "--help").stdout


def test_option_value_that_equals_a_flag_is_not_a_repeat(cli, herd):
    assert (
        "no animal '--ethogram'"
        in cli("check", herd, "--animal", "--ethogram", "--ethogram", "a", status=1).stderr
    )


def test_animal_accumulates_with_a_study(cli, herd):
    assert cli("info", herd, "--animal", "cow1", "--animal", "cow3", "--json")["animals"] == ["cow1", "cow3"]


@pytest.mark.parametrize("flag", ["--animal", "--placement"])
def test_selector_takes_one_value_without_a_study(cli, herd, flag):
    log = herd.parent / "logs/cow1.cwa"
    assert f"{flag} has 2 values" in cli("info", log, flag, "a", flag, "b", status=2).stderr
    cli("info", log, flag, "a")


@pytest.mark.parametrize("flag", ["--columns", "--units", "--subjects", "--annotation-columns"])
def test_pairs_accumulate_and_reject_a_repeated_key(cli, flag):
    command = click.command()(add_study_options(lambda settings: settings))
    settings = command.main([flag, "a=x,b=y", flag, "c=z"], standalone_mode=False)
    assert list(settings.values()) == [{"a": "x", "b": "y", "c": "z"}]
    for repeat in ([flag, "a=x,A=y"], [flag, "a=x", flag, "A=y"]):
        assert "key 'A' is repeated" in cli("check", "log.csv", *repeat, status=2).stderr


def test_animal_accumulates_with_a_predictions_file(cli, herd, model_path, tmp_path):
    cli("predict", model_path, herd, "-o", predictions := tmp_path / "predictions.csv", "--workers", 1)
    command = ["report", model_path, predictions, "-o", tmp_path / "report", "--animal", "cow1", "--animal"]
    assert cli(*command, "cow3", "--json")["animals"] == ["cow1", "cow3"]
    assert "no animal 'cow9'" in cli(*command, "cow9", status=1).stderr


def test_device_address_rejects_a_repeated_option(cli, tmp_path):
    result = cli("stream", f"tsnd151:{tmp_path / 'port'},rate=25,RATE=50", status=2)
    assert "option 'RATE' is repeated" in result.stderr
