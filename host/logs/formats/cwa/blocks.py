"""Reads a .cwa file in blocks of sectors, which are decoded independently."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.signals.samples import Chunk, Ints
from ethotag.edge.system.threads import map_in_threads
from ethotag.host.logs.formats.cwa import layout as cwa
from ethotag.host.logs.formats.cwa.sectors import classify_sectors, realign_sectors
from ethotag.host.logs.formats.cwa.timestamps import CONTEXT_SECTORS, SectorTimeline, build_timeline

_THREADS = 2


@dataclass(frozen=True, slots=True)
class SegmentInfo:
    """The part of one segment that lies in one block. It starts at `row` of its chunk."""

    row: int
    sector: int
    continues: bool
    """The segment began in an earlier block."""
    restarted: bool
    session: int
    first_sequence: int
    last_sequence: int
    first_s: float
    last_s: float
    rate_hz: float


@dataclass(frozen=True)
class DecodedSectors:
    """Consecutive sectors with one layout. Gaps and epochs are not yet marked in `chunk`."""

    layout: cwa.SectorLayout
    chunk: Chunk
    segments: list[SegmentInfo]


@dataclass(frozen=True)
class SectorBlock:
    """The samples of one block, and the numbers of its sectors that have problems."""

    sectors: int
    skipped: dict[str, Ints]
    """Sector numbers, by the reason for skipping them."""
    overran: Ints
    realigned: Ints
    decoded_runs: list[DecodedSectors] = field(default_factory=list)


def read_sectors(path: Path, data_offset: int, sectors: range) -> tuple[NDArray[np.uint8], Ints]:
    """Return up to ``[len(sectors), 512]`` bytes, and the indices of the sectors that were realigned."""
    raw = np.empty((len(sectors) + 1, cwa.SECTOR_BYTES), np.uint8)
    with path.open("rb") as file:
        file.seek(data_offset + sectors.start * cwa.SECTOR_BYTES)
        size = file.readinto(raw.data)
    raw = raw[: size // cwa.SECTOR_BYTES + 1]
    raw.ravel()[size:] = 0
    return raw[:-1], realign_sectors(raw)


def read_blocks(path: Path, data_offset: int, sectors: int, block_sectors: int) -> Iterator[SectorBlock]:
    """Yield blocks in file order. Worker threads decode ahead."""
    blocks = (range(start, min(start + block_sectors, sectors)) for start in range(0, sectors, block_sectors))
    return map_in_threads(partial(_read_block, path, data_offset), blocks, _THREADS)


def _read_block(path: Path, data_offset: int, block_range: range) -> SectorBlock:
    """Decode the sectors in `block_range`, reading context on both sides for their times."""
    first_sector = max(block_range.start - CONTEXT_SECTORS, 0)
    raw, realigned = read_sectors(path, data_offset, range(first_sector, block_range.stop + CONTEXT_SECTORS))
    valid, skipped = classify_sectors(raw)
    timeline = build_timeline(valid)
    if timeline is None or len(timeline.sectors) < len(valid):
        skipped["with no valid time"] = np.setdiff1d(valid.index, timeline.sectors.index if timeline else [])
    bounds = (block_range.start - first_sector, block_range.stop - first_sector)

    def to_sector_numbers(indices: Ints) -> Ints:
        return indices[slice(*np.searchsorted(indices, bounds))] + first_sector

    skipped = {reason: to_sector_numbers(indices) for reason, indices in skipped.items()}
    block = SectorBlock(
        len(block_range),
        skipped,
        to_sector_numbers(valid.index[valid.events & cwa.OVERRAN > 0]),
        to_sector_numbers(realigned),
    )
    if timeline:
        start, stop = np.searchsorted(timeline.sectors.index, bounds).tolist()
        changes = np.flatnonzero(~timeline.sectors[start:stop].has_same_layout()) + start + 1
        edges = pairwise([start, *changes.tolist(), stop])
        block.decoded_runs.extend(
            _decode_sectors(raw, first_sector, timeline, first, end) for first, end in edges if first < end
        )
    return block


def _decode_sectors(
    raw: NDArray[np.uint8], first_sector: int, timeline: SectorTimeline, start: int, stop: int
) -> DecodedSectors:
    """Decode sectors `start` to `stop` of `timeline`. Row 0 of `raw` is sector `first_sector` of the file."""
    sectors, layout = timeline.sectors, timeline.sectors.get_layout(start)
    index, samples = sectors.index[start:stop], sectors.samples[start:stop]
    is_contiguous = index[-1] - index[0] < len(index)
    counts = layout.decode_counts(raw[index[0] : index[-1] + 1] if is_contiguous else raw[index])
    if samples.min() < counts.shape[2]:
        counts = np.ascontiguousarray(counts[:, np.arange(counts.shape[2]) < samples[:, None]])
    first_row = int(timeline.first_rows[start])
    clock = timeline.clock.slice_rows(first_row, int(timeline.first_rows[stop]))
    chunk = Chunk(layout.signal, counts.reshape(len(counts), -1).T, clock)

    segments = slice(
        np.searchsorted(timeline.starts, start, "right") - 1, np.searchsorted(timeline.starts, stop)
    )
    segment_starts = np.maximum(timeline.starts[segments], start)
    segment_stops = np.append(segment_starts[1:], stop)
    rows = timeline.first_rows[segment_starts] - first_row
    field_arrays: dict[str, NDArray[Any]] = {
        "row": rows,
        "sector": sectors.index[segment_starts] + first_sector,
        "continues": segment_starts > timeline.starts[segments],
        "restarted": sectors.events[segment_starts] & cwa.RESTARTED > 0,
        "session": sectors.session[segment_starts],
        "first_sequence": sectors.sequence[segment_starts],
        "last_sequence": sectors.sequence[segment_stops - 1],
        "first_s": clock.get_times_s(rows),
        "last_s": clock.get_times_s(timeline.first_rows[segment_stops] - first_row - 1),
        "rate_hz": timeline.start_rates_hz[segments],
    }
    columns = [field_arrays[name].tolist() for name in SegmentInfo.__match_args__]
    return DecodedSectors(layout, chunk, list(map(SegmentInfo, *columns, strict=False)))
