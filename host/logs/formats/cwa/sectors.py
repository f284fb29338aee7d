"""Validates .cwa sectors and parses their headers."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.signals.samples import Floats, Ints
from ethotag.host.logs.formats.cwa import layout as cwa
from ethotag.host.sensors.constants import AXIVITY_RATES_HZ

BoolArray = NDArray[np.bool_]

_SECTOR_TAG = int.from_bytes(cwa.SECTOR_TAG, "little")
_OTHER_TAGS = np.frombuffer(b"UBSIGY", "<u2")  # non-sample sectors of old firmware
_CAPACITY = np.array([cwa.SAMPLES_PER_SECTOR.get(code, 0) for code in range(256)])
# The scale bits that each layout code uses. The packed scale is fixed.
_SCALE_BITS = np.array([{cwa.PACKED: 0, cwa.UNPACKED: 0x38}.get(code, 0x3F) for code in range(256)], np.uint8)


@dataclass(frozen=True)
class Sectors:
    """Header fields of valid sectors, one element each. `time_s` is the time of sample `anchor_row`."""

    index: Ints
    session: NDArray[np.uint32]
    sequence: Ints
    events: NDArray[np.uint8]
    samples: Ints
    layout: NDArray[np.uint8]
    scales: NDArray[np.uint8]
    rate_hz: Floats
    time_s: Floats
    """NaN if the sector has no valid time."""
    anchor_row: Ints
    has_whole_second_time: BoolArray
    """The time may have only one-second resolution."""

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, selection: Any) -> Sectors:
        return Sectors(*(getattr(self, field.name)[selection] for field in fields(self)))

    def get_layout(self, position: int) -> cwa.SectorLayout:
        return cwa.SectorLayout(
            int(self.layout[position]), int(self.scales[position]), float(self.rate_hz[position])
        )

    def has_same_layout(self) -> BoolArray:
        """Return, for each sector after the first, whether its layout equals the previous sector's."""
        return (
            _is_equal_to_previous(self.layout)
            & _is_equal_to_previous(self.scales)
            & _is_equal_to_previous(self.rate_hz)
        )

    def is_continuation(self) -> BoolArray:
        """Return, for each sector after the first, whether it continues the previous one, ignoring time."""
        is_consecutive = (np.diff(self.sequence) == 1) & (self.events[1:] & cwa.RESTARTED == 0)
        return np.asarray(is_consecutive & _is_equal_to_previous(self.session) & self.has_same_layout())


def _is_equal_to_previous(values: NDArray[Any]) -> BoolArray:
    return np.asarray(values[1:] == values[:-1])


def parse_sector_headers(raw: NDArray[np.uint8]) -> NDArray[Any]:
    return raw[:, : cwa.PAYLOAD.start].copy().view(cwa.SECTOR_HEADER)[:, 0]


def realign_sectors(raw: NDArray[np.uint8]) -> Ints:
    """Move each valid sector that lost or inserted bytes have shifted to the start of its row, in place.

    Return the indices of those rows. The last row of `raw` only completes the previous one.
    """
    # A shifted sector overlaps the position of the next row's tag.
    rows = np.flatnonzero(raw.view("<u4")[1:, 0] != _SECTOR_TAG)
    if not len(rows):
        return rows
    matching_rows, shifts = np.nonzero(raw[rows, 1:] == cwa.SECTOR_TAG[0])
    starts = rows[matching_rows] * cwa.SECTOR_BYTES + shifts + 1
    windows = np.lib.stride_tricks.sliding_window_view(raw.ravel(), cwa.SECTOR_BYTES)
    starts = starts[windows[starts, :4].view("<u4")[:, 0] == _SECTOR_TAG]
    sectors = windows[starts]
    is_valid = _has_valid_checksum(sectors)
    realigned_rows = starts[is_valid] // cwa.SECTOR_BYTES
    raw[realigned_rows] = sectors[is_valid]
    return np.asarray(realigned_rows)


