"""Detects the format of a log from its content, and opens it."""

from collections.abc import Iterator
from importlib import import_module
from os import PathLike
from pathlib import Path

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.logs.formats.little_leonardo import reject_little_leonardo
from ethotag.host.logs.log_format import LogFile, LogFormat
from ethotag.host.logs.recording import Recording
from ethotag.host.logs.settings import NO_SETTINGS, LogSettings
from ethotag.host.parsing.encoding import ENCODINGS, is_gzipped
from ethotag.host.parsing.xlsx import XLS_MAGIC, ZIP_MAGIC

# Modules of `formats` that define a `FORMAT`, in detection order: the first match wins. They are imported on
# demand, and those that need pyarrow come last so that binary logs open without it. Generic text is last.
FORMAT_MODULES = (
    "cwa.reader",
    "etlog",
    "gt3x.reader",
    "omgui_wav",
    "geneactiv",
    "witmotion_sd",
    "parquet",
    "tsnd151_csv",
    "delimited",
)


def iter_formats() -> Iterator[LogFormat]:
    """Yield the registered formats in detection order."""
    for module_name in FORMAT_MODULES:
        yield import_module(f"ethotag.host.logs.formats.{module_name}").FORMAT


def open_logs(path: str | PathLike[str], settings: LogSettings = NO_SETTINGS) -> list[Recording]:
    """Return one recording for each animal, placement and device in the file, in order of appearance."""
    path = Path(path)
    try:
        file = LogFile.from_path(path)
        log_format = detect_format(file)
        settings.check_supported(log_format.supported_settings, log_format.name)
        if not log_format.supports_gzip and is_gzipped(path):
            cause = f"the {log_format.name} format cannot be read from a gzip file"
            raise EthotagError(cause, "Unzip it first", code=ErrorCode.UNSUPPORTED_FORMAT)
        recordings = log_format.open(file, settings)
        if not recordings:
            raise EthotagError(
                "the file is not a log: its first lines contain no table of samples",
                f"{_describe_formats()}. A table of labels needs a start, an end and a label in each row",
                code=ErrorCode.UNSUPPORTED_FORMAT,
            )
        return recordings
    except EthotagError as error:
        raise error.with_path(path) from None


def is_log(path: str | PathLike[str]) -> bool:
    """Return whether the file starts like a log. It may still need settings, or be corrupt further on."""
    try:
        if not Path(path).is_file():
            return False
        file = LogFile.from_path(Path(path))
        log_format = detect_format(file)
        return log_format.has_samples is None or log_format.has_samples(file)
    except EthotagError, OSError:
        return False


def has_model_signature(head: bytes) -> bool:
    """Return whether `head` starts an ONNX file whose second field, the producer name, is "ethotag"."""
    return head.startswith(b"\x12\x07ethotag", 2)


def detect_format(file: LogFile) -> LogFormat:
    """Return the first registered format that matches `file`."""
    if not file.head:
        raise EthotagError("the file is empty", "Check that it was copied in full", code=ErrorCode.NO_DATA)
    if has_model_signature(file.head):
        raise EthotagError(
            "the file is a model", "Give a study or a log here", code=ErrorCode.UNSUPPORTED_FORMAT
        )
    reject_little_leonardo(file.head)
    for log_format in iter_formats():
        if log_format.detect(file):
            return log_format
    if file.head.startswith((ZIP_MAGIC, XLS_MAGIC)):
        cause = "the file is a workbook or a zip archive"
        remedy = "Save the samples as CSV, or unzip them"
    else:
        cause = f"the file is neither a known log format nor text in {ENCODINGS}"
        remedy = f"Save text as UTF-8. {_describe_formats()}"
    raise EthotagError(cause, remedy, code=ErrorCode.UNSUPPORTED_FORMAT)


def _describe_formats() -> str:
    return f"The supported log formats are {', '.join(log_format.name for log_format in iter_formats())}"
