"""Normalises, compares and formats user-supplied names."""

import re
import unicodedata
from collections.abc import Iterable
from difflib import get_close_matches
from functools import lru_cache

_MAX_LISTED_NAMES = 8


def normalize_name(name: str) -> str:
    """Apply Unicode NFC, collapse whitespace and remove NUL padding."""
    return " ".join(unicodedata.normalize("NFC", name).replace("\0", "").split())


@lru_cache(maxsize=16_384)
def casefold_name(name: str) -> str:
    """Return the key for case-insensitive comparison of `name`."""
    return normalize_name(name).casefold()


def is_same_name(name: str | None, other: str | None) -> bool:
    """Compare two names case-insensitively. None matches nothing."""
    return name is not None and other is not None and casefold_name(name) == casefold_name(other)


def suggest_name(name: str, known: Iterable[str]) -> str:
    """Return a remedy that suggests the entry of `known` closest to `name`, or "" if none is close."""
    names = {casefold_name(other): other for other in known}
    matches_with_unit_suffix = [other for other in names if other.rpartition("_")[0] == casefold_name(name)]
    matches = matches_with_unit_suffix or get_close_matches(casefold_name(name[:100]), names, 1)
    return f"Use {names[matches[0]]!r}, if that is what you meant" if matches else ""


def format_list(names: Iterable[object]) -> str:
    """Join the first eight unique names with commas, and count the remainder."""
    unique_names = list(dict.fromkeys(map(str, names)))
    suffix = (
        f" and {len(unique_names) - _MAX_LISTED_NAMES} more" if len(unique_names) > _MAX_LISTED_NAMES else ""
    )
    return (", ".join(unique_names[:_MAX_LISTED_NAMES]) or "none") + suffix


def format_count(number: int, noun: str) -> str:
    """Format `number` with the singular or plural of `noun`: ``1 event``, ``1,200 events``."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def get_natural_sort_key(name: str) -> tuple[str, str]:
    """Return a key that sorts cow2 before cow10, and an accented letter with its base letter."""
    letters = (
        char for char in unicodedata.normalize("NFD", name.casefold()) if not unicodedata.combining(char)
    )
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), "".join(letters)), name
