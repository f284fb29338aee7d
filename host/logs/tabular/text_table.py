"""A delimited text table: classifies its columns from the first rows, and reads them."""

import math
import re
from collections.abc import Callable, Generator
from dataclasses import dataclass
from datetime import timezone
from itertools import pairwise

from ethotag.edge.errors import ErrorCode
from ethotag.edge.signals.samples import ACCELERATION, CHANNELS
from ethotag.host.logs.questions import make_question
from ethotag.host.logs.settings import NO_SETTINGS, LogSettings, format_setting_hint
from ethotag.host.logs.tabular.arrow_columns import parse_number_or_nan
from ethotag.host.logs.tabular.block_parser import BlockParser
from ethotag.host.logs.tabular.burst_tables import MIN_BURST_COLUMNS
from ethotag.host.logs.tabular.column_mapping import (
    ColumnIndices,
    choose_columns,
    find_axis_triples,
    is_header,
)
from ethotag.host.logs.tabular.dialect import Dialect
from ethotag.host.logs.tabular.line_blocks import parse_blocks
from ethotag.host.logs.tabular.table_file import ArraysByRole, TableFile
from ethotag.host.logs.tabular.timestamp_parser import detect_time_format
from ethotag.host.parsing.tables import (
    TableRow,
    find_table_decimal,
    normalize_column_name,
)

NUMBER = re.compile(r"[-+\u2212]?[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?")
_GROUPED_COUNTS = re.compile(r"(?:-?(?:[1-9]\d{0,2}[.,]\d{3}|\d{1,3})(?: |$))+")
_NUMBERED_NAME = re.compile(r"(?i)(?:acc\w{0,9}?)?[\W_]?[xyzv]?[\W_]?\d+[\W_]?[xyz]?")
_ANNOTATION_NAME = re.compile(r"(start|begin|onset|stop|end|offset)\b.*|observation id|behaviou?r type")


