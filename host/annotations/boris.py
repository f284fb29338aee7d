"""Reads BORIS projects, and aggregated and tabular exports from BORIS version 6 onwards."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import accumulate
from typing import Any

import msgspec

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.annotations.collector import EventCollector
from ethotag.host.annotations.events import MediaFile
from ethotag.host.annotations.key_presses import UNPAIRED_REASON, KeyPress, match_starts_to_stops
from ethotag.host.parsing.dates import parse_duration
from ethotag.host.parsing.names import normalize_name
from ethotag.host.parsing.tables import Table, normalize_column_name

_PROJECT_KEYS = re.compile(r'"(project_format_version|behaviors_conf|behavioral_categories)"')
_MODIFIER_COLUMN = re.compile(r"modifiers?( #?\d+)?")
_MEDIA_COLUMNS = ("source", "media file", "media file path", "media file name")
_COLUMNS = {"observation id", "subject", "behavior", "behavior type", "status", *_MEDIA_COLUMNS}
_COLUMNS |= {"time", "start (s)", "stop (s)", "time offset (s)", "media duration (s)", "total length"}
_MEDIA_SEPARATOR = re.compile(r"player #\d+:|[|;]", re.IGNORECASE)
_FIRST_PLAYER = re.compile(r"player #1:([^|]*)", re.IGNORECASE)
# "Not found" is the media name of an event after the end of the last video.
_MEDIA_PLACEHOLDERS = ("", "na", "not found")


class _ProjectBehaviour(msgspec.Struct):
    code: str
    type: str


class _ProjectObservation(msgspec.Struct):
    events: list[list[Any]] = []
    file: dict[str, list[str]] | list[Any] = []
    time_offset: float | str | None = msgspec.field(default=None, name="time offset")
    media_info: Any = None
    interval_s: Any = msgspec.field(default=None, name="observation time interval")


class _Project(msgspec.Struct):
    behaviors_conf: dict[str, _ProjectBehaviour]
    observations: dict[str, _ProjectObservation]


def is_project(head: str) -> bool:
    return head.lstrip().startswith("{") and bool(_PROJECT_KEYS.search(head))


def is_aggregated_header(names: list[str]) -> bool:
    return {"subject", "behavior", "start (s)", "stop (s)"} <= set(names)


def is_tabular_header(names: list[str]) -> bool:
    return {"time", "subject", "behavior"} <= set(names) and ("status" in names or "behavior type" in names)


def read_project(text: str, collector: EventCollector) -> None:
    """Read every observation of a JSON project. Key presses for a state alternate between start and stop."""
    try:
        project = msgspec.convert(json.loads(text), _Project)  # BORIS writes NaN, which msgspec.json rejects
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)[:200]
        raise EthotagError(
            f"not a valid BORIS project: {cause}", "Save it again from BORIS", code=ErrorCode.CORRUPT_DATA
        ) from None
    kind_by_code = {
        behaviour.code.strip(): "toggle" if "state" in behaviour.type.casefold() else "point"
        for behaviour in project.behaviors_conf.values()
    }
    key_presses = []
    for name, observation in project.observations.items():
        players = observation.file.values() if isinstance(observation.file, dict) else ()
        collector.add_observation(name, (path for paths in players for path in paths))
        _record_time_offset(str(observation.time_offset), ".", name, collector)
        _record_project_playlist(name, observation, collector)
        for number, event in enumerate(observation.events, 1):
            location = f"event {number} of {name!r}"
            match event:
                case [time_s, str(subject), str(code), str(modifiers), *_] if _is_time(time_s):
                    kind = kind_by_code.get(code.strip())
                    if kind:
                        selected_modifiers = _split_modifiers([modifiers])
                        key_presses.append(
                            KeyPress(
                                time_s,
                                kind,
                                name,
                                subject.strip(),
                                code.strip(),
                                selected_modifiers,
                                location,
                            )
                        )
                    else:
                        collector.skip_event(
                            "of a behaviour that the ethogram lacks", f"{location} ({code[:40]})", name
                        )
                case _:
                    collector.skip_event("that cannot be read", location, name)
    match_starts_to_stops(key_presses, collector)


def _record_project_playlist(name: str, observation: _ProjectObservation, collector: EventCollector) -> None:
    """Record the first player's files, which define the time axis, and the observed interval."""
    paths = observation.file.get("1", []) if isinstance(observation.file, dict) else []
    match observation.media_info:
        case {"length": dict(duration_by_path)}:
            durations = [str(duration_by_path.get(path)) for path in paths]
        case _:
            durations = []
    _record_playlist(name, paths, durations, ".", collector)
    match observation.interval_s:
        case [start_s, end_s] if _is_time(start_s) and _is_time(end_s) and (start_s or end_s):
            # BORIS versions differ on whether the limits include the time offset, so both readings must hold.
            offset_s = collector.time_offsets_s.get(name, 0)
            media_start_s, media_end_s = collector.observed_s.pop(name, (-math.inf, math.inf))
            start_s = max(media_start_s, start_s + max(offset_s, 0))
            end_s = min(media_end_s, (end_s or math.inf) + min(offset_s, 0))
            if end_s < math.inf:
                collector.observed_s[name] = start_s, end_s


