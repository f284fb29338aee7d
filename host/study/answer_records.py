"""The records of an answers file: a header, then one line for each change, undo or redo."""

from typing import Annotated

import msgspec

VERSION = 2


class Header(msgspec.Struct, frozen=True):
    """The first line, which holds the format version."""

    ethotag_answers: int


class Answer(msgspec.Struct, frozen=True, kw_only=True, tag="answer", omit_defaults=True):
    """The label of one window, or of a run of windows. Times are logger time."""

    log: str
    animal: str
    epoch: int = 0
    start_s: float
    end_s: float
    window_s: Annotated[float, msgspec.Meta(gt=0)]
    """The nominal window length, which reproduces the same windows."""
    label: str | None
    """None if the window was skipped or out of view."""
    ethogram: str | None = None
    """The name of the ethogram whose classes were offered."""
    video: str | None = None
    video_s: float | None = None
    """The position of `start_s` in `video` when it was answered. It reveals a change of the video's clock."""
    imported: str | None = None
    """The text that was last imported for this window. Importing the same text again changes nothing."""
    audit: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]+$")] | None = None
    """The id of the model whose audit drew this window."""

    @property
    def id(self) -> str:
        """Identifies the interval. A later answer with the same id replaces this one."""
        return f"{self.log}|{self.animal}|{self.epoch}|{self.start_s:.6f}|{self.end_s:.6f}"


class ClassKey(msgspec.Struct, frozen=True, omit_defaults=True):
    """A class that the page offers, and its keyboard shortcut."""

    name: str
    key: str
    """Empty if the class has no shortcut."""
    ethogram: str | None = None

    @property
    def id(self) -> tuple[str | None, str]:
        return self.ethogram, self.name


class Change(msgspec.Struct, frozen=True, kw_only=True, tag="change", omit_defaults=True):
    """One user action. It is one line, so it is saved and undone atomically."""

    summary: str
    client: str | None = None
    """The browser tab. None for an import or a Python call."""
    answers: list[Answer] = []
    removed_answers: list[str] = []
    classes: list[ClassKey] = []
    removed_classes: list[ClassKey] = []
    new_classes: list[ClassKey] = []
    """Automatically assigned shortcuts. Undo keeps them, so that a key never changes its class."""


class Undo(msgspec.Struct, frozen=True, tag="undo", omit_defaults=True):
    """Reverts a change. In version 1 it has no fields, and reverts the latest answer still in effect."""

    change: int | None = None
    """An index into the changes of this file."""
    client: str | None = None


class Redo(msgspec.Struct, frozen=True, tag="redo", omit_defaults=True):
    """Reverts an `Undo`."""

    change: int
    client: str | None = None


class BatchExport(msgspec.Struct, frozen=True, tag="export", omit_defaults=True):
    """The window length of an exported batch. A BORIS project that answers it cannot store that."""

    window_s: Annotated[float, msgspec.Meta(gt=0)]
    windows: list[Answer] = []
    """The exported windows of an audit."""


class CoveredLog(msgspec.Struct, frozen=True):
    """The part of one track from which an audit draws windows. Times are logger time."""

    log: str
    animal: str
    intervals_s: Annotated[
        list[Annotated[list[float], msgspec.Meta(min_length=2, max_length=2)]], msgspec.Meta(min_length=1)
    ]
    predicted_s: list[float]
    """The time predicted as each class and as unknown. It reveals changed predictions."""


class AuditSetup(msgspec.Struct, frozen=True, tag="audit"):
    """An audit's settings. Each animal of `covered_logs` replaces its earlier entry."""

    model: str | None
    """The path of the model file, relative to the study if it is inside its directory."""
    seed: int
    covered_logs: dict[str, list[CoveredLog]]


type Record = Change | Undo | Redo | BatchExport | AuditSetup
