"""The day-by-hour heat map. A palette PNG keeps a page with hundreds of animals small."""

import base64
import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageColor

from ethotag.edge.signals.samples import Floats
from ethotag.host.output.palette import UNKNOWN_COLOUR
from ethotag.host.report.analysis.animal_summary import AnimalSummary
from ethotag.host.report.calendar import HOURS_PER_DAY
from ethotag.host.timebase.label_intervals import DETACHED, MISSING, UNCLASSIFIED, UNKNOWN

STATE_STYLES = {
    UNKNOWN: ("unknown", UNKNOWN_COLOUR),
    UNCLASSIFIED: ("unclassified", "#c9cfd6"),
    DETACHED: ("fallen off", "#2b3440"),
    MISSING: ("missing", "#e3e7eb"),
}
"""The name and colour of each label code that is not a class."""
_MAX_BLOCK_DAYS = 28
_BACKGROUND_COLOUR = "#ffffff"
_HATCH_COLOUR = "#d3d8de"
_HATCH_SPACING_PX = 6
_CELL_WIDTH_PX = 36
_CELL_HEIGHT_PX = 28
_MARGIN_PX = 2


class HeatmapBlock(NamedTuple):
    url: str
    dates: Sequence[str]


def stack_layers(animal: AnimalSummary) -> Floats:
    """Return ``[days, 24, layers]`` durations: the classes, followed by the states of `STATE_STYLES`."""
    recorded_s = [
        animal.hourly_class_s,
        animal.hourly_unknown_s,
        animal.hourly_unclassified_s,
        animal.hourly_fallen_off_s,
    ]
    return np.dstack([np.dstack(recorded_s)[animal.dated_rows], animal.hourly_missing_s])


def render_heatmap(layers_s: Floats, dates: Sequence[str], colours: Sequence[str]) -> list[HeatmapBlock]:
    """Render `stack_layers` in blocks that each fit on a printed page. `colours` has one for each layer."""
    blocks = (slice(first, first + _MAX_BLOCK_DAYS) for first in range(0, len(dates), _MAX_BLOCK_DAYS))
    return [HeatmapBlock(_render_png(layers_s[rows], colours), dates[rows]) for rows in blocks]


def _render_png(layers_s: Floats, layer_colours: Sequence[str]) -> str:
    """Return a data URL of a stacked bar for each hour, with missing time hatched."""
    day_count, _, layer_count = layers_s.shape
    colours = [*layer_colours, _BACKGROUND_COLOUR, _HATCH_COLOUR]
    missing_index, background_index, hatch_index = range(layer_count - 1, len(colours))

    layer_tops = layers_s.cumsum(axis=2) / np.maximum(layers_s.sum(axis=2, keepdims=True), 1e-9)
    bar_height_px = _CELL_HEIGHT_PX - _MARGIN_PX
    pixel_levels = 1 - (np.arange(bar_height_px) + 0.5) / bar_height_px
    # A pixel's palette index is the number of layers that end below it: [days, pixel rows, hours].
    bars = (layer_tops[:, None, :, :missing_index] < pixel_levels[:, None, None]).sum(axis=3, dtype=np.uint8)
    cells = np.full((day_count, _CELL_HEIGHT_PX, HOURS_PER_DAY, _CELL_WIDTH_PX), background_index, np.uint8)
    cells[:, :-_MARGIN_PX, :, :-_MARGIN_PX] = bars[..., None]
    pixels = cells.reshape(-1, HOURS_PER_DAY * _CELL_WIDTH_PX)
    rows, columns = np.indices(pixels.shape, sparse=True)
    is_on_diagonal = rows % _HATCH_SPACING_PX == -columns % _HATCH_SPACING_PX
    pixels[(pixels == missing_index) & is_on_diagonal] = hatch_index

    image, file = Image.fromarray(pixels), io.BytesIO()
    image.putpalette([channel for colour in colours for channel in ImageColor.getrgb(colour)])
    image.save(file, "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
