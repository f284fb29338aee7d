"""Terminates a hung service, and determines at the next start whether a model caused the hang or crash.

A native crash or hang raises no exception, so the only evidence is the stack dump from `faulthandler`. Power
loss and SIGKILL leave no dump, so they are never attributed to a model.
"""

import faulthandler
import re
from contextlib import suppress
from pathlib import Path

from ethotag.edge.onnx_io import session

STALL_TIMEOUT_S = 60.0
_INNERMOST_FRAME_PATTERN = re.compile(r'most recent call first\):\s+File "(?P<path>.*)", line ')


def _is_in_inference(stack_dump: str) -> bool:
    """Return whether any thread's innermost frame is in onnxruntime or in its wrapper module."""
    wrapper_parts = Path(session.__file__).parts[-2:]
    paths = [Path(match["path"]) for match in _INNERMOST_FRAME_PATTERN.finditer(stack_dump)]
    return any("onnxruntime" in path.parts or path.parts[-2:] == wrapper_parts for path in paths)


class Watchdog:
    """Owns crash.txt, which holds the running model's hash followed by any stack dump."""

    def __init__(self, directory: Path) -> None:
        self._file = (directory / "crash.txt").open("a+b", buffering=0)
        self._file.seek(0)
        sha256, _, stack_dump = self._file.read(1 << 20).decode(errors="replace").partition("\n")
        self.crashed_model_sha256 = sha256 if _is_in_inference(stack_dump) else None
        """The model in which the previous process crashed or hung."""
        faulthandler.enable(self._file)

    def record_model(self, sha256: str) -> None:
        with suppress(OSError):
            self._file.truncate(0)
            self._file.write(f"{sha256}\n".encode())

    def reset_timer(self) -> None:
        """Restart the timer that terminates the process after `STALL_TIMEOUT_S`."""
        faulthandler.dump_traceback_later(STALL_TIMEOUT_S, exit=True, file=self._file)

    def close(self) -> None:
        faulthandler.cancel_dump_traceback_later()
        faulthandler.disable()
        self._file.close()
