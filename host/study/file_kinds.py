"""Distinguishes annotation files from logs, where a file could be read as either."""

from pathlib import Path

from ethotag.host.annotations.registry import is_annotation
from ethotag.host.logs.registry import is_log


def contains_annotations(path: Path, or_results: bool = False) -> bool:
    """Return whether `path` is an annotation file. One that resembles a log needs a specific format."""
    return is_annotation(path, or_results, or_generic=not is_log(path))
