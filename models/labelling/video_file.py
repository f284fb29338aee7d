"""Reads a video for the browser, with an MP4's initial delay removed.

Chromium offsets such a file's timeline by the delay, and then cannot seek into as much of its end. Firefox
does not offset it. The delay is an empty edit in each track's `elst` box (ISO/IEC 14496-12, section 8.6.6).
"""

import io
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_BOX_HEADER = struct.Struct(">I4s")
_EDIT_LIST_PATH = (b"moov", b"trak", b"edts", b"elst")
_MAX_SIBLING_BOXES = 1000


class VideoFile(io.FileIO):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._patches: dict[int, bytes] = {}
        self.size = self.seek(0, io.SEEK_END)
        with suppress(struct.error):  # Another container, or a truncated file.
            self._patches = dict(self._iter_patches())
        self.seek(0)

    def read(self, size: int | None = -1, /) -> bytes:
        start = self.tell()
        data = super().read(size)
        for offset, patch in self._patches.items():
            first, stop = max(offset - start, 0), min(offset + len(patch) - start, len(data))
            if first < stop:
                data = data[:first] + patch[start + first - offset : start + stop - offset] + data[stop:]
        return data

    def _iter_patches(self) -> Iterator[tuple[int, bytes]]:
        """Yield the file offset of each track's initial delay, and the zero bytes that replace it."""
        for start in self._iter_payload_offsets(_EDIT_LIST_PATH, 0, self.size):
            self.seek(start)
            version, entry_count = struct.unpack(">B3xI", self.read(8))
            entry = struct.Struct(">Qq" if version else ">Ii")
            if entry_count > 1 and entry.unpack(self.read(entry.size))[1] == -1:
                yield start + 8, bytes(entry.size // 2)

    def _iter_payload_offsets(self, box_path: tuple[bytes, ...], start: int, end: int) -> Iterator[int]:
        for _ in range(_MAX_SIBLING_BOXES):
            self.seek(start)
            if start + _BOX_HEADER.size > end:
                return
            size, box_type = _BOX_HEADER.unpack(self.read(_BOX_HEADER.size))
            if size == 1:
                (size,) = struct.unpack(">Q", self.read(8))
            if not _BOX_HEADER.size <= size <= end - start:
                return
            if box_path == (box_type,):
                yield self.tell()
            elif box_type == box_path[0]:
                yield from self._iter_payload_offsets(box_path[1:], self.tell(), start + size)
            start += size
