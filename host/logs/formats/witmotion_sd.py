"""WitMotion's SD card logs, which are binary although their names end in .TXT.

Newer sensors write packets that start ``55 61``: acceleration, rotation and angles as nine int16, and in the
28-byte kind a date and time. Older ones write frames of 11 bytes: ``55``, a type, four int16 and a checksum.
"""

from collections.abc import Callable, Generator
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.signals.samples import Floats, Ints
from ethotag.host.jobs.progress import start_task
from ethotag.host.logs.log_format import LogFile, LogFormat
from ethotag.host.logs.recording import Recording
from ethotag.host.logs.rows.batch import RowBatch, SensorBatches, SensorKey
from ethotag.host.logs.rows.chunk_builder import TimeScale
from ethotag.host.logs.rows.recording import make_recordings, read_sensor_heads
from ethotag.host.logs.settings import LogSettings, format_setting_hint
from ethotag.host.parsing.encoding import open_bytes
from ethotag.host.sensors.constants import WITMOTION_UNITS_PER_COUNT
from ethotag.host.timebase.timestamps import DAY_S

ByteArray = NDArray[np.uint8]
SampleParser = Callable[[ByteArray], tuple[Ints, Floats, Floats]]
"""Returns the byte offset, the counts and the time of each sample. A missing time is NaN."""

BLOCK_BYTES = 1_000_000
_START, _PACKET, _REPLY = 0x55, 0x61, 0x71
_TIME, _ACCELERATION, _GYRO, _LAST_TYPE = 0x50, 0x51, 0x52, 0x5A
_FRAME_BYTES, _UNTIMED_PACKET_BYTES, _TIMED_PACKET_BYTES = 11, 20, 28
_OVERLAP_BYTES = 64
_PROBE_BYTES = 4096


def _gather_bytes(data: ByteArray, offsets: Ints, size: int) -> ByteArray:
    return np.asarray(data[offsets[:, None] + np.arange(size)])


def _read_counts(data: ByteArray, offsets: Ints, channels: int) -> Floats:
    return _gather_bytes(data, offsets, 2 * channels).view("<i2").astype(np.float64)


def _read_times_s(data: ByteArray, offsets: Ints) -> Floats:
    """Decode year - 2000, month, day, hour, minute and second bytes, followed by uint16 milliseconds."""
    year, month, day, hour, minute, second, low, high = _gather_bytes(data, offsets, 8).astype(np.int64).T
    months = ((year + 30) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]").astype(np.int64) + day - 1
    ms = low + 256 * high
    # A clock that was never set counts from month 0, day 0.
    valid = (
        (year < 100) & (month <= 12) & (day <= 31) & (hour < 24) & (minute < 60) & (second < 60) & (ms < 1000)
    )
    return np.asarray(np.where(valid, days * DAY_S + hour * 3600 + minute * 60 + second + ms / 1000, np.nan))


def _drop_false_matches(starts: Ints, size: int) -> Ints:
    """Drop overlapping frame candidates, except those that are contiguous with another candidate."""
    is_too_close = np.diff(starts) < size
    overlaps = (
        np.append(is_too_close, False) | np.append(False, is_too_close) if len(starts) else is_too_close
    )
    return starts[~overlaps | (np.isin(starts - size, starts) | np.isin(starts + size, starts))]


def _parse_packets(data: ByteArray, size: int) -> tuple[Ints, Floats, Floats]:
    """Parse packets of `size` bytes. They have no checksum, so one is valid only if the next follows it."""
    tag_offsets = np.flatnonzero((data[:-1] == _START) & np.isin(data[1:], (_PACKET, _REPLY)))
    starts = tag_offsets[np.isin(tag_offsets + size, np.append(tag_offsets, [len(data) - 1, len(data)]))]
    starts = starts[data[starts + 1] == _PACKET]
    # A channel that is constant at 0x6155 would match as a second, overlapping series of packets.
    starts = starts[np.diff(starts, prepend=-size) >= size]
    times_s = (
        _read_times_s(data, starts + _UNTIMED_PACKET_BYTES)
        if size == _TIMED_PACKET_BYTES
        else np.full(len(starts), np.nan)
    )
    return starts, _read_counts(data, starts + 2, 6), times_s


def _find_frame_starts(data: ByteArray) -> Ints:
    """Return the offsets of 11-byte frames that have a known type and a valid checksum."""
    starts = np.flatnonzero(data[: max(len(data) - _FRAME_BYTES + 1, 0)] == _START)
    starts = starts[(data[starts + 1] >= _TIME) & (data[starts + 1] <= _LAST_TYPE)]
    frames = _gather_bytes(data, starts, _FRAME_BYTES)
    return _drop_false_matches(starts[frames[:, :-1].sum(axis=1) % 256 == frames[:, -1]], _FRAME_BYTES)


def _parse_frames(data: ByteArray, has_gyro: bool) -> tuple[Ints, Floats, Floats]:
    """Parse each acceleration frame with the time frame before it and the gyro frame after it."""
    starts = _find_frame_starts(data)
    types = data[starts + 1]
    samples = starts[types == _ACCELERATION]
    if has_gyro:
        samples = samples[np.isin(samples + _FRAME_BYTES, starts[types == _GYRO])]
    counts = [
        _read_counts(data, samples + 2 + _FRAME_BYTES * frame, 3) for frame in range(2 if has_gyro else 1)
    ]
    has_timestamps = np.isin(samples - _FRAME_BYTES, starts[types == _TIME])
    times_s = np.full(len(samples), np.nan)
    times_s[has_timestamps] = _read_times_s(data, samples[has_timestamps] - _FRAME_BYTES + 2)
    return samples, np.hstack(counts), times_s


