"""An index from sensor assignments to the annotations that label them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.jobs.diagnostics import emit_warning
from ethotag.host.parsing.names import format_list
from ethotag.host.study.alignment.alignment import (
    Alignment,
    SensorAssignment,
    find_alignments,
    matches_assignment,
    require_clock,
)
from ethotag.host.study.alignment.background import build_background_bouts
from ethotag.host.study.alignment.observations import AnnotationFiles, Observation
from ethotag.host.study.config.glob_patterns import matches_file_name
from ethotag.host.timebase.bouts import Bout


def _warn_of_unconverted_zones(alignments: Iterable[Alignment]) -> None:
    """Warn once for each annotation file that states a zone, if it labels a log whose zone is unknown."""
    zone_by_path = {}
    for alignment in alignments:
        observation, log = alignment.observation, alignment.assignment.log
        # With a local zone, the logger's zone follows from its first sample.
        if observation.zone and not (observation.is_utc or log.local_zone or log.zones.logger):
            zone_by_path[observation.path] = observation.zone
    for path, zone in zone_by_path.items():
        message = (
            f"its times are in {zone}, and the logger is assumed to be too, because its zone is unknown."
            " Set time_zone, and logger_zone if the logger was not on local time."
        )
        emit_warning("annotation_problem", message, path)


@dataclass(eq=False)
class AnnotationIndex:
    """Shared by all tracks of a study. It reads the annotation files on first use."""

    study_path: Path | None
    tables: Sequence[AnnotationFiles]
    assignments: Sequence[SensorAssignment]

    @cached_property
    def alignments(self) -> dict[SensorAssignment, list[Alignment]]:
        """For each assignment, its alignment with every observation that may label it."""
        by_animal_and_placement: defaultdict[str, dict[str | None, list[SensorAssignment]]] = defaultdict(
            dict
        )
        for assignment in self.assignments:
            by_animal_and_placement[assignment.animal].setdefault(assignment.placement, []).append(assignment)
        alignments: dict[SensorAssignment, list[Alignment]] = {}
        for number, table in enumerate(self.tables, 1):
            pairs = [
                (observation, assignments)
                for observation in table.observations
                for animal in observation.events
                for assignments in by_animal_and_placement[animal].values()
            ]
            self._check_selectors_match(table, pairs, f"annotations {number}")
            for observation, assignments in pairs:
                for alignment in find_alignments(observation, assignments):
                    if alignment.has_labels:
                        alignments.setdefault(alignment.assignment, []).append(alignment)
        _warn_of_unconverted_zones(chain.from_iterable(alignments.values()))
        return alignments

    def get_bouts(self, assignment: SensorAssignment) -> list[Bout]:
        """Return the bouts annotated for `assignment`, in logger time and not clipped to the recording."""
        bouts = []
        for alignment in self.alignments.get(assignment, ()):
            require_clock(alignment, self._peers_by_alignment[alignment])
            for event, (start_s, end_s) in zip(
                alignment.events, alignment.get_event_intervals_s().tolist(), strict=True
            ):
                bouts.append(Bout(start_s, end_s, event.label))
        for table in self.tables:
            alignments = [
                alignment
                for alignment in self.alignments.get(assignment, ())
                if table.entry.background and alignment.observation.entry is table.entry
            ]
            if alignments:
                bouts += build_background_bouts(
                    str(table.entry.background),
                    [alignment.get_observed_intervals_s() for alignment in alignments],
                    [alignment.get_event_intervals_s() for alignment in alignments],
                )
        return bouts

    @cached_property
    def _peers_by_alignment(self) -> dict[Alignment, list[Alignment]]:
        by_clock_key = defaultdict(list)
        for alignment in chain.from_iterable(self.alignments.values()):
            by_clock_key[alignment.clock_key].append(alignment)
        return {alignment: peers for peers in by_clock_key.values() for alignment in peers}

    def _check_selectors_match(
        self,
        table: AnnotationFiles,
        pairs: Sequence[tuple[Observation, list[SensorAssignment]]],
        location: str,
    ) -> None:
        """Reject a `log` key or clock that matches nothing. It is a typo, which would misalign labels."""
        log_name = table.entry.log
        if log_name and not any(
            matches_file_name(log_name, assignment.path) for assignment in self.assignments
        ):
            remedy = f"The logs are {format_list(assignment.path.name for assignment in self.assignments)}"
            raise EthotagError(
                f"no log is named {log_name!r}", remedy, self.study_path, location, ErrorCode.UNKNOWN_NAME
            )
        matched_clock_ids = {
            id(clock)
            for observation, assignments in pairs
            for clock in observation.clocks
            if any(matches_assignment(clock, assignment) for assignment in assignments)
        }
        for number, clock in enumerate(table.entry.clocks, 1):
            if id(clock) not in matched_clock_ids:
                animals = (animal for observation in table.observations for animal in observation.events)
                raise EthotagError(
                    "this clock matches no labels",
                    f"There are labels for {format_list(animals)} in {format_list(table.observations)}",
                    self.study_path,
                    f"{location}, clocks {number}",
                    ErrorCode.UNKNOWN_NAME,
                )
