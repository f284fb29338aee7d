"""Proposes a clock offset for each observation and sensor of a study."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.signals.samples import Floats
from ethotag.host.jobs.progress import track_progress
from ethotag.host.parsing.names import casefold_name
from ethotag.host.parsing.toml import format_toml_line
from ethotag.host.study.alignment.alignment import Alignment
from ethotag.host.study.alignment.observations import Observation
from ethotag.host.study.relative_paths import RelativePaths
from ethotag.host.study.study import Study
from ethotag.host.sync.match import PEAK_RADIUS_S, Peak, find_best_shift, find_densest_interval_s
from ethotag.host.sync.movement import MotionSummary, iter_motion_summaries

_MIN_CONFIDENCE = 0.9
# A week is slow to search and has many chance matches, so the minutes around a stated clock come first.
_LOCAL_SEARCH_RADIUS_S = 300.0
_EARLY_STOP_CONFIDENCE = 0.995
_MAX_ACTIVITY_POINTS = 1200
_MAX_NEGLIGIBLE_SHIFT_S = 0.25


@dataclass(frozen=True)
class ShiftFit:
    """The best shift of an observation along one segment of a log."""

    alignment: Alignment
    peak: Peak
    activity: Floats
    """``[2, points]``: logger times and the activity in g, over the interval of the shifted labels."""


@dataclass(frozen=True)
class Proposal:
    """The clock offset of one observation, as estimated from the movement of one sensor.

    Attributes:
        link: The current alignment of the observation with the log.
        fit: The best fit, or None if the labels never change or no shift in the range reaches the log.
        confidence: From 0, where chance fits as well, towards 1. It is not a probability.
        among_logs: Whether the study does not say which of several logs the labels belong to.
        relative_paths: Formats the file names in the output.
    """

    link: Alignment
    fit: ShiftFit | None
    confidence: float
    among_logs: bool = False
    relative_paths: RelativePaths = field(default_factory=lambda: RelativePaths((), None))

    @property
    def confident(self) -> bool:
        """Whether `confidence` is at least 0.9."""
        return self.confidence >= _MIN_CONFIDENCE

    @property
    def doubt(self) -> str:
        """The reason why no offset is proposed, or an empty string if one is."""
        if self.fit is None:
            return "the labels never change, or no offset in the range puts them on the log"
        return "" if self.confident else "no offset fits much better than chance"

    @property
    def offset_s(self) -> float | None:
        """The new value for the key ``offset_s``, replacing any current one. None unless `confident`."""
        return round(self.link.offset_s + self.fit.peak.shift_s, 2) if self.fit and self.confident else None

    @property
    def video_start(self) -> str | float | None:
        """The value for the key ``video_start``. None unless `confident`, or if the labels have dates."""
        if self.fit is None or not self.confident or self.link.observation.dated:
            return None
        log = self.link.assignment.log
        start_s = round(float(self.link.to_logger_s(np.zeros(1))[0]) + self.fit.peak.shift_s, 2)
        if not log.recording.dated:
            return start_s
        return log.zones.to_local_datetime(start_s).isoformat(" ", "milliseconds")

    @property
    def needed(self) -> bool:
        """Whether the proposal is confident and differs from the study's current alignment."""
        is_shifted = self.fit is not None and abs(self.fit.peak.shift_s) > _MAX_NEGLIGIBLE_SHIFT_S
        return self.confident and (is_shifted or not self.link.has_clock or self.among_logs)

    def to_toml(self) -> str:
        """Format the proposal for a study file.

        Returns:
            An [[annotations.clocks]] table to put below the observation's [[annotations]] table, or an
            empty string unless `confident`.
        """
        if not self.confident:
            return ""
        clock_settings: dict[str, str | float | None] = {
            **self._get_selector_keys(),
            "offset_s": self.offset_s,
        }
        if not self.link.is_relative_to_log_start:
            clock_settings["log"] = None
        elif self.link.assignment.log.recording.dated:
            # A date stays valid when logs are added or cropped, and an offset from a log's start does not.
            clock_settings |= {
                "log": None,
                "offset_s": 0 if self.link.offset_entry else None,
                "video_start": self.video_start,
            }
        lines = [format_toml_line(key, value) for key, value in clock_settings.items() if value is not None]
        return "\n".join(["[[annotations.clocks]]", *lines])

    def as_dict(self) -> dict[str, Any]:
        """Convert the proposal to JSON values.

        Returns:
            One element of ``proposals`` in the output of ``ethotag sync --json``.
        """
        return {
            **self._get_selector_keys(),
            "confident": self.confident,
            "confidence": round(self.confidence, 4),
            "needed": self.needed,
            "doubt": self.doubt or None,
            "offset_s": self.offset_s,
            "video_start": self.video_start,
            "toml": self.to_toml(),
        }

    def _get_selector_keys(self) -> dict[str, str | None]:
        observation, assignment = self.link.observation, self.link.assignment
        return {
            "file": self.relative_paths.get_name(observation.path),
            "observation": observation.name,
            **({"video": observation.video} if observation.video else {}),
            "animal": assignment.animal,
            "placement": assignment.placement,
            "log": self.relative_paths.get_name(assignment.path),
        }


