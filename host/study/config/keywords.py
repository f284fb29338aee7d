"""The study keys as Python keywords, for ``**settings: Unpack[StudyKeywords]``."""

import datetime
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import TypedDict, cast

type _Name = str | int
type _Time = str | float | datetime.date | datetime.time
type _Duration = str | float | datetime.time
type _Path = str | PathLike[str]


class LogKeywords(TypedDict, total=False):
    """The keys that control how samples are read. None means that a key is not given.

    docs/study.md and docs/logs.md describe each key.
    """

    animal: _Name | Sequence[_Name] | None
    placement: _Name | Sequence[_Name] | None
    columns: Mapping[str, str | int] | None
    units: Mapping[str, str] | None
    rate_hz: float | None
    date_order: str | None
    date: str | datetime.date | None
    axes: str | Sequence[str] | None
    start: _Time | None
    end: _Time | None
    wear: Sequence[Mapping[str, object]] | None
    time_zone: str | None
    logger_zone: str | None


class StudyKeywords(LogKeywords, total=False):
    """`LogKeywords` and the keys that control labels.

    An annotation key that is also a log key takes the prefix ``annotation_``.
    """

    label: _Name | None
    annotations: _Path | Sequence[_Path] | None
    annotation_animal: _Name | None
    annotation_columns: Mapping[str, str] | None
    annotation_date_order: str | None
    video_start: _Time | None
    offset_s: _Duration | None
    marks: Sequence[Mapping[str, _Time]] | None
    clocks: Sequence[Mapping[str, object]] | None
    contiguous: bool | None
    background: _Name | None
    log: _Name | None
    subjects: Mapping[str, _Name] | None
    observation: str | Sequence[str] | None
    modifiers: bool | None
    tiers: str | Sequence[str] | None
    label_from: str | None
    animal_from: str | None
    sheet: str | None
    ethograms: Mapping[str, Mapping[str, Sequence[_Name]]] | None
    hours: str | Sequence[str] | None
    min_bout_s: _Duration | None


def add_default_time_zone[T: LogKeywords](settings: T) -> T:
    """Default `time_zone` to `logger_zone`, which a conversion to UTC can use alone."""
    return cast("T", {**settings, "time_zone": settings.get("time_zone") or settings.get("logger_zone")})
