"""Finds the animal in file names that go on to name a session, a date or a sensor."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from ethotag.host.study.config.glob_patterns import escape_pattern
from ethotag.host.study.drafting.sensor_files import ACCELERATION_WORDS

SESSION_WORDS = r"session|sess|ses|day|week|part|trial|run|recording|rec|file|segment|seg|deployment|visit"

_METADATA = (
    rf"(?:{SESSION_WORDS})[ _-]?\d+|{ACCELERATION_WORDS}|imu|metawear|[\d.]+ ?hz"
    r"|(?:\d{4}-\d\d-\d\d|(?:19|20)\d\d[01]\d[0-3]\d)(?:[-t _]?\d\d[-.:]?\d\d[\d.:-]*z?)?"
)
# In trial_S01 or cow_1 these identify the animal, so they count only after a name that can be an animal's.
_COUNTER = r"[sdpt]\d{1,3}|\d{1,3}"
_DEVICE_DETAIL = r"[0-9a-f]{12}|\d+(?:\.\d+)+"
_GROUP_NAME = re.compile(
    r"(pen|farm|herd|group|site|barn|flock|batch|study|exp|experiment|trial|day|session)[ _-]?\d*"
    r"|20\d\d(-?\d\d){0,2}|cow|calf|bull|heifer|steer|sheep|ewe|ram|lamb|goat|pig|sow|hen|bird|horse|dog|cat|seal"
    r"|animal|subject|id|tag|collar|logger|sensor|data|log",
    re.IGNORECASE,
)


def _compile_field(alternatives: str) -> re.Pattern[str]:
    return re.compile(rf"[ _-](?:{alternatives})(?=$|[ _-])", re.IGNORECASE)


_METADATA_FIELD = _compile_field(_METADATA)
_METADATA_OR_COUNTER_FIELD = _compile_field(f"{_METADATA}|{_COUNTER}")
_ANY_DETAIL_FIELD = _compile_field(f"{_METADATA}|{_DEVICE_DETAIL}|{_COUNTER}")


def find_file_name_animals(paths: Sequence[Path]) -> dict[Path, str] | None:
    """Return the leading part of each file name, or None unless the rest only describes the file."""
    stems = {path: Path(path.name.removesuffix(".gz")).stem for path in paths}
    first_fields = {re.split(r"[ _-]", stem)[0] for stem in stems.values()}
    animals = {}
    remainders_by_animal = defaultdict(set)
    for path, stem in stems.items():
        match = _METADATA_FIELD.search(stem, 1)
        for counter in _METADATA_OR_COUNTER_FIELD.finditer(stem, 1, match.start() if match else len(stem)):
            prefix = stem[: counter.start()]
            is_identifier = len(first_fields) > 1 or prefix == path.parent.name or re.search(r"\d", prefix)
            last_field = re.split(r"[ _-]", prefix)[-1]
            if is_identifier and not any(map(_GROUP_NAME.fullmatch, (prefix, last_field))):
                match = counter
                break
        animals[path] = stem[: match.start()] if match else stem
        if match:
            remainders_by_animal[animals[path]].add(_ANY_DETAIL_FIELD.sub("", stem[match.start() :]))
    has_other_variation = any(len(remainders) > 1 for remainders in remainders_by_animal.values())
    is_group = any(map(_GROUP_NAME.fullmatch, remainders_by_animal))
    return animals if remainders_by_animal and not has_other_variation and not is_group else None


def iter_file_name_patterns(animals: dict[Path, str]) -> Iterator[str]:
    """Yield patterns that may capture `animals` from their file names, the most general first."""
    remainders = [path.name[len(animal) :] for path, animal in animals.items()]
    prefix = escape_pattern(os.path.commonprefix(remainders))  # noqa: RUF071 (these are not paths)
    extension = next(iter(animals)).suffix
    if len(set(remainders)) == 1:
        yield f"{{animal}}{prefix}"
    yield f"{{animal}}{prefix[:1]}*{extension}"
    yield f"{{animal}}{prefix.rstrip('0123456789')}*{extension}"
