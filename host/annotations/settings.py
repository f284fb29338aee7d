"""The settings for reading an annotation file."""

from typing import Literal

import msgspec

from ethotag.host.parsing.dates import DateOrder

Role = Literal["start", "end", "duration", "label", "animal", "date", "end_date", "observation"]


class AnnotationSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Options for reading an annotation file. All are optional.

    Attributes:
        columns: For a custom table, the file's name for each column role, or "" to use no column.
        sheet: The sheet of a workbook. Needed only if several sheets have labels.
        date_order: ``dmy``, ``mdy`` or ``ymd``. Needed only if the file's dates are ambiguous.
        observation: The observations to read, by default all.
        modifiers: Whether BORIS modifiers are part of the label, as in ``lying (left)``.
        tiers: The ELAN tiers or Solomon Coder categories to read. docs/annotations.md gives the defaults.
        label_from: Whether an ELAN label is the annotation's text or the name of its tier.
        animal_from: Whether an ELAN subject is the tier's participant or its name.
    """

    columns: dict[Role, str] = {}
    sheet: str | None = None
    date_order: DateOrder | None = None
    observation: str | list[str] | None = None
    modifiers: bool = False
    tiers: str | list[str] | None = None
    label_from: Literal["text", "tier"] = "text"
    animal_from: Literal["participant", "tier"] = "participant"
