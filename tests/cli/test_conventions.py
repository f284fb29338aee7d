"""The conventions that docs/python.md states for all commands."""

import inspect
import re
import shutil
from collections import defaultdict

import click
import pytest
from click.testing import CliRunner

from ethotag import firmware_sim, host, models
from ethotag.cli.main import main
from ethotag.cli.options.common import FiniteFloatRange
from ethotag.edge import ErrorCode

from ..commands import COMMANDS

OPTIONS = [
    (name, param)
    for name, each in COMMANDS.items()
    for param in each.params
    if isinstance(param, click.Option)
]
SUFFIXES = {"SECONDS": "_s", "MS": "_ms", "HZ": "_hz", "MHZ": "_mhz", "SAMPLES": "_samples", "SIZE": "_bytes"}
SUFFIXES |= {"GRAMS": "_g"}
OTHER_KEYWORDS = {
    "--rate": "model_rate_hz",
    "--log-rate": "rate_hz",
    "--to": "targets",
    "--json": "as_json",
    "--import": "answers",
}


def get_flag(option):
    return option.opts[-1]


def get_keyword(option):
    return option.name.removeprefix("setting_")


def test_every_command_with_a_result_has_json():
    lacking = set(COMMANDS) - {name for name, option in OPTIONS if get_flag(option) == "--json"}
    assert lacking == {"stream", "simulate", "gateway run", "gateway unit"}


def test_option_type_is_same_in_every_command():
    """A comma-separated list has the type of its items."""
    meanings = defaultdict(set)
    for _, option in OPTIONS:
        if get_flag(option) != "--output":
            meanings[get_flag(option)].add((option.is_flag, (option.metavar or "").removesuffix(",...")))
    assert {name: found for name, found in meanings.items() if len(found) > 1} == {}


def test_keyword_is_option_name_with_unit():
    for name, option in OPTIONS:
        stem, suffix = get_flag(option)[2:].replace("-", "_"), SUFFIXES.get(option.metavar, "")
        expected = {OTHER_KEYWORDS.get(get_flag(option), stem.removesuffix(suffix) + suffix)}
        if option.multiple:
            expected |= {f"{stem}s", f"{stem}es", f"{stem[:-1]}ies"}
        assert get_keyword(option) in expected, name


def test_options_have_help_and_standard_types():
    for name, option in OPTIONS:
        assert option.help, (name, option)
        assert not re.search(r"\]$|Default:", option.help), "click shows defaults"
        assert not isinstance(option.type, click.types.FloatParamType) or isinstance(
            option.type, FiniteFloatRange
        ), option
        if get_flag(option) == "--output":
            assert (option.opts[0], type(option.type)) == ("-o", click.Path), name


CALLS = {
    "convert": [host.convert],
    "init": [host.draft_study],
    "plot": [host.plot_study],
    "orient": [host.orient],
    "predict": [host.write_predictions],
    "report": [host.write_report],
    "scan": [host.scan],
    "device download": [host.download_stored],
    "flash": [host.flash, host.Access],
    "gateway init": [host.Gateway.create],
    "gateway collect": [host.collect_results, host.Access],
    "gateway rollback": [host.roll_back_gateways, host.Access],
    "gateway export": [host.export_results],
    "train": [models.train, models.Recipe],
    "evaluate": [models.evaluate, models.Recipe, models.PlannedSensor],
    "compare": [models.compare, models.Recipe],
    "export": [models.export_c],
    "replay": [
        firmware_sim.replay,
        firmware_sim.Conditions,
        firmware_sim.PowerBudget,
        models.PlannedSensor,
        firmware_sim.ReplayReport.failures,
        firmware_sim.ReplayReport.write_junit,
    ],
    "simulate": [firmware_sim.simulate_beacon, firmware_sim.simulate, firmware_sim.Faults],
}


@pytest.mark.parametrize("name", CALLS)
def test_python_has_each_option_with_the_same_default(name):
    keywords = {key: each for call in CALLS[name] for key, each in inspect.signature(call).parameters.items()}
    for option in (option for command, option in OPTIONS if command == name):
        if option.name != "as_json" and not option.name.startswith("setting_"):
            assert option.name in keywords
            if isinstance(option.default, int | float):
                assert option.default == keywords[option.name].default, option


