"""Plots signals with their labels and predictions."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from os import PathLike
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.signals.samples import ACCELERATION, GYRO, Floats
from ethotag.host.jobs.diagnostics import emit_warning
from ethotag.host.jobs.progress import start_task
from ethotag.host.output.palette import assign_class_colours
from ethotag.host.parsing.names import format_list
from ethotag.host.plots import style
from ethotag.host.plots.envelope import TIME_COLUMN, Envelope, compute_envelope
from ethotag.host.plots.predictions import read_predictions
from ethotag.host.study.config.value_types import TimeValue
from ethotag.host.study.cropped_recording import crop_chunk
from ethotag.host.study.labels import Ethogram
from ethotag.host.study.study import Study, Track
from ethotag.host.timebase.intervals import merge_intervals
from ethotag.host.timebase.time_zones import get_utc_offsets_s
from ethotag.host.timebase.timestamps import format_duration

MAX_PANEL_COUNT = 8
_STRIP_HEIGHT_IN, _SIGNAL_HEIGHT_IN, _PANEL_MARGIN_IN = 0.28, 1.5, 0.55
_CHANNELS_BY_SENSOR_TITLE = {"acceleration (g)": ACCELERATION, "rotation (deg/s)": GYRO}

_IntervalsByLabel = Mapping[str, Floats]


@dataclass(frozen=True)
class _Panel:
    """One track's signal envelope, below its label strips by title."""

    track: Track
    envelope: Envelope
    strips: Mapping[str, _IntervalsByLabel] = field(default_factory=dict)

    @property
    def channels_by_sensor(self) -> dict[str, Sequence[str]]:
        channels = set(self.track.recording.signal.channels)
        return {title: names for title, names in _CHANNELS_BY_SENSOR_TITLE.items() if channels & set(names)}

    @property
    def row_heights_in(self) -> list[float]:
        return [_STRIP_HEIGHT_IN] * len(self.strips) + [_SIGNAL_HEIGHT_IN] * len(self.channels_by_sensor)

    def is_any_visible(self, intervals_s: Floats) -> bool:
        first_s, last_s = self.envelope.time_range_s
        starts_s, ends_s = intervals_s.T
        return bool(np.any((starts_s <= last_s) & (ends_s > first_s)))

    def append_strip(self, title: str, intervals_by_label: _IntervalsByLabel) -> _Panel:
        """Return a copy with one more strip."""
        return replace(self, strips={**self.strips, title: intervals_by_label})


def plot_study(
    study: Study,
    output: str | PathLike[str],
    *,
    predictions: str | PathLike[str] | None = None,
    ethogram: str | None = None,
    since: object = None,
    until: object = None,
) -> list[Track]:
    """Plot each track's signal with its labels and predictions, in up to eight panels.

    Args:
        study: The study to draw.
        output: A .png, .svg or .pdf path.
        predictions: A file that `write_predictions` wrote.
        ethogram: The name of the study's ethogram by which labels are grouped.
        since: The first time to draw, as a date-time, text or seconds. As in a report, it is local if the
            study has a `time_zone`, and otherwise the logger's.
        until: The last time to draw.

    Returns:
        The tracks that were drawn.

    Raises:
        EthotagError: If the time range has no samples, the predictions cannot be matched to the tracks, or
            `output` has another extension or must not be replaced.
    """
    style.check_plot_output(Path(output), study.files, "plot")
    panels = list(_iter_panels(study, since, until))
    if not panels:
        remedy = "`ethotag info` shows when a log starts and ends"
        raise EthotagError("there are no samples in that time range", remedy, code=ErrorCode.NO_DATA)
    panels, class_names = _add_label_strips(study, panels, ethogram)
    input_files = list(study.files)
    if predictions is not None:
        panels = _add_prediction_strips(study, panels, Path(predictions))
        input_files.append(Path(predictions))
    drawn_labels = {label for panel in panels for strip in panel.strips.values() for label in strip}
    colours = assign_class_colours([*class_names, *sorted(drawn_labels)])
    heights_in = [sum(panel.row_heights_in) + _PANEL_MARGIN_IN for panel in panels]
    with style.open_figure(Path(output), sum(heights_in) + 0.4, input_files, "plot") as figure:
        subfigures = figure.subfigures(len(panels), squeeze=False, height_ratios=heights_in)
        for subfigure, panel in zip(subfigures.flat, panels, strict=True):
            _draw_panel(subfigure, panel, colours)
        style.add_legend(
            figure, {label: colour for label, colour in colours.items() if label in drawn_labels}
        )
    return [panel.track for panel in panels]


