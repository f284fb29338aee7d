"""Appends a device's samples to a new recording as they arrive."""

import os
import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from io import FileIO
from os import PathLike
from pathlib import Path

import msgspec

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.signals.samples import Chunk
from ethotag.host.logs.formats import etlog
from ethotag.host.logs.formats.etlog_bouts import BoutStart, BoutUndo
from ethotag.host.logs.problems import iter_table_chunks
from ethotag.host.output.sample_table import encode_sample_rows, write_sample_table

_SEPARATOR_BY_SUFFIX = {".csv": ",", ".txt": ",", ".tsv": "\t"}
_PARQUET_SUFFIX = ".parquet"
_CLOCK_OFFSET_COUNT = 25
# A stream log with one of these suffixes would be mistaken for another format.
_RESERVED_SUFFIXES = (
    ".arrow .bz2 .cwa .db .edf .feather .gt3x .gz .h5 .hdf5 .html .json .jsonl .mat .nc .ndjson .npy "
    ".npz .ods .onnx .pkl .pq .rds .sqlite .tar .toml .wav .xls .xlsx .xml .xz .yaml .zip .zst"
)


def get_recording_paths(output: str | PathLike[str], device_names: Sequence[str]) -> list[Path]:
    """Return a path for each device: in `output` if it is a directory, else `output` with its name added.

    A single device records to `output` itself.
    """
    path = Path(output)
    if path.is_dir() or os.fspath(output).endswith(("/", os.sep)):
        return [path / f"{name}{etlog.SUFFIX}" for name in device_names]
    if len(device_names) == 1:
        return [path]
    return [path.with_name(f"{path.stem}-{name}{path.suffix or etlog.SUFFIX}") for name in device_names]


class Recorder:
    """One device's recording. `add_chunk` and `add_metadata` only enqueue, so another thread may `flush`.

    A table cannot represent gaps, epochs and the nominal rate exactly, so a stream log is written beside it.
    """

    def __init__(self, path: Path) -> None:
        suffix = path.suffix.lower()
        if suffix in _RESERVED_SUFFIXES.split() and not path.exists():
            raise EthotagError(
                f"a recording cannot be a {suffix} file",
                f"Use the extension {etlog.SUFFIX}, .csv or .parquet",
                path,
                code=ErrorCode.INVALID_OUTPUT_PATH,
            )
        self.path = path
        self.sample_count = 0
        self._separator = _SEPARATOR_BY_SUFFIX.get(suffix)
        self._is_parquet = suffix == _PARQUET_SUFFIX
        self._log_path = path.with_suffix(etlog.SUFFIX) if self._separator or self._is_parquet else path
        self._queue: deque[Chunk | Mapping[str, object]] = deque()
        self._files: dict[Path, FileIO] = {}
        self._files_lock = threading.Lock()
        self._has_write_failed = False
        self._epoch = -1
        self._clock_offsets_s: deque[float] = deque(maxlen=_CLOCK_OFFSET_COUNT)
        try:
            # The table is created with its first rows, so that SIGKILL cannot leave an empty one.
            _require_absent(path)
            self._files[self._log_path] = _create_file(self._log_path)
            self._append_bytes(self._log_path, etlog.HEADER)
        except EthotagError:
            self.close()
            raise

    def add_chunk(self, chunk: Chunk) -> None:
        if chunk.epoch != self._epoch:
            self._epoch = chunk.epoch
            self._clock_offsets_s.clear()
        self._clock_offsets_s.append(float(chunk.clock.get_times_s(len(chunk) - 1)) - time.monotonic())
        self._queue.append(chunk)

    def start_bout(self, label: str | None) -> float:
        """Mark the present on the recording's clock as the start of a bout, and return that time."""
        if not self._clock_offsets_s:
            raise EthotagError("the device has sent no samples yet", code=ErrorCode.NO_DATA)
        # The recent chunk with the least latency gives the best estimate of the recording's clock.
        time_s = time.monotonic() + max(self._clock_offsets_s)
        self.add_metadata({"bout": msgspec.to_builtins(BoutStart(time_s, label))})
        return time_s

    def undo_bout(self) -> None:
        self.add_metadata({"bout": msgspec.to_builtins(BoutUndo())})

    def add_metadata(self, metadata: Mapping[str, object]) -> None:
        self._queue.append(metadata)

    def flush(self) -> None:
        """Write the queued items to the operating system, so that they survive a crash of this process."""
        items = [self._queue.popleft() for _ in range(len(self._queue))]
        if self._has_write_failed:
            return  # Later blocks would hide that some are missing.
        consecutive_chunks: list[Chunk] = []
        for item in items:
            if isinstance(item, Chunk):
                consecutive_chunks.append(item)
            else:
                self._write_chunks(consecutive_chunks)
                consecutive_chunks = []
                self._append_bytes(self._log_path, etlog.encode_note(item))
        self._write_chunks(consecutive_chunks)

    def sync_to_disk(self) -> None:
        """Make the flushed data survive a power failure."""
        with self._files_lock:
            for file in self._files.values():
                with suppress(OSError):  # Some file systems do not support fsync.
                    os.fsync(file.fileno())

    def close(self) -> None:
        """Finish the recording. Files without samples are deleted, so that their names can be reused."""
        try:
            self.flush()
        finally:
            self.sync_to_disk()
            with self._files_lock:
                files, self._files = self._files, {}
            for path, file in files.items():
                file.close()
                if not self.sample_count:
                    path.unlink(missing_ok=True)
        if self._is_parquet and self.sample_count and not self._has_write_failed:
            _require_absent(self.path)
            chunks = iter_table_chunks(etlog.StreamLog.open(self._log_path))
            write_sample_table(self.path, chunks, dated=True, inputs=[self._log_path])

    def _write_chunks(self, chunks: list[Chunk]) -> None:
        if not chunks:
            return
        self._append_bytes(self._log_path, etlog.encode_chunks(chunks))
        is_first_write = self.sample_count == 0
        self.sample_count += sum(map(len, chunks))
        if self._separator:
            rows = encode_sample_rows(chunks, self._separator, with_header=is_first_write)
            if is_first_write:
                self._create_table()
            self._append_bytes(self.path, rows)

    def _create_table(self) -> None:
        try:
            with self._files_lock:
                self._files[self.path] = _create_file(self.path)
        except EthotagError:
            self._has_write_failed = True
            raise

    def _append_bytes(self, path: Path, data: bytes) -> None:
        """Append all of `data`, or none of it: a truncated number would be read as a different value."""
        file, written_bytes = self._files[path], 0
        try:
            while written_bytes < len(data):
                written_bytes += file.write(memoryview(data)[written_bytes:])
        except OSError as error:
            self._has_write_failed = True
            with suppress(OSError):
                file.truncate(file.tell() - written_bytes)
            raise EthotagError(
                f"cannot continue recording: {error.strerror}",
                "The samples written so far are intact. Free some space, and record to a new file",
                path,
                code=EthotagError.from_os_error(error).code,
            ) from error


def _require_absent(path: Path) -> None:
    if os.path.lexists(path):
        raise EthotagError(
            "the file exists, and a recording is never overwritten",
            "Choose another name",
            path,
            code=ErrorCode.OUTPUT_EXISTS,
        )


def _create_file(path: Path) -> FileIO:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        return path.open("xb", buffering=0)
    except OSError as error:
        _require_absent(path)
        raise EthotagError(
            f"cannot create the file: {error.strerror}",
            "Choose another directory",
            path,
            code=EthotagError.from_os_error(error).code,
        ) from error
