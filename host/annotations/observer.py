"""Reads the event logs that Noldus The Observer XT exports."""

from ethotag.edge.errors import EthotagError
from ethotag.host.annotations.collector import EventCollector
from ethotag.host.annotations.key_presses import KeyPress, match_starts_to_stops
from ethotag.host.parsing.dates import parse_duration
from ethotag.host.parsing.names import normalize_name
from ethotag.host.parsing.tables import Table, normalize_column_name

# In order of preference. The absolute times are unused, because they may date from the scoring session.
_TIME_COLUMNS = tuple(f"time relative {suffix}" for suffix in ("sf", "hmsf", "msf", "hms", "s"))
_DURATION_COLUMNS = tuple(f"duration {suffix}" for suffix in ("sf", "hmsf", "msf", "hms", "s"))
_BEHAVIOUR_COLUMNS = ("behavior", "behaviour")


def is_header(names: list[str]) -> bool:
    required_columns = _TIME_COLUMNS, _BEHAVIOUR_COLUMNS, ("event type", *_DURATION_COLUMNS)
    return all(not set(names).isdisjoint(aliases) for aliases in required_columns)


def read_events(table: Table, header_index: int, collector: EventCollector) -> None:
    """Pair the start and stop rows. In an export without stop rows, use each row's duration."""
    names = [normalize_column_name(cell) for cell in table.rows[header_index].cells]
    key_presses, durations = [], []
    for row in table.rows[header_index + 1 :]:
        cells = dict(zip(names, map(normalize_name, row.cells), strict=False))
        behaviour = _get_cell(cells, _BEHAVIOUR_COLUMNS)
        if behaviour.casefold() in _BEHAVIOUR_COLUMNS and is_header(
            list(map(normalize_column_name, row.cells))
        ):
            names = [normalize_column_name(cell) for cell in row.cells]
            continue
        if not behaviour:  # A comment, or the start or end of the observation.
            continue
        observation, location = cells.get("observation") or None, f"line {row.line}"
        try:
            time_s = _parse_time_s(cells, table.decimal)
        except EthotagError as error:
            collector.skip_event("that cannot be read", f"{location} ({error.cause})", observation)
            continue
        event_type = cells.get("event type", "") if "event type" in names else "start"
        key_presses.append(
            KeyPress(
                time_s,
                normalize_column_name(event_type).removeprefix("state "),
                observation,
                cells.get("subject", ""),
                behaviour,
                tuple(text for name, text in cells.items() if name.startswith("modifier") and text),
                location,
                cells.get("event log", ""),
            )
        )
        durations.append(_get_cell(cells, _DURATION_COLUMNS))
    if not any(durations) or any(key_press.kind == "stop" for key_press in key_presses):
        match_starts_to_stops(key_presses, collector)
        return
    for key_press, duration in zip(key_presses, durations, strict=True):
        try:
            duration_s = 0 if key_press.kind == "point" else parse_duration(duration, table.decimal)
        except EthotagError as error:
            collector.skip_event(
                "that cannot be read", f"{key_press.location} ({error.cause})", key_press.observation
            )
        else:
            event = key_press.to_event(key_press.time_s + duration_s, collector.settings.modifiers)
            collector.add_event(event, key_press.location)


def _get_cell(cells: dict[str, str], aliases: tuple[str, ...]) -> str:
    return next((cells[name] for name in aliases if name in cells), "")


def _parse_time_s(cells: dict[str, str], decimal: str | None) -> float:
    time_s = parse_duration(_get_cell(cells, _TIME_COLUMNS), decimal)
    has_fraction = any(name.endswith("f") and name in cells for name in _TIME_COLUMNS)
    milliseconds = "" if has_fraction else cells.get("time relative f", "")
    return time_s + parse_duration(milliseconds or "0", decimal) / 1000
