"""The exception that ethotag raises for any failure that a user can correct."""

import errno
import re
from collections.abc import Mapping
from enum import StrEnum, auto
from os import PathLike

# A message names a Python parameter in backticks, with or without a value: `window_s`, `split="random"`.
_PARAMETER_REFERENCE = re.compile(r"`(?P<name>[a-z_][a-z0-9_]*)(?:=(?P<value>[^`]+))?`")


class ErrorCode(StrEnum):
    """The category of an error. Branch on this, because message text may change in any release."""

    # Arguments and settings
    INVALID_INPUT = auto()
    INVALID_ARGUMENT = auto()
    CONFLICTING_ARGUMENTS = auto()
    MISSING_SETTING = auto()
    UNKNOWN_NAME = auto()
    DUPLICATE_NAME = auto()
    LIMIT_EXCEEDED = auto()
    # File content
    UNSUPPORTED_FORMAT = auto()
    UNSUPPORTED_VERSION = auto()
    CORRUPT_DATA = auto()
    INVALID_VALUE = auto()
    INVALID_TIMESTAMP = auto()
    MISSING_COLUMN = auto()
    AMBIGUOUS_INPUT = auto()
    AMBIGUOUS_DATE_ORDER = auto()
    AMBIGUOUS_UNITS = auto()
    NO_DATA = auto()
    INSUFFICIENT_DATA = auto()
    # Models
    INVALID_MODEL = auto()
    MODEL_MISMATCH = auto()
    INCOMPATIBLE_SIGNAL = auto()
    UNSUPPORTED_OPERATION = auto()
    INTEGER_OVERFLOW = auto()
    INFERENCE_FAILED = auto()
    VERIFICATION_FAILED = auto()
    # The operating system
    NOT_FOUND = auto()
    PERMISSION_DENIED = auto()
    DISK_FULL = auto()
    IO_ERROR = auto()
    OUTPUT_EXISTS = auto()
    INVALID_OUTPUT_PATH = auto()
    RESOURCE_BUSY = auto()
    OUT_OF_MEMORY = auto()
    MISSING_DEPENDENCY = auto()
    WORKER_FAILED = auto()
    # Devices and networks
    CONNECTION_FAILED = auto()
    TIMEOUT = auto()
    PROTOCOL_ERROR = auto()
    AUTHENTICATION_FAILED = auto()
    INVALID_SIGNATURE = auto()
    REQUEST_REJECTED = auto()


_CODE_AND_REMEDY_BY_ERRNO = {
    errno.ENOENT: (ErrorCode.NOT_FOUND, "Check the path"),
    errno.EACCES: (
        ErrorCode.PERMISSION_DENIED,
        "Check its permissions, and that no other program has it open",
    ),
    errno.EISDIR: (ErrorCode.IO_ERROR, "Give a file"),
    errno.ENOTDIR: (ErrorCode.NOT_FOUND, "Check the path"),
    errno.ENOSPC: (ErrorCode.DISK_FULL, "Free some space and try again"),
}


class EthotagError(Exception):
    """A failure that the user can correct. It prints as ``path, location: cause. Remedy.``

    Args:
        cause: What is wrong, with the offending value. Python parameters are named in backticks.
        remedy: What to do about it.
        path: The file or address that the error concerns.
        location: The position within `path`, such as ``line 12``.
        code: The category of the error.
    """

    def __init__(
        self,
        cause: str,
        remedy: str = "",
        path: str | PathLike[str] | None = None,
        location: str = "",
        code: ErrorCode = ErrorCode.INVALID_INPUT,
    ) -> None:
        super().__init__(cause, remedy, path, location, code)
        self.cause = cause
        self.remedy = remedy
        self.path = path
        self.location = location
        self.code = code

    @classmethod
    def from_os_error(cls, error: OSError, path: str | PathLike[str] | None = None) -> EthotagError:
        """Convert an operating system error.

        Args:
            error: The error to convert.
            path: The file to name, by default ``error.filename``.

        Returns:
            An error with the code and remedy for ``error.errno``.
        """
        code, remedy = _CODE_AND_REMEDY_BY_ERRNO.get(error.errno or 0, (ErrorCode.IO_ERROR, ""))
        return cls(error.strerror or str(error), remedy, path or error.filename, code=code)

    @property
    def place(self) -> str:
        """The same as `location`."""
        return self.location

    def __str__(self) -> str:
        prefix = ", ".join(str(part) for part in (self.path, self.location) if part)
        text = " ".join(f"{part.rstrip('.')}." for part in (self.cause, self.remedy) if part)
        return f"{prefix}: {text}" if prefix else text

    def with_path(self, path: str | PathLike[str] | None) -> EthotagError:
        """Add a file name to the error.

        Args:
            path: The file to name, unless the error already names one.

        Returns:
            A new error with the same cause, remedy, location and code.
        """
        return EthotagError(self.cause, self.remedy, self.path or path, self.location, self.code)


class UsageError(EthotagError):
    """An unknown choice or conflicting arguments. The command line exits with status 2."""


def replace_parameter_names(message: str, option_by_parameter: Mapping[str, str]) -> str:
    """Spell each Python parameter that `message` names as its command-line option, if it has one."""

    def format_option(match: re.Match[str]) -> str:
        option = option_by_parameter.get(match["name"])
        if option is None:
            return match[0]
        if match["value"] in (None, "True", "False"):
            return option
        value = match["value"]
        is_single_word = re.fullmatch(r"""(["'])[^\s"']+\1""", value)
        return f"{option} {value[1:-1] if is_single_word else value}"

    return _PARAMETER_REFERENCE.sub(format_option, message)


def check_format_version(
    version: int, max_supported_version: int, path: str | PathLike[str] | None = None
) -> None:
    """Reject a stored format that is newer than this release."""
    if version > max_supported_version:
        cause = f"this has format version {version}, and this ethotag reads {max_supported_version}"
        raise EthotagError(cause, "Upgrade ethotag", path, code=ErrorCode.UNSUPPORTED_VERSION)
