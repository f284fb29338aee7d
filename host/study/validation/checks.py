"""Validates a study's signals and labels before training."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from itertools import chain
from typing import Any, Literal

import numpy as np

from ethotag.edge.errors import EthotagError
from ethotag.edge.signals.samples import ACCELERATION, Floats
from ethotag.host.jobs.diagnostics import collect_diagnostics
from ethotag.host.jobs.progress import track_progress
from ethotag.host.parsing.names import casefold_name, format_list, suggest_name
from ethotag.host.study.alignment.observations import Observation
from ethotag.host.study.labels import NO_CLASS, Ethogram
from ethotag.host.study.study import Study, Track
from ethotag.host.study.validation.signal_statistics import SignalStatistics
from ethotag.host.study.videos import (
    REALIGN_REMEDY,
    find_shifted_answers,
    find_videos,
    format_shifted_answers,
)
from ethotag.host.timebase.intervals import compute_cumulative_overlap_s, merge_intervals
from ethotag.host.timebase.timestamps import format_duration

_MIN_MEDIAN_G = 0.7
# Vigorous movement raises the median, but hardly the lower quartile.
_MAX_LOWER_QUARTILE_G = 1.4
_MAX_FLIGHT_G = 4.0
_MIN_CLIPPED_FRACTION = 0.001
_MIN_SHARED_FINGERPRINTS = 2
_MIN_OUTSIDE_S = 1.0
# A class is rare if it is below both limits.
_RARE_CLASS_S, _RARE_CLASS_FRACTION = 60.0, 0.01

type _StatisticsByTrack = Mapping[Track, SignalStatistics]


@dataclass(frozen=True)
class Finding:
    """A problem in a study. An error would invalidate a model or its scores; a warning needs review."""

    level: Literal["error", "warning"]
    kind: str
    message: str


@dataclass(frozen=True)
class CheckResult:
    """The result of `check_study`."""

    ethogram: Ethogram
    recorded_s: dict[str, float]
    """The recorded seconds of each animal. An animal with two sensors counts twice."""
    labelled_s: dict[str, dict[str, float]]
    """The labelled seconds by animal and class, counted in the same way. Gaps do not count."""
    findings: list[Finding]

    @property
    def ok(self) -> bool:
        """Whether no finding is an error."""
        return all(finding.level != "error" for finding in self.findings)

    def as_dict(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "ethogram": self.ethogram.name,
            "classes": list(self.ethogram.classes),
            "recorded_s": self.recorded_s,
            "labelled_s": self.labelled_s,
            "findings": [asdict(finding) for finding in self.findings],
        }


def check_study(study: Study, ethogram: str | None = None) -> CheckResult:
    """Read every track once, sum the labelled time, and report problems.

    Args:
        study: The study to check.
        ethogram: The name of the ethogram, by default the study's first.

    Returns:
        The recorded and labelled time of each animal, and the `findings`, errors first. A log or annotation
        file that cannot be read is a finding, not an exception.

    Raises:
        EthotagError: The study has no ethogram with that name.
    """
    findings = [Finding("error", "unreadable", str(error)) for error in study.unreadable]
    statistics_by_track: dict[Track, SignalStatistics] = {}
    labelled_tracks = []
    for track in track_progress(study.tracks, "Checking", len(study.tracks)):
        try:
            statistics_by_track[track] = SignalStatistics.from_chunks(track.chunks())
        except EthotagError as error:
            findings.append(Finding("error", "unreadable", str(error)))
            continue
        findings += _check_signal(track, statistics_by_track[track])
        with _record_label_warnings(findings):
            try:
                track.get_hours_s()  # Raises if the study restricts the hours of a log without dates.
                if track.bouts:
                    labelled_tracks.append(track)
            except EthotagError as error:
                findings.append(Finding("error", "labels", str(error)))
    labels = {bout.label for track in labelled_tracks for bout in track.bouts}
    with _record_label_warnings(findings):
        selected_ethogram = (
            study.ethogram(ethogram) if ethogram or study.ethograms else Ethogram.from_labels(labels)
        )
        classes = selected_ethogram.classes
        totals_s = {track.animal: np.zeros(len(classes)) for track in study.tracks}
        for track in labelled_tracks:
            totals_s[track.animal] += track.timeline(selected_ethogram).sum_class_durations_s(
                len(classes), statistics_by_track[track].segments_s_by_epoch
            )
    recorded_s = dict.fromkeys(totals_s, 0.0)
    for track, statistics in statistics_by_track.items():
        recorded_s[track.animal] = round(recorded_s[track.animal] + statistics.recorded_s, 3)
    if not any(finding.kind == "labels" and finding.level == "error" for finding in findings):
        findings += _check_label_coverage(study, statistics_by_track.keys())
        findings += _check_classes(selected_ethogram, labels, totals_s)
    findings += _check_videos(replace(study, tracks=list(statistics_by_track)))
    findings += _check_duplicates(statistics_by_track)
    findings += _check_wear_periods(statistics_by_track)
    labelled_s = {
        animal: dict(zip(classes, class_totals_s.round(3).tolist(), strict=True))
        for animal, class_totals_s in totals_s.items()
    }
    unique_findings = sorted(dict.fromkeys(findings), key=lambda finding: finding.level)
    return CheckResult(selected_ethogram, recorded_s, labelled_s, unique_findings)


@contextmanager
def _record_label_warnings(findings: list[Finding]) -> Iterator[None]:
    """Append the diagnostics that the block emits to `findings`, instead of logging them."""
    with collect_diagnostics() as diagnostics:
        yield
    findings.extend(Finding("warning", "labels", str(diagnostic)) for diagnostic in diagnostics)


def _check_videos(study: Study) -> list[Finding]:
    """Report videos that cannot be used, and answers that were given under another video clock."""
    try:
        with collect_diagnostics() as diagnostics:
            find_videos(study)
    except EthotagError as error:
        return [Finding("warning", "video", str(error))]
    findings = [Finding("warning", "video", str(diagnostic)) for diagnostic in diagnostics]
    if shifted := find_shifted_answers(study):
        findings.append(Finding("error", "video", f"{format_shifted_answers(shifted)} {REALIGN_REMEDY}"))
    return findings


def _check_signal(track: Track, statistics: SignalStatistics) -> Iterator[Finding]:
    """Report damage to the log, an implausible gravity magnitude, and clipping."""
    path = track.recording.path
    for problem in track.recording.problems:
        yield Finding("warning", "damage", f"{path}: {problem}")
    median_g = statistics.magnitudes.get_quantile_g(0.5)
    lower_quartile_g = statistics.magnitudes.get_quantile_g(0.25) or 0
    # In flapping flight nearly every sample exceeds 1 g, but the mean over seconds does not.
    is_too_large = lower_quartile_g > _MAX_LOWER_QUARTILE_G and not (
        lower_quartile_g < _MAX_FLIGHT_G
        and _MIN_MEDIAN_G <= np.median(statistics.gravity_magnitudes_g) <= _MAX_LOWER_QUARTILE_G
    )
    if median_g is not None and (median_g < _MIN_MEDIAN_G or is_too_large):
        message = f"{path}: acceleration is typically {median_g:g} g, not 1 g. Check units and columns."
        yield Finding("error", "gravity", message)
    levels = statistics.find_clipping_levels()
    sample_count = max(statistics.sample_count, 1)
    clipped_fraction = max((level.sample_count for level in levels.values()), default=0) / sample_count
    saturated_fraction = min(statistics.saturated_count / sample_count, 1)
    if clipped_fraction >= _MIN_CLIPPED_FRACTION:
        channels = format_list(
            f"{channel} at {level.magnitude:.3g} {'g' if channel in ACCELERATION else 'deg/s'}"
            for channel, level in levels.items()
        )
        message = f"{clipped_fraction:.1%} of samples are clipped ({channels}). Record with a wider range."
        yield Finding("warning", "clipping", f"{path}: {message}")
    elif saturated_fraction >= _MIN_CLIPPED_FRACTION:
        message = f"{path}: {saturated_fraction:.1%} of samples exceed 16 g, where models clip."
        yield Finding("warning", "clipping", message)


def _check_label_coverage(study: Study, tracks: Collection[Track]) -> Iterator[Finding]:
    """Report, for each placement, labels at times when none of the animal's logs has samples."""
    labelled_s: dict[tuple[Observation, str, str | None], float] = {}
    covered_s: defaultdict[tuple[Observation, str, str | None], float] = defaultdict(float)
    for track in tracks:
        for alignment in study.scoring.alignments.get(track.wearer, ()):
            key = alignment.observation, track.animal, track.placement
            intervals_s = merge_intervals(alignment.get_event_intervals_s())
            labelled_s[key] = float(np.diff(intervals_s).sum())
            covered_s[key] += float(
                np.diff(compute_cumulative_overlap_s(track.recorded_intervals_s, intervals_s)).sum()
            )
    for key, total_s in labelled_s.items():
        observation, animal, placement = key
        outside_s = total_s - covered_s[key]
        if (covered_s[key] or not total_s) and outside_s < _MIN_OUTSIDE_S:
            continue
        amount = f"{format_duration(outside_s)} of the" if covered_s[key] else "all"
        sensor_name = " ".join(filter(None, (animal, placement)))
        message = (
            f"{observation}: {amount} {format_duration(total_s)} of labels for {sensor_name} lie outside any"
            " recording. Check the clock and the wear period, or run `ethotag sync`."
        )
        yield Finding("warning" if covered_s[key] else "error", "outside", message)
    aligned_pairs = {(observation, animal) for observation, animal, _ in labelled_s}
    readable_animals = {track.animal for track in tracks}
    for table in study.scoring.tables:
        for observation in table.observations:
            unaligned_animals = [
                animal
                for animal, events in observation.events.items()
                if events and animal in readable_animals and (observation, animal) not in aligned_pairs
            ]
            if unaligned_animals:
                message = f"{observation}: the key log matches no log of {format_list(unaligned_animals)}."
                yield Finding("warning", "outside", message)


