"""Presents a table with one burst in each row as a table with one sample in each row."""

import math
import re
from abc import abstractmethod
from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.signals.samples import ACCELERATION, Floats, Ints
from ethotag.host.logs.questions import collect_questions, make_question
from ethotag.host.logs.recording import Recording
from ethotag.host.logs.rows.chunk_builder import TimeScale
from ethotag.host.logs.settings import LogSettings, format_setting_hint
from ethotag.host.logs.tabular import arrow_columns
from ethotag.host.logs.tabular.burst_columns import order_by_sample
from ethotag.host.logs.tabular.channel_units import make_unit_question
from ethotag.host.logs.tabular.column_mapping import ColumnIndices, assign_roles
from ethotag.host.logs.tabular.declarations import Declarations
from ethotag.host.logs.tabular.table import open_table
from ethotag.host.logs.tabular.table_file import ArraysByRole, TableFile
from ethotag.host.logs.tabular.time_column import find_unix_time_unit, infer_time_scale, make_timestamp_parser
from ethotag.host.logs.tabular.timestamp_parser import TimestampParser, detect_time_format
from ethotag.host.parsing.dates import split_datetime

MIN_BURST_COLUMNS = 30
_TEXT_ROLES = ("label", "animal", "placement", "device")
_EOBS_ZERO_COUNT = 2048


@dataclass(kw_only=True)
class _BurstTable(TableFile):
    source: TableFile
    source_roles: ColumnIndices
    parser: TimestampParser | None
    source_scale: TimeScale

    @abstractmethod
    def _expand_bursts(self, columns: ArraysByRole) -> tuple[Floats, Ints, Floats]:
        """Return the ``[samples, 3]`` acceleration, and each row's sample count and rate."""

    def _parse_starts_s(self, columns: ArraysByRole) -> Floats:
        assert self.parser
        timestamps = self.parser.parse_timestamps(columns["time"], columns.get("date"), self.source.decimal)
        return self.source_scale.to_seconds(timestamps)

    def get_first_cells(self, column: int) -> list[str]:
        return ["0"]

    def choose_columns(self, settings: LogSettings) -> ColumnIndices:
        return {name.removeprefix("burst "): index for index, name in enumerate(self.names)}

    def read_columns[T](self, roles: ColumnIndices, convert: Callable[[ArraysByRole], T]) -> Generator[T]:
        row_count = 0
        for columns in self.source.read_columns(self.source_roles, dict):
            values, sample_counts, rates_hz = self._expand_bursts(columns)
            if not len(values):
                continue
            if self.parser:
                starts_s = self._parse_starts_s(columns)
            else:
                # The times are unknown. A pause longer than the burst keeps each burst a separate segment.
                interval_s = 2 * math.ceil(max(sample_counts[0], 5) / rates_hz[0]) + 1
                starts_s = (row_count + np.arange(len(sample_counts), dtype=np.float64)) * interval_s
            row_count += len(sample_counts)
            rows = np.repeat(np.arange(len(sample_counts)), sample_counts)
            sample_indices = np.arange(len(rows)) - (np.cumsum(sample_counts) - sample_counts)[rows]
            arrays = dict(zip(ACCELERATION, map(_to_arrow, values.T), strict=True))
            arrays["time"] = _to_arrow(starts_s[rows] + sample_indices / rates_hz[rows])
            arrays |= {role: columns[role].take(_to_arrow(rows)) for role in _TEXT_ROLES if role in columns}
            yield convert(arrays)


def _to_arrow(values: Floats | Ints) -> pa.Array:
    return pa.Array.from_dlpack(values.copy())  # A view of one element can keep a stride that Arrow rejects.


