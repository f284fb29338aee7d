"""Durable, append-only writes to a study's answers file."""

import os
from codecs import BOM_UTF8
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.system.atomic_write import open_atomically
from ethotag.host.jobs.diagnostics import emit_warning
from ethotag.host.study.answer_records import VERSION, Header, Record
from ethotag.host.study.answers import AnswerLog, Patch, get_answer_paths, is_truncated


def _is_writable(path: Path) -> bool:
    """Test by creating a file, because on Windows `os.access` reports every directory as writable."""
    probe_path = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        probe_path.touch()
        probe_path.unlink()
    except OSError:
        return False
    return not path.exists() or os.access(path, os.W_OK)


class AnswerFile:
    """An answers file, locked by one process at a time. The first answer creates the file."""

    def __init__(self, study: Path, audit_id: str | None = None) -> None:
        self.audit_id = audit_id
        adjacent_path, fallback_path = get_answer_paths(study, audit_id)
        # The fallback file is read last, so once it exists all later answers must go there.
        self.path = (
            adjacent_path if not fallback_path.exists() and _is_writable(adjacent_path) else fallback_path
        )
        if self.path == fallback_path:
            fallback_path.parent.mkdir(parents=True, exist_ok=True)
            emit_warning(
                "read_only_study", f"The study is or was read-only, so answers are saved in {fallback_path}."
            )
        self._lock = FileLock(self.path.with_name(f".{self.path.name}.lock"), timeout=0, thread_local=False)
        try:
            self._lock.acquire()
        except Timeout:
            cause = "another `ethotag label` is writing these answers"
            raise EthotagError(
                cause, "Use its page, or stop it first", self.path, code=ErrorCode.RESOURCE_BUSY
            ) from None
        self.log = AnswerLog()
        try:
            for path in dict.fromkeys([adjacent_path, self.path]):
                self.log.replay_file(path)
        except BaseException:
            self.close()
            raise

    def append(self, record: Record) -> Patch:
        """Sync `record` to disk, apply it to `log`, and return the values that it replaced.

        On failure the answers are unchanged.
        """
        header = [] if self.log.version == VERSION else [Header(VERSION)]
        lines = msgspec.json.Encoder().encode_lines([*header, record])
        if self.log.version:
            self._append_lines(lines)
        else:
            with open_atomically(self.path) as file:
                file.write(lines)
        self.log.version = VERSION
        return self.log.apply_record(record)

    def _append_lines(self, lines: bytes) -> None:
        with self.path.open("r+b", buffering=0) as file:
            size = file.seek(-1, os.SEEK_END) + 1
            if file.read() != b"\n":  # After power loss or manual editing.
                file.seek(0)
                last_line = file.read().removeprefix(BOM_UTF8).splitlines(keepends=True)[-1]
                if is_truncated(last_line):
                    size = file.seek(file.truncate(size - len(last_line)))
                else:
                    lines = b"\n" + lines
            try:
                while lines:
                    lines = lines[file.write(lines) :]
                os.fsync(file.fileno())
            except OSError:
                file.truncate(size)
                raise

    def close(self) -> None:
        self._lock.release()
