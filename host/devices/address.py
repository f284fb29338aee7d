"""Parses ``KIND:TARGET,option=value,...``, which selects a driver, a device and its settings."""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from ethotag.edge.errors import ErrorCode, EthotagError, UsageError
from ethotag.edge.signals.axes import Axes

KIND_PATTERN = re.compile(r"\w{2,}")  # A single letter would be a Windows drive.
# Only a comma before `name=` separates options, so `columns=n,ax,ay,az` needs no quoting.
_OPTION_SEPARATOR = re.compile(r",(?=\w+=)")


@dataclass(frozen=True)
class Address:
    """A parsed device address. `kind` and the option names are in lower case."""

    kind: str
    target: str
    options: Mapping[str, str]

    @classmethod
    def parse(cls, text: str) -> Address:
        """Split `text` into kind, target and options. The driver validates the options."""
        kind, _, remainder = text.strip().partition(":")
        target, *option_texts = _OPTION_SEPARATOR.split(remainder)
        if not KIND_PATTERN.fullmatch(kind) or not target:
            raise EthotagError(
                f"{text!r} is not KIND:ADDRESS",
                "Use the form tsnd151:/dev/rfcomm0 or ax3:COM5; `ethotag scan` lists available devices",
                code=ErrorCode.INVALID_ARGUMENT,
            )
        options: dict[str, str] = {}
        for option_text in option_texts:
            name, _, value = option_text.partition("=")
            if name.lower() in options:
                raise UsageError(
                    f"option {name!r} is repeated",
                    "Give each option once",
                    f"{kind}:{target}",
                    code=ErrorCode.CONFLICTING_ARGUMENTS,
                )
            options[name.lower()] = value
        return cls(kind.lower(), target, options)

    def __str__(self) -> str:
        return f"{self.kind}:{self.target}"

    def get_number(
        self, option: str, choices: Collection[float] = (), bounds: tuple[float, float] = (1e-9, 1e10)
    ) -> float | None:
        """Return a numeric option, or None if absent. It must be in `choices`, or else within `bounds`."""
        if option not in self.options:
            return None
        try:
            value = float(self.options[option])
        except ValueError:
            value = math.nan
        if choices:
            is_valid = value in choices
            remedy = "Give one of " + ", ".join(f"{choice:g}" for choice in choices)
        else:
            minimum, maximum = bounds
            is_valid = minimum <= value <= maximum
            remedy = f"Give a number from {minimum:g} to {maximum:g}"
        if not is_valid:
            raise self.make_error(
                ErrorCode.INVALID_ARGUMENT, f"{option}={self.options[option]} is not valid", remedy
            )
        return value

    def parse_axes(self) -> Axes | None:
        """Return the `axes` option, or None if absent."""
        if "axes" not in self.options:
            return None
        try:
            return Axes.parse(self.options["axes"])
        except EthotagError as error:
            raise self.make_error(ErrorCode.INVALID_ARGUMENT, error.cause, error.remedy) from None

    def make_error(self, code: ErrorCode, cause: str, remedy: str = "") -> EthotagError:
        """Return an error that names this address."""
        return EthotagError(cause, remedy, str(self), code=code)


def remove_repeated_options(text: str) -> str:
    """Return the address `text` with only the last value of each option."""
    device, *option_texts = _OPTION_SEPARATOR.split(text)
    text_by_name = {option_text.partition("=")[0].lower(): option_text for option_text in option_texts}
    return ",".join([device, *text_by_name.values()])