@dataclass(kw_only=True)
class _WideTable(_BurstTable):
    """Each value has its own column. The roles ``0``, ``1``, ... are in the order x, y, z, x, y, z."""

    rate_hz: float

    def _expand_bursts(self, columns: ArraysByRole) -> tuple[Floats, Ints, Floats]:
        cells = np.column_stack(
            [
                arrow_columns.to_floats(array, self.source.decimal)
                for role, array in columns.items()
                if role.isdigit()
            ]
        )
        return (
            cells.reshape(-1, 3),
            np.full(len(cells), cells.shape[1] // 3),
            np.full(len(cells), self.rate_hz),
        )


@dataclass(kw_only=True)
class _PackedTable(_BurstTable):
    """One cell has a burst's counts, separated by spaces, as in Movebank's e-obs exports."""

    rate_hz: float | None
    uses_default_calibration: bool

    def _expand_bursts(self, columns: ArraysByRole) -> tuple[Floats, Ints, Floats]:
        text = pc.replace_substring_regex(columns["burst"], r"^ +| +$", "")
        cells = pc.split_pattern(text, " ")
        counts = arrow_columns.to_floats(cells.flatten())
        offsets = arrow_columns.to_floats(cells.offsets).astype(np.int64)
        cell_counts = np.diff(offsets)
        codes, axis_names = arrow_columns.factorize_text(columns["burst_axes"])
        axis_offsets = np.array(
            [[name.lower().find(axis) for axis in "xyz"] for name in axis_names], np.int64
        )
        axis_offsets = axis_offsets.reshape(-1, 3)[codes]
        rates_hz = (
            np.full(len(text), self.rate_hz)
            if self.rate_hz
            else arrow_columns.to_floats(columns["burst_rate"], self.source.decimal)
        )
        is_valid = (np.sort(axis_offsets) == (0, 1, 2)).all(axis=1) & (cell_counts % 3 == 0) & (rates_hz > 0)
        has_no_time = np.isnan(self._parse_starts_s(columns))
        # A row with only a time is another sensor's record. An invalid burst becomes one unreadable sample.
        sample_counts = np.where(is_valid, cell_counts // 3, (cell_counts > 1) | has_no_time)
        rows = np.repeat(np.arange(len(text)), sample_counts)
        first_cells = offsets[rows] + 3 * (
            np.arange(len(rows)) - (np.cumsum(sample_counts) - sample_counts)[rows]
        )
        values = counts.take(first_cells[:, None] + axis_offsets[rows], mode="clip")
        values[~is_valid[rows]] = np.nan
        if self.uses_default_calibration and len(rows):
            g_per_count = arrow_columns.parse_cells(columns["device"], _get_eobs_g_per_count)[rows]
            if np.isnan(g_per_count[is_valid[rows]]).any():
                raise _make_calibration_question()
            values = (values - _EOBS_ZERO_COUNT) * g_per_count[:, None]
        return values, sample_counts, np.where(is_valid, rates_hz, 1)


def _get_eobs_g_per_count(tag: str) -> float:
    """Return the default slope of an e-obs tag. Up to 2241 it depends on a setting that is not exported."""
    number = int(tag) if re.fullmatch("[0-9]{1,6}", tag) else 0
    return 1 / 512 if number >= 4118 else 0.0022 if number >= 2242 else math.nan


def _make_calibration_question() -> EthotagError:
    return make_unit_question(
        "acceleration",
        "the bursts are raw counts, and only e-obs tags numbered from 2242 have a default calibration",
    )


def _choose_source_roles(table: TableFile, settings: LogSettings) -> ColumnIndices:
    """Return the columns of the time and text roles, which apply to a whole burst."""
    return assign_roles(table.names, replace(settings, rate_hz=None), {}, ("time", *_TEXT_ROLES))


def _infer_start_scale(
    table: TableFile, roles: ColumnIndices, settings: LogSettings, parser: TimestampParser
) -> TimeScale:
    """Return the scale of the bursts' start times, which must be dated."""
    columns = table.read_first_block({role: roles[role] for role in ("time", "date") if role in roles})
    timestamps = parser.parse_timestamps(columns["time"], columns.get("date"), table.decimal)
    timestamps = timestamps[np.isfinite(timestamps)]
    if parser.time_format == "number":  # The step between bursts says nothing about the unit.
        unit = find_unix_time_unit(timestamps[0]) if len(timestamps) else None
        settings = replace(settings, rate_hz=None, units={"time": unit or "s"})
    scale = infer_time_scale(table, roles, settings, parser, timestamps) if len(timestamps) else None
    if not (scale and scale.dated):
        raise EthotagError(
            f"the start times of the bursts, in column {roles['time'] + 1}, have no dates",
            "Write them like 2024-05-31 15:04:05, or remove the column",
            code=ErrorCode.INVALID_TIMESTAMP,
        )
    return scale


def _open_bursts(
    table_type: Callable[..., _BurstTable],
    table: TableFile,
    roles: ColumnIndices,
    settings: LogSettings,
    units: dict[int, str],
) -> list[Recording]:
    parser, source_scale = None, TimeScale(dated=False)
    if "time" in roles:
        parser = make_timestamp_parser(table, roles, settings)
    if not (parser and parser.time_format == "clock"):
        roles.pop("date", None)
    if parser:
        source_scale = _infer_start_scale(table, roles, settings, parser)
    scale = TimeScale(source_scale.dated, zone=source_scale.zone)
    samples = table_type(
        path=table.path,
        format=f"{table.format}, one burst in each row",
        names=[f"burst {role}" for role in (*ACCELERATION, "time", *filter(roles.__contains__, _TEXT_ROLES))],
        declarations=Declarations(units=units, time_scale=scale, is_burst_sampled=True),
        source=table,
        source_roles=roles,
        parser=parser,
        source_scale=source_scale,
    )
    return open_table(samples, replace(settings, columns={}, rate_hz=None))


def open_packed_bursts(table: TableFile, settings: LogSettings) -> list[Recording]:
    """Open a table whose declarations have the roles ``burst``, ``burst_axes`` and ``burst_rate``."""
    declared = {role: columns[0] for role, columns in table.declarations.columns.items() if "burst" in role}
    if "burst_axes" not in declared or not ("burst_rate" in declared or settings.rate_hz):
        raise EthotagError(
            "the bursts have no column for their axes or for their sampling frequency",
            "Export the file again with all its columns",
            code=ErrorCode.MISSING_COLUMN,
        )
    axis_names = set(filter(None, table.get_first_cells(declared["burst_axes"])))
    if axis_names and all(len(name) < 3 for name in axis_names):
        raise EthotagError(
            f"the bursts have only the axes {min(axis_names)}, and three are required",
            "Use a tag that records XYZ",
            code=ErrorCode.INCOMPATIBLE_SIGNAL,
        )
    roles = _choose_source_roles(table, settings) | declared
    if "time" not in roles:
        raise EthotagError(
            "the bursts have no timestamp column",
            f"Name it with {format_setting_hint('columns', 'time=NAME')}",
            code=ErrorCode.MISSING_COLUMN,
        )
    uses_default_calibration = settings.units.keys().isdisjoint(("acceleration", *ACCELERATION))
    is_eobs = "eobs" in table.names[roles["burst"]].lower()
    if uses_default_calibration and not (is_eobs and "device" in roles):
        raise _make_calibration_question()
    table_type = partial(
        _PackedTable, rate_hz=settings.rate_hz, uses_default_calibration=uses_default_calibration
    )
    units = dict.fromkeys(range(3), "g") if uses_default_calibration else {}
    return _open_bursts(table_type, table, roles, settings, units)


def open_wide_bursts(table: TableFile, value_columns: list[int], settings: LogSettings) -> list[Recording]:
    """Open a table whose numeric `value_columns` are one burst, except those that `settings` name."""
    return collect_questions(partial(_open_wide_bursts, table, value_columns), settings)


def _open_wide_bursts(table: TableFile, value_columns: list[int], settings: LogSettings) -> list[Recording]:
    if not settings.rate_hz:
        raise make_question(
            f"each row has {len(value_columns)} numbers, which could be a burst at an unstated rate",
            f"Give {format_setting_hint('rate_hz', 'HZ')}. If each row is one sample, give "
            f"{format_setting_hint('columns', 'ax=NAME,ay=NAME,az=NAME')}",
            ErrorCode.MISSING_SETTING,
            rate_hz=25,
        )
    roles = _choose_source_roles(table, settings)
    value_columns = [column for column in value_columns if column not in roles.values()]
    for column in sorted(set(range(len(table.names))) - {*value_columns, *roles.values()}):
        cell = table.get_first_cells(column)[0]
        time_format = detect_time_format(cell)
        if time_format == "dated":
            roles.setdefault("time" if split_datetime(cell)[1] else "date", column)
        elif time_format == "clock" and "date" in roles:
            roles.setdefault("time", column)
        elif cell and column == value_columns[-1] + 1:
            roles.setdefault("label", column)
    roles |= {str(index): column for index, column in enumerate(order_by_sample(table, value_columns))}
    return _open_bursts(partial(_WideTable, rate_hz=settings.rate_hz), table, roles, settings, {})
