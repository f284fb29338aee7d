import os
import subprocess
import sys

import pytest

from ethotag.edge.deployment.slots import ModelSlots
from ethotag.edge.errors import ErrorCode

from ...errors import expect_error

# For each n, install in a new directory and kill the process before the nth executed line.
KILLED_AT_EVERY_LINE = """
import itertools, os, signal, sys
from pathlib import Path
from ethotag.edge.deployment.slots import ModelSlots

def trace(frame, event, _):
    global lines_left
    if frame.f_code.co_filename.endswith(("slots.py", "atomic_write.py")):
        lines_left -= event == "line"
        if lines_left < 0:
            os.kill(os.getpid(), signal.SIGKILL)
        return trace

os.fsync = lambda _: None  # it makes no difference to a kill, and is slow
for lines_left in itertools.count():
    slots = ModelSlots(Path(sys.argv[1], f"{lines_left:04}"))
    with slots.acquire_lock():
        slots.activate_model(b"oldest", 1, "")
        slots.activate_model(b"old", 2, "")
    if not os.fork():
        sys.settrace(trace)
        with slots.acquire_lock():
            slots.activate_model(b"new", 3, "") if sys.argv[2] == "install" else slots.swap_models(False, "")
        os._exit(0)
    if not os.WIFSIGNALED(os.wait()[1]):
        break
"""


def read_slot_contents(slots):
    state = slots.read_state()
    return slots.read_model(state.active), slots.read_model(state.previous), state.serial


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")
@pytest.mark.parametrize(
    ("change", "after"), [("install", (b"new", b"old", 3)), ("swap", (b"oldest", b"old", 2))]
)
def test_slots_killed_at_any_line_have_old_or_new_state(tmp_path, change, after):
    subprocess.run([sys.executable, "-c", KILLED_AT_EVERY_LINE, tmp_path, change], check=True, timeout=300)
    all_slots = [ModelSlots(directory) for directory in sorted(tmp_path.iterdir())]
    outcomes, before = list(map(read_slot_contents, all_slots)), (b"old", b"oldest", 2)
    assert outcomes == [before] * outcomes.count(before) + [after] * outcomes.count(after)
    assert min(outcomes.count(before), outcomes.count(after)) > 20
    for slots in all_slots[::5]:
        with slots.acquire_lock():
            slots.activate_model(b"next", 4, "")
        assert len(list(slots.directory.glob("*.onnx"))) == 2
        assert not list(slots.directory.glob("*.part"))


@pytest.fixture
def slots(tmp_path):
    slots = ModelSlots(tmp_path)
    slots.activate_model(b"old", 1, "")
    slots.activate_model(b"new", 2, "")
    return slots


@pytest.mark.parametrize("torn", [None, b"", b"\0\xff" * 50, b'{"format_version": 1, "act'])
def test_read_state_with_torn_file_uses_backup(slots, tmp_path, torn):
    (tmp_path / "state.json").unlink()
    if torn is not None:
        (tmp_path / "state.json").write_bytes(torn)
    assert read_slot_contents(slots) == (b"new", b"old", 2)
    (tmp_path / "state-copy.json").write_bytes(b"")
    with expect_error(ErrorCode.CORRUPT_DATA, tmp_path):
        slots.read_state()


def test_activate_same_model_repairs_file_and_keeps_previous(slots):
    slots.get_model_path(slots.read_state().active.sha256).write_bytes(b"nev")
    with expect_error(ErrorCode.CORRUPT_DATA, ".onnx"):
        read_slot_contents(slots)
    slots.activate_model(b"new", 0, "")
    assert read_slot_contents(slots) == (b"new", b"old", 2)


def test_read_state_newer_format_raises(slots, tmp_path):
    (tmp_path / "state.json").write_text('{"format_version": 2, "active": []}')
    with expect_error(ErrorCode.UNSUPPORTED_VERSION, "state.json"):
        slots.read_state()
