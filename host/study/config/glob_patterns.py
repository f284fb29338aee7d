"""Glob patterns with ``*``, ``?``, ``**`` and ``{name}`` captures, case-insensitive on every system."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.parsing.names import casefold_name

Captures = dict[str, str]

_CAPTURE_NAMES = ("animal", "label", "placement")
_WILDCARD = re.compile(r"(\*+|\?|\{[^{}]*\})")
_MAX_WILDCARDS = 10


def find_files(directory: Path, patterns: str | Sequence[str]) -> dict[Path, Captures]:
    """Return the matching files, sorted, each with the animal, label and placement captured from its path."""
    files: dict[Path, Captures] = {}
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        if len(_WILDCARD.findall(pattern)) > _MAX_WILDCARDS:
            cause = f"{pattern!r} has more than {_MAX_WILDCARDS} wildcards"
            raise EthotagError(cause, "Use fewer", code=ErrorCode.LIMIT_EXCEEDED)
        matches = dict(_iter_matches(directory, PurePath(pattern.replace("\\", "/")).parts, {}))
        if not matches:
            remedy = f"Paths are relative to {directory.resolve()}"
            raise EthotagError(f"no file matches {pattern!r}", remedy, code=ErrorCode.NOT_FOUND)
        files |= matches
    return dict(sorted(files.items(), key=lambda item: item[0].parts))


def escape_pattern(path: str) -> str:
    """Return a pattern that matches `path`, with ``?`` for each character that has a special meaning."""
    return re.sub(r"[*{}\\]", "?", path)


def format_relative_path(path: Path, study_path: Path | None) -> str:
    """Format `path` with forward slashes, relative to the study's directory if it is inside that."""
    if study_path and path.is_relative_to(study_path.parent):
        path = path.relative_to(study_path.parent)
    return path.as_posix()


def matches_file_name(name: str, path: Path) -> bool:
    """Return whether `name` equals the trailing components of `path`, with or without its extension."""
    suffix = "/" + casefold_name(name.replace("\\", "/")).removeprefix("./").removeprefix("/")
    return any(f"/{casefold_name(form.as_posix())}".endswith(suffix) for form in (path, path.with_suffix("")))


def _iter_matches(
    path: Path, components: Sequence[str], captures: Captures
) -> Iterator[tuple[Path, Captures]]:
    """Yield the files below `path` that match the pattern `components` and agree with earlier `captures`."""
    if not components:
        # A broken symlink, such as one to an unmounted drive, must be reported rather than skipped.
        if path.is_file() or (path.is_symlink() and not path.exists()):
            yield path, captures
        return
    component, remaining = components[0], components[1:]
    if not _WILDCARD.search(component) and os.path.exists(path / component):  # noqa: PTH110 (Path raises on a long name)
        yield from _iter_matches(path / component, remaining, captures)
        return
    children = [child for child in path.iterdir() if child.name[0] != "."] if path.is_dir() else []
    if component == "**":
        yield from _iter_matches(path, remaining or ["*"], captures)
        for child in children:
            if child.is_dir() and not child.is_symlink():
                yield from _iter_matches(child, components, captures)
        return
    for child in children:
        lazy_captures = _match_component(component, child.name, lazy=True)
        if lazy_captures is None:
            continue
        if any(captures.get(name, value) != value for name, value in lazy_captures.items()):
            continue
        for match in _iter_matches(child, remaining, captures | lazy_captures):
            greedy_captures = _match_component(component, child.name, lazy=False)
            if greedy_captures != lazy_captures:
                raise EthotagError(
                    f"{component!r} can split {child.name!r} as {lazy_captures} or as {greedy_captures}",
                    "Spell out more of the name, with a * for each part that does not matter",
                    code=ErrorCode.AMBIGUOUS_INPUT,
                )
            yield match


def _match_component(component: str, name: str, lazy: bool) -> Captures | None:
    """Match one file name with lazy or greedy wildcards. Return its captures, or None for no match."""
    # macOS may store an accent as a separate combining character.
    component, name = (unicodedata.normalize("NFC", text) for text in (component, name))
    expression = ""
    capture_names = []
    for index, token in enumerate(_WILDCARD.split(component)):
        capture_name = token[1:-1].strip().lower()
        if index % 2 == 0:
            expression += re.escape(token)
        elif token == "?":
            expression += "."
        elif capture_name in _CAPTURE_NAMES:
            capture_names.append(capture_name)
            expression += "(.+?)" if lazy else "(.+)"
        else:
            expression += ".*?" if lazy else ".*"
    match = re.fullmatch(expression, name, re.IGNORECASE)
    return dict(zip(capture_names, match.groups(), strict=True)) if match else None