def _find_parser(head: bytes) -> tuple[SampleParser, int] | None:
    """Return the parser that matches over half of the first bytes, and its bytes per sample."""
    data = np.frombuffer(head[:_PROBE_BYTES], np.uint8)
    if head.count(_START, 0, _PROBE_BYTES) < max(len(data) / (2 * _TIMED_PACKET_BYTES), 2):
        return None
    for size in (_TIMED_PACKET_BYTES, _UNTIMED_PACKET_BYTES):
        if 2 * size * len(_parse_packets(data, size)[0]) > len(data) and not head[:_PROBE_BYTES].isascii():
            return partial(_parse_packets, size=size), size
    types = data[_find_frame_starts(data) + 1]
    if 2 * _FRAME_BYTES * len(types) > len(data) and _ACCELERATION in types:
        frames_per_sample = np.count_nonzero(
            2 * np.bincount(types) >= np.count_nonzero(types == _ACCELERATION)
        )
        return partial(_parse_frames, has_gyro=_GYRO in types), _FRAME_BYTES * int(frames_per_sample)
    return None


def _open_recordings(file: LogFile, settings: LogSettings) -> list[Recording]:
    path, head = file.path, file.head
    selection = _find_parser(head)
    assert selection
    parse, sample_bytes = selection
    _, counts, times_s = parse(np.frombuffer(head, np.uint8))
    if not settings.rate_hz and np.isnan(times_s).all():
        raise EthotagError(
            "the WitMotion log has no timestamps",
            f"Give the rate that the sensor was set to, {format_setting_hint('rate_hz', 'HZ')}",
            code=ErrorCode.MISSING_SETTING,
        )
    source = partial(_iter_batches, path, parse, sample_bytes, has_timestamps=not settings.rate_hz)
    heads = read_sensor_heads(source, has_multiple_sensors=False)
    units = WITMOTION_UNITS_PER_COUNT[: counts.shape[1]]
    return make_recordings(path, "WitMotion SD", settings, source, heads, units, TimeScale(dated=True))


def _iter_batches(
    path: Path, parse: SampleParser, sample_bytes: int, has_timestamps: bool
) -> Generator[SensorBatches]:
    """Yield the file's rows. Unparsable bytes become as many NaN rows as would fit in them."""
    with (
        open_bytes(path) as (content, raw_file),
        start_task(f"Reading {path.name}", path.stat().st_size) as advance,
    ):
        # Offsets count from the start of `data`, which overlaps the previous block.
        data, first, previous_offset, reported_bytes = content.read(BLOCK_BYTES), 0, None, 0
        while first < len(data):
            next_data = content.read(BLOCK_BYTES)
            stop = len(data) - _OVERLAP_BYTES if next_data else len(data)
            offsets, counts, times_s = parse(np.frombuffer(data, np.uint8))
            is_in_block = (offsets >= first) & (offsets < stop)
            offsets, rows = (
                offsets[is_in_block],
                RowBatch(counts[is_in_block], times_s[is_in_block] if has_timestamps else None),
            )
            if len(rows):
                previous_offset = (
                    offsets[0] % sample_bytes - sample_bytes if previous_offset is None else previous_offset
                )
                steps = np.maximum(np.rint(np.diff(offsets, prepend=previous_offset) / sample_bytes), 1)
                yield {SensorKey(): _scatter_rows(rows, np.cumsum(steps).astype(np.int64) - 1)}
                previous_offset = offsets[-1]
            missing_count = 0 if previous_offset is None else (stop - previous_offset) // sample_bytes - 1
            if previous_offset is not None and missing_count > 0:
                yield {SensorKey(): _scatter_rows(rows[:0], offsets[:0], missing_count)}
                previous_offset += missing_count * sample_bytes
            advance(raw_file.tell() - reported_bytes)
            consumed_bytes = stop - _OVERLAP_BYTES if next_data else stop
            data, first, reported_bytes = data[consumed_bytes:] + next_data, _OVERLAP_BYTES, raw_file.tell()
            previous_offset = None if previous_offset is None else previous_offset - consumed_bytes


def _scatter_rows(rows: RowBatch, row_indices: Ints, row_count: int = 0) -> RowBatch:
    """Return a batch with `rows` at `row_indices` and NaN elsewhere. By default it ends at the last index."""
    row_count = row_count or int(row_indices[-1]) + 1
    values, timestamps = np.full((row_count, rows.values.shape[1]), np.nan), np.full(row_count, np.nan)
    values[row_indices] = rows.values
    if rows.timestamps is None:
        return RowBatch(values)
    timestamps[row_indices] = rows.timestamps
    return RowBatch(values, timestamps)


FORMAT = LogFormat(
    name="WitMotion SD",
    detect=lambda file: _find_parser(file.head) is not None,
    open=_open_recordings,
    supported_settings=("rate_hz",),
)