def _iter_panels(study: Study, since: object, until: object) -> Iterator[_Panel]:
    """Yield a panel for each track that has samples in the time range, up to `MAX_PANEL_COUNT`."""
    panel_count, track_count = 0, len(study.tracks)
    with start_task("Reading", min(track_count, MAX_PANEL_COUNT)) as advance:
        for index, track in enumerate(study.tracks):
            if panel_count == MAX_PANEL_COUNT:
                emit_warning(
                    "too_many_panels",
                    f"The last {track_count - index} of {track_count} recordings are not drawn. "
                    "Choose with `animal`, `since` and `until`.",
                )
                return
            start_s = -math.inf if since is None else _parse_logger_time_s(track, since, "`since`")
            end_s = math.inf if until is None else _parse_logger_time_s(track, until, "`until`")
            cropped_chunks = (crop_chunk(chunk, start_s, end_s) for chunk in track.chunks())
            envelope = compute_envelope(filter(None, cropped_chunks), track.recording.signal)
            if envelope:
                panel_count += 1
                advance(1)
                yield _Panel(track, envelope)


def _parse_logger_time_s(track: Track, value: object, parameter_name: str) -> float:
    return track.wearer.log.to_logger_s(TimeValue(value), parameter_name)


def _add_label_strips(
    study: Study, panels: Sequence[_Panel], ethogram_name: str | None
) -> tuple[list[_Panel], tuple[str, ...]]:
    """Return `panels` with a strip for those that have labels, and the ethogram's class names."""
    ethogram = study.ethogram(ethogram_name) if ethogram_name or study.ethograms else None
    labels_by_track = {panel.track: _read_label_names(panel.track) for panel in panels}
    ethogram = ethogram or Ethogram.from_labels(set(chain.from_iterable(labels_by_track.values())))
    labelled_panels = [
        panel.append_strip("labels", _get_visible_labels(panel, ethogram))
        if labels_by_track[panel.track]
        else panel
        for panel in panels
    ]
    return labelled_panels, ethogram.classes


def _read_label_names(track: Track) -> set[str]:
    try:
        return {bout.label for bout in track.bouts}
    except EthotagError as error:
        # Only a warning, because users plot the signal to find the sync marks that the labels still lack.
        emit_warning("labels_not_drawn", f"Labels are not drawn. {error}")
        return set()


def _get_visible_labels(panel: _Panel, ethogram: Ethogram) -> _IntervalsByLabel:
    epochs = panel.track.timeline(ethogram).runs.values()
    intervals_by_label = {
        name: merge_intervals(
            [interval_s for epoch in epochs for interval_s in epoch.get_intervals_s(class_index)]
        )
        for class_index, name in enumerate(ethogram.classes)
    }
    return {
        name: intervals_s
        for name, intervals_s in intervals_by_label.items()
        if panel.is_any_visible(intervals_s)
    }


