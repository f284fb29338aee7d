"""File names for outputs that are meant for sharing, which must not reveal absolute paths."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path


class RelativePaths:
    """Names each of `files` relative to the directory of `study_path`.

    Any other file gets the shortest suffix of its path that no other of `files` has. Every name is thus a
    suffix of its path, which `matches_file_name` accepts when an output is read back.
    """

    def __init__(self, files: Iterable[Path], study_path: Path | None) -> None:
        self._files = set(files)
        self._study_directory = study_path and study_path.absolute().parent
        self._suffix_counts = Counter(
            path.parts[index:]
            for path in {file.absolute() for file in self._files}
            for index in range(1, len(path.parts))
        )

    def get_name(self, path: Path) -> str:
        """Return the relative name of `path`, with forward slashes."""
        path = path.absolute()
        if self._study_directory and path.is_relative_to(self._study_directory):
            return path.relative_to(self._study_directory).as_posix()
        parts = path.parts[1:]
        suffixes = (parts[-length:] for length in range(1, len(parts)))
        return "/".join(next((suffix for suffix in suffixes if self._suffix_counts[suffix] <= 1), parts))

    def replace_paths(self, message: str) -> str:
        """Return `message` with the absolute path of each file replaced by its relative name."""
        paths = {text: path for path in self._files if (text := os.fspath(path.absolute())) in message}
        if not paths:
            return message
        pattern = "|".join(map(re.escape, sorted(paths, key=len, reverse=True)))
        return re.sub(pattern, lambda match: self.get_name(paths[match[0]]), message)
