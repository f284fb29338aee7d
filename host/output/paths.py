"""Writes result files atomically, replacing only an unmodified result of the same kind."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import BinaryIO, Literal

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.system.atomic_write import open_atomically
from ethotag.host.output.records import ResultOrigin, add_record, expire_record, find_record

OutputPath = str | PathLike[str]
ResultKind = Literal["batch", "evaluation", "features", "junit", "model", "plot", "predictions", "sync"]
"""The reproducible results. Where a kind is optional, None is an output that may be the only copy."""


def check_output_path(path: OutputPath, inputs: Iterable[Path] = ()) -> Path:
    """Raise unless `path` can be a regular file and is none of `inputs`."""
    path = Path(path)
    if path.is_dir():
        raise EthotagError(
            "this is a directory", "Give a file name to write to", path, code=ErrorCode.INVALID_OUTPUT_PATH
        )
    for parent in path.parents:
        if parent.is_file():
            raise EthotagError(
                "this is a file, not a directory",
                "Choose another output path",
                parent,
                code=ErrorCode.INVALID_OUTPUT_PATH,
            )
    if path.is_file():
        if any(source.exists() and path.samefile(source) for source in inputs):
            raise EthotagError(
                "this is one of the inputs", "Write to another file", path, code=ErrorCode.OUTPUT_EXISTS
            )
    elif path.exists(follow_symlinks=False):
        raise EthotagError(
            "output exists and is not a regular file",
            "Write to another file",
            path,
            code=ErrorCode.INVALID_OUTPUT_PATH,
        )
    return path


def has_content(path: Path) -> bool:
    """Return whether `path` is a non-empty file."""
    return path.is_file() and path.stat().st_size > 0


def check_replaceable(
    path: OutputPath, inputs: Iterable[Path] = (), kind: ResultKind | None = None
) -> Path | None:
    """Raise if writing `path` would destroy anything but an unmodified result of `kind`.

    Call it before long work. Returns the record of the existing result, if it has one.
    """
    path = check_output_path(path, inputs)
    if not has_content(path) or (kind == "model" and _is_intact_model(path)):
        return None
    record = find_record(path, kind) if kind else None
    if record:
        return record
    cause = f"output exists and is not an unmodified {kind} file from an earlier run"
    raise EthotagError(
        cause if kind else "output exists",
        "Write to another file, or delete this one",
        path,
        code=ErrorCode.OUTPUT_EXISTS,
    )


def _is_intact_model(path: Path) -> bool:
    """A model contains its own digest, so it needs no record."""
    from ethotag.edge.model_format.serialization import read_model_bytes, read_verified_metadata

    try:
        read_verified_metadata(read_model_bytes(path))
    except EthotagError:
        return False
    return True


@contextmanager
def write_result(
    path: OutputPath,
    inputs: Iterable[Path] = (),
    kind: ResultKind | None = None,
    origin: ResultOrigin | None = None,
) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` once complete. It is checked first, and again before the rename.

    `origin` is stored in the result's record.
    """
    path, inputs = Path(path), list(inputs)
    check_replaceable(path, inputs, kind)

    def prepare_rename(temporary_path: Path) -> None:
        # Recording first means that a kill never leaves a result without a record.
        new_record = add_record(temporary_path, kind, origin) if kind and kind != "model" else None
        old_record = check_replaceable(path, inputs, kind)
        if old_record and old_record != new_record:
            expire_record(old_record)

    with open_atomically(path, before_rename=prepare_rename) as file:
        yield file
