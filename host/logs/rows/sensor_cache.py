"""Keeps the parsed rows of a file with many sensors in a temporary file, so that it is parsed only once."""

import pickle
import tempfile
import threading
import uuid
import weakref
from collections import defaultdict, deque
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from typing import IO

from ethotag.edge.errors import EthotagError
from ethotag.host.logs.rows.batch import BatchSource, RowBatch, SensorBatches, SensorKey, join_rows

_MAX_CACHED_FILES = 8
_MIN_ROWS_PER_SENSOR = 500


class _SensorCache:
    """The batches of each sensor. A sensor that has the first block to itself is not stored."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.is_complete = False
        self.first_sensor: SensorKey | None = None
        self.first_sensor_block_count = 0
        self._file: IO[bytes] | None = None
        self._offsets: defaultdict[SensorKey, list[int]] = defaultdict(list)

    def store_blocks(self, source: BatchSource) -> Generator[SensorBatches]:
        """Store and yield all of `source`. Blocks are merged if their sensors have few rows each."""
        self._offsets.clear()
        pending: defaultdict[SensorKey, list[RowBatch]] = defaultdict(list)
        row_count = 0
        with closing(source()) as blocks:
            for block_count, block in enumerate(blocks, 1):
                if block_count == 1 and len(block) == 1:
                    (self.first_sensor,) = block
                if self.first_sensor in block:
                    self.first_sensor_block_count = block_count
                for sensor, rows in block.items():
                    pending[sensor].append(rows)
                    row_count += len(rows)
                if row_count >= _MIN_ROWS_PER_SENSOR * min(len(pending), 1000):
                    yield self._write_batches(pending)
                    pending, row_count = defaultdict(list), 0
        yield self._write_batches(pending)
        self.is_complete = True

    def _write_batches(self, batches: dict[SensorKey, list[RowBatch]]) -> SensorBatches:
        block = {sensor: join_rows(parts) for sensor, parts in batches.items()}
        try:
            for sensor in block.keys() - {self.first_sensor}:
                if self._file is None:
                    self._file = tempfile.TemporaryFile()  # noqa: SIM115
                    weakref.finalize(self, self._file.close)
                self._offsets[sensor].append(self._file.tell())
                pickle.dump(block[sensor], self._file, pickle.HIGHEST_PROTOCOL)
                self._file.flush()
        except OSError as error:
            raise EthotagError.from_os_error(error, tempfile.gettempdir()) from None
        return block

    def read_batches(self, sensor: SensorKey) -> Generator[RowBatch]:
        for offset in self._offsets[sensor]:
            assert self._file
            with self.lock:
                self._file.seek(offset)
                rows = pickle.load(self._file)
            yield rows


@lru_cache(maxsize=_MAX_CACHED_FILES)
def _get_cache(cache_id: uuid.UUID) -> _SensorCache:
    return _SensorCache()


@dataclass(frozen=True)
class CachedSource:
    """A `BatchSource` that can also read one sensor. Another process builds its own cache on first use."""

    source: BatchSource
    cache_id: uuid.UUID = field(default_factory=uuid.uuid4)

    def __call__(self) -> Generator[SensorBatches]:
        return _get_cache(self.cache_id).store_blocks(self.source)

    def read_sensor(self, sensor: SensorKey) -> Generator[RowBatch]:
        cache = _get_cache(self.cache_id)
        with cache.lock:
            if not cache.is_complete:
                deque(cache.store_blocks(self.source), maxlen=0)
        if sensor == cache.first_sensor:
            return _filter_sensor(self.source, sensor, cache.first_sensor_block_count)
        return cache.read_batches(sensor)


def _filter_sensor(source: BatchSource, sensor: SensorKey, block_count: int | None) -> Generator[RowBatch]:
    with closing(source()) as blocks:
        yield from (block[sensor] for block in islice(blocks, block_count) if sensor in block)


def read_sensor_batches(source: BatchSource, sensor: SensorKey) -> Generator[RowBatch]:
    """Yield the batches of `sensor`, from the cache if `source` has one."""
    if isinstance(source, CachedSource):
        return source.read_sensor(sensor)
    return _filter_sensor(source, sensor, None)
