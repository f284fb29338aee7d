"""Pairs the key presses that start and stop a state."""

from collections.abc import Container, Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter

from ethotag.host.annotations.collector import EventCollector
from ethotag.host.annotations.events import Event
from ethotag.host.parsing.tables import normalize_column_name

UNPAIRED_REASON = "of an unpaired state"


@dataclass(frozen=True, slots=True)
class KeyPress:
    """One coded key press. `kind` is "point", "start", "stop" or "toggle", which starts or stops a state."""

    time_s: float
    kind: str
    observation: str | None
    subject: str
    behaviour: str
    modifiers: tuple[str, ...]
    location: str
    event_log: str = ""
    """Key presses in different event logs of one observation are never paired."""

    @property
    def state_key(self) -> tuple[object, ...]:
        """The fields that a start and its stop share."""
        return self.observation, self.event_log, self.subject, self.behaviour, self.modifiers

    def to_event(self, end_s: float, with_modifiers: bool) -> Event:
        selected_modifiers = [
            text for text in self.modifiers if with_modifiers and text.casefold() not in ("", "none")
        ]
        label = (
            f"{self.behaviour} ({', '.join(selected_modifiers)})"
            if selected_modifiers and self.behaviour
            else self.behaviour
        )
        subject = None if normalize_column_name(self.subject) in ("", "no focal subject") else self.subject
        return Event(self.time_s, end_s, label, subject, self.observation)


def _iter_in_time_order(
    key_presses: list[KeyPress], open_states: Container[tuple[object, ...]]
) -> Iterator[KeyPress]:
    """Yield `key_presses` by time. The stops of `open_states` precede other key presses at the same time."""
    get_time_s = attrgetter("time_s")
    for _, group in groupby(sorted(key_presses, key=get_time_s), get_time_s):
        yield from sorted(group, key=lambda press: press.kind != "stop" or press.state_key not in open_states)


def match_starts_to_stops(key_presses: list[KeyPress], collector: EventCollector) -> None:
    """Pair each start with its stop. A state that lacks either is skipped: its length is unknown."""
    open_states: dict[tuple[object, ...], KeyPress] = {}

    def skip_unpaired(key_press: KeyPress, missing_part: str) -> None:
        location = (
            f"{key_press.location} ({key_press.behaviour} at {key_press.time_s:.3f} s has no {missing_part})"
        )
        collector.skip_event(UNPAIRED_REASON, location, key_press.observation)

    for key_press in _iter_in_time_order(key_presses, open_states):
        if key_press.kind == "point":
            collector.add_event(
                key_press.to_event(key_press.time_s, collector.settings.modifiers), key_press.location
            )
        elif key_press.kind not in ("start", "stop", "toggle"):
            collector.skip_event(
                "marked neither START, STOP nor POINT", key_press.location, key_press.observation
            )
        else:
            start = open_states.pop(key_press.state_key, None)
            if start and key_press.kind != "start":
                collector.add_event(
                    start.to_event(key_press.time_s, collector.settings.modifiers), start.location
                )
            elif key_press.kind == "stop":
                skip_unpaired(key_press, "start")
            else:
                open_states[key_press.state_key] = key_press
                if start:
                    skip_unpaired(start, "stop")
    for start in open_states.values():
        skip_unpaired(start, "stop, or an earlier one lacks its own" if start.kind == "toggle" else "stop")