def _check_classes(ethogram: Ethogram, labels: set[str], totals_s: Mapping[str, Floats]) -> Iterator[Finding]:
    """Report unmapped and unused labels, unlabelled animals, and classes that are rare or in one animal."""
    unmapped_labels = sorted(label for label in labels if ethogram.get_class_index(label) == NO_CLASS)
    if unmapped_labels:
        yield Finding(
            "warning", "ethogram", f"Ethogram {ethogram.name} leaves out {format_list(unmapped_labels)}."
        )
    casefolded_labels = set(map(casefold_name, labels))
    for label in chain.from_iterable(ethogram.labels.values()):
        if casefold_name(label) not in casefolded_labels:
            message = f"Ethogram {ethogram.name} has the label {label!r}, which no recording has."
            suggestion = suggest_name(label, unmapped_labels)
            yield Finding("warning", "ethogram", f"{message} {suggestion}." if suggestion else message)
    unlabelled_animals = [animal for animal, class_totals_s in totals_s.items() if not class_totals_s.any()]
    if unlabelled_animals:
        yield Finding(
            "warning", "unlabelled", f"There is no labelled time for {format_list(unlabelled_animals)}."
        )
    yield from _check_rare_classes(ethogram, totals_s)
    if len(totals_s) - len(unlabelled_animals) < 2:
        return
    animal_counts = np.count_nonzero(list(totals_s.values()), axis=0)
    lone_classes = [name for name, count in zip(ethogram.classes, animal_counts, strict=True) if count == 1]
    if lone_classes:
        message = (
            f"Only one animal shows {format_list(lone_classes)}, so that cannot be validated on another."
        )
        yield Finding("warning", "ethogram", message)


