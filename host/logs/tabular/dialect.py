"""Detects the separator of a text log, including spaces and a semicolon that terminates each row."""

import re
from dataclasses import dataclass

from ethotag.host.parsing.tables import find_separator

_SAMPLE_LINES = 20
_MAX_LINE_CHARACTERS = 20_000
_TERMINATED_ROW = re.compile(r"(?:[^;,\t]*+[,\t]){2}[^;]*+;\s*")
_NUMBER = re.compile(r"[-+]?(?:\d+(?:[.,]\d+)?|\.\d+)(?:[eE][-+]?\d+)?")
_DECIMAL_COMMA = re.compile(r"[-+]?[\d:]+,\d+(?:[eE][-+]?\d+)?")


@dataclass(frozen=True)
class Dialect:
    separator: str
    has_terminator: bool = False
    has_split_timestamps: bool = False
    """In space-separated text, a date and a time of day are one column although a space divides them."""

    def normalize_lines(self, block: bytes) -> bytes:
        """Rewrite `block` as plain delimited text with the same line numbers."""
        if self.has_terminator:
            block = re.sub(rb";[ \t]*(?=[\r\n]|\Z)", b"", block)
        if self.separator != " ":
            return block
        while b"  " in block:
            block = block.replace(b"  ", b" ")
        for line_end in (b"\r", b"\n"):
            block = block.replace(b" " + line_end, line_end).replace(line_end + b" ", line_end)
        for suffix in (b"(", b"[", b"AM", b"PM"):
            if b" " + suffix in block:
                block = re.sub(
                    rb" (?=%s)" % (suffix + rb"\b" if suffix.isalpha() else b"\\" + suffix), b"", block
                )
        if self.has_split_timestamps:
            block = re.sub(rb" (?<=\d )(?=\d\d?:\d\d)", b"T", block)
        return block.strip(b" ")


def _is_space_separated(line: str) -> bool:
    if re.search(r"[\t;|]", line):
        return False
    cells = line.split()
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) >= 3 and all(
        _DECIMAL_COMMA.fullmatch(cell) for cell in cells if "," in cell
    )


def detect_dialect(head: str, has_banner: bool) -> Dialect:
    """Detect the dialect from the last lines of `head`, which are below any title or banner."""
    lines = [line for line in head.splitlines() if line.strip()]
    sample = [line[:_MAX_LINE_CHARACTERS] for line in lines[len(lines) // 2 :][-_SAMPLE_LINES:]]
    if 2 * sum(map(_is_space_separated, sample)) > len(sample):
        has_date_name = re.search(r'(?i)\bdate"? +"?time\b', head[:_MAX_LINE_CHARACTERS])
        has_dates = re.search(r"\d[-/.]\d+[-/.]\d+ +\d\d?:\d\d", sample[-1])
        return Dialect(" ", has_split_timestamps=bool(has_dates and not has_date_name))
    if 2 * sum(bool(_TERMINATED_ROW.fullmatch(line)) for line in sample) > len(sample):
        return Dialect(find_separator("\n".join(sample).replace(";", "")), has_terminator=True)
    return Dialect(find_separator("\n".join(sample) if has_banner else head))
