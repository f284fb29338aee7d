"""The class colours of plots and reports."""

from collections.abc import Iterable
from colorsys import hls_to_rgb
from itertools import count
from zlib import crc32

from ethotag.edge.model_format.postprocessing import UNKNOWN_LABEL

CLASS_COLOURS = (
    *("#59a14f", "#edc948", "#4e79a7", "#f28e2b", "#b07aa1", "#76b7b2", "#e15759", "#9c755f", "#ff9da7"),
    *("#5b3f8c", "#a0cbe8", "#8cd17d", "#b6992d", "#d4a6c8", "#1f4e5f", "#ffbe7d", "#7b2d43", "#c23b8e"),
)
# Grey is reserved for time that is not behaviour.
UNKNOWN_COLOUR = "#8b949e"
# Common behaviours get the first colours, in this order, by the start of their name.
_PREFIXES_BY_COLOUR_INDEX = (
    ("eat", "graz", "forag", "feed"),
    ("stand",),
    ("lying", "lie", "rest"),
    ("lick",),
    ("walk", "travel", "mov"),
    ("rumin", "groom"),
)
_GOLDEN_ANGLE_DEG = 137


def assign_class_colours(names: Iterable[str]) -> dict[str, str]:
    """Return a distinct ``#rrggbb`` colour for each of `names`, in their order.

    The name alone selects the colour, so that plots and reports agree. Only where two names select the same
    one does the later in alphabetical order move to the first free colour.
    """
    names = list(dict.fromkeys(names))
    keys = sorted({name.casefold() for name in names} - {UNKNOWN_LABEL})
    key_by_index: dict[int, str] = {}
    # Common behaviours come first, so that no other name takes their colour.
    keys.sort(key=lambda key: _get_preferred_index(key) >= len(_PREFIXES_BY_COLOUR_INDEX))
    displaced_keys = [key for key in keys if key_by_index.setdefault(_get_preferred_index(key), key) != key]
    candidates = count()
    key_by_index |= dict(
        zip((index for index in candidates if index not in key_by_index), displaced_keys, strict=False)
    )
    colour_by_key = {key: _get_colour(index) for index, key in key_by_index.items()}
    return {name: colour_by_key.get(name.casefold(), UNKNOWN_COLOUR) for name in names}


def _get_preferred_index(key: str) -> int:
    for index, prefixes in enumerate(_PREFIXES_BY_COLOUR_INDEX):
        if key.startswith(prefixes):
            return index
    reserved_count = len(_PREFIXES_BY_COLOUR_INDEX)
    return reserved_count + crc32(key.encode(errors="replace")) % (len(CLASS_COLOURS) - reserved_count)


def _get_colour(index: int) -> str:
    """Beyond `CLASS_COLOURS`, hues step by the golden angle."""
    if index < len(CLASS_COLOURS):
        return CLASS_COLOURS[index]
    hue = index * _GOLDEN_ANGLE_DEG % 360 / 360
    lightness = 0.4 + 0.15 * (index % 3)
    return "#" + bytes(round(255 * channel) for channel in hls_to_rgb(hue, lightness, 0.45)).hex()
