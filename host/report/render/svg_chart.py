"""Small SVG charts. They have editable text and no style sheet, so a file looks the same as the page."""

import math
import re
from collections.abc import Mapping, Sequence
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np
from numpy.typing import ArrayLike

from ethotag.edge.signals.samples import Floats

INK_COLOUR, MUTED_COLOUR, FAINT_COLOUR = "#2b3440", "#5d6773", "#c3cad2"
_GRID_COLOUR = "#e6e9ed"
_FONT = {"font-family": "Helvetica, Arial, sans-serif", "font-size": "11"}
_WIDTH_PX, _TOP_PX, _RIGHT_PX, _BOTTOM_PX = 360, 28, 22, 40
_FILE_COLUMN_COUNT = 2
_MM_PER_PX = 0.25  # Two columns are 180 mm, the usual text width of a journal.
_LEGEND_ROW_PX, _CHARACTER_WIDTH_PX = 18, 6.5
_MAX_TITLE_CHARACTERS = 48
_INVALID_XML_CHARACTERS = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")

Ticks = Mapping[float, str]


def compute_ticks(max_value: float) -> dict[float, str]:
    """Return up to six round ticks, from 0 to at least `max_value`."""
    max_value = max_value if max_value > 0 else 1
    magnitude = 10.0 ** math.floor(math.log10(max_value / 5))
    step = next(factor * magnitude for factor in (1, 2, 5, 10) if 5 * factor * magnitude >= max_value)
    return {index * step: f"{index * step:,.6g}" for index in range(math.ceil(max_value / step) + 1)}


def shorten_text(text: str, max_characters: int) -> str:
    return text if len(text) <= max_characters else f"{text[: max_characters - 1]}\N{HORIZONTAL ELLIPSIS}"


def _add_element(parent: Element, tag: str, text: str = "", **attributes: str | float) -> Element:
    formatted = {
        name.replace("_", "-"): value if isinstance(value, str) else f"{round(value, 2):g}"
        for name, value in attributes.items()
    }
    element = SubElement(parent, tag, formatted)
    element.text = _INVALID_XML_CHARACTERS.sub("\ufffd", text)
    return element


