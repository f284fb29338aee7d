"""The binary layout of an Axivity .cwa file: a header followed by sectors of samples.

The specification is in Docs/ax3 of https://github.com/openmovementproject/openmovement.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any
from urllib.parse import parse_qsl

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ethotag.edge.signals.samples import ACCELERATION, CHANNELS, Floats, Signal
from ethotag.host.timebase.timestamps import DAY_S, to_datetime

HEADER_BYTES, SECTOR_BYTES = 1024, 512
HEADER_TAG = b"MD\xfc\x03"  # two letters, then the number of bytes that follow
SECTOR_TAG = b"AX\xfc\x01"
PAYLOAD = slice(30, 510)
HAS_FRACTION = 0x8000
RESTARTED, OVERRAN = 0x01, 0x30  # event bits
AX6_HARDWARE = 0x64

PACKED, UNPACKED, WITH_GYRO, WITH_MAGNETOMETER = 0x30, 0x32, 0x62, 0x92
SAMPLES_PER_SECTOR = {PACKED: 120, UNPACKED: 80, WITH_GYRO: 40, WITH_MAGNETOMETER: 26}
PACKED_COUNTS_PER_G = 256
GYRO_CHANNEL_ORDER = [3, 4, 5, 0, 1, 2]  # converts between the stored channel order and `CHANNELS`

HEADER = np.dtype(
    [
        ("tag", "S4"),
        ("hardware", "u1"),
        ("device_low", "<u2"),
        ("session", "<u4"),
        ("device_high", "<u2"),
        ("start", "<u4"),
        ("stop", "<u4"),
        ("", "V14"),
        ("gyro_code", "u1"),
        ("rate_code", "u1"),
        ("configured", "<u4"),
        ("firmware", "u1"),
        ("zone_min", "<i2"),
        ("", "V20"),
        ("annotation", "S448"),
        ("second_annotation", "S512"),
    ]
)
SECTOR_HEADER = np.dtype(
    [
        ("tag", "<u4"),
        ("fraction", "<u2"),
        ("session", "<u4"),
        ("sequence", "<u4"),
        ("time", "<u4"),
        ("scales", "<u2"),
        ("temperature", "<u2"),
        ("events", "u1"),
        ("battery", "u1"),
        ("rate_code", "u1"),
        ("layout", "u1"),
        ("offset", "<i2"),
        ("samples", "<u2"),
    ]
)
assert (HEADER.itemsize, SECTOR_HEADER.itemsize) == (HEADER_BYTES, PAYLOAD.start)


_CACHED_SECTORS = 768  # this many sectors fit in the CPU cache during unpacking
_ANNOTATION_KEYS = {
    "_c": "study_centre",
    "_s": "study_code",
    "_i": "investigator",
    "_x": "exercise_code",
    "_v": "volunteer",
    "_p": "body_site",
    "_so": "set_up_by",
    "_n": "notes",
    "_b": "begin",
    "_e": "end",
    "_ro": "recovered_by",
    "_r": "recovered",
    "_co": "comments",
    "_sc": "subject_code",
    "_se": "sex",
    "_h": "height",
    "_w": "weight",
    "_ha": "handedness",
    "_sn": "subject_notes",
}


@cache
def _build_midnight_table_s() -> Floats:
    """Return the midnight for each value of a packed time's 15 date bits, or NaN for an invalid date."""
    bits = np.arange(1 << 15)
    month, day = bits >> 5 & 15, bits & 31
    months = np.datetime64("2000-01") + ((bits >> 9) * 12 + month - 1).astype("m8[M]")
    days = months.astype("M8[D]") + (day - 1).astype("m8[D]")
    is_valid_date = (month >= 1) & (month <= 12) & (days.astype("M8[M]") == months)
    return np.asarray(np.where(is_valid_date, days.astype(np.int64) * DAY_S, np.nan))


