"""Commands and their worker processes, ended by real signals."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil
import pytest

from .signal_handlers import reset_signal_handlers

TIMEOUT_S = 60
# Runs the real entry point with a test command, whose body is inserted.
COMMAND_SCRIPT = """
import asyncio, os, pathlib, signal, time, click
from ethotag.cli.main import main
from ethotag.edge.system.atomic_write import open_atomically
from ethotag.host.jobs.executor import run_jobs

def run_job(index):
    pathlib.Path(f"started-{{index}}").touch()
    time.sleep(600 if index else 0)

def interrupt_before_dispatch():
    from joblib.externals.loky.process_executor import _ExecutorManagerThread as Manager
    dispatch = Manager.add_call_item_to_queue
    def dispatch_after_interrupt(self):
        if self.executor_flags.kill_workers:
            dispatch(self)
        elif not self.work_ids_queue.empty():
            os.kill(os.getpid(), signal.SIGTERM)
    Manager.add_call_item_to_queue = dispatch_after_interrupt

class SignallingFinalizer:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)

async def wait_for_cancellation():
    try:
        signal.raise_signal(signal.SIGTERM)
        await asyncio.sleep(600)
    except asyncio.CancelledError:
        print("cancelled")
        raise

@click.command()
def command():
    with open_atomically(pathlib.Path("result.csv")):
        {body}

type(main).get_command = lambda *_: command
main(["test"])
"""


def wait_until(condition):
    deadline_s = time.monotonic() + TIMEOUT_S
    while not condition():
        assert time.monotonic() < deadline_s
        time.sleep(0.005)


@contextmanager
def start_python(directory, *arguments, prefix=()):
    """Its descendants inherit the pipes, so `communicate` returns only after all of them have exited."""
    with subprocess.Popen(
        [*prefix, sys.executable, *arguments],
        cwd=directory,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=reset_signal_handlers,
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def start_command(directory, body, **options):
    return start_python(directory, "-c", COMMAND_SCRIPT.format(body=body), **options)


def has_worker(process):
    return any("--process-name" in child.cmdline() for child in psutil.Process(process.pid).children())


def assert_clean_abort(process, signal_number, directory):
    stdout, stderr = process.communicate(timeout=TIMEOUT_S)
    assert (process.returncode, stderr.strip()) == (-signal_number, "Aborted!")
    assert "Traceback" not in stdout
    assert [path.name for path in directory.iterdir() if not path.name.startswith("started-")] == []
    return stdout


@pytest.mark.parametrize(
    ("send_signal", "signal_number", "delay_s"),
    [(os.killpg, signal.SIGINT, 0.1), (os.killpg, signal.SIGHUP, 0), (os.kill, signal.SIGTERM, 0)],
)
def test_signal_during_worker_startup_aborts_train(herd, tmp_path, send_signal, signal_number, delay_s):
    arguments = ["train", herd, "-o", "model.onnx", "--window", "2", "--workers", "2"]
    with start_python(tmp_path, "-m", "ethotag.cli", *arguments) as process:
        wait_until(lambda: has_worker(process))
        time.sleep(delay_s)
        send_signal(process.pid, signal_number)
        assert_clean_abort(process, signal_number, tmp_path)


@pytest.mark.parametrize("consumer", ["pass", "time.sleep(600)"])
@pytest.mark.parametrize(
    ("send_signal", "signal_number"),
    [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM), (os.killpg, signal.SIGTERM)],
)
def test_signal_stops_busy_workers_and_removes_partial_file(tmp_path, send_signal, signal_number, consumer):
    body = f"for _ in (outcomes := run_jobs(run_job, range(9), workers=2)): {consumer}"
    with start_command(tmp_path, body) as process:
        wait_until((tmp_path / "started-2").exists)
        send_signal(process.pid, signal_number)
        send_signal(process.pid, signal_number)  # as `timeout` does
        assert_clean_abort(process, signal_number, tmp_path)


def test_signal_before_jobs_are_dispatched_prints_no_traceback(tmp_path):
    body = "interrupt_before_dispatch(); list(run_jobs(run_job, range(9), workers=2))"
    with start_command(tmp_path, body) as process:
        assert_clean_abort(process, signal.SIGTERM, tmp_path)


@pytest.mark.parametrize("during_startup", [False, True])
def test_workers_exit_after_parent_receives_sigkill(tmp_path, during_startup):
    with start_command(tmp_path, "list(run_jobs(run_job, range(9), workers=2))") as process:
        wait_until(lambda: has_worker(process) if during_startup else (tmp_path / "started-2").exists())
        process.kill()
        process.communicate(timeout=TIMEOUT_S)
        assert process.returncode == -signal.SIGKILL


def test_signal_in_finalizer_is_redelivered(tmp_path):
    with start_command(tmp_path, "SignallingFinalizer(); time.sleep(600)") as process:
        assert_clean_abort(process, signal.SIGTERM, tmp_path)


def test_signal_cancels_asyncio_tasks(tmp_path):
    with start_command(tmp_path, "asyncio.run(wait_for_cancellation())") as process:
        assert assert_clean_abort(process, signal.SIGTERM, tmp_path) == "cancelled\n"


def test_sighup_is_ignored_under_nohup(program, tmp_path):
    with start_command(tmp_path, "signal.raise_signal(signal.SIGHUP)", prefix=[program("nohup")]) as process:
        assert process.wait(TIMEOUT_S) == 0
    assert (tmp_path / "result.csv").exists()


@pytest.mark.parametrize("module", ["click", "numpy", "sklearn"])
def test_sigint_during_import_prints_no_traceback(herd, tmp_path, module):
    script = f"""
import signal, sys
from ethotag.cli.__main__ import run_cli
def interrupt_import(event, arguments):
    if event == "import" and arguments[0] == {module!r}:
        signal.raise_signal(signal.SIGINT)
sys.addaudithook(interrupt_import)
run_cli()
"""
    with start_python(
        tmp_path, "-c", script, "train", herd, "-o", "model.onnx", "--classifier", "rf"
    ) as process:
        assert process.communicate(timeout=TIMEOUT_S)[1].strip() in ("", "Aborted!")
        assert process.returncode == -signal.SIGINT
