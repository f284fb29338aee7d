"""Ending a command on Ctrl-C, SIGTERM or SIGHUP."""

import atexit
import gc
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

# Only Windows has SIGBREAK, which is Ctrl-Break, and only it lacks SIGHUP.
_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")]
# `timeout` and a closing terminal each send their signal twice. The duplicate must not abort the clean-up.
_DEBOUNCE_S = 2.0
_REDELIVERY_DELAY_S = 0.01


class InterruptHandler:
    """Turns termination signals into `KeyboardInterrupt`, so that clean-up code runs, for one process."""

    def __init__(self) -> None:
        self._signal_number: int | None = None
        self._debounce_deadline_s = 0.0
        self._is_command_running = True
        self._is_command_aborted = False

    def run_command(self, command: Callable[[], Any]) -> Any:
        """Call `command`. If a signal aborts it, the process ends by that signal after the clean-up.

        A command that handles the interrupt and succeeds, as `label` does, keeps exit status 0.
        """
        atexit.register(self._resend_signal)  # registered first, so it runs after joblib's exit handlers
        sys.unraisablehook = self._handle_unraisable
        try:
            try:
                for number in _SIGNALS:
                    if signal.getsignal(number) != signal.SIG_IGN:  # as set by nohup
                        signal.signal(number, self._handle_signal)
                return command()
            finally:
                self._is_command_running = False
        except BaseException as error:  # an interrupted extension module may raise ImportError instead
            if self._signal_number is None or (isinstance(error, SystemExit) and not error.code):
                raise
            exit_status = 128 + self._signal_number
        self._is_command_aborted = True
        gc.collect()  # closes suspended generators, which stops their worker processes
        sys.exit(exit_status)

    def _handle_signal(self, number: int, _frame: object) -> None:
        if time.monotonic() < self._debounce_deadline_s:
            return
        self._debounce_deadline_s = time.monotonic() + _DEBOUNCE_S
        is_repeated, self._signal_number = self._signal_number is not None, number
        if self._is_command_running:
            _interrupt_main_thread()
        elif is_repeated:  # the interpreter's shutdown is blocked
            _terminate_by_signal(number)

    def _handle_unraisable(self, unraisable: Any) -> None:
        """Python discards an exception raised in a finalizer or weakref callback, so signal again."""
        if self._signal_number is None or not isinstance(unraisable.exc_value, KeyboardInterrupt):
            sys.__unraisablehook__(unraisable)
            return
        self._debounce_deadline_s = 0.0
        threading.Timer(_REDELIVERY_DELAY_S, os.kill, [os.getpid(), self._signal_number]).start()

    def _resend_signal(self) -> None:
        """End the process by the signal that aborted the command, except on Windows.

        A shell stops a loop or script only if its child was terminated by the signal.
        """
        if self._is_command_aborted and self._signal_number and sys.platform != "win32":
            with suppress(OSError, ValueError):  # stdout may be closed
                sys.stdout.flush()
            _terminate_by_signal(self._signal_number)


def _terminate_by_signal(number: int) -> None:
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


def _raise_keyboard_interrupt() -> NoReturn:
    raise KeyboardInterrupt


def _interrupt_main_thread() -> None:
    """In an event loop, raise between callbacks, so that `asyncio.run` cancels each task at an `await`."""
    with suppress(KeyError, AttributeError, RuntimeError):  # asyncio is not imported, or no loop is running
        sys.modules["asyncio"].get_running_loop().call_soon_threadsafe(_raise_keyboard_interrupt)
        return
    _raise_keyboard_interrupt()


@contextmanager
def handle_interrupts(stop: Callable[[], None]) -> Iterator[None]:
    """Have the running event loop call `stop` on Ctrl-C, on a request to end, or when the terminal closes."""
    import asyncio

    loop = asyncio.get_running_loop()
    # nohup ignores SIGHUP on purpose. Windows' loop has no `add_signal_handler`.
    numbers = [n for n in _SIGNALS if n.name != "SIGHUP" or signal.getsignal(n) != signal.SIG_IGN]
    before = {number: signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
