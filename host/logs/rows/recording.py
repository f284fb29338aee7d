"""Builds recordings for any row-based format.

A format provides a `BatchSource`, passes it to `read_sensor_heads`, and passes both to `make_recordings`.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from datetime import datetime, time
from pathlib import Path

import numpy as np

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.signals.samples import CHANNELS, Chunk, Ints, Signal
from ethotag.host.jobs.diagnostics import emit_warning
from ethotag.host.logs.recording import Recording
from ethotag.host.logs.rows.batch import BatchSource, RowBatch, SensorKey, join_rows
from ethotag.host.logs.rows.chunk_builder import MAX_CONTEXT_ROWS, RowChunkBuilder, TimeScale
from ethotag.host.logs.rows.duplicates import (
    find_duplicate_rows,
    has_duplicate_rows,
    make_duplicate_rows_error,
)
from ethotag.host.logs.rows.sensor_cache import read_sensor_batches
from ethotag.host.logs.rows.timestamp_model import PerSampleTimestamps, infer_timestamp_model
from ethotag.host.logs.settings import LogSettings, format_setting_hint
from ethotag.host.parsing.names import format_list
from ethotag.host.parsing.tables import MISSING_VALUE_MARKERS
from ethotag.host.timebase.bouts import Bout
from ethotag.host.timebase.timestamps import to_seconds

MAX_SENSORS = 1000
_HEAD_ROWS = 4000
_HEAD_TICKS = 12
_MAX_REPEATED_HEADERS = 20
_EMPTY_GYRO_REMEDY = (
    f"To leave out an empty gyro, give {format_setting_hint('columns', 'ax=NAME,ay=NAME,az=NAME')}"
)


@dataclass(eq=False, kw_only=True)
class RowRecording(Recording):
    """One sensor's rows. Each pass reads `source` from the start."""

    source: BatchSource = field(repr=False)
    sensor: SensorKey
    scale: TimeScale
    timestamp_model: PerSampleTimestamps
    has_labels: bool
    initial_problems: list[str]
    """The problems found when the file was opened."""
    is_burst_sampled: bool = False

    def _iter_chunks_with_rows(self, builder: RowChunkBuilder) -> Iterator[tuple[Chunk, RowBatch]]:
        try:
            with closing(read_sensor_batches(self.source, self.sensor)) as batches:
                chunks = builder.build_chunks(batches)
                first_chunk = next(chunks, None)
                if first_chunk is None:
                    raise EthotagError(
                        "the file no longer contains the samples that it had when it was opened",
                        "Check that no other program is writing it, and open it again",
                        code=ErrorCode.NO_DATA,
                    )
                yield first_chunk
                yield from chunks
        except EthotagError as error:
            raise error.with_path(self.path) from None

    def chunks(self) -> Iterator[Chunk]:
        self.problems = list(self.initial_problems)
        builder = RowChunkBuilder(self.signal, self.scale, self.timestamp_model, self.is_burst_sampled)
        for chunk, _ in self._iter_chunks_with_rows(builder):
            yield chunk
        self.problems = self.initial_problems + builder.get_problems()
        if schedule := builder.schedule.describe_schedule():
            self.metadata["bursts"] = schedule

    def bouts(self) -> list[Bout]:
        if not self.has_labels:
            return []
        bouts: list[Bout] = []
        label, epoch, start_s, end_s = "", 0, 0.0, 0.0
        for chunk, rows in self._iter_chunks_with_rows(
            RowChunkBuilder(self.signal, self.scale, self.timestamp_model)
        ):
            assert rows.labels is not None
            times_s = chunk.clock.times_s
            for row in [0, *(np.flatnonzero(rows.labels[1:] != rows.labels[:-1]) + 1)]:
                if (rows.labels[row], chunk.epoch) != (label, epoch):
                    stop_s = float(times_s[row]) if chunk.epoch == epoch else end_s
                    bouts.append(Bout(start_s, stop_s, label, epoch))
                    label, epoch, start_s = rows.labels[row], chunk.epoch, float(times_s[row])
            end_s = float(times_s[-1]) + self.timestamp_model.period_s
        bouts.append(Bout(start_s, end_s, label, epoch))
        if missing_value_labels := [
            bout.label for bout in bouts if bout.label and bout.label in MISSING_VALUE_MARKERS
        ]:
            message = f"rows labelled {format_list(missing_value_labels)} are treated as unlabelled."
            emit_warning("missing_value_label", message, self.path)
        return [bout for bout in bouts if bout.label not in MISSING_VALUE_MARKERS]


