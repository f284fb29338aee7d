import click
import pytest
from click.testing import CliRunner

from ethotag.cli.options.study import add_study_options
from ethotag.host.study.config.schema import AnnotationEntry, RecordingEntry, StudyFile


@click.command()
@add_study_options
def command(settings):
    return settings


def test_study_options_pass_only_given_values():
    assert command.main([], standalone_mode=False) == {}
    args = ["--columns", "ax=x, ay=3", "--offset", "0", "--mark", "1:30=2024-05-31 10:00", "--modifiers"]
    assert command.main(args, standalone_mode=False) == {
        "columns": {"ax": "x", "ay": 3},
        "offset_s": "0",
        "marks": [{"video": "1:30", "logger": "2024-05-31 10:00"}],
        "modifiers": True,
    }


@pytest.mark.parametrize("args", [["--units", "g"], ["--mark", "12"]])
def test_malformed_option_is_usage_error(args):
    assert CliRunner().invoke(command, args).exit_code == 2


def test_every_key_for_a_single_file_is_an_option():
    keys = {
        key for struct in (StudyFile, RecordingEntry, AnnotationEntry) for key in struct.__struct_fields__
    }
    for_several_files = {"version", "recordings", "files", "wear", "clocks", "log", "ethograms", "videos"}
    for_several_files.add("animals")
    assert keys - for_several_files <= {param.name.removeprefix("setting_") for param in command.params}
