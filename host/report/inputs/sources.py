"""The interface between a report and its inputs: recordings, prediction files or uplink totals."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import tzinfo
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.inference.model import Model
from ethotag.edge.signals.samples import Floats
from ethotag.host.jobs.diagnostics import Diagnostic, emit_warning
from ethotag.host.parsing.names import casefold_name, format_list, is_same_name
from ethotag.host.report.calendar import Calendar
from ethotag.host.report.inputs.recording_summary import RecordingSummary
from ethotag.host.study.alignment.alignment import SensorAssignment
from ethotag.host.study.relative_paths import RelativePaths
from ethotag.host.study.study import Study


@dataclass(frozen=True)
class SummarySource:
    """One animal's data in one file. It loads lazily, so that only one animal at a time is in memory."""

    animal: str
    log_name: str
    """Identifies the log to which undated times refer."""
    dated: bool
    load_summary: Callable[[], RecordingSummary]
    logger_zone: tzinfo | None = None
    assignment: SensorAssignment | None = None


class AnimalTotals(NamedTuple):
    """Sorted, disjoint ``[n, 2]`` UTC intervals, and the ``[n, labels]`` time counted in each."""

    name: str
    intervals_s: Floats
    label_s: Floats

    def select_rows(self, mask: NDArray[np.bool_]) -> AnimalTotals:
        return AnimalTotals(self.name, self.intervals_s[mask], self.label_s[mask])

    def sum_until(self, times_s: Floats) -> Floats:
        """Return ``[..., labels]`` time before `times_s`. An interval is divided in proportion to time."""
        cumulative_s = np.vstack([np.zeros(self.label_s.shape[1]), self.label_s.cumsum(axis=0)])
        edge_values_s, edges_s = cumulative_s.repeat(2, axis=0)[1:-1], self.intervals_s.ravel()
        if not len(edges_s):
            return np.zeros((*times_s.shape, self.label_s.shape[1]))
        return np.stack([np.interp(times_s, edges_s, values_s) for values_s in edge_values_s.T], axis=-1)


@dataclass(frozen=True)
class SummaryCollection:
    """The summaries of all readable inputs, and the errors of the others."""

    sources: list[SummarySource]
    has_signal: bool = True
    """False for prediction files and totals."""
    cache_hit_count: int = 0
    failures: list[EthotagError] = field(default_factory=list)
    diagnostics: list[Diagnostic] = field(default_factory=list)
    """Their paths are relative to the study."""
    totals: Sequence[AnimalTotals] = ()
    """Uplink totals in natural name order. If there are any, `sources` is empty."""


@dataclass(frozen=True)
class ReportInputs:
    """What is known about the inputs before `read_summaries` does the slow work."""

    files: list[Path]
    animals: list[str]
    calendar: Calendar
    has_all_animals: bool
    """False if a filter or an unreadable file may have excluded an animal."""
    read_summaries: Callable[[], SummaryCollection]
    relative_paths: RelativePaths
    animal_attributes: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    study: Study | None = None
    """None for prediction files and totals."""


def select_one_placement(tags: Sequence[tuple[str, str | None]], model: Model) -> list[bool]:
    """Return a mask of the (animal, placement) `tags` to use, so that no animal's time counts twice."""
    distinct_tags = {(casefold_name(animal), casefold_name(placement or "")) for animal, placement in tags}
    if len(distinct_tags) == len({animal for animal, _ in distinct_tags}):
        return [True] * len(tags)
    training_placements = model.metadata.provenance.get("placements", [])
    if len(training_placements) == 1:
        (training_placement,) = training_placements
        mask = [is_same_name(training_placement, placement) for _, placement in tags]
        if any(mask):
            message = f"Only the placement {training_placement} is used, as in training."
            emit_warning("placement_selected", message)
            return mask
    placements = format_list(placement or "none" for _, placement in tags)
    raise EthotagError(
        f"an animal has tags at several placements ({placements})",
        "Choose one with `placement`",
        code=ErrorCode.AMBIGUOUS_INPUT,
    )