@dataclass(kw_only=True)
class TextTable(TableFile):
    encoding: str
    dialect: Dialect
    skip_lines: int
    rows: list[TableRow]
    """The first rows of samples."""
    start_marker: str | None = None

    @property
    def separator(self) -> str:
        return self.dialect.separator

    def find_column_zone(self, column: int) -> timezone | None:
        return None

    def find_burst_columns(self, settings: LogSettings) -> list[int]:
        """Return the numeric columns if there are enough for a burst and no column is an axis, else []."""
        if (
            len(self.names) < MIN_BURST_COLUMNS
            or not settings.columns.keys().isdisjoint(CHANNELS)
            or is_header(self.names, settings)
            or self.declarations.columns
        ):
            return []
        columns = list(filter(self._is_numeric_column, range(len(self.names))))
        if any(self.names):
            columns = [column for column in columns if _NUMBERED_NAME.fullmatch(self.names[column])]
        if len(columns) < MIN_BURST_COLUMNS:
            return []
        self.decimal = find_table_decimal((row.cells for row in self.rows[:3]), self.separator)
        return columns

    def get_first_cells(self, column: int) -> list[str]:
        return [row.get_cell(column) for row in self.rows]

    def _is_numeric_column(self, column: int) -> bool:
        return 2 * sum(bool(NUMBER.fullmatch(cell)) for cell in self.get_first_cells(column)) > len(self.rows)

    def _is_time_column(self, column: int) -> bool:
        """Return whether `column` has dates, times, increasing numbers or serial dates."""
        first_cells = [cell for cell in self.get_first_cells(column) if cell]
        if not self._is_numeric_column(column):
            return any(map(detect_time_format, first_cells))
        values = list(
            filter(math.isfinite, (parse_number_or_nan(cell, self.decimal) for cell in first_cells))
        )
        backward_step_count = sum(later < earlier for earlier, later in pairwise(values))
        return (
            bool(values)
            and backward_step_count <= len(values) // 15
            and (values[0] < values[-1] or values[0] > 30_000)
        )

    def has_samples(self) -> bool:
        """Return whether some settings could make this a log, as opposed to a table of labels or results."""
        names = [normalize_column_name(name) for name in self.names]
        if names[0] == "start":
            return False
        if not self.declarations.columns.keys().isdisjoint(("ax", "burst")):
            return True
        if (
            is_header(self.names, NO_SETTINGS)
            or find_axis_triples(self.names)
            or self.find_burst_columns(NO_SETTINGS)
        ):
            return True
        if any(map(_ANNOTATION_NAME.fullmatch, names)):
            return False
        is_time_column = [self._is_time_column(column) for column in range(min(len(names), 2))]
        if not any(names) and len(names) == 3 and all(is_time_column):
            return False  # An Audacity label file with numeric labels.
        numeric_column_count = sum(map(self._is_numeric_column, range(1, len(names))))
        return (is_time_column[0] and numeric_column_count >= 3) or (
            self._is_numeric_column(0) and numeric_column_count == len(names) - 1 >= 2
        )

    def choose_columns(self, settings: LogSettings) -> ColumnIndices:
        """Assign roles to columns, and detect `decimal` from the chosen ones."""
        candidates = self.declarations.columns
        if not any(self.names):
            candidates = {role: [column] for role, column in self._get_headerless_columns(settings).items()}
        roles = choose_columns(self.names, settings, candidates, bool(self.declarations.rate_hz))
        first_cells = (
            [row.get_cell(roles[role]) for role in ("time", *CHANNELS) if role in roles] for row in self.rows
        )
        self.decimal = find_table_decimal(first_cells, self.separator)
        counts = " ".join(
            cell for role in CHANNELS if role in roles for cell in self.get_first_cells(roles[role])
        )
        if _GROUPED_COUNTS.fullmatch(counts) and re.search(r"(?<![\d.,])\d{3}(?![.,])", counts):
            # 987 and 1.012 with no other fractions indicate a thousands separator.
            if "." in counts:
                self.decimal = ","
            elif "," in counts:
                self.decimal = "."
        return roles

    def _get_headerless_columns(self, settings: LogSettings) -> ColumnIndices:
        """Assume OmGUI's order: [time], acceleration, [gyro], [light, temperature, battery]."""
        width = (
            max(
                column
                for column in range(len(self.names))
                if column == 0 or any(self.get_first_cells(column))
            )
            + 1
        )
        time_roles = ["time"] if width > 3 and self._is_time_column(0) else []
        if time_roles and not self._is_numeric_column(1) and self._is_time_column(1):
            time_roles = ["date", "time"]
        first_index = len(time_roles)
        if width < first_index + 6 or not all(
            map(self._is_numeric_column, range(first_index + 3, first_index + 6))
        ):
            return {role: column for column, role in enumerate([*time_roles, *ACCELERATION][:width])}
        if "gyro" not in settings.units and settings.columns.keys().isdisjoint(CHANNELS):
            acceleration_columns = ",".join(
                f"{role}={first_index + 1 + axis}" for axis, role in enumerate(ACCELERATION)
            )
            raise make_question(
                f"there is no header, and columns {first_index + 4} to {first_index + 6} could be a gyro",
                f"If they are, give {format_setting_hint('units', 'gyro=deg/s')}; "
                f"if not, {format_setting_hint('columns', acceleration_columns)}",
                ErrorCode.AMBIGUOUS_INPUT,
                units={"gyro": "deg/s"},
            )
        channels = CHANNELS if "gyro" in settings.units else ACCELERATION
        return {role: column for column, role in enumerate([*time_roles, *channels])}

    def read_columns[T](self, roles: ColumnIndices, convert: Callable[[ArraysByRole], T]) -> Generator[T]:
        float_columns = {column for role, column in roles.items() if role in CHANNELS or role.isdigit()}
        if "time" in roles and self._is_numeric_column(roles["time"]):
            float_columns.add(roles["time"])
        numeric_columns = filter(self._is_numeric_column, range(len(self.names)))
        parser = BlockParser(
            dialect=self.dialect,
            decimal=self.decimal or ".",
            column_count=len(self.names),
            min_cell_count=max(numeric_columns, default=0) + 1,
            roles=roles,
            float_columns=float_columns,
            start_marker=self.start_marker,
        )
        return parse_blocks(
            self.path, self.encoding, self.skip_lines, lambda block: convert(parser.parse_columns(block))
        )
