"""Opens a table with one row per sample as recordings, whatever its file format."""

import math
from functools import partial

import numpy as np

from ethotag.edge.signals.samples import CHANNELS, GYRO
from ethotag.host.logs.questions import collect_questions
from ethotag.host.logs.recording import Recording
from ethotag.host.logs.rows.batch import SensorKey
from ethotag.host.logs.rows.chunk_builder import TimeScale
from ethotag.host.logs.rows.recording import make_recordings, read_sensor_heads
from ethotag.host.logs.rows.sensor_cache import CachedSource
from ethotag.host.logs.settings import LogSettings
from ethotag.host.logs.tabular import arrow_columns
from ethotag.host.logs.tabular.channel_units import (
    estimate_head_gravities,
    find_stated_units,
    resolve_units,
)
from ethotag.host.logs.tabular.column_mapping import (
    ColumnIndices,
    get_quantity,
)
from ethotag.host.logs.tabular.row_conversion import (
    make_batch_source,
)
from ethotag.host.logs.tabular.table_file import (
    TableFile,
)
from ethotag.host.logs.tabular.time_column import (
    infer_time_scale,
    make_timestamp_parser,
)
from ethotag.host.logs.tabular.timestamp_parser import (
    detect_time_format,
)
from ethotag.host.parsing.dates import has_ambiguous_zone
from ethotag.host.parsing.tables import MISSING_VALUE_MARKERS
from ethotag.host.parsing.units import get_unit_offset, get_unit_scale

_MAX_SPARSE_GYRO_FRACTION = 0.6


def open_table(table: TableFile, settings: LogSettings) -> list[Recording]:
    """Resolve the columns, units and time scale of `table`, and return one recording for each sensor."""
    return collect_questions(partial(_open_recordings, table), settings)


def _open_recordings(table: TableFile, settings: LogSettings) -> list[Recording]:
    roles = table.choose_columns(settings)
    if (
        "date" in roles
        and "date" not in settings.columns
        and not _has_dates(table.get_first_cells(roles["date"]))
    ):
        del roles["date"]
    parser = make_timestamp_parser(table, roles, settings) if "time" in roles else None
    if not (parser and parser.time_format == "clock"):
        roles.pop("date", None)
    problems = []
    if parser and not parser.zone and has_ambiguous_zone(time_name := table.names[roles["time"]]):
        problems.append(
            f"The zone in the column name {time_name[:60]!r} is not used, because it is not a signed UTC"
            " offset such as GMT-07:00. Correct the name, or set logger_zone."
        )
    if settings.columns.keys().isdisjoint(GYRO) and _has_sparse_gyro(table, roles):
        roles = {role: column for role, column in roles.items() if role not in GYRO}
        problems.append("The gyro is left out, because most rows of acceleration have no gyro values.")
    units = find_stated_units(table, roles, settings)
    source = make_batch_source(table, roles, parser, [get_unit_offset(unit) for unit in units.values()])
    has_multiple_sensors = not roles.keys().isdisjoint(SensorKey._fields)
    if has_multiple_sensors and not table.is_in_memory:
        source = CachedSource(source)
    heads = read_sensor_heads(source, has_multiple_sensors, partial(_describe_first_row, table, roles))
    longest_heads = sorted(heads.values(), key=lambda head: -len(head.rows))
    timestamps = longest_heads[0].rows.timestamps
    declarations = table.declarations
    stated_rate_hz = None if parser else declarations.rate_hz
    if parser and timestamps is not None:
        scale = declarations.time_scale or infer_time_scale(table, roles, settings, parser, timestamps)
    else:
        scale = TimeScale(
            declarations.start_s is not None, 1, declarations.start_s or 0, zone=declarations.zone
        )
    estimate_gravities = partial(
        estimate_head_gravities, longest_heads, scale, settings.rate_hz or stated_rate_hz
    )
    units, evidence = resolve_units(table, roles, settings, units, estimate_gravities)
    recordings = make_recordings(
        table.path,
        table.format,
        settings,
        source,
        heads,
        tuple(get_unit_scale(get_quantity(role), unit) or math.nan for role, unit in units.items()),
        scale,
        stated_rate_hz=stated_rate_hz,
        is_burst_sampled=declarations.is_burst_sampled,
        problems=problems,
    )
    for recording in recordings:
        recording.metadata["units"] = {get_quantity(role): unit for role, unit in units.items()}
        recording.unit_evidence = evidence
    return recordings


def _has_sparse_gyro(table: TableFile, roles: ColumnIndices) -> bool:
    """Return whether the gyro has a lower rate than the acceleration, which leaves its other cells empty."""
    if (
        "gx" not in roles
        or sum(cell in MISSING_VALUE_MARKERS for cell in table.get_first_cells(roles["gx"])) < 2
    ):
        return False
    block = table.read_first_block({role: roles[role] for role in ("ax", "gx")})
    if not block:
        return False
    has_acceleration, has_gyro = (
        np.isfinite(arrow_columns.to_floats(block[role], table.decimal)) for role in ("ax", "gx")
    )
    has_gyro = has_gyro[has_acceleration]
    if not has_gyro.any():
        return table.declarations.has_event_rows
    # One run of empty cells is a dropout, or another animal.
    run_count = np.count_nonzero(has_gyro[:-1] & ~has_gyro[1:])
    return bool(has_gyro.mean() <= _MAX_SPARSE_GYRO_FRACTION and 2 * run_count >= has_gyro.sum())


def _has_dates(first_cells: list[str]) -> bool:
    """Return whether a "date" column has dates. Spreadsheets may export it empty, or as times of day."""
    return any(
        cell not in MISSING_VALUE_MARKERS and detect_time_format(cell) not in ("clock", "minutes")
        for cell in first_cells
    )


def _describe_first_row(table: TableFile, roles: ColumnIndices) -> str:
    sample_roles = (role for role in ("date", "time", *CHANNELS) if role in roles)
    return "; the first has " + ", ".join(
        f"{role} = {table.get_first_cells(roles[role])[0][:30]!r}" for role in sample_roles
    )
