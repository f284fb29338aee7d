"""Recognises Little Leonardo exports, which have one file per axis and no calibration."""

import re

from ethotag.edge.errors import ErrorCode, EthotagError

_HEADER_BYTES = 2000
_INTERVAL = re.compile(rb'"?Interval\(Sec\):?"?\s*,\s*"?(\d{1,9}(?:\.\d{1,12})?)')


def reject_little_leonardo(head: bytes) -> None:
    """Raise an error with conversion steps if `head` starts a Little Leonardo export."""
    header = head[:_HEADER_BYTES]
    interval = _INTERVAL.search(header)
    if not interval or b"Channel" not in header:
        return
    interval_s = float(interval[1])
    raise EthotagError(
        "the file is a Little Leonardo export: one channel, in counts with no stated offset or gain",
        "Convert each of the Acceleration-X, -Y and -Z files to g as (count - offset) / counts per g, with "
        "that tag's calibration. Save them as the columns ax, ay and az of one CSV file, and give "
        f"`rate_hz` {f'{1 / interval_s:g}' if interval_s else 'HZ'}",
        code=ErrorCode.UNSUPPORTED_FORMAT,
    )
