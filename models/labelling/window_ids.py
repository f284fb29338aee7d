"""The ids with which a batch file identifies its windows."""

import base64
import zlib

import msgspec

from ethotag.host.study.answer_records import Answer

WINDOW_COLUMN = "window"
_MAX_WINDOW_ID_BYTES = 10_000


def encode_window_id(window: Answer) -> str:
    """Serialise an answer that has no label yet, so that an import depends on no option or clock.

    The text is safe in a spreadsheet, and zlib's checksum detects an edit.
    """
    return "w" + base64.urlsafe_b64encode(zlib.compress(msgspec.json.encode(window))).decode().rstrip("=")


def decode_window_id(text: str) -> Answer | None:
    """Invert `encode_window_id`. Return None if `text` is invalid."""
    try:
        decompressor = zlib.decompressobj()
        content = decompressor.decompress(base64.urlsafe_b64decode(text[1:] + "=="), _MAX_WINDOW_ID_BYTES)
        return msgspec.json.decode(content, type=Answer) if decompressor.eof else None
    except ValueError, zlib.error, msgspec.DecodeError:
        return None
