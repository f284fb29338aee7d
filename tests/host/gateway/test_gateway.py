import hashlib
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from ethotag.edge.errors import ErrorCode
from ethotag.host.gateway.capabilities import SensorCapabilities, write_capabilities
from ethotag.host.gateway.deploy.flash import flash
from ethotag.host.gateway.gateway import Gateway

from ...errors import expect_error
from .helpers import TIMEOUT_S, make_gateway


def test_flash_then_rollback_updates_status(cli, model, other_model, tmp_path):
    barn = tmp_path / "north barn"
    cli("gateway", "init", barn)
    assert cli("gateway", "status", barn, "--json")["sha256"] is None
    assert cli("gateway", "rollback", barn, status=1).error.code == ErrorCode.NOT_FOUND
    assert cli("gateway", "run", barn, status=1).error.code == ErrorCode.MISSING_SETTING
    assert cli("gateway", "init", barn, status=1).error.code == ErrorCode.OUTPUT_EXISTS
    for each in (model, other_model):
        assert "(north-barn): installed" in cli("flash", each.path, "--to", barn).output
        sha256 = hashlib.sha256(each.path.read_bytes()).hexdigest()
        assert cli("gateway", "status", barn, "--json")["sha256"] == sha256
    cli("gateway", "rollback", barn)
    status = cli("gateway", "status", barn, "--json")
    assert (status["sha256"], status["previous_sha256"]) == (model.sha256, other_model.sha256)
    assert "rolled back" in cli("gateway", "status", barn).output
    assert not any(path.is_symlink() for path in barn.rglob("*"))


def test_rollback_with_two_spellings_of_directory_runs_once(cli, model, other_model, tmp_path):
    gateway = make_gateway(tmp_path / "barn", name="n")
    for each in model, other_model:
        gateway.slots.activate_model(each.content, 0, "")
    output = cli("gateway", "rollback", gateway.folder, f"{gateway.folder}/../barn/").stdout
    assert output.splitlines() == [f"{gateway.folder} (n): the active model is now {model.sha256}."]
    assert gateway.read_status().sha256 == model.sha256


def test_create_with_name_of_own_group_raises(tmp_path):
    with expect_error(ErrorCode.DUPLICATE_NAME, "north"):
        Gateway.create(tmp_path / "north", groups=["north"])


def test_flash_after_refusal_skips_remaining_targets(cli, model, tmp_path):
    a, b, c = (make_gateway(tmp_path / name, "max_model_mb = 0.001" if name == "b" else "") for name in "abc")
    report = cli("flash", model.path, "--to", a.folder, b.folder, "--json", "--to", c.folder, status=1)
    assert [each["state"] for each in report["gateways"]] == ["installed", "refused", "skipped"]
    assert "0.001 MB" in report["gateways"][1]["reason"]
    assert [each.status()["sha256"] for each in (a, b, c)] == [model.sha256, None, None]


