"""Shared plot components: the figure style, the legend, the time axis and the label strip."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import tzinfo
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.edge.signals.samples import Floats
from ethotag.edge.system.arithmetic import ceil_div
from ethotag.host.output.palette import CLASS_COLOURS
from ethotag.host.output.paths import ResultKind, check_replaceable, write_result
from ethotag.host.timebase.intervals import compute_cumulative_overlap_s, merge_intervals
from ethotag.host.timebase.timestamps import DAY_S

WIDTH_IN = 12
_TEXT_COLOUR, MUTED_COLOUR = "#2b3440", "#8a94a0"
AXIS_COLOURS = ("#d1495b", "#2a9d8f", "#30638e")
_FORMATS = ("png", "svg", "pdf")
_UNLABELLED_COLOUR = "#f3f4f6"
_MAX_BOUT_COUNT, _MAX_LEGEND_COLUMN_COUNT = 400, 8
# The width and height of a label strip, when it shows bouts and when it shows stacked fractions.
_BOUT_STRIP_PX, _FRACTION_STRIP_PX = (2800, 1), (168, 40)
# For ticks that are years, months, days, hours, minutes and seconds apart.
_TICK_FORMATS = ["%Y", "%b", "%d %b", "%H:%M", "%H:%M", "%H:%M:%S.%f"]
_ZERO_TICK_FORMATS = ["%Y", "%Y", "%d %b", "%d %b", *_TICK_FORMATS[4:]]
_OFFSET_FORMATS = ["", "%Y", "%Y", *["%d %b %Y"] * 3]


@contextmanager
def open_figure(path: Path, height_in: float, inputs: Iterable[Path], kind: ResultKind) -> Iterator[Figure]:
    """Yield a figure, and save it atomically to `path` if the block succeeds."""
    rc_params: dict[Any, Any] = {
        "font.size": 9,
        "text.parse_math": False,  # Labels may contain dollar signs.
        "text.color": _TEXT_COLOUR,
        "axes.edgecolor": MUTED_COLOUR,
        "axes.labelcolor": _TEXT_COLOUR,
        "axes.linewidth": 0.6,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.titlelocation": "left",
        "axes.titlesize": 10,
        "axes.formatter.useoffset": False,
        "xtick.color": MUTED_COLOUR,
        "ytick.color": MUTED_COLOUR,
        "xtick.labelcolor": _TEXT_COLOUR,
        "ytick.labelcolor": _TEXT_COLOUR,
        "figure.constrained_layout.w_pad": 0.12,
        "figure.constrained_layout.h_pad": 0.05,
        "legend.frameon": False,
        "timezone": "UTC",
        "date.epoch": "1970-01-01T00:00:00",
    }
    with mpl.rc_context(rc_params), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = Figure((WIDTH_IN, height_in), dpi=130, layout="constrained")
        yield figure
        with write_result(path, inputs, kind) as file:
            figure.savefig(file, format=_get_image_format(path))


def check_plot_output(path: Path, inputs: Iterable[Path], kind: ResultKind) -> None:
    """Raise before long work if `path` has an unsupported extension or must not be replaced."""
    _get_image_format(path)
    check_replaceable(path, inputs, kind)


def _get_image_format(path: Path) -> str:
    image_format = path.suffix.lower().removeprefix(".")
    if image_format not in _FORMATS:
        cause = f"unsupported plot extension {path.suffix!r}"
        raise EthotagError(cause, "Use .png, .svg or .pdf", path, code=ErrorCode.INVALID_OUTPUT_PATH)
    return image_format


def add_legend(figure: Figure, colours: Mapping[str, str]) -> None:
    listed_names = list(colours)[: len(CLASS_COLOURS)]
    if listed_names:
        patches = [Patch(color=colours[name]) for name in listed_names]
        names = [f" {name[:24]}" for name in listed_names]  # matplotlib hides a name that starts with _
        row_count = ceil_div(len(names), _MAX_LEGEND_COLUMN_COUNT)
        column_count = ceil_div(len(names), row_count)  # Balances the lengths of the rows.
        figure.legend(patches, names, loc="outside lower center", ncols=column_count, handletextpad=0.3)


def to_axis_positions(times_s: Floats | Sequence[float], dated: bool) -> Floats:
    """Convert seconds to axis positions: matplotlib days if `dated`, otherwise seconds."""
    return np.asarray(times_s, np.float64) / (DAY_S if dated else 1)


def set_time_axis(axes: Axes, time_range_s: Sequence[float], dated: bool, zone: tzinfo | None = None) -> None:
    """Set the limits and ticks. With `zone`, `time_range_s` is in UTC and the ticks are local."""
    axes.set_xlim(*to_axis_positions(time_range_s, dated))
    if dated:
        locator = AutoDateLocator(zone, minticks=5, maxticks=12)  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_locator(locator)
        formatter = ConciseDateFormatter(locator, zone, _TICK_FORMATS, _OFFSET_FORMATS, _ZERO_TICK_FORMATS)  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_formatter(formatter)
    else:
        axes.xaxis.set_major_formatter("{x:.10g} s")


def draw_label_strip(
    axes: Axes,
    intervals_by_label: Mapping[str, Floats],
    colours: Mapping[str, str],
    time_range_s: Sequence[float],
    dated: bool,
) -> None:
    """Draw the bouts or, if they are too many to resolve, the stacked fraction of time in each class."""
    start_s, end_s = time_range_s
    merged_by_label_s = [merge_intervals(intervals_s) for intervals_s in intervals_by_label.values()]
    starts_s, ends_s = np.concatenate([np.empty((0, 2)), *merged_by_label_s]).T
    bout_count = np.count_nonzero((ends_s > start_s) & (starts_s < end_s))
    width_px, height_px = _BOUT_STRIP_PX if bout_count <= _MAX_BOUT_COUNT else _FRACTION_STRIP_PX
    edges_s = np.linspace(start_s, end_s, width_px + 1)
    durations_s = [np.diff(compute_cumulative_overlap_s(merged_s, edges_s)) for merged_s in merged_by_label_s]
    fractions = np.reshape(durations_s, (-1, width_px)) / np.diff(edges_s)
    stack_tops = np.cumsum(fractions / fractions.sum(axis=0).clip(1), axis=0)
    pixel_levels = (np.arange(height_px) + 0.5) / height_px
    # A pixel's palette index is the number of classes that end below it.
    indices = (stack_tops[:, None] <= pixel_levels[:, None]).sum(axis=0)
    palette = to_rgba_array([*(colours[name] for name in intervals_by_label), _UNLABELLED_COLOUR])
    left, right = to_axis_positions(time_range_s, dated)
    axes.imshow(
        palette[indices], extent=(left, right, 0, 1), origin="lower", aspect="auto", interpolation="nearest"
    )
    axes.set(yticks=[])
    axes.spines[:].set_visible(False)
    axes.tick_params(bottom=False, labelbottom=False)
