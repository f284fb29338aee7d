"""Resolves the unit of each channel of a table."""

from collections.abc import Callable, Mapping, Sequence

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.signals.samples import ACCELERATION, CHANNELS, GYRO
from ethotag.host.logs.questions import SettingRequiredError, make_question
from ethotag.host.logs.recording import UnitEvidence
from ethotag.host.logs.rows.chunk_builder import TimeScale
from ethotag.host.logs.rows.recording import SensorHead
from ethotag.host.logs.settings import LogSettings, format_setting_hint
from ethotag.host.logs.tabular.column_mapping import (
    ColumnIndices,
    get_quantity,
    parse_header_unit,
)
from ethotag.host.logs.tabular.table_file import TableFile, has_convert_header
from ethotag.host.parsing.gravity import GravityEstimate, estimate_gravity, is_plausible_gravity
from ethotag.host.parsing.names import format_list
from ethotag.host.parsing.units import UNIT_EXAMPLES, get_unit_scale

_MIN_GRAVITY_ROWS = 20
_PLACEHOLDER_UNITS = {"acceleration": "g", "gyro": "deg/s"}


class UnknownUnitError(SettingRequiredError):
    """Gravity does not determine the unit of acceleration. Files with the same layout may."""

    evidence: UnitEvidence


def make_unit_question(quantity: str, cause: str) -> SettingRequiredError:
    return make_question(
        cause,
        f"Give {format_setting_hint('units', f'{quantity}=UNIT')}: {UNIT_EXAMPLES[quantity]}",
        ErrorCode.AMBIGUOUS_UNITS,
        units={quantity: _PLACEHOLDER_UNITS[quantity]},
    )


def _infer_acceleration_unit(
    estimates: Sequence[GravityEstimate], names: Sequence[str], defaults_to_g: bool
) -> tuple[str, UnitEvidence]:
    """Return the unit that the sensors' gravity `estimates` agree on. The first has the most rows."""
    units = dict.fromkeys(filter(None, (estimate.infer_unit(not any(names)) for estimate in estimates)))
    if len(units) > 1:
        raise EthotagError(
            f"gravity indicates different units for its animals or devices: {format_list(units)}",
            "Convert them to one unit, or split the file",
            code=ErrorCode.INCOMPATIBLE_SIGNAL,
        )
    gravity = estimates[0]
    evidence = UnitEvidence(tuple(names), next(iter(units), None), gravity.magnitude)
    if evidence.unit:
        return evidence.unit, evidence
    # An unusual magnitude is accepted as g, unless it suggests m/s2 or exceeds any sensor's range.
    if defaults_to_g and not gravity.is_removed and (gravity.magnitude < 6 or 13 < gravity.magnitude < 30):
        return "g", evidence
    if gravity.is_removed:
        finding = (
            f"its mean over seconds is near zero ({gravity.magnitude:.2g}), so gravity has been removed. "
            "Posture requires gravity: use the export that includes it, if there is one"
        )
    else:
        finding = (
            f"gravity {'measures' if gravity.is_steady else 'is not steady, at'} {gravity.magnitude:.4g}"
        )
    question = make_unit_question("acceleration", f"the file states no unit of acceleration, and {finding}")
    error = UnknownUnitError(*question.args)
    error.placeholder, error.evidence = question.placeholder, evidence
    raise error


def _check_declared_unit(unit: str, gravity: GravityEstimate, format_name: str) -> None:
    """Reject the usual `unit` of a vendor's layout if gravity contradicts it."""
    inferred_unit = gravity.infer_unit(allow_axivity_counts=False)
    if inferred_unit and get_unit_scale("acceleration", inferred_unit) != get_unit_scale(
        "acceleration", unit
    ):
        raise make_unit_question(
            "acceleration", f"{format_name} acceleration is in {unit}, but gravity indicates {inferred_unit}"
        )
    # Integers in g are activity counts or raw counts, even if they are not steady.
    is_conclusive = gravity.is_steady or (gravity.is_integer and unit == "g")
    if is_conclusive and not is_plausible_gravity(gravity.magnitude, unit):
        raise make_unit_question(
            "acceleration",
            f"the default unit for {format_name} gives a gravity of {gravity.magnitude:.3g} {unit}",
        )


def _fill_gyro_units(units: Mapping[str, str], defaults_to_g: bool) -> dict[str, str]:
    """Return `units` with deg/s for a gyro that has none, which only the layout of `convert` implies."""
    missing_roles = [role for role in GYRO if units.get(role) == ""]
    if missing_roles and not (defaults_to_g and units[ACCELERATION[0]] == "g"):
        raise make_unit_question("gyro", "the file states no unit for its gyro")
    return {**units, **dict.fromkeys(missing_roles, "deg/s")}


def find_stated_units(table: TableFile, roles: ColumnIndices, settings: LogSettings) -> dict[str, str]:
    """Return each channel's unit from the settings, the vendor's layout or the header, or else ""."""
    units = {}
    for role in (role for role in CHANNELS if role in roles):
        quantity, name = get_quantity(role), table.names[roles[role]]
        units[role] = (
            settings.units.get(role)
            or settings.units.get(quantity)
            or table.declarations.units.get(roles[role])
            or parse_header_unit(name)
        )
        if units[role] and not get_unit_scale(quantity, units[role]):
            raise make_unit_question(quantity, f"the column {name!r} has an unknown unit of {quantity}")
    return units


def estimate_head_gravities(
    heads: list[SensorHead], scale: TimeScale, rate_hz: float | None
) -> list[GravityEstimate]:
    """Return an estimate for the first of `heads`, and for each other that has enough rows."""
    return [
        estimate_gravity(
            head.rows.values[:, :3],
            head.row_indices / (rate_hz or 1)
            if head.rows.timestamps is None
            else head.rows.timestamps * scale.unit_s,
        )
        for head in heads
        if head is heads[0] or len(head.rows) >= _MIN_GRAVITY_ROWS
    ]


def resolve_units(
    table: TableFile,
    roles: ColumnIndices,
    settings: LogSettings,
    units: dict[str, str],
    estimate_gravities: Callable[[], list[GravityEstimate]],
) -> tuple[dict[str, str], UnitEvidence | None]:
    """Fill in the missing `units` from the other axes, gravity or the format, in that order."""
    defaults_to_g = has_convert_header(table, roles) or (
        not any(table.names) and all(table.has_six_decimals(roles[role]) for role in units)
    )
    is_unit_given = not settings.units.keys().isdisjoint(("acceleration", *ACCELERATION))
    unit, evidence = next((units[role] for role in ACCELERATION if units[role]), None), None
    if not all(units[role] for role in ACCELERATION) and (is_unit_given or table.declarations.has_raw_counts):
        raise make_unit_question("acceleration", "the acceleration is in counts of a size that is not stated")
    if not unit:
        unit, evidence = _infer_acceleration_unit(estimate_gravities(), table.names, defaults_to_g)
    elif roles["ax"] in table.declarations.units and not is_unit_given:
        _check_declared_unit(unit, estimate_gravities()[0], table.format)
    units = units | {role: units[role] or unit for role in ACCELERATION}
    return _fill_gyro_units(units, defaults_to_g), evidence
