"""The CSV files of the TSND151's own software.

There is no header. Each row starts with its type, perhaps after a sensor number, and then a tick in ms since
midnight. ``ags`` rows go on with acceleration in 0.1 mg and rotation in 0.01 deg/s; ``qags`` rows have a
quaternion before these. Rows of other types are skipped.
"""

import re
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ethotag.edge.signals.samples import Floats
from ethotag.host.logs.log_format import LogFile, LogFormat
from ethotag.host.logs.recording import Recording
from ethotag.host.logs.rows.batch import RowBatch, SensorBatches, SensorKey, split_by_sensor
from ethotag.host.logs.rows.chunk_builder import TimeScale
from ethotag.host.logs.rows.recording import make_recordings, read_sensor_heads
from ethotag.host.logs.settings import LogSettings
from ethotag.host.logs.tabular import arrow_columns
from ethotag.host.logs.tabular.line_blocks import parse_blocks
from ethotag.host.sensors.constants import TSND151_UNITS_PER_COUNT
from ethotag.host.timebase.timestamps import DAY_S, to_seconds

_ROW = re.compile(r'(?:^|[\r\n])(?:"?(\d+)"?[,;\t] ?)?"?q?ags"?([,;\t])(?: ?"?-?\d+"?\2){6}', re.IGNORECASE)
_START_IN_NAME = re.compile(r"(?<!\d)(\d{8})-(\d{6})(?:\d{3})?(?!\d)")
_NAME_TIME_TOLERANCE_S = 600


def _detect_format(file: LogFile) -> bool:
    text = file.decoded_head.text if file.decoded_head else ""
    return "ags" in text.lower() and bool(_ROW.search(text))


def _open_recordings(file: LogFile, settings: LogSettings) -> list[Recording]:
    assert file.decoded_head
    path, (text, encoding) = file.path, file.decoded_head
    row = _ROW.search(text)
    assert row
    has_sensor_numbers = bool(row[1])
    parse = partial(
        _parse_block,
        separator=row[2],
        has_sensor_numbers=has_sensor_numbers,
        read_timestamps=not settings.rate_hz,
    )
    source = partial(parse_blocks, path, encoding, 0, parse)
    heads = read_sensor_heads(source, has_multiple_sensors=has_sensor_numbers)
    scale = TimeScale(dated=False, unit_s=0.001, rollover_s=DAY_S)
    timestamps = next(iter(heads.values())).rows.timestamps
    if timestamps is not None and not settings.date:
        scale = _apply_file_name_date(scale, path.name, timestamps[0] / 1000)
    return make_recordings(path, "TSND151 CSV", settings, source, heads, TSND151_UNITS_PER_COUNT, scale)


def _apply_file_name_date(scale: TimeScale, name: str, first_s: float) -> TimeScale:
    """Date `scale` from a file name of the form ``mem-SENSOR-YYYYMMDD-HHMMSSmmm.csv``, if it has one."""
    for day, clock in _START_IN_NAME.findall(name):
        with suppress(ValueError):
            name_time_s = to_seconds(datetime.strptime(day + clock, "%Y%m%d%H%M%S"))
            # Midnight may fall between the creation of the file and its first sample.
            midnight_s = round((name_time_s - first_s) / DAY_S) * DAY_S
            if abs(midnight_s + first_s - name_time_s) > _NAME_TIME_TOLERANCE_S:
                midnight_s = int(name_time_s // DAY_S * DAY_S)
            return replace(scale, dated=True, origin_s=midnight_s)
    return scale


def _split_lines(block: bytes) -> pa.Array:
    """Return the lines of `block` in lower case, without quotes or spaces."""
    table = pyarrow.csv.read_csv(
        pa.BufferReader(b"-\n" + block.translate(None, b'" \x01').removeprefix(b"\xef\xbb\xbf").lower()),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(block) + 3, column_names=["line"]),
        pyarrow.csv.ParseOptions(delimiter="\x01"),
        pyarrow.csv.ConvertOptions(column_types={"line": pa.binary()}),
    )
    return pa.concat_arrays(table["line"].chunks)


def _parse_block(
    block: bytes, separator: str, has_sensor_numbers: bool, read_timestamps: bool
) -> SensorBatches:
    """Parse the ``ags`` and ``qags`` rows of `block`. A malformed row becomes NaN."""
    lines = _split_lines(block)
    start = rf"^\d+{separator}" if has_sensor_numbers else "^"
    lines = lines.filter(pc.match_substring_regex(lines, f"{start}q?ags{separator}"))
    if not len(lines):
        return {}
    number = rf"{separator}-?\d+"
    complete_row = rf"{start}(ags|qags({number}){{4}})({number}){{7}}{separator}*$"
    is_valid = pc.match_substring_regex(lines, complete_row)
    values = np.full((7, len(lines)), np.nan)
    values[:, arrow_columns.to_booleans(is_valid)] = _parse_fields(
        lines.filter(is_valid), separator, has_sensor_numbers
    )
    rows = RowBatch(values[1:].T, values[0] if read_timestamps else None)
    if not has_sensor_numbers:
        return {SensorKey(): rows}
    codes, sensor_numbers = arrow_columns.factorize_text(
        pc.extract_regex(lines, r"^(?P<number>\d+)").field(0)
    )
    return split_by_sensor(rows, codes, [SensorKey(device=number) for number in sensor_numbers])


def _parse_fields(lines: pa.Array, separator: str, has_sensor_numbers: bool) -> Floats:
    """Return the tick and the six channels of well-formed `lines` as ``[7, lines]``."""
    split = pc.split_pattern(lines, separator)
    tick_indices = arrow_columns.to_floats(split.offsets)[:-1].astype(np.int64) + has_sensor_numbers + 1
    quaternion_widths = 4 * arrow_columns.to_booleans(pc.match_substring(lines, "qags"))
    field_indices = np.stack(
        [tick_indices, *(tick_indices + quaternion_widths + channel for channel in range(1, 7))]
    ).ravel()
    indices = pa.Array.from_dlpack(field_indices)
    return arrow_columns.to_floats(split.flatten().take(indices).cast(pa.float64())).reshape(7, -1)


FORMAT = LogFormat(
    name="TSND151 CSV", detect=_detect_format, open=_open_recordings, supported_settings=("rate_hz", "date")
)