@dataclass
class SensorHead:
    """The first valid rows of one sensor, from which its units and timestamp model are inferred."""

    rows: RowBatch
    row_indices: Ints
    total_row_count: int = 0
    is_complete: bool = False

    def append_rows(self, rows: RowBatch) -> None:
        """Append valid rows until there are `_HEAD_ROWS` of them and `_HEAD_TICKS` timestamp changes."""
        valid_rows = rows.find_valid_rows()
        valid_rows = np.arange(len(rows)) if valid_rows is None else valid_rows
        self.row_indices = np.append(self.row_indices, self.total_row_count + valid_rows)
        self.rows = join_rows([self.rows, rows[valid_rows]])
        self.total_row_count += len(rows)
        required_row_count = _HEAD_ROWS
        if self.rows.timestamps is not None:
            ticks = np.flatnonzero(np.diff(self.rows.timestamps))
            required_row_count = (
                max(required_row_count, int(ticks[_HEAD_TICKS]) + 2)
                if len(ticks) > _HEAD_TICKS
                else MAX_CONTEXT_ROWS
            )
        if len(self.rows) >= required_row_count:
            selection = np.arange(required_row_count)
            self.rows, self.row_indices, self.is_complete = (
                self.rows[selection],
                self.row_indices[selection],
                True,
            )


def read_sensor_heads(
    source: BatchSource, has_multiple_sensors: bool, describe_first_row: Callable[[], str] = str
) -> dict[SensorKey, SensorHead]:
    """Return the head of each sensor. If `has_multiple_sensors`, the whole file is read to find them all.

    If no row is valid, the text from `describe_first_row` is appended to the error.
    """
    heads: dict[SensorKey, SensorHead] = {}
    with closing(source()) as blocks:
        for block in blocks:
            if len(heads.keys() | block.keys()) > MAX_SENSORS:
                raise EthotagError(
                    f"the file names more than {MAX_SENSORS} animals, placements or devices",
                    "Check which columns contain them, or split the file",
                    code=ErrorCode.LIMIT_EXCEEDED,
                )
            for sensor, rows in block.items():
                head = heads.setdefault(sensor, SensorHead(rows[:0], np.empty(0, np.int64)))
                if not head.is_complete:
                    head.append_rows(rows)
            if not has_multiple_sensors and any(head.is_complete for head in heads.values()):
                break
    if not any(len(head.rows) for head in heads.values()):
        raise EthotagError(
            f"no row contains a complete, readable sample{describe_first_row()}"
            if heads
            else "the file contains no samples",
            f"Check that it is the right file, and which columns are read. {_EMPTY_GYRO_REMEDY}",
            code=ErrorCode.NO_DATA,
        )
    return heads


def _select_usable_sensors(heads: dict[SensorKey, SensorHead]) -> tuple[list[SensorKey], list[str]]:
    """Return the sensors that get a recording, and problem descriptions for the skipped ones."""
    nonempty_sensors = [sensor for sensor, head in heads.items() if len(head.rows)]
    # A name that occurs on a single row is truncated or corrupt, not another sensor.
    sensors = [sensor for sensor in nonempty_sensors if len(heads[sensor].rows) > 1] or nonempty_sensors
    initial_problems = []
    singleton_count = len(nonempty_sensors) - len(sensors)
    if singleton_count:
        initial_problems.append(
            f"Rows left out because no other row names the same animal or device: {singleton_count}."
        )
    # A repeated header row appears as an animal called "animal". It is not reported.
    unreadable_sensors = [
        sensor
        for sensor, head in heads.items()
        if head.total_row_count > _MAX_REPEATED_HEADERS and not len(head.rows)
    ]
    if names := [" ".join(filter(None, sensor)) for sensor in unreadable_sensors if any(sensor)]:
        initial_problems.append(
            f"Left out, having no complete, readable row: {format_list(names)}. {_EMPTY_GYRO_REMEDY}."
        )
    unnamed_head = heads.get(SensorKey())
    if unnamed_head and not len(unnamed_head.rows):
        initial_problems.append(
            f"Rows left out as unreadable, with no animal or device: {unnamed_head.total_row_count:,}."
        )
    # Treating unnamed rows as a separate animal would leak training data into the test fold.
    named_sensors = [sensor for sensor in sensors if sensor.animal]
    if 0 < len(named_sensors) < len(sensors):
        initial_problems.append("Rows that name no animal are left out, since others name one.")
        sensors = named_sensors
    return sensors, initial_problems