@pytest.mark.parametrize(
    ("defect", "code", "expected_values"),
    [
        ("truncated", ErrorCode.INVALID_MODEL, []),
        ("wrong_digest", ErrorCode.INVALID_MODEL, ["digest"]),
        ("wrong_scores", ErrorCode.VERIFICATION_FAILED, ["self-test"]),
        ("missing_channel", ErrorCode.INCOMPATIBLE_SIGNAL, ["/cached", "gx"]),
        ("rate_too_high", ErrorCode.INCOMPATIBLE_SIGNAL, ["/never/connected", "50 Hz"]),
        pytest.param(
            "out_of_memory",
            ErrorCode.OUT_OF_MEMORY,
            ["300 MB"],
            marks=pytest.mark.skipif(sys.platform != "linux", reason="limits memory"),
        ),
    ],
)
def test_install_invalid_model_keeps_active_model(
    model, make_altered_model, make_faulty_model, tmp_path, defect, code, expected_values
):
    addresses = ["lines:/never/connected,rate=50", "tsnd151:/cached"]
    gateway = make_gateway(tmp_path, "model_memory_mb = 300", collars=addresses)
    write_capabilities(tmp_path, {addresses[1]: SensorCapabilities(("ax", "ay", "az"), 25)})
    gateway.slots.activate_model(model.content, 0, "")
    self_test = model.metadata.self_test
    wrong_scores = [[score + 1 for score in row] for row in self_test.scores]
    content = {
        "truncated": lambda: model.content[:-100],
        "wrong_digest": lambda: model.content.replace(b"licking", b"kicking"),
        "wrong_scores": lambda: (
            make_altered_model(self_test=msgspec.structs.replace(self_test, scores=wrong_scores)).content
        ),
        "missing_channel": lambda: make_altered_model(channels=("ax", "ay", "gx")).content,
        "rate_too_high": lambda: make_altered_model(rate_hz=100).content,
        "out_of_memory": lambda: make_faulty_model("exhausts_memory", in_self_test=True).content,
    }[defect]()
    with expect_error(code, *expected_values) as raised:
        gateway.install(content, hashlib.sha256(content).hexdigest(), 1, "test")
    status = gateway.read_status()
    assert (status.history[-1].action, status.history[-1].detail) == ("refused", f"test: {raised.value}")
    assert status.sha256 == model.sha256


def test_flash_self_test_timeout_is_refused(make_faulty_model, tmp_path):
    make_gateway(tmp_path, "self_test_timeout_s = 1.5")
    assert "1.5 s" in flash(make_faulty_model("hangs", in_self_test=True), tmp_path)[0].reason


def test_flash_concurrent_installs_are_serialized(model, other_model, tmp_path):
    gateway = make_gateway(tmp_path)
    with ThreadPoolExecutor() as pool:
        list(pool.map(flash, (model, other_model), (tmp_path, tmp_path), timeout=TIMEOUT_S))
    status = gateway.status()
    assert {status["sha256"], status["previous_sha256"]} == {model.sha256, other_model.sha256}


@pytest.mark.skipif(sys.platform == "win32", reason="limits file sizes")
def test_flash_full_disk_keeps_active_model(model, tmp_path):
    gateway = make_gateway(tmp_path)
    with gateway.slots.acquire_lock():
        gateway.slots.activate_model(b"old", 0, "")
    script = "import resource as r, ethotag.cli.main as m; r.setrlimit(r.RLIMIT_FSIZE, (4096,) * 2); m.main()"
    command = [sys.executable, "-B", "-c", script, "flash", model.path, "--to", tmp_path]
    process = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_S)
    assert (process.returncode, process.stderr.count("\n")) == (1, 1)
    assert "refused" in process.stdout
    assert "cannot be stored" in process.stderr
    assert gateway.slots.read_model(gateway.slots.read_state().active) == b"old"
    assert not list(tmp_path.rglob("*.part"))


@pytest.mark.parametrize(
    ("old", "new", "code", "expected_value"),
    [
        ("format_version = 1", "format_version = 2\nnovelty = 1", ErrorCode.UNSUPPORTED_VERSION, "version 2"),
        ("collars =", "colars =", ErrorCode.INVALID_VALUE, "colars"),
        ("groups = []", 'groups = ["a/#"]', ErrorCode.INVALID_VALUE, "a/#"),
        ("groups = []", "groups = [", ErrorCode.INVALID_VALUE, "line"),
    ],
)
def test_gateway_invalid_settings_raises(tmp_path, old, new, code, expected_value):
    path = make_gateway(tmp_path).folder / "gateway.toml"
    path.write_text(path.read_text().replace(old, new))
    with expect_error(code, "gateway.toml", expected_value):
        Gateway(tmp_path)


def test_systemd_unit_with_special_characters_passes_verification(cli, program, tmp_path):
    gateway = make_gateway(tmp_path / "100% $barn")
    unit = tmp_path / "ethotag-gateway.service"
    unit.write_text(cli("gateway", "unit", gateway.folder).stdout)
    assert '100%% $$barn"' in unit.read_text()
    command = [program("systemd-analyze"), "verify", unit]
    process = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_S)
    assert process.returncode == 0
    assert unit.name not in process.stderr
