"""Axivity AX3 and AX6 logs (.cwa). docs/cwa.md describes how each kind of corruption is handled."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.signals.samples import Chunk, Floats, Ints
from ethotag.host.jobs.progress import start_task
from ethotag.host.logs.formats.cwa import layout as cwa
from ethotag.host.logs.formats.cwa.blocks import DecodedSectors, SegmentInfo, read_blocks, read_sectors
from ethotag.host.logs.formats.cwa.sectors import classify_sectors, parse_sector_headers, realign_sectors
from ethotag.host.logs.formats.cwa.timestamps import RATE_TOLERANCE
from ethotag.host.logs.log_format import LogFormat
from ethotag.host.logs.problem_log import MAX_LISTED_PROBLEMS
from ethotag.host.logs.recording import Recording
from ethotag.host.parsing.names import format_count
from ethotag.host.timebase.timestamps import format_duration, to_datetime

_BATTERY_READINGS = 500
# Small blocks cause GIL contention, and long blocks keep many windows in memory.
_BLOCK_VALUES, _BLOCK_S = 3_000_000, 4 * 3600
_HEADER_TAGS = (cwa.HEADER_TAG, b"MD\xfc\xff")  # early firmware gave another length


def has_cwa_signature(head: bytes) -> bool:
    """Return whether `head` starts with a .cwa header or, if that is corrupt, contains a sample sector."""
    sector_starts = range(0, len(head), cwa.SECTOR_BYTES)
    return head.startswith(_HEADER_TAGS) or any(
        head.startswith(cwa.SECTOR_TAG, offset) for offset in sector_starts
    )


@dataclass(eq=False, kw_only=True)
class CwaRecording(Recording):
    """A recording in a .cwa file, whose sectors start at byte `data_offset`."""

    data_offset: int
    has_header: bool
    block_sectors: int
    """The maximum sectors per chunk. It does not affect samples, times, gaps or epochs."""

    @classmethod
    def open(cls, path: str | Path) -> CwaRecording:
        path = Path(path)
        with path.open("rb") as file:
            header = file.read(cwa.HEADER_BYTES)
        if not header:
            raise EthotagError(
                "the file is empty", "Download it from the device again", path, code=ErrorCode.NO_DATA
            )
        has_header = header.startswith(_HEADER_TAGS)
        # A fragment of a longer file has sectors where the header would be.
        early_sector_offsets = [
            offset for offset in (0, cwa.SECTOR_BYTES) if header.startswith(cwa.SECTOR_TAG, offset)
        ]
        data_offset = early_sector_offsets[0] if early_sector_offsets and not has_header else cwa.HEADER_BYTES
        layout, metadata = _read_first_valid_sector(path, data_offset, has_header)
        return cls(
            path=path,
            format="cwa",
            signal=layout.signal,
            dated=True,
            metadata=(cwa.parse_header_metadata(header) if has_header else {}) | metadata,
            data_offset=data_offset,
            has_header=has_header,
            block_sectors=_choose_block_sectors(layout),
        )

    def chunks(self) -> Iterator[Chunk]:
        self.problems = []
        sectors, trailing_bytes = _count_sectors(self.path, self.data_offset)
        tracker = _ContinuityTracker()
        with start_task(f"Reading {self.path.name}", sectors * cwa.SECTOR_BYTES) as advance:
            for block in read_blocks(self.path, self.data_offset, sectors, self.block_sectors):
                for reason, numbers in block.skipped.items():
                    tracker.record_sectors(f"skipped, {reason}", numbers)
                tracker.record_sectors("where the device overran and may have lost samples", block.overran)
                tracker.record_sectors("found out of place, after bytes were lost or added", block.realigned)
                if sectors - 1 in block.realigned[-1:]:
                    trailing_bytes = 0  # they complete the last sector
                for decoded in block.decoded_runs:
                    yield from tracker.mark_breaks(decoded)
                advance(block.sectors * cwa.SECTOR_BYTES)
        self.problems = tracker.get_problems()
        if not self.has_header:
            self.problems.insert(0, "The header is damaged or missing. The samples do not depend on it.")
        if trailing_bytes:
            self.problems.append(
                f"The file is cut short: its last {trailing_bytes} bytes are no whole sector."
            )

    def battery_v(self) -> Floats:
        """The released name of `read_battery_v`."""
        return self.read_battery_v()

    def read_battery_v(self) -> Floats:
        """Return ``[readings, 2]`` times and volts, from up to 500 evenly spaced sectors."""
        sectors = _count_sectors(self.path, self.data_offset)[0]
        with self.path.open("rb", buffering=0) as file:
            sector_pairs = []
            for number in np.unique(np.linspace(0, sectors - 1, _BATTERY_READINGS).astype(np.int64)).tolist():
                file.seek(self.data_offset + number * cwa.SECTOR_BYTES)
                sector_pairs.append(file.read(2 * cwa.SECTOR_BYTES).ljust(2 * cwa.SECTOR_BYTES))
        pairs = np.frombuffer(bytearray().join(sector_pairs), np.uint8).reshape(-1, cwa.SECTOR_BYTES)
        realign_sectors(pairs)
        raw = pairs[::2]
        valid, _ = classify_sectors(raw)
        levels = parse_sector_headers(raw)["battery"][valid.index]
        # A device that did not measure its battery wrote 0.
        return np.asarray(
            np.column_stack([valid.time_s, _convert_battery_level_v(levels)])[
                ~np.isnan(valid.time_s) & (levels > 0)
            ]
        )


def _choose_block_sectors(layout: cwa.SectorLayout) -> int:
    samples = min(_BLOCK_VALUES / len(layout.signal.channels), _BLOCK_S * layout.rate_hz)
    return round(samples / cwa.SAMPLES_PER_SECTOR[layout.code])


def _convert_battery_level_v(level: Any) -> Any:
    return (level + 512.0) * 6 / 1024


def _count_sectors(path: Path, data_offset: int) -> tuple[int, int]:
    """Return the number of complete sectors, and of bytes after them."""
    return divmod(max(path.stat().st_size - data_offset, 0), cwa.SECTOR_BYTES)


def _read_first_valid_sector(
    path: Path, data_offset: int, has_header: bool
) -> tuple[cwa.SectorLayout, dict[str, Any]]:
    """Return the layout and metadata of the first valid sector that has a time."""
    sectors, step, has_valid_sector = _count_sectors(path, data_offset)[0], 512, False
    for start in range(0, sectors, step):
        raw, _ = read_sectors(path, data_offset, range(start, start + step))
        valid, _ = classify_sectors(raw)
        has_valid_sector |= len(valid) > 0
        timed = valid[~np.isnan(valid.time_s)]
        if len(timed):
            layout, head = timed.get_layout(0), parse_sector_headers(raw)[timed.index[0]]
            metadata = {
                "range_g": 16 >> (int(head["rate_code"]) >> 6) if head["rate_code"] else None,
                "gyro_range_dps": layout.gyro_range_dps,
                "packed": layout.code == cwa.PACKED,
                "start_battery_v": round(_convert_battery_level_v(int(head["battery"])), 2),
                "start_temperature_c": round((int(head["temperature"]) & 0x3FF) * 75 / 256 - 50, 1),
            }
            return layout, {name: value for name, value in metadata.items() if value is not None}
    if has_valid_sector:
        cause = "no sector has a valid time, so the device's clock was not running"
        raise EthotagError(
            cause,
            "Export the samples as CSV without times, and give their rate",
            path,
            code=ErrorCode.INVALID_TIMESTAMP,
        )
    if not has_header:
        raise EthotagError(
            "the file is not a .cwa file: it has no header and no sector of samples",
            "",
            path,
            code=ErrorCode.UNSUPPORTED_FORMAT,
        )
    if sectors:
        cause = f"the file has no samples: all {sectors:,} sectors are damaged or blank"
        raise EthotagError(cause, "Download it from the device again", path, code=ErrorCode.CORRUPT_DATA)
    cause = "the file has a header but no samples: the device never recorded, or the copy is truncated"
    raise EthotagError(
        cause, "Check the recording interval, and download it again", path, code=ErrorCode.NO_DATA
    )


class _ContinuityTracker:
    """Tracks gaps, epochs and problems during one pass over a file."""

    def __init__(self) -> None:
        self._epoch = 0
        self._last: tuple[cwa.SectorLayout, SegmentInfo] | None = None
        self._sector_counts: Counter[str] = Counter()
        self._sectors: defaultdict[str, list[int]] = defaultdict(list)
        self._break_counts: Counter[str] = Counter()
        self._breaks: list[str] = []

    def mark_breaks(self, decoded: DecodedSectors) -> Iterator[Chunk]:
        """Yield one chunk for each epoch in `decoded`, with its gaps marked."""
        gaps: dict[int, int] = {}
        epochs = {0: self._epoch}
        for segment in decoded.segments:
            if self._last and not (segment.continues and segment.first_s >= self._last[1].last_s):
                layout, previous = self._last
                cause = _find_epoch_break_cause(layout == decoded.layout, previous, segment)
                if cause:
                    epochs[segment.row] = self._epoch = self._epoch + 1
                    self._record_break(cause, previous, segment)
                else:
                    gaps[segment.row] = missing = _count_missing_samples(decoded.layout, previous, segment)
                    self._record_break("A gap", previous, segment, missing)
            self._last = decoded.layout, segment
        gap_rows, gap_samples = np.array([list(gaps), list(gaps.values())], np.int64)
        chunk = replace(decoded.chunk, gap_rows=gap_rows, gap_samples=gap_samples)
        for (start, epoch), stop in zip(epochs.items(), [*list(epochs)[1:], len(chunk)], strict=True):
            yield replace(chunk.slice_rows(start, stop), epoch=epoch)

    def record_sectors(self, reason: str, numbers: Ints) -> None:
        if len(numbers):
            self._sector_counts[reason] += len(numbers)
            self._sectors[reason] += numbers[: MAX_LISTED_PROBLEMS - len(self._sectors[reason])].tolist()

    def _record_break(
        self, cause: str, previous: SegmentInfo, current: SegmentInfo, missing_samples: int = 0
    ) -> None:
        self._break_counts[cause] += 1
        if self._break_counts[cause] <= MAX_LISTED_PROBLEMS:
            times = (
                to_datetime(t).isoformat(" ", "milliseconds") for t in (previous.last_s, current.first_s)
            )
            step = format_duration(current.first_s - previous.last_s)
            missing_note = f", {missing_samples:,} samples missing" if missing_samples else ""
            self._breaks.append(
                f"{cause} at sector {current.sector}: from {' to '.join(times)} ({step}{missing_note})."
            )

    def get_problems(self) -> list[str]:
        damage = [
            f"{format_count(count, 'sector')} {reason}: "
            f"{', '.join(map(str, self._sectors[reason]))}"
            f"{' and more' if count > MAX_LISTED_PROBLEMS else ''}."
            for reason, count in sorted(self._sector_counts.items())
        ]
        counts = self._break_counts.items()
        unlisted = [
            f"{cause} at {n - MAX_LISTED_PROBLEMS:,} more places."
            for cause, n in counts
            if n > MAX_LISTED_PROBLEMS
        ]
        return damage + self._breaks + unlisted


def _find_epoch_break_cause(has_same_layout: bool, previous: SegmentInfo, current: SegmentInfo) -> str | None:
    """Return why a new epoch starts between two segments, or None if they are separated by a gap."""
    if not has_same_layout:
        return "The rate, range or layout changed"
    if current.restarted or current.session != previous.session:
        return "Logging restarted"
    if current.first_s <= previous.last_s:
        return "The clock stepped back"
    return "Logging restarted" if current.first_sequence <= previous.last_sequence else None


def _count_missing_samples(layout: cwa.SectorLayout, previous: SegmentInfo, current: SegmentInfo) -> int:
    """Count by sequence number, which is exact, if the clock agrees. Otherwise count by the clock."""
    by_clock = round((current.first_s - previous.last_s) * current.rate_hz) - 1
    by_sequence = (current.first_sequence - previous.last_sequence - 1) * cwa.SAMPLES_PER_SECTOR[layout.code]
    is_consistent = abs(by_clock - by_sequence) <= RATE_TOLERANCE * by_sequence
    return max(by_sequence if is_consistent else by_clock, 1)


FORMAT = LogFormat(
    name=".cwa",
    detect=lambda file: has_cwa_signature(file.head),
    open=lambda file, _: [CwaRecording.open(file.path)],
    supports_gzip=False,
)