def _check_rare_classes(ethogram: Ethogram, totals_s: Mapping[str, Floats]) -> Iterator[Finding]:
    class_totals_s = sum(totals_s.values(), np.zeros(len(ethogram.classes))).tolist()
    limit_s = min(_RARE_CLASS_S, _RARE_CLASS_FRACTION * sum(class_totals_s))
    names = [
        name for name, total_s in zip(ethogram.classes, class_totals_s, strict=True) if 0 < total_s < limit_s
    ]
    if names:
        message = (
            f"Under {format_duration(_RARE_CLASS_S)} is labelled {format_list(names)}, which is too little to"
            " train on and lowers macro-F1. Label more, or define an ethogram that merges or omits them."
        )
        yield Finding("warning", "ethogram", message)


def _check_duplicates(statistics_by_track: _StatisticsByTrack) -> Iterator[Finding]:
    """Report the pairs of tracks that share fingerprints."""
    tracks = list(statistics_by_track)
    if len(tracks) < 2:
        return
    fingerprints = [statistics.fingerprints for statistics in statistics_by_track.values()]
    hashes = np.concatenate(fingerprints)
    track_indices = np.repeat(np.arange(len(tracks), dtype=np.int32), list(map(len, fingerprints)))
    order = np.argsort(hashes, kind="stable")
    hashes, track_indices = hashes[order], track_indices[order]
    match_rows = np.flatnonzero(hashes[1:] == hashes[:-1])
    pairs = zip(track_indices[match_rows].tolist(), track_indices[match_rows + 1].tolist(), strict=True)
    for (first_index, second_index), shared_count in sorted(Counter(pairs).items()):
        if shared_count >= _MIN_SHARED_FINGERPRINTS:
            yield _make_duplicate_finding(tracks[first_index], tracks[second_index])


def _make_duplicate_finding(first: Track, second: Track) -> Finding:
    if first.animal == second.animal:
        message = f"{first.recording.path} and {second.recording.path} share samples, which count twice."
        return Finding("warning", "duplicate", message)
    message = (
        f"{first.recording.path} ({first.animal}) and {second.recording.path} ({second.animal}) hold the"
        " same signal, so scores by animal would be too high. Remove one, or correct its animal."
    )
    return Finding("error", "duplicate", message)


def _check_wear_periods(statistics_by_track: _StatisticsByTrack) -> Iterator[Finding]:
    """Report each sensor whose wear periods contain no sample in any of its files."""
    sample_counts: Counter[tuple[str, str | None]] = Counter()
    for track, statistics in statistics_by_track.items():
        sample_counts[track.animal, track.placement] += statistics.sample_count
    for sensor, sample_count in sample_counts.items():
        if not sample_count:
            sensor_name = " ".join(filter(None, sensor))
            yield Finding(
                "error", "wear", f"No samples lie in the wear period of {sensor_name}. Check start and end."
            )