def sync_study(study: Study, within_s: float | None = None) -> list[Proposal]:
    """Estimate the offset between annotations and loggers by cross-correlating labels with movement.

    Args:
        study: A study with annotation files. It is not modified.
        within_s: The largest shift from the labels' current position. By default each whole log is searched.

    Returns:
        One proposal for each observation, animal and placement.

    Raises:
        EthotagError: `within_s` is not positive, no annotations match the logs, or a file cannot be read.
    """
    if within_s is not None and not within_s > 0:
        cause = f"`within_s` is {within_s:g}"
        raise EthotagError(cause, "Give a positive number of seconds", code=ErrorCode.INVALID_ARGUMENT)
    alignments = study.scoring.alignments
    tracks = [track for track in study.tracks if track.wearer in alignments]
    if not tracks:
        remedy = "Add [[annotations]] to the study, or give a file as `annotations`"
        raise EthotagError(
            "no annotation file has labels for these logs", remedy, study.path, code=ErrorCode.NO_DATA
        )
    searches: dict[tuple[Observation, str, str | None], _OffsetSearch] = {}
    for track in track_progress(tracks, "Matching labels to movement", len(tracks)):
        search_by_alignment = {}
        for alignment in alignments[track.wearer]:
            if not alignment.events:
                continue
            key = alignment.observation, track.animal, track.placement
            search_by_alignment[alignment] = searches.setdefault(key, _OffsetSearch(alignment, within_s))
        for motion in iter_motion_summaries(track.chunks(), track.recording.signal.rate_hz):
            for alignment, search in search_by_alignment.items():
                search.add_segment(alignment, motion)
    relative_paths = RelativePaths(study.files, study.path)
    return [replace(search.build_proposal(), relative_paths=relative_paths) for search in searches.values()]


@dataclass
class _OffsetSearch:
    """The fits of one observation along every segment of every log of one sensor."""

    default_alignment: Alignment
    within_s: float | None
    local_fits: list[ShiftFit] = field(default_factory=list)
    global_fits: list[ShiftFit] = field(default_factory=list)

    def add_segment(self, alignment: Alignment, motion: MotionSummary) -> None:
        has_stated_clock = alignment.offset_entry or not alignment.is_relative_to_log_start
        if self.within_s is None and has_stated_clock:
            self.local_fits += _fit_segment(alignment, motion, _LOCAL_SEARCH_RADIUS_S)
        if not self._can_stop_early():
            self.global_fits += _fit_segment(alignment, motion, self.within_s or math.inf)

    def build_proposal(self) -> Proposal:
        local_proposal = _select_best_fit(self.default_alignment, self.local_fits)
        global_proposal = _select_best_fit(self.default_alignment, self.global_fits)
        if self._can_stop_early() or (local_proposal.confident and not global_proposal.confident):
            return local_proposal
        return global_proposal

    def _can_stop_early(self) -> bool:
        return any(fit.peak.confidence >= _EARLY_STOP_CONFIDENCE for fit in self.local_fits)


def _fit_segment(alignment: Alignment, motion: MotionSummary, within_s: float) -> list[ShiftFit]:
    """Return the best fit along `motion` as a list of one, or an empty list if there is none."""
    intervals_s = alignment.get_event_intervals_s()
    labels = [casefold_name(event.label) for event in alignment.events]
    peak = find_best_shift(motion, intervals_s, labels, within_s)
    if peak is None:
        return []
    steps = motion.find_steps(*np.add(find_densest_interval_s(intervals_s), peak.shift_s))
    times_s = motion.start_s + (np.arange(steps.start, steps.stop) + 0.5) * motion.step_s
    stride = max(math.ceil(len(times_s) / _MAX_ACTIVITY_POINTS), 1)
    indices = np.arange(0, len(times_s), stride)
    activity = np.array([times_s[indices], np.fmax.reduceat(motion.activity_g[steps], indices)])
    return [ShiftFit(alignment, peak, activity)]


def _select_best_fit(default_alignment: Alignment, fits: Sequence[ShiftFit]) -> Proposal:
    """Propose the fit with the highest score. Fits that disagree with it join its null distribution."""
    if not fits:
        return Proposal(default_alignment, None, 0.0)
    best = max(fits, key=lambda fit: fit.peak.score)

    def matches_best(fit: ShiftFit) -> bool:
        """Labels that continue into the next file or segment fit both at the same shift."""
        has_same_origin = fit.alignment is best.alignment or not best.alignment.is_relative_to_log_start
        return has_same_origin and abs(fit.peak.shift_s - best.peak.shift_s) <= PEAK_RADIUS_S

    chance = max(
        fit.peak.chance_score if matches_best(fit) else max(fit.peak.chance_score, fit.peak.score)
        for fit in fits
    )
    best = replace(best, peak=replace(best.peak, chance_score=chance))
    among_logs = best.alignment.is_relative_to_log_start and any(
        fit.alignment is not best.alignment for fit in fits
    )
    return Proposal(best.alignment, best, best.peak.confidence, among_logs)
