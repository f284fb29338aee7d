import json
import os
import shutil
from pathlib import Path
from unittest import mock

import click
import pytest
from click.testing import CliRunner
from hypothesis import settings

from ethotag.cli.main import main
from ethotag.firmware_sim import make_herd
from ethotag.models import train

from .errors import find_error

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def _skip_or_fail(requirement):
    """Skip the test because `requirement` is missing, or fail it in CI."""
    if os.environ.get("CI"):
        pytest.fail(f"{requirement} is missing")
    pytest.skip(f"needs {requirement}")


@pytest.fixture(scope="session", autouse=True)
def _isolate_state_directory(tmp_path_factory):
    """Keep the records of results out of the real user's state directory, in child processes too."""
    directory = str(tmp_path_factory.mktemp("state"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", directory)
        patch.setenv("WIN_PD_OVERRIDE_LOCAL_APPDATA", directory)
        yield


@pytest.fixture(scope="session")
def data():
    """The directory of real recordings, which may not be redistributed with the project."""
    directory = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not directory.is_dir():
        _skip_or_fail("../shared/data")
    return directory


@pytest.fixture(scope="session")
def program():
    """`program("gcc")` is the path of that system program."""
    return lambda name: shutil.which(name) or _skip_or_fail(f"the program {name}")


@pytest.fixture(scope="session")
def cli():
    """`cli("info", path, status=0)` runs a command. With `--json` it returns the parsed object.

    Otherwise it returns click's result, whose `error` is the `EthotagError` that ended the command, if any.
    """

    def run_command(*args, status=0):
        # click's SystemExit is not chained to the error, so intercept the error when it is shown.
        show_error = click.ClickException.show
        with mock.patch.object(click.ClickException, "show", autospec=True, side_effect=show_error) as show:
            result = CliRunner().invoke(main, [str(arg) for arg in args], catch_exceptions=False)
        assert result.exit_code == status, result.output
        result.error = find_error(show.call_args.args[0]) if show.called else None
        return json.loads(result.stdout) if "--json" in args else result

    return run_command


@pytest.fixture(scope="session")
def herd(tmp_path_factory):
    """The study file of a small synthetic herd."""
    return make_herd(tmp_path_factory.mktemp("herd"), animals=3, minutes=20)


@pytest.fixture(scope="session")
def model_path(herd):
    """A model of that herd: 25 Hz, three axes, 2 s windows."""
    return train(herd, herd.parent / "model.onnx", window_s=2, validate=False).path