def _add_prediction_strips(study: Study, panels: Sequence[_Panel], path: Path) -> list[_Panel]:
    """Return `panels`, each with a strip of its animal's predictions in `path`."""
    undated_log_counts = Counter(track.animal for track in study.tracks if not track.recording.dated)
    ambiguous_animals = [panel.track.animal for panel in panels if undated_log_counts[panel.track.animal] > 1]
    if ambiguous_animals:
        raise EthotagError(
            f"{format_list(ambiguous_animals)} has several undated logs, so its predictions are ambiguous",
            "Predict and plot one log at a time",
            path,
            code=ErrorCode.AMBIGUOUS_INPUT,
        )
    animals = {panel.track.animal for panel in panels}
    zones = {panel.track.wearer.log.zones.logger for panel in panels}
    strips_by_zone = {zone: read_predictions(path, animals, zone) for zone in zones}
    panels_with_strips = []
    for panel in panels:
        strip = strips_by_zone[panel.track.wearer.log.zones.logger].get(panel.track.animal, {})
        panels_with_strips.append(panel.append_strip("predicted", strip))
        if not any(map(panel.is_any_visible, strip.values())):
            emit_warning(
                "no_visible_predictions",
                f"There is no prediction for {panel.track.animal} in the time drawn. "
                "A spreadsheet may have truncated the times.",
                path,
            )
    return panels_with_strips


def _draw_panel(subfigure: SubFigure, panel: _Panel, colours: Mapping[str, str]) -> None:
    track, dated = panel.track, panel.track.recording.dated
    start_s, last_sample_s = panel.envelope.time_range_s
    end_s = last_sample_s + 1 / track.recording.signal.rate_hz
    zone = track.wearer.log.local_zone if dated else None
    logger_zone = track.wearer.log.zones.logger
    shift_s = -get_utc_offsets_s(logger_zone, np.array([start_s])).item() if zone and logger_zone else 0
    time_range_s = start_s + shift_s, end_s + shift_s
    heights_in, strip_count = panel.row_heights_in, len(panel.strips)
    rows = subfigure.subplots(len(heights_in), sharex=True, squeeze=False, height_ratios=heights_in).ravel()
    for axes, (title, strip) in zip(rows[:strip_count], panel.strips.items(), strict=True):
        ordered_strip = {label: strip[label] + shift_s for label in colours if label in strip}
        style.draw_label_strip(axes, ordered_strip, colours, time_range_s, dated)
        axes.set_ylabel(title, rotation=0, ha="right", va="center")
    for axes, (title, channels) in zip(rows[strip_count:], panel.channels_by_sensor.items(), strict=True):
        _draw_sensor(axes, panel, channels, shift_s)
        axes.set_ylabel(title)
    style.set_time_axis(rows[-1], time_range_s, dated, zone)
    rows[0].set_title(", ".join(filter(None, (track.animal, track.placement)))[:60], fontweight="bold")
    subtitle = f"{track.recording.path.name[-60:]}, {format_duration(end_s - start_s)}"
    subtitle += f", in {zone} time" if zone else ""
    rows[0].set_title(subtitle, loc="right", color=style.MUTED_COLOUR, fontsize=9)


def _draw_sensor(axes: Axes, panel: _Panel, channels: Sequence[str], shift_s: float) -> None:
    """Draw each channel's mean as a line, over its range as a band. `shift_s` is added to the times."""
    recording = panel.track.recording
    minima, means, maxima = panel.envelope.compute_curves(recording.signal.rate_hz)
    x = style.to_axis_positions(means[:, TIME_COLUMN] + shift_s, recording.dated)
    for name, colour in zip(channels, style.AXIS_COLOURS, strict=True):
        if name in recording.signal.channels:
            column = recording.signal.channels.index(name)
            axes.fill_between(x, minima[:, column], maxima[:, column], color=colour, alpha=0.22, linewidth=0)
            axes.plot(x, means[:, column], color=colour, linewidth=0.6, label=name)
    axes.grid(axis="y", color="#e5e7eb", linewidth=0.6)
    axes.set_axisbelow(True)
    axes.legend(
        loc="center left", bbox_to_anchor=(1, 0.5), handlelength=0, labelcolor="linecolor", borderpad=0
    )
