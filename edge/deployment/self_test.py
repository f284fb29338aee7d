"""Runs a model's self-test in a child process, which isolates hangs, crashes and memory exhaustion."""

import faulthandler
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import msgspec

from ethotag.edge.errors import ErrorCode, EthotagError


class SignalRequirements(msgspec.Struct, frozen=True, tag=True):
    """The channels and rate that a model requires of a sensor."""

    channels: tuple[str, ...]
    rate_hz: float


class _SelfTestFailure(msgspec.Struct, frozen=True, tag=True):
    """An `EthotagError` as the child process sends it to the parent."""

    cause: str
    remedy: str
    code: ErrorCode


_SelfTestResult = SignalRequirements | _SelfTestFailure


def run_self_test(content: bytes, timeout_s: float, memory_mb: int) -> SignalRequirements:
    """Load the model in `content` and run its self-test on this machine's onnxruntime."""
    command = [sys.executable, "-P", "-m", __name__, str(timeout_s), str(memory_mb)]
    try:
        # A new session keeps the caller's Ctrl-C from being reported as a model crash.
        process = subprocess.run(
            command, input=content, capture_output=True, timeout=timeout_s, start_new_session=True
        )
    except subprocess.TimeoutExpired:
        raise EthotagError(
            f"the model's self-test timed out after {timeout_s:g} s",
            "Choose a smaller classifier",
            code=ErrorCode.TIMEOUT,
        ) from None
    if process.returncode:
        last_stderr_line = process.stderr.decode(errors="replace").strip().rpartition("\n")[2][:200]
        raise EthotagError(
            f"the model's self-test crashed ({last_stderr_line or f'status {process.returncode}'})",
            f"Check that it runs in {memory_mb} MB of memory",
            code=ErrorCode.WORKER_FAILED,
        )
    result: _SelfTestResult = msgspec.json.decode(process.stdout, type=_SelfTestResult)
    if isinstance(result, _SelfTestFailure):
        raise EthotagError(result.cause, result.remedy, code=result.code)
    return result


def limit_memory(additional_mb: int) -> None:
    """On Linux, limit this process's growth to `additional_mb` or 75% of RAM, whichever is less."""
    if sys.platform == "linux":
        import resource

        # Field 5 of statm is the size of data and stack, in pages.
        used_bytes = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
        additional_bytes = min(
            additional_mb << 20, os.sysconf("SC_PHYS_PAGES") * resource.getpagesize() * 3 // 4
        )
        with suppress(ValueError):  # The hard limit is already lower.
            hard_limit_bytes = resource.getrlimit(resource.RLIMIT_DATA)[1]
            resource.setrlimit(resource.RLIMIT_DATA, (used_bytes + additional_bytes, hard_limit_bytes))


def _run_in_child(timeout_s: float, memory_mb: int) -> _SelfTestResult:
    """Test the model on stdin. This runs in the child process."""
    faulthandler.dump_traceback_later(timeout_s + 1, exit=True)  # Exit even if the parent has been killed.
    with suppress(OSError):  # Make this process the OOM killer's first choice.
        Path("/proc/self/oom_score_adj").write_text("1000")
    from ethotag.edge.inference.model import Model

    limit_memory(memory_mb)
    try:
        model = Model(sys.stdin.buffer.read())
        model.confidence(model.run_graph(model.self_test()[0][:1]))
    except EthotagError as error:
        if error.code is ErrorCode.OUT_OF_MEMORY:
            cause = f"the model needs over {memory_mb} MB of memory, or more than this machine has"
            return _SelfTestFailure(cause, "Choose a smaller classifier", error.code)
        return _SelfTestFailure(error.cause, error.remedy, error.code)
    return SignalRequirements(model.spec.channels, model.spec.rate_hz)


if __name__ == "__main__":
    child_result = _run_in_child(timeout_s=float(sys.argv[1]), memory_mb=int(sys.argv[2]))
    sys.stdout.buffer.write(msgspec.json.encode(child_result))
