"""The description and signal of one window, for display."""

import math
from typing import Any, TypedDict

import numpy as np

from ethotag.edge.signals.samples import get_kernel_counts_per_unit
from ethotag.host.study.config.glob_patterns import format_relative_path
from ethotag.host.study.study import Track
from ethotag.host.study.videos import Video
from ethotag.host.timebase.timestamps import format_time
from ethotag.models.labelling.session import Labelling
from ethotag.models.labelling.windows import WindowTable

DEFAULT_RADIUS_WINDOWS, MAX_RADIUS_WINDOWS = 2, 300
_MAX_POINTS = 2000


class WindowDescription(TypedDict):
    animal: str
    placement: str | None
    log: str
    time: str | float
    suggestion: str | None


def describe_window(labelling: Labelling, row: int) -> WindowDescription:
    table = labelling.table
    track = table.tracks[table.track[row]]
    return {
        "animal": track.animal,
        "placement": track.placement,
        "log": format_relative_path(track.wearer.path, labelling.study.path),
        "time": format_time(table.start_s[row], track.recording.dated),
        "suggestion": labelling.suggestion(row),
    }


def make_placeholder_video(track: Track) -> Video:
    """Return a placeholder video that starts with the log, for a study without videos."""
    return Video(track.wearer.path, math.inf, track.wearer.log.first_s)


def get_video_span_s(table: WindowTable, row: int, video: Video) -> list[float]:
    start_s, end_s = video.to_video_time_s(np.array([table.start_s[row], table.end_s[row]])).round(3).tolist()
    return [start_s, end_s]


def get_context_signal(labelling: Labelling, row: int, radius: int) -> dict[str, Any]:
    """Return the windows within `radius` of `row`, in g and deg/s.

    ``start`` and ``end`` are in window lengths from the start of `row`.
    """
    table, bin_count = labelling.table, max(_MAX_POINTS // (2 * radius + 1) // 2, 1)
    spec, length_s = table.spec, table.end_s[row] - table.start_s[row]
    counts_per_unit = np.array([get_kernel_counts_per_unit(name) for name in spec.channels])
    segments = []
    for neighbour in table.find_neighbours(np.array([row]), radius):
        samples = np.asarray(table.samples[neighbour])
        if len(samples) > 2 * bin_count:
            # Min-max decimation preserves the peaks.
            starts = np.linspace(0, len(samples), bin_count, endpoint=False).astype(int)
            extremes = [operation.reduceat(samples, starts) for operation in (np.minimum, np.maximum)]
            samples = np.stack(extremes, axis=1).reshape(-1, len(spec.channels))
        start, end = (
            float((edge_s[neighbour] - table.start_s[row]) / length_s)
            for edge_s in (table.start_s, table.end_s)
        )
        segments.append(
            {
                "row": int(neighbour),
                "is_open": labelling.is_open(neighbour),
                "start": start,
                "end": end,
                "values": (samples / counts_per_unit).T.round(3).tolist(),
            }
        )
    return {
        "channels": spec.channels,
        "window_s": spec.window_s,
        "radius": radius,
        "segments": segments,
    }
