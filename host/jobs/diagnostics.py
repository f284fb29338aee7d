"""Warnings as values: a caller collects them, and those that no caller collects are logged."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from os import PathLike, fspath


@dataclass(frozen=True)
class Diagnostic:
    """A problem that did not stop the operation. `code` is a stable snake_case identifier."""

    code: str
    message: str
    path: str | None = None

    def __str__(self) -> str:
        return f"{self.path}: {self.message}" if self.path else self.message


_collected: ContextVar[list[Diagnostic] | None] = ContextVar("collected_diagnostics", default=None)


def emit_diagnostic(diagnostic: Diagnostic) -> None:
    """Pass `diagnostic` to the innermost `collect_diagnostics` block, or log it if there is none."""
    diagnostics = _collected.get()
    if diagnostics is None:
        logging.getLogger("ethotag").warning("%s", diagnostic)
    else:
        diagnostics.append(diagnostic)


def emit_warning(code: str, message: str, path: str | PathLike[str] | None = None) -> None:
    """Create a `Diagnostic` and emit it."""
    emit_diagnostic(Diagnostic(code, message, None if path is None else fspath(path)))


@contextmanager
def collect_diagnostics() -> Iterator[list[Diagnostic]]:
    """Yield a list that receives the diagnostics emitted in this block. They are not logged."""
    diagnostics: list[Diagnostic] = []
    token = _collected.set(diagnostics)
    try:
        yield diagnostics
    finally:
        _collected.reset(token)
