"""Reads CowLog 3 files, in which a code lasts until the next code of its class, or END."""

import re

from ethotag.edge.errors import EthotagError
from ethotag.host.annotations.collector import EventCollector
from ethotag.host.annotations.events import Event
from ethotag.host.annotations.key_presses import UNPAIRED_REASON
from ethotag.host.parsing.dates import parse_duration
from ethotag.host.parsing.names import normalize_name
from ethotag.host.parsing.tables import Table, normalize_column_name

_COLUMNS = ("time", "code", "class")


def is_header(names: list[str]) -> bool:
    return set(_COLUMNS) <= set(names)


def read_codes(table: Table, header_index: int, collector: EventCollector) -> None:
    """Read the codes in time order. A repeated header starts a new observation."""
    sessions: list[list[tuple[float, int, str, str]]] = []
    skipped_rows = []
    columns: list[int] = []
    for row in table.rows[header_index:]:
        names = [normalize_column_name(cell) for cell in row.cells]
        if is_header(names):
            columns = [names.index(name) for name in _COLUMNS]
            sessions.append([])
            continue
        time, code, code_class = (normalize_name(row.get_cell(column)) for column in columns)
        code_class = re.sub(r"[.,]0+$", "", code_class)  # A spreadsheet may write 1 as 1.0.
        try:
            sessions[-1].append((parse_duration(time, table.decimal), row.line, code, code_class))
        except EthotagError as error:
            skipped_rows.append((len(sessions), row.line, code_class, error.cause))
    for number, codes in enumerate(sessions, 1):
        observation = str(number) if len(sessions) > 1 else None
        unreadable_lines_by_class: dict[str, list[int]] = {}
        for session_number, line, code_class, cause in skipped_rows:
            if session_number == number:
                collector.skip_event("that cannot be read", f"line {line} ({cause})", observation)
                unreadable_lines_by_class.setdefault(code_class, []).append(line)
        _add_states(sorted(codes), unreadable_lines_by_class, observation, collector)


def _add_states(
    codes: list[tuple[float, int, str, str]],
    unreadable_lines_by_class: dict[str, list[int]],
    observation: str | None,
    collector: EventCollector,
) -> None:
    """Add a state for each of `codes`, which are tuples of time, line, code and class."""
    open_states: dict[str, tuple[float, int, str]] = {}
    for time_s, line, code, code_class in codes:
        is_end = code.upper() == "END" and code_class in ("0", "")
        for ended_class in list(open_states) if is_end else open_states.keys() & {code_class}:
            start_s, start_line, label = open_states.pop(ended_class)
            # An unreadable code in between ended this state at an unknown time.
            if any(start_line < other < line for other in unreadable_lines_by_class.get(ended_class, ())):
                collector.skip_event(UNPAIRED_REASON, f"line {start_line}", observation)
            else:
                collector.add_event(Event(start_s, time_s, label, None, observation), f"line {start_line}")
        if not is_end:
            open_states[code_class] = time_s, line, code
    for _, line, label in open_states.values():
        collector.skip_event(UNPAIRED_REASON, f"line {line} ({label} has no END)", observation)