class Chart:
    """One panel with linear axes. Marks are given in data coordinates."""

    def __init__(
        self,
        title: str,
        x_range: tuple[float, float],
        y_range: tuple[float, float],
        *,
        left_px: int = 54,
        plot_height_px: int = 160,
    ) -> None:
        self.height_px = _TOP_PX + plot_height_px + _BOTTOM_PX
        self._x_range, self._y_range = x_range, y_range
        self._left_px, self._right_px, self._bottom_px = (
            left_px,
            _WIDTH_PX - _RIGHT_PX,
            _TOP_PX + plot_height_px,
        )
        self.root = Element("svg", {"viewBox": f"0 0 {_WIDTH_PX} {self.height_px}", "role": "img", **_FONT})
        _add_element(self.root, "title", title)
        short_title = shorten_text(title, _MAX_TITLE_CHARACTERS)
        _add_element(
            self.root, "text", short_title, x=2, y=14, font_size=12, font_weight="bold", fill=INK_COLOUR
        )

    def _to_pixels(self, x: ArrayLike, y: ArrayLike) -> tuple[Floats, Floats]:
        """Convert data coordinates, and clip them to the axes."""
        x_px = np.interp(np.asarray(x, float), self._x_range, (self._left_px, self._right_px))
        y_px = np.interp(np.asarray(y, float), self._y_range, (self._bottom_px, _TOP_PX))
        return np.broadcast_arrays(x_px, y_px)

    def _add_label(self, text: str, x_px: float, y_px: float, anchor: str = "middle", **more: str) -> None:
        _add_element(self.root, "text", text, x=x_px, y=y_px, text_anchor=anchor, fill=MUTED_COLOUR, **more)

    def draw_axes(self, x_ticks: Ticks, y_ticks: Ticks, x_label: str = "", y_label: str = "") -> None:
        """Draw the ticks and horizontal grid lines. Call it before adding marks."""
        for y, text in y_ticks.items():
            self.draw_line(self._x_range, y, _GRID_COLOUR, 1)
            self._add_label(text, self._left_px - 6, self._to_pixels(0, y)[1].item() + 4, "end")
        self.draw_line(self._x_range, self._y_range[0], MUTED_COLOUR, 0.8)
        for x, text in x_ticks.items():
            x_px = self._to_pixels(x, 0)[0].item()
            _add_element(self.root, "path", d=f"M{x_px:.1f} {self._bottom_px}v4", stroke=MUTED_COLOUR)
            self._add_label(text, x_px, self._bottom_px + 16)
        self._add_label(x_label, (self._left_px + self._right_px) / 2, self._bottom_px + 32)
        self._add_label(y_label, -(_TOP_PX + self._bottom_px) / 2, 11, transform="rotate(-90)")

    def draw_line(
        self, x: ArrayLike, y: ArrayLike, colour: str, width_px: float, dashes: str = "none"
    ) -> None:
        """Draw a line that breaks at each NaN. An isolated point becomes a dot."""
        commands, is_drawing = [], False
        for x_px, y_px in zip(*(pixels.tolist() for pixels in self._to_pixels(x, y)), strict=True):
            if not math.isnan(y_px):
                commands.append(f"L{x_px:.1f} {y_px:.1f}" if is_drawing else f"M{x_px:.1f} {y_px:.1f}h0")
            is_drawing = not math.isnan(y_px)
        self._add_path("".join(commands), colour, width_px, stroke_dasharray=dashes)

    def draw_points(
        self, x: ArrayLike, y: ArrayLike, colour: str, radius_px: float, opacity: float = 1
    ) -> None:
        points = zip(*(pixels.ravel().tolist() for pixels in self._to_pixels(x, y)), strict=True)
        commands = "".join(f"M{x_px:.1f} {y_px:.1f}h0" for x_px, y_px in points if not math.isnan(y_px))
        self._add_path(commands, colour, 2 * radius_px, opacity=opacity)

    def _add_path(self, commands: str, colour: str, width_px: float, **more: str | float) -> None:
        style = {"fill": "none", "stroke_linecap": "round", "stroke_linejoin": "round"}
        _add_element(self.root, "path", "", d=commands, stroke=colour, stroke_width=width_px, **style, **more)

    def draw_bars(self, x: Floats, width: float, bottoms: Floats, tops: Floats, colour: str) -> None:
        """Draw a bar centred on each of `x`, unless it is empty or NaN."""
        is_drawn = tops > bottoms
        corners = (*self._to_pixels(x - width / 2, bottoms), *self._to_pixels(x + width / 2, tops))
        commands = "".join(
            f"M{left:.1f} {bottom:.1f}V{top:.1f}H{right:.1f}V{bottom:.1f}z"
            for left, bottom, right, top in np.column_stack(corners)[is_drawn].tolist()
        )
        _add_element(self.root, "path", d=commands, fill=colour)

    def to_markup(self) -> str:
        return tostring(self.root, "unicode")


def compose_svg_file(charts: Sequence[Chart], legend: Sequence[tuple[str, str]]) -> bytes:
    """Return a standalone SVG file of `charts` in a grid, above a `legend` of names and colours."""
    width_px = _WIDTH_PX * min(len(charts), _FILE_COLUMN_COUNT)
    root, y_px = Element("svg", {"xmlns": "http://www.w3.org/2000/svg", **_FONT}), 0
    _add_element(root, "rect", width="100%", height="100%", fill="white")
    for first in range(0, len(charts), _FILE_COLUMN_COUNT):
        row = charts[first : first + _FILE_COLUMN_COUNT]
        for column, chart in enumerate(row):
            group = _add_element(root, "g", transform=f"translate({column * _WIDTH_PX} {y_px})")
            group.extend(list(chart.root))
        y_px += max(chart.height_px for chart in row)
    x_px = math.inf
    for name, colour in legend:
        text = shorten_text(name, _MAX_TITLE_CHARACTERS)
        entry_width_px = 28 + _CHARACTER_WIDTH_PX * len(text)
        if x_px + entry_width_px > width_px:
            x_px, y_px = 2, y_px + _LEGEND_ROW_PX
        _add_element(root, "rect", x=x_px, y=y_px - 14, width=10, height=10, fill=colour)
        _add_element(root, "text", text, x=x_px + 14, y=y_px - 5, fill=INK_COLOUR)
        x_px += entry_width_px
    root.attrib |= {
        "viewBox": f"0 0 {width_px} {y_px}",
        "width": f"{width_px * _MM_PER_PX:g}mm",
        "height": f"{y_px * _MM_PER_PX:g}mm",
    }
    return tostring(root, "unicode").encode()