def make_recordings(
    path: Path,
    format_name: str,
    settings: LogSettings,
    source: BatchSource,
    heads: dict[SensorKey, SensorHead],
    units_per_count: tuple[float, ...],
    scale: TimeScale,
    *,
    stated_rate_hz: float | None = None,
    is_burst_sampled: bool = False,
    problems: Sequence[str] = (),
) -> list[Recording]:
    """Return one recording for each usable sensor in `heads`.

    `source` must yield timestamps, which `scale` converts to seconds, unless `settings.rate_hz` or
    `stated_rate_hz` is set. `units_per_count` converts each channel's values to g or deg/s.
    """
    if settings.rate_hz:
        scale = TimeScale(dated=False)
    elif settings.date:
        if scale.dated:
            raise EthotagError(
                "the timestamps already have dates",
                "Remove `date` (date in a study)",
                code=ErrorCode.CONFLICTING_ARGUMENTS,
            )
        scale = replace(scale, dated=True, origin_s=to_seconds(datetime.combine(settings.date, time())))
    sensors, initial_problems = _select_usable_sensors(heads)
    fixed_rate_hz = settings.rate_hz or stated_rate_hz
    recordings: list[Recording] = []
    for sensor in sensors:
        head = heads[sensor]
        timestamp_model = _fit_timestamp_model(head, scale, fixed_rate_hz)
        rate_hz = float(fixed_rate_hz or timestamp_model.nominal_rate_hz)
        metadata = {
            "device": sensor.device,
            "time_stamps": None if fixed_rate_hz else timestamp_model.description,
        }
        recordings.append(
            RowRecording(
                path=path,
                format=format_name,
                signal=Signal(CHANNELS[: len(units_per_count)], rate_hz, units_per_count),
                dated=scale.dated,
                zone=scale.zone if scale.dated else None,
                animal=sensor.animal,
                placement=sensor.placement,
                metadata={key: value for key, value in metadata.items() if value},
                source=source,
                sensor=sensor,
                scale=scale,
                timestamp_model=timestamp_model,
                has_labels=head.rows.labels is not None,
                initial_problems=[*problems, *initial_problems],
                is_burst_sampled=is_burst_sampled,
            )
        )
    return recordings


def _fit_timestamp_model(head: SensorHead, scale: TimeScale, rate_hz: float | None) -> PerSampleTimestamps:
    """Return the timestamp model for `head`, ignoring duplicate rows."""
    if rate_hz:
        return PerSampleTimestamps(1 / rate_hz, 1.5 / rate_hz)
    valid_rows = scale.find_valid_rows(head.rows)
    if valid_rows is not None and 2 * len(valid_rows) < len(head.rows):
        raise EthotagError(
            "the timestamps are not between the years 1900 and 2200",
            f"Check their unit, {format_setting_hint('units', 'time=UNIT')}",
            code=ErrorCode.INVALID_TIMESTAMP,
        )
    selection = slice(None) if valid_rows is None else valid_rows
    rows, row_indices = head.rows[selection], head.row_indices[selection]
    assert rows.timestamps is not None
    timestamps_s = scale.to_seconds(rows.timestamps)
    if not has_duplicate_rows(rows):
        return infer_timestamp_model(timestamps_s, row_indices)
    duplicates = find_duplicate_rows(rows)
    row_indices = row_indices - np.searchsorted(duplicates, np.arange(len(row_indices)))
    timestamp_model = infer_timestamp_model(
        np.delete(timestamps_s, duplicates), np.delete(row_indices, duplicates)
    )
    if not timestamp_model.is_per_sample:
        raise make_duplicate_rows_error()
    return timestamp_model
