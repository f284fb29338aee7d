"""Replaces all the files of a multi-file result in one transaction.

A manifest in the directory holds the SHA-256 of each file of the result. Only files that match it are
replaced or removed. The new files are built in a staging directory, and committed in one of two ways:

- A directory that holds only the result and its caches is exchanged with the staging directory atomically.
- Any other keeps its inode, since shells and editors may be using it. The old files are renamed out and then
  the new ones in, so two runs are never mixed. An error rolls this back, as does the next run after a kill.
"""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.system.atomic_write import exchange_paths, sync_directory, write_bytes_atomically
from ethotag.host.output.paths import OutputPath, check_output_path, has_content
from ethotag.host.output.records import compute_sha256

_MANIFEST_NAME = ".ethotag-{kind}.json"


class ResultDirectory:
    """The output directory of one command. Construct it before long work: that raises on any conflict.

    Args:
        path: The directory, which need not exist and may hold other files.
        kind: The command's name. Results of different kinds never replace each other.
        file_names: The files that the command writes. A file in a subdirectory has a relative POSIX path.
        inputs: Files that must not be replaced.
        cache_names: Subdirectories that the command maintains itself, and that outlive a result.
    """

    def __init__(
        self,
        path: OutputPath,
        kind: str,
        file_names: Iterable[str],
        inputs: Iterable[Path] = (),
        cache_names: Iterable[str] = (),
    ) -> None:
        self.path, self._kind = Path(path), kind
        self._inputs, self._cache_names = list(inputs), set(cache_names)
        if self.path.exists() and not self.path.is_dir():
            raise EthotagError(
                "this is a file",
                "Give a directory for the results",
                self.path,
                code=ErrorCode.INVALID_OUTPUT_PATH,
            )
        self._directory = Path(os.path.realpath(path))
        self._manifest_name = _MANIFEST_NAME.format(kind=kind)
        self._work_directory = self._directory / f".ethotag-{kind}.part"
        self._staging, self._backup = self._work_directory / "new", self._work_directory / "old"
        self._sibling = self._directory.parent / f".{self._directory.name}{self._work_directory.name}"
        if os.path.lexists(self._work_directory) or os.path.lexists(self._sibling):
            with self._lock_directory():
                pass  # Locking recovers from a killed run.
        self._check_conflicts(file_names)

    @contextmanager
    def replace_files(self) -> Iterator[Path]:
        """Yield an empty staging directory, whose files become the result unless the block raises."""
        is_new = not self._directory.exists()
        try:
            with self._lock_directory():
                self._staging.mkdir()
                yield self._staging
                self._commit_files()
        except OSError as error:
            if not error.filename or Path(error.filename).is_relative_to(self._work_directory):
                error.filename = str(self.path)
            raise
        finally:
            if is_new:
                with suppress(OSError):  # It is empty only after a failure.
                    self._directory.rmdir()

    @contextmanager
    def _lock_directory(self) -> Iterator[None]:
        """Exclude other runs, and clean up unfinished transactions on entry and on exit."""
        from filelock import FileLock, Timeout

        self._work_directory.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self._work_directory / "lock")
        try:
            lock.acquire(blocking=False)
        except Timeout as error:
            cause = f"another `ethotag {self._kind}` is writing to this directory"
            raise EthotagError(
                cause,
                "Wait for it, or give another `output` directory",
                self.path,
                code=ErrorCode.RESOURCE_BUSY,
            ) from error
        try:
            self._clean_up_transaction()
            yield
        finally:
            try:
                self._clean_up_transaction()
            finally:
                lock.release()
            shutil.rmtree(self._work_directory, ignore_errors=True)

    def _list_unmodified(self, directory: Path, manifest: dict[str, str] | None = None) -> set[str]:
        """Return the names in `directory` that match `manifest`, by default the directory's own."""
        manifest = _read_manifest(directory / self._manifest_name) if manifest is None else manifest
        return {
            name
            for name, sha256 in manifest.items()
            if _is_result_file(directory, name) and compute_sha256(directory / name) == sha256
        }

    def _check_conflicts(self, file_names: Iterable[str]) -> set[str]:
        """Raise if one of `file_names` must not be replaced. Returns the names of the old result's files."""
        unmodified = self._list_unmodified(self._directory)
        for name in file_names:
            path = check_output_path(self.path / name, self._inputs)
            if has_content(path) and name not in unmodified:
                cause = "the results would replace this file, which is modified or not from an earlier run"
                raise EthotagError(
                    cause,
                    "Move or delete it, or give another `output` directory",
                    path,
                    code=ErrorCode.OUTPUT_EXISTS,
                )
        input_paths = {path.resolve() for path in self._inputs}
        return {name for name in unmodified if self._directory / name not in input_paths}

    def _commit_files(self) -> None:
        manifest = {}
        for name in _list_files(self._staging):
            with (self._staging / name).open("r+b") as file:
                os.fsync(file.fileno())
            manifest[name] = compute_sha256(self._staging / name)
        write_bytes_atomically(
            self._staging / self._manifest_name, msgspec.json.format(msgspec.json.encode(manifest))
        )
        old_names = self._check_conflicts(manifest)
        if not self._exchange_directory(old_names):
            self._backup.mkdir()
            for name in sorted(old_names):
                _move_file(name, self._directory, self._backup)
            for name in [*manifest, self._manifest_name]:  # The manifest's rename is the commit point.
                _move_file(name, self._staging, self._directory)
            sync_directory(self._directory)

    def _exchange_directory(self, old_names: set[str]) -> bool:
        """Commit atomically if the directory is not shared and the file system can. Returns True if so."""
        result_names = {*old_names, *self._cache_names, self._manifest_name, self._work_directory.name}
        old_status, new_status = self._directory.stat(), self._staging.stat()
        if (
            any(path.name not in result_names for path in self._directory.iterdir())
            or os.path.samestat(old_status, Path().stat())
            or (old_status.st_uid, old_status.st_gid) != (new_status.st_uid, new_status.st_gid)
        ):
            return False
        try:
            shutil.copystat(self._directory, self._staging)
            self._staging.rename(self._sibling)
        except OSError:  # A mount point, or a read-only parent.
            return False
        try:
            exchange_paths(self._sibling, self._directory)
        except OSError:
            self._sibling.rename(self._staging)
            return False
        sync_directory(self._directory.parent)
        return True

    def _clean_up_transaction(self) -> None:
        """Leave one complete result and no temporary files, whichever step a commit reached. Idempotent."""
        if os.path.lexists(self._sibling) and self._sibling.lstat().st_uid == self._directory.stat().st_uid:
            self._remove_sibling()
        if self._backup.exists() and (manifest := _read_manifest(self._staging / self._manifest_name)):
            for name in self._list_unmodified(self._directory, manifest):
                if not (self._staging / name).exists():
                    _move_file(name, self._directory, self._staging)
            for name in _list_files(self._backup):
                if not os.path.lexists(self._directory / name):
                    _move_file(name, self._backup, self._directory)
        for directory in (self._backup, self._staging):
            if directory.exists():
                shutil.rmtree(directory)

    def _remove_sibling(self) -> None:
        """It holds the new result before an exchange, and the old result and the caches after it."""
        for name in [*self._list_unmodified(self._sibling), self._manifest_name]:
            (self._sibling / name).unlink(missing_ok=True)
        _move_entries(self._sibling, self._directory)
        shutil.rmtree(self._sibling / self._work_directory.name, ignore_errors=True)
        with suppress(OSError):  # An entry whose name is taken stays here.
            self._sibling.rmdir()


