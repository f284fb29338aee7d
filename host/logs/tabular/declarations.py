"""What a vendor's layout, or the banner above a table, states about the table."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timezone
from typing import Literal

from ethotag.host.logs.rows.chunk_builder import TimeScale
from ethotag.host.parsing.dates import DateOrder

FillerKind = Literal["zeros", "zeros_and_repeats"]


@dataclass(frozen=True, kw_only=True)
class Declarations:
    """The defaults describe a plain table, which declares nothing. `LogSettings` take precedence."""

    columns: Mapping[str, list[int]] = field(default_factory=dict)
    """The candidate column indices for a role."""
    units: Mapping[int, str] = field(default_factory=dict)
    """The unit of a column index."""
    has_raw_counts: bool = False
    """Acceleration is in counts, so its unit is never inferred."""
    zone: timezone | None = None
    start_s: float | None = None
    """The origin of a time column that has no dates, or the time of the first row if there is none."""
    is_start_first_row: bool = False
    rate_hz: float | None = None
    date_order: DateOrder | None = None
    has_configurable_date_order: bool = False
    """Year-first dates may be ydm, and a change of day determines the order."""
    rollover_ticks: int | None = None
    time_scale: TimeScale | None = None
    """The scale of a time column that the table computes itself."""
    has_event_rows: bool = False
    """Rows with a time but no acceleration are other records, not damage."""
    has_comment_rows: bool = False
    """So are rows with neither."""
    excluded_rows: tuple[int, str] | None = None
    """A column index, and a pattern for its cell in rows that are not samples."""
    filler: FillerKind | None = None
    is_burst_sampled: bool = False
