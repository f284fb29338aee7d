"""Writes samples in the .cwa format of Axivity devices."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.signals.samples import INT16_MAX, INT16_MIN, Floats
from ethotag.edge.system.atomic_write import open_atomically
from ethotag.host.logs.formats.cwa import layout as cwa
from ethotag.host.sensors.constants import AXIVITY_RATES_HZ
from ethotag.host.timebase.timestamps import DAY_S, to_seconds

_RANGES_G = (16, 8, 4, 2)  # Indexed by the top two bits of the rate code.
_GYRO_RANGES_DPS = (2000, 1000, 500, 250, 125)  # Indexed by the gyro scale code minus 2.
_LAYOUTS = {"packed": cwa.PACKED, "unpacked": cwa.UNPACKED, "ax6": cwa.WITH_GYRO}
_BATCH_SECTORS = 512
_BATTERY_4_1_V = 188
_TEMPERATURE_25_C = 256
_TICKS_PER_S = 32768


def write_cwa(
    path: str | Path,
    blocks: Iterable[ArrayLike],
    *,
    start: datetime,
    rate_hz: float,
    true_rate_hz: float | None = None,
    layout: str = "packed",
    range_g: int = 8,
    gyro_range_dps: int = 2000,
    device_id: int = 1,
    annotation: Mapping[str, str] | None = None,
) -> Path:
    """Write a new .cwa file. Values are rounded and clipped as a device would.

    Args:
        path: The file to create.
        blocks: ``[rows, channels]`` arrays of any length, in g and deg/s.
        start: The time of the first sample.
        rate_hz: The nominal rate that the file states.
        true_rate_hz: The actual rate, by default `rate_hz`. Sample i is at ``start + i / true_rate_hz``.
        layout: ``packed`` or ``unpacked`` for an AX3 (``ax ay az``), or ``ax6`` (``ax ay az gx gy gz``). A
            packed sample has 10 bits across its range.
        range_g: The accelerometer range: 2, 4, 8 or 16.
        gyro_range_dps: The gyroscope range: 125, 250, 500, 1000 or 2000.
        device_id: The device's serial number.
        annotation: The metadata fields of the header.

    Returns:
        The path of the file.

    Raises:
        EthotagError: `path` exists, or the format cannot represent a setting, value or time.
    """
    path = Path(path)
    check_path_is_new(path)
    rates_hz = AXIVITY_RATES_HZ.tolist()
    _get_choice_index("rate_hz", rate_hz, rates_hz[6:])
    _get_choice_index("layout", layout, list(_LAYOUTS))
    range_code = _get_choice_index("range_g", range_g, _RANGES_G)
    gyro_code = 0
    if layout == "ax6":
        gyro_code = _get_choice_index("gyro_range_dps", gyro_range_dps, _GYRO_RANGES_DPS) + 2
    if true_rate_hz is not None and not true_rate_hz > 0:
        raise EthotagError(
            f"`true_rate_hz` must be positive, got {true_rate_hz}", code=ErrorCode.INVALID_ARGUMENT
        )
    scales = (3 + range_code) << 3 | gyro_code if gyro_code else 0
    sector_layout = cwa.SectorLayout(_LAYOUTS[layout], scales, rate_hz)

    header = np.zeros(1, cwa.HEADER)
    header["tag"], header["hardware"] = cwa.HEADER_TAG, cwa.AX6_HARDWARE if gyro_code else 0
    header["device_high"], header["device_low"] = divmod(device_id, 1 << 16)
    header["rate_code"], header["gyro_code"] = range_code << 6 | rates_hz.index(rate_hz), gyro_code
    header["stop"], header["zone_min"], header["firmware"] = 0xFFFFFFFF, -1, 54 if gyro_code else 44
    query, max_annotation_bytes = urlencode(annotation or {}).encode(), cwa.HEADER["annotation"].itemsize
    if len(query) > max_annotation_bytes:
        raise EthotagError(
            f"`annotation` takes more than {max_annotation_bytes} bytes",
            "Shorten it",
            path,
            code=ErrorCode.LIMIT_EXCEEDED,
        )
    header["annotation"], header["second_annotation"] = (
        query.ljust(max_annotation_bytes),
        b"\xff" * cwa.SECTOR_BYTES,
    )

    capacity, sector_count = cwa.SAMPLES_PER_SECTOR[sector_layout.code], 0
    with open_atomically(path) as file:
        file.write(header.tobytes())
        for values in _iter_batches(blocks, len(sector_layout.signal.channels), capacity * _BATCH_SECTORS):
            sectors = _encode_sectors(values, sector_layout, range_g)
            sequence_numbers = np.arange(sector_count, sector_count + len(sectors))
            sector_count += len(sectors)
            sector_headers = _build_sector_headers(
                sequence_numbers,
                sequence_numbers * capacity / (true_rate_hz or rate_hz),
                start,
                sector_layout,
            )
            sector_headers["rate_code"] = header["rate_code"]
            sector_headers["samples"][-1] = (values.shape[1] - 1) % capacity + 1
            sectors[:, : cwa.PAYLOAD.start] = sector_headers[:, None].view(np.uint8)
            set_checksums(sectors)
            file.write(sectors.data)
    return path


def set_checksums(sectors: NDArray[np.uint8]) -> None:
    """Set the last 16-bit word of each sector so that its words sum to zero."""
    words = sectors.view("<u2")
    words[:, -1] = -words[:, :-1].sum(axis=1, dtype=np.uint16)


def check_path_is_new(path: Path) -> None:
    if path.exists() or path.is_symlink():
        raise EthotagError(
            "the file exists already",
            "Choose a new name or an empty directory",
            path,
            code=ErrorCode.OUTPUT_EXISTS,
        )


def _get_choice_index(parameter_name: str, value: object, choices: Sequence[object]) -> int:
    if value not in choices:
        raise EthotagError(
            f"a .cwa file cannot have `{parameter_name}={value!r}`",
            f"Choose from {list(choices)}",
            code=ErrorCode.INVALID_ARGUMENT,
        )
    return choices.index(value)


def _iter_batches(
    blocks: Iterable[ArrayLike], channel_count: int, batch_rows: int
) -> Iterator[NDArray[np.float32]]:
    """Yield ``[channel_count, batch_rows]`` batches, then the remainder. They all reuse one buffer."""
    batch, filled_rows = np.empty((channel_count, batch_rows), np.float32), 0
    for block in map(np.asarray, blocks):
        if block.ndim != 2 or block.shape[1] != channel_count:
            raise EthotagError(
                f"a block has shape {list(block.shape)}, expected [rows, {channel_count}] for this layout",
                'Pass a list of arrays, and `layout="ax6"` for six channels',
                code=ErrorCode.INVALID_ARGUMENT,
            )
        while len(block):
            row_count = min(len(block), batch_rows - filled_rows)
            batch[:, filled_rows : filled_rows + row_count] = block[:row_count].T
            block = block[row_count:]
            filled_rows += row_count
            if filled_rows == batch_rows:
                yield batch
                filled_rows = 0
    if filled_rows:
        yield batch[:, :filled_rows]


def _encode_sectors(values: NDArray[np.float32], layout: cwa.SectorLayout, range_g: int) -> NDArray[np.uint8]:
    """Return ``[sectors, 512]`` bytes in which only the sample payload is set."""
    if not np.isfinite(values).all():
        raise EthotagError(
            "a .cwa file cannot hold NaN or infinite values",
            "Remove those rows",
            code=ErrorCode.INVALID_VALUE,
        )
    units_per_count = np.array(layout.signal.units_per_count, np.float32)[:, None]
    if layout.code == cwa.PACKED:
        exponent = range_g.bit_length() - 2
        x, y, z = np.rint(values / (units_per_count * 2**exponent)).clip(-512, 511).astype(np.int32) & 0x3FF
        samples = (x | y << 10 | z << 20).astype("<u4") | np.uint32(exponent << 30)
    else:
        limit = range_g * cwa.PACKED_COUNTS_PER_G
        bounds = (-limit, limit - 1) if layout.code == cwa.UNPACKED else (INT16_MIN, INT16_MAX)
        counts = np.rint(values / units_per_count).clip(*bounds).astype("<i2")
        samples = np.stack(
            list(counts if layout.code == cwa.UNPACKED else counts[cwa.GYRO_CHANNEL_ORDER]), axis=1
        )
    payload, payload_bytes = samples.view(np.uint8).ravel(), cwa.PAYLOAD.stop - cwa.PAYLOAD.start
    if len(payload) % payload_bytes:
        payload = np.pad(payload, (0, -len(payload) % payload_bytes))
    sectors = np.zeros((len(payload) // payload_bytes, cwa.SECTOR_BYTES), np.uint8)
    sectors[:, cwa.PAYLOAD] = payload.reshape(-1, payload_bytes)
    return sectors


def _build_sector_headers(
    sequence_numbers: NDArray[Any], elapsed_s: Floats, start: datetime, layout: cwa.SectorLayout
) -> NDArray[Any]:
    """Return the sector headers, each with the timestamp of its first sample."""
    whole_s, fraction = np.divmod(
        np.rint((to_seconds(start) + elapsed_s) * _TICKS_PER_S).astype(np.int64), _TICKS_PER_S
    )
    sector_headers = np.zeros(len(sequence_numbers), cwa.SECTOR_HEADER)
    sector_headers["tag"] = int.from_bytes(cwa.SECTOR_TAG, "little")
    sector_headers["sequence"], sector_headers["events"] = (
        sequence_numbers,
        np.where(sequence_numbers == 0, cwa.RESTARTED, 0),
    )
    sector_headers["time"], sector_headers["fraction"] = _pack_times(whole_s), fraction | cwa.HAS_FRACTION
    sector_headers["offset"] = -(fraction * int(layout.rate_hz) // _TICKS_PER_S)
    sector_headers["layout"], sector_headers["scales"] = layout.code, layout.scales << 10
    sector_headers["samples"] = cwa.SAMPLES_PER_SECTOR[layout.code]
    sector_headers["battery"], sector_headers["temperature"] = _BATTERY_4_1_V, _TEMPERATURE_25_C
    return sector_headers


def _pack_times(times_s: NDArray[np.int64]) -> NDArray[np.int64]:
    """Encode whole seconds as the format's year, month, day, hour, minute and second bit fields."""
    days, second = np.divmod(times_s, DAY_S)
    months = days.astype("M8[D]").astype("M8[M]")
    day = days - months.astype("M8[D]").astype(np.int64) + 1
    year, month = np.divmod((months - np.datetime64("2000-01")).astype(np.int64), 12)
    if year.min() < 0 or year.max() > 63:
        raise EthotagError(
            "a .cwa file holds only the years 2000 to 2063",
            "Choose another `start`",
            code=ErrorCode.INVALID_TIMESTAMP,
        )
    time_of_day = second // 3600 << 12 | second // 60 % 60 << 6 | second % 60
    return np.asarray(year << 26 | (month + 1) << 22 | day << 17 | time_of_day)
