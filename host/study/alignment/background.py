"""Finds the observed time that no event covers, which the key `background` labels."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from ethotag.edge.signals.samples import Floats
from ethotag.host.annotations.events import Annotations, Event
from ethotag.host.jobs.diagnostics import emit_warning
from ethotag.host.timebase.bouts import Bout
from ethotag.host.timebase.intervals import MERGE_TOLERANCE_S, merge_intervals
from ethotag.host.timebase.label_intervals import LabelIntervals
from ethotag.host.timebase.timestamps import DAY_S

type Interval = tuple[float, float]


def find_observed_intervals_s(
    annotations: Annotations, observation: str | None, events_by_animal: Mapping[str, Sequence[Event]]
) -> dict[str, list[Interval]]:
    """Return when each animal was observed: the stated interval, or else from its first to its last event."""
    if observation in annotations.incomplete_observations:
        name = f"observation {observation!r}" if observation else "this file"
        message = (
            f"background is not applied to {name}, because it could cover the skipped events. Correct them."
        )
        emit_warning("background_skipped", message, annotations.path)
        return {}
    if observation in annotations.observed_s:
        return {animal: [annotations.observed_s[observation]] for animal in events_by_animal}
    points = [point for point in annotations.points if point.observation == observation]
    observed_s = {}
    for animal, events in events_by_animal.items():
        subjects = {None, *(event.subject for event in events)}
        # A dated table may span several days, and the nights between them were not observed.
        events_by_day = defaultdict(list)
        for event in (*events, *(point for point in points if point.subject in subjects)):
            events_by_day[event.start_s // DAY_S if annotations.dated else 0].append(event)
        observed_s[animal] = [
            (min(event.start_s for event in day_events), max(event.end_s for event in day_events))
            for day_events in events_by_day.values()
        ]
    return observed_s


def build_background_bouts(
    label: str, observed_s: Sequence[Floats], events_s: Sequence[Floats]
) -> list[Bout]:
    """Return a bout of `label` for each part of the intervals `observed_s` outside `events_s`."""
    observed = LabelIntervals.from_intervals(merge_intervals(np.concatenate(observed_s)), 0)
    uncovered_s = observed.subtract_intervals(merge_intervals(np.concatenate(events_s))).get_intervals_s(0)
    return [
        Bout(start_s, end_s, label)
        for start_s, end_s in uncovered_s.tolist()
        if end_s - start_s > MERGE_TOLERANCE_S
    ]