def _record_playlist(
    observation: str | None,
    paths: list[str],
    durations: list[str],
    decimal: str | None,
    collector: EventCollector,
) -> None:
    """Record the files that play in sequence and, if all `durations` are valid, their interval."""
    try:
        durations_s = [parse_duration(text, decimal) for text in durations]
    except EthotagError:
        durations_s = []
    if not paths:
        return
    if len(durations_s) != len(paths) or not all(0 < duration_s < math.inf for duration_s in durations_s):
        collector.playlists[observation] = [MediaFile(path, None) for path in paths]
        return
    edges_s = list(accumulate(durations_s, initial=collector.time_offsets_s.get(observation, 0.0)))
    collector.playlists[observation] = list(map(MediaFile, paths, edges_s[:-1], strict=True))
    collector.observed_s[observation] = edges_s[0], edges_s[-1]


def _is_time(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e18


def read_aggregated(table: Table, header_index: int, collector: EventCollector) -> None:
    """Read an export that has one row for each event."""
    for cells, key_press in _iter_export_rows(table, header_index, "start (s)", collector):
        try:
            end_s = (
                key_press.time_s
                if key_press.kind == "point"
                else parse_duration(cells.get("stop (s)", ""), table.decimal)
            )
        except EthotagError:
            collector.skip_event(
                UNPAIRED_REASON,
                f"{key_press.location} ({key_press.behaviour} has no stop)",
                key_press.observation,
            )
        else:
            collector.add_event(key_press.to_event(end_s, collector.settings.modifiers), key_press.location)


def read_tabular(table: Table, header_index: int, collector: EventCollector) -> None:
    """Read an export that has separate START and STOP rows."""
    match_starts_to_stops(
        [key_press for _, key_press in _iter_export_rows(table, header_index, "time", collector)], collector
    )


def _iter_export_rows(
    table: Table, header_index: int, time_column: str, collector: EventCollector
) -> Iterator[tuple[dict[str, str], KeyPress]]:
    """Yield each data row's cells by column name, and its key press.

    Older tabular exports name the observation above the header, and several may be concatenated in one file.
    """
    columns: dict[str, int] = {}
    modifier_columns: list[int] = []
    preamble: dict[str, str] = {}
    seen_media = set()
    first_player_paths: list[str] = []
    row_paths: dict[str | None, dict[str, None]] = {}
    for index, row in enumerate(table.rows):
        first_cell = normalize_column_name(row.cells[0])
        if index == header_index or (
            first_cell in ("time", "observation id") and is_export_header(row.cells)
        ):
            names = [normalize_column_name(cell) for cell in row.cells]
            # User variables come first, so the later of two columns with one name is BORIS's own.
            columns = {name: column for column, name in enumerate(names) if name in _COLUMNS}
            modifier_columns = [
                column for column, name in enumerate(names) if _MODIFIER_COLUMN.fullmatch(name)
            ]
        elif first_cell == "observation id":
            columns, preamble = {}, {first_cell: normalize_name(row.get_cell(1))}
            first_player_paths = []
        elif not columns and first_cell == "player #1":
            first_player_paths.append(row.get_cell(1))
        elif not columns:
            preamble.setdefault(first_cell, row.get_cell(1))
        else:
            cells = {name: normalize_name(row.get_cell(column)) for name, column in columns.items()}
            observation = cells.get("observation id", preamble.get("observation id")) or None
            media = "|".join(cells.get(name, "") for name in _MEDIA_COLUMNS)
            if (observation, media) not in seen_media:
                seen_media.add((observation, media))
                collector.add_observation(observation, _split_media_paths(media))
                _record_time_offset(
                    (preamble | cells).get("time offset (s)", ""), table.decimal, observation, collector
                )
                # Without a list of the first player's files, each row names the file that it lies in.
                row_media = next((cells[name] for name in _MEDIA_COLUMNS[1:] if cells.get(name)), "")
                seen_paths = row_paths.setdefault(observation, {})
                seen_paths.update(dict.fromkeys(_split_first_player_paths(row_media)))
                paths = _split_first_player_paths(cells.get("source", "")) or first_player_paths
                duration = cells.get("media duration (s)", cells.get("total length", "") if paths else "")
                durations = duration.partition("|")[0].split(";")
                decimal = table.decimal if len(durations) == 1 else "."
                _record_playlist(observation, paths or list(seen_paths), durations, decimal, collector)
            location = f"line {row.line}"
            try:
                time_s = parse_duration(cells.get(time_column, ""), table.decimal)
            except EthotagError as error:
                collector.skip_event("that cannot be read", f"{location} ({error.cause})", observation)
                continue
            kind = cells.get("behavior type", cells.get("status", "")).casefold()
            modifiers = _split_modifiers(row.get_cell(column) for column in modifier_columns)
            yield (
                cells,
                KeyPress(time_s, kind, observation, cells["subject"], cells["behavior"], modifiers, location),
            )


def _split_media_paths(text: str) -> list[str]:
    paths = (path.strip() for path in _MEDIA_SEPARATOR.split(text))
    return [path for path in paths if path.casefold() not in _MEDIA_PLACEHOLDERS]


def _split_first_player_paths(text: str) -> list[str]:
    match = _FIRST_PLAYER.search(text)
    return _split_media_paths(re.split(r"(?i)player #\d", match[1])[0] if match else text)


def is_export_header(cells: list[str]) -> bool:
    names = [normalize_column_name(cell) for cell in cells]
    return is_tabular_header(names) or is_aggregated_header(names)


def _split_modifiers(cells: Iterable[str]) -> tuple[str, ...]:
    return tuple(text.strip() for cell in cells for text in cell.split("|"))


def _record_time_offset(
    text: str, decimal: str | None, observation: str | None, collector: EventCollector
) -> None:
    with suppress(EthotagError):
        offset_s = parse_duration(text, decimal)
        if offset_s:
            collector.time_offsets_s[observation] = offset_s