@pytest.fixture
def expand_command(herd, model_path, tmp_path, monkeypatch):
    """Replace the placeholders in a command line, and change to an empty directory."""
    monkeypatch.chdir(tmp_path)
    known = {"STUDY": herd, "MODEL": model_path, "LOG": herd.parent / "logs/cow1.cwa"}
    known["LABELS"] = herd.parent / "labels.csv"
    return lambda line: [known.get(word, word) for word in line.split()]


WRITERS = {
    "convert LOG": "a.csv",
    "features LOG --set cattle": "a.csv",
    "predict MODEL LOG": "a.csv",
    "plot LOG": "a.png",
    "sync STUDY --animal cow1": "a.png",
    "train STUDY --classifier gnb --features cattle --no-validate --workers 1": "a.onnx",
    "evaluate STUDY --classifier gnb --features cattle --workers 1": "a.html",
    "export MODEL": "c",
    "report MODEL LOG": "report",
}


@pytest.mark.parametrize("line", WRITERS)
def test_output_in_missing_directory_is_created(cli, expand_command, tmp_path, line):
    output = tmp_path / "new" / WRITERS[line]
    assert cli(*expand_command(line), "-o", output, "--json")["output"] == str(output)
    assert output.exists()
    (tmp_path / "file").touch()
    error = cli(*expand_command(line), "-o", f"file/{WRITERS[line]}", status=1).error
    assert (error.code, str(error.path)) == (ErrorCode.INVALID_OUTPUT_PATH, "file")


@pytest.mark.parametrize(
    "line",
    [
        "replay MODEL LOG --clock-mhz 4",
        "replay MODEL LOG --max-flash 4K",
        "evaluate STUDY --model MODEL --window 5",
        "report MODEL LOG -o report --intake-target 100",
        "simulate polar LOG",
        "features LOG -o a.csv --channels ax,heart",
        "features LOG -o a.csv --window nan",
        "info LOG --log-rate 0",
    ],
)
def test_wrong_usage_exits_with_2(cli, expand_command, line):
    result = cli(*expand_command(line), status=2)
    assert (result.stdout, result.stderr.count("Error: ")) == ("", 1)


@pytest.mark.parametrize("line", ["convert {} -o a.csv", "train {} -o a.onnx", "replay MODEL {}"])
@pytest.mark.parametrize(
    ("name", "file_kind"), [("gone.cwa", "No such file"), ("MODEL", "model"), ("LABELS", "labels")]
)
def test_wrong_input_file_prints_one_line_error(cli, expand_command, line, name, file_kind):
    (error,) = cli(*expand_command(line.format(name)), status=1).stderr.splitlines()
    assert error.startswith(f"Error: {expand_command(name)[0]}: ")
    assert file_kind in error.split(": ", 2)[2]


@pytest.mark.parametrize("line", ["check gone.cwa", "flash MODEL --to gone"])
@pytest.mark.parametrize("more", [[], ["--json"]])
def test_failure_prints_error_on_stderr(expand_command, line, more):
    result = CliRunner().invoke(main, [*map(str, expand_command(line)), *more])
    assert (result.exit_code, result.stderr[:7]) == (1, "Error: ")
    assert "gone" in result.stdout


def test_gateway_setup_commands_print_json(cli, expand_command):
    assert cli("gateway", "init", "barn", "--json")["name"] == "barn"
    public_key = cli("gateway", "keygen", "key", "--json")["public_key"]
    fingerprint = cli("gateway", "trust", "barn", public_key, "--json")["fingerprint"]
    assert cli("gateway", "status", "barn", "--json")["trusted_keys"] == [fingerprint]


def test_label_prints_only_json(cli, herd, tmp_path):
    study = shutil.copytree(herd.parent, tmp_path / "herd") / herd.name
    batch = tmp_path / "batch.csv"
    result = cli("label", study, "--fresh", "--features", "cattle", "--export", batch, "--batch", 3, "--json")
    assert (result["exported"], result["output"], result["answers"]) == (3, str(batch), 0)


def test_workers_do_not_change_the_scores(cli, expand_command):
    command = expand_command("evaluate STUDY --features cattle --classifier gnb --json --workers")
    assert cli(*command, 1) == cli(*command, 2)


def test_demo_with_json_prints_only_json(cli, expand_command):
    result = cli("demo", "--json")
    assert (result["output"], result["replay"]["mismatches"]) == ("ethotag-demo", 0)


def test_info_label_case_variants_warns(cli, tmp_path):
    (path := tmp_path / "labels.csv").write_text("start,end,label\n0,1,LIE\n1,3,lie\n")
    assert "LIE and lie" in cli("info", path).stderr