def list_result_files(directory: Path) -> set[Path]:
    """Return the files that the manifests in `directory` list, whether or not they were modified since."""
    manifest_paths = directory.glob(_MANIFEST_NAME.format(kind="*"))
    return {directory / name for path in manifest_paths for name in _read_manifest(path)}


def _read_manifest(path: Path) -> dict[str, str]:
    try:
        return msgspec.json.decode(path.read_bytes(), type=dict[str, str])
    except OSError, ValueError, msgspec.DecodeError:
        return {}


def _is_result_file(directory: Path, name: str) -> bool:
    """Return whether `name` is a file below `directory`. An edited manifest must not reach outside it."""
    path = directory / name
    return path.is_file() and path.parent.resolve().is_relative_to(directory.resolve())


def _list_files(directory: Path) -> list[str]:
    paths = (path for path in directory.rglob("*") if path.is_file())
    return sorted(path.relative_to(directory).as_posix() for path in paths)


def _move_file(name: str, source: Path, destination: Path) -> None:
    """Move the relative path `name`, and remove the subdirectories of `source` that this leaves empty."""
    (destination / name).parent.mkdir(parents=True, exist_ok=True)
    (source / name).replace(destination / name)
    with suppress(OSError):
        for parent in Path(name).parents[:-1]:
            (source / parent).rmdir()


def _move_entries(source: Path, destination: Path) -> None:
    """Move each entry of `source` whose name is free in `destination`."""
    for path in list(source.iterdir()):
        if not os.path.lexists(destination / path.name):
            path.rename(destination / path.name)