def _has_valid_checksum(raw: NDArray[np.uint8]) -> BoolArray:
    return np.asarray(raw.view("<u2").sum(axis=1, dtype=np.uint16) == 0)


def classify_sectors(raw: NDArray[np.uint8]) -> tuple[Sectors, dict[str, Ints]]:
    """Return the valid sectors of ``[sectors, 512]`` bytes, and the indices of the others by reason."""
    headers = parse_sector_headers(raw)
    intact = _is_intact(raw, headers)
    layout, samples, offset = headers["layout"].copy(), headers["samples"].astype(np.int64), headers["offset"]
    rate_hz, anchor_row = AXIVITY_RATES_HZ.take(headers["rate_code"] & 15), offset.astype(np.int64)
    is_early_firmware = headers["rate_code"] == 0
    if is_early_firmware.any():
        # The earliest firmware has the rate, in whole hertz, where later firmware has the offset.
        header_rates_hz = offset[is_early_firmware]
        rate_hz[is_early_firmware] = np.select(
            [header_rates_hz == 6, header_rates_hz == 12], [6.25, 12.5], header_rates_hz
        )
        anchor_row[is_early_firmware] = 0
    valid = intact & (samples > 0) & (samples <= _CAPACITY.take(layout)) & (rate_hz > 0)

    fraction_field = headers["fraction"].copy()
    has_fraction = fraction_field >= cwa.HAS_FRACTION
    fraction_s = (fraction_field & 0x7FFF) * has_fraction / 32768
    sectors = Sectors(
        index=np.arange(len(raw)),
        session=headers["session"].copy(),
        sequence=headers["sequence"].astype(np.int64),
        events=headers["events"].copy(),
        samples=samples,
        layout=layout,
        scales=(headers["scales"] >> 10).astype(np.uint8) & _SCALE_BITS.take(layout),
        rate_hz=rate_hz,
        time_s=cwa.unpack_times_s(headers["time"]) + fraction_s,
        # The firmware subtracts the fraction's samples from the offset, for readers that ignore it.
        anchor_row=anchor_row + (fraction_s * np.floor(rate_hz)).astype(np.int64),
        has_whole_second_time=~has_fraction & (anchor_row == 0),
    )
    if valid.all():
        return sectors, {}
    return sectors[valid], _group_invalid_sectors(raw, np.flatnonzero(~valid), intact[~valid])


def _is_intact(raw: NDArray[np.uint8], headers: NDArray[Any]) -> BoolArray:
    """Return, for each sector, whether its tag and checksum are valid."""
    has_tag = headers["tag"] == _SECTOR_TAG  # a zeroed sector would pass the checksum
    intact: BoolArray = has_tag & _has_valid_checksum(raw)
    if intact.all() or (intact & (headers["rate_code"] != 0)).any():
        return intact
    # Early firmware summed bytes or had no checksum. Among newer sectors, either indicates corruption.
    has_valid_byte_sum = raw[:, :-2].sum(axis=1, dtype=np.uint16) == raw.view("<u2")[:, -1]
    has_no_checksum = (headers["rate_code"] == 0) & (headers["fraction"] < cwa.HAS_FRACTION)
    return np.asarray(intact | has_tag & (has_valid_byte_sum | has_no_checksum))


def _group_invalid_sectors(raw: NDArray[np.uint8], invalid: Ints, intact: BoolArray) -> dict[str, Ints]:
    """Group the `invalid` sector indices by the reason that `problems` reports."""
    words = raw[invalid].view("<u2")
    erased, zeroed = words.min(axis=1) == 0xFFFF, words.max(axis=1) == 0
    is_non_sample_sector = np.isin(words[:, 0], _OTHER_TAGS)
    return {
        "with a bad checksum or tag": invalid[~(intact | erased | zeroed | is_non_sample_sector)],
        "erased (all 0xFF)": invalid[erased],
        "zeroed": invalid[zeroed],
        "with an unknown layout or an impossible sample count": invalid[intact],
    }