def unpack_times_s(packed: ArrayLike) -> Floats:
    """Convert packed date-times to whole seconds, with NaN for invalid values."""
    bits = np.array(packed, np.uint32)
    hour, minute, second = bits >> 12 & 31, bits >> 6 & 63, bits & 63
    times_s = _build_midnight_table_s().take(bits >> 17) + (hour * 3600 + minute * 60 + second)
    return np.where((hour < 24) & (minute < 60) & (second < 60), times_s, np.nan)


def parse_header_metadata(header: bytes) -> dict[str, Any]:
    """Return the device, session, schedule and annotation fields of the file header."""
    fields = np.frombuffer(header, HEADER, 1)[0]
    device_high = 0 if fields["device_high"] == 0xFFFF else int(fields["device_high"])
    metadata: dict[str, Any] = {
        "device": "AX6" if fields["hardware"] == AX6_HARDWARE else "AX3",
        "device_id": device_high << 16 | int(fields["device_low"]),
        "session_id": int(fields["session"]),
        "firmware": int(fields["firmware"]),
    }
    for name, key in (("scheduled_start", "start"), ("scheduled_stop", "stop"), ("configured", "configured")):
        time_s = unpack_times_s(fields[key])
        if not np.isnan(time_s):
            metadata[name] = to_datetime(float(time_s)).isoformat()
    queries = (fields[key].strip(b" ?\x00\xff") for key in ("annotation", "second_annotation"))
    pairs = parse_qsl(b"&".join(queries).decode(errors="replace"))
    metadata["annotation"] = {_ANNOTATION_KEYS.get(key, key): value for key, value in pairs}
    return metadata


@dataclass(frozen=True)
class SectorLayout:
    """The sample encoding of a sector. `scales` is the top six bits of the header field of that name."""

    code: int
    scales: int
    rate_hz: float

    @property
    def gyro_range_dps(self) -> float | None:
        return None if self.code in (PACKED, UNPACKED) else 8000 / (1 << (self.scales & 7 or 2))

    @property
    def signal(self) -> Signal:
        g_per_count = (1 / (PACKED_COUNTS_PER_G << (self.scales >> 3)),) * 3
        if self.gyro_range_dps is None:
            return Signal(ACCELERATION, self.rate_hz, g_per_count)
        return Signal(CHANNELS, self.rate_hz, g_per_count + (self.gyro_range_dps / 32768,) * 3)

    def decode_counts(self, sectors: NDArray[np.uint8]) -> NDArray[np.int16]:
        """Return ``[channels, sectors, samples]`` counts, treating every sector as full."""
        payload = sectors[:, PAYLOAD]
        if self.code == PACKED:
            counts = np.empty((3, len(payload), SAMPLES_PER_SECTOR[PACKED]), np.int16)
            for start in range(0, len(payload), _CACHED_SECTORS):
                _unpack_samples(
                    payload[start : start + _CACHED_SECTORS], counts[:, start : start + _CACHED_SECTORS]
                )
            return counts
        samples, axes = SAMPLES_PER_SECTOR[self.code], self.code >> 4
        stored = payload.view("<i2")[:, : samples * axes].reshape(-1, samples, axes)
        order = range(3) if self.code == UNPACKED else GYRO_CHANNEL_ORDER
        return np.stack([stored[:, :, axis] for axis in order])


def _unpack_samples(payload: NDArray[np.uint8], counts: NDArray[np.int16]) -> None:
    """Unpack 32-bit words of three 10-bit values and a shared 2-bit exponent into `counts`."""
    words = payload.copy().view("<u4")  # copied as bytes, since the words in a sector are unaligned
    x, y, z = counts
    # Left-align each value in 16 bits, so that the arithmetic right shift sign-extends it.
    x[:] = words
    x <<= 6
    words >>= 4
    y[:] = words
    words >>= 10
    z[:] = words
    words >>= 16
    counts >>= 6
    counts *= np.left_shift(np.uint32(1), words, out=words).astype(np.int16)
