"""Collects every setting that a file needs into one error."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.logs.settings import LogSettings

_MAX_QUESTIONS = 12


class SettingRequiredError(EthotagError):
    """An error that a setting resolves."""

    placeholder: dict[str, Any]
    """`LogSettings` fields with arbitrary values, which let opening proceed to the next question."""


def make_question(cause: str, remedy: str, code: ErrorCode, **placeholder: Any) -> SettingRequiredError:
    error = SettingRequiredError(cause, remedy, code=code)
    error.placeholder = placeholder
    return error


def collect_questions[T](open_file: Callable[[LogSettings], T], settings: LogSettings) -> T:
    """Return `open_file(settings)`, or raise one error with all its questions.

    A result that depends on a placeholder is discarded.
    """
    questions: list[SettingRequiredError] = []
    while len(questions) < _MAX_QUESTIONS:
        try:
            if questions:
                settings = _apply_placeholder(settings, questions[-1].placeholder)
            result = open_file(settings)
        except SettingRequiredError as question:
            if str(question) in map(str, questions):
                break
            questions.append(question)
            continue
        except EthotagError:
            if not questions:
                raise
            break
        if not questions:
            return result
        break
    if len(questions) == 1:
        raise questions[0]
    numbered = " ".join(f"({number}) {question}" for number, question in enumerate(questions, 1))
    raise EthotagError(f"the file needs {len(questions)} settings. {numbered}", code=questions[0].code)


def _apply_placeholder(settings: LogSettings, placeholder: dict[str, Any]) -> LogSettings:
    changes = {
        key: getattr(settings, key) | value if isinstance(value, dict) else value
        for key, value in placeholder.items()
    }
    return replace(settings, **changes)
