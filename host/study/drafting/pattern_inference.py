"""Infers a glob pattern from a set of paths, including which component names the animal."""

import re
from collections.abc import Collection, Iterator, Sequence
from enum import Enum, auto
from pathlib import Path

from ethotag.host.parsing.names import casefold_name
from ethotag.host.study.drafting.file_name_animals import SESSION_WORDS
from ethotag.host.study.drafting.sensor_files import find_acceleration_word

_BEHAVIOUR = re.compile(
    r"(graz|walk|rest|stand|ly|ruminat|eat|feed|drink|lick|runn|sleep|forag|groom|peck|preen|sitt|swimm)ing"
    r"|graze|walk|rest|stand|lie|eat|trot|rumination"
)
_DATE_OR_TIME = re.compile(
    r"(\d{4}-\d\d-\d\d|(19|20)\d\d[01]\d[0-3]\d)([-t ]?[\d-]{4,8})?|\d\d?[-.]\d\d?[-.]\d{2,4}"
    rf"|({SESSION_WORDS})[ _-]?\d+"
)
_COMPACT_TIME_OF_DAY = re.compile(r"[0-2]\d[0-5]\d[0-5]\d")


class _ComponentKind(Enum):
    PREFIX = auto()
    LABEL = auto()
    DATE = auto()
    OTHER = auto()


def iter_candidate_patterns(
    paths: Sequence[list[str]], prefix_length: int, subjects: Collection[str] | None
) -> Iterator[str]:
    """Yield patterns for `paths`, which are lists of components of equal length, most plausible first.

    The animal is the component that matches the annotations' `subjects`, or else the highest component that
    varies and is neither a behaviour nor a date. The first `prefix_length` components lead to the data
    directory. `subjects` is None if the logs have their own animal column.
    """
    first_name = paths[0][-1]
    suffix_count = 2 if first_name.endswith(".gz") else 1
    extension = "".join(Path(first_name).suffixes[-suffix_count:])
    stem_paths = [[*path[:-1], path[-1][: len(path[-1]) - len(extension)]] for path in paths]
    names_by_depth = [set(names) for names in zip(*stem_paths, strict=True)]
    base_pattern = [next(iter(names)) if len(names) == 1 else "*" for names in names_by_depth]
    stem_depth = len(names_by_depth) - 1

    def replace_component(depth: int, component: str) -> str:
        return "/".join([*base_pattern[:depth], component, *base_pattern[depth + 1 :]]) + extension

    if subjects is None:
        yield replace_component(stem_depth, "*")
        return
    for depth in range(prefix_length, len(names_by_depth)):
        for component in _iter_subject_components(names_by_depth[depth], subjects):
            yield replace_component(depth, component)
    label_or_date_pattern = _infer_label_or_date_pattern(names_by_depth, base_pattern, prefix_length)
    if label_or_date_pattern is not None:
        yield label_or_date_pattern + extension
    yield replace_component(base_pattern.index("*") if "*" in base_pattern else stem_depth, "{animal}")


def narrow_pattern(pattern: str, file_names: Collection[str]) -> str:
    """Make `pattern` require the word for acceleration that all `file_names` share, if they share one."""
    words = {find_acceleration_word(name) for name in file_names}
    directory, separator, name_pattern = pattern.rpartition("/")
    head, wildcard, tail = name_pattern.rpartition("*")
    if len(words) > 1 or not wildcard:
        return pattern
    return f"{directory}{separator}{head}*{words.pop()}*{tail}".replace("**", "*")


def _iter_subject_components(names: Collection[str], subjects: Collection[str]) -> Iterator[str]:
    """Yield the patterns for `names` in which {animal} captures at least one of `subjects`."""
    if any(casefold_name(name) in subjects for name in names):
        yield "{animal}"
    for separator in "_- ":
        fields = _split_fields(names, separator)
        if len(fields) < 2:
            continue
        for animal_index, field_values in enumerate(fields):
            if any(casefold_name(value) in subjects for value in field_values):
                yield separator.join(
                    "{animal}" if index == animal_index else "*" for index in range(len(fields))
                )


def _split_fields(names: Collection[str], separator: str) -> list[set[str]]:
    """Return the values of each field of `names`, or an empty list if their field counts differ."""
    split_names = [name.split(separator) for name in names]
    if len(set(map(len, split_names))) != 1:
        return []
    return [set(values) for values in zip(*split_names, strict=True)]


def _classify_component(names: Collection[str]) -> _ComponentKind:
    behaviour_count = sum(bool(_BEHAVIOUR.fullmatch(casefold_name(name))) for name in names)
    if 2 * behaviour_count >= len(names):
        return _ComponentKind.LABEL
    if all(_DATE_OR_TIME.fullmatch(casefold_name(name)) for name in names):
        return _ComponentKind.DATE
    return _ComponentKind.OTHER


def _infer_label_or_date_pattern(
    names_by_depth: Sequence[set[str]], base_pattern: list[str], prefix_length: int
) -> str | None:
    """Return a pattern if behaviours or dates vary among directories or underscore-separated name fields."""
    *directories, stems = names_by_depth
    fields = _split_fields(stems, "_")
    if all(_classify_component(values) is _ComponentKind.OTHER for values in fields):
        fields = [stems]
    components = [*directories, *fields]
    kinds = [
        _ComponentKind.PREFIX if index < prefix_length else _classify_component(names)
        for index, names in enumerate(components)
    ]
    for index in range(1, len(components)):
        if kinds[index - 1] is _ComponentKind.DATE and all(
            map(_COMPACT_TIME_OF_DAY.fullmatch, components[index])
        ):
            kinds[index] = _ComponentKind.DATE
    varying_indices = [index for index, names in enumerate(components) if len(names) > 1]
    if all(kinds[index] is _ComponentKind.OTHER for index in varying_indices):
        return None
    directory_count = len(directories)
    pattern = base_pattern[:-1] + ["*"] * len(fields)
    label_indices = [index for index in varying_indices if kinds[index] is _ComponentKind.LABEL]
    if label_indices:
        pattern[label_indices[-1]] = "{label}"
    other_indices = [index for index, kind in enumerate(kinds) if kind is _ComponentKind.OTHER]
    animal_indices = [index for index in other_indices if index in varying_indices]
    if animal_indices:
        # Prefer the highest directory. Within a file name, a serial number varies more than the animal.
        animal_index = min(
            animal_indices, key=lambda index: (min(index, directory_count), len(components[index]))
        )
        pattern[animal_index] = "{animal}"
    elif other_indices:
        pattern[other_indices[-1]] = "{animal}"
    return "/".join([*pattern[:directory_count], "_".join(pattern[directory_count:])])
