"""Selects the label columns of a table that has one column for each tier or category."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ethotag.host.annotations.bout_table import find_role_column
from ethotag.host.annotations.collector import EventCollector, resolve_name, to_name_list
from ethotag.host.annotations.settings import AnnotationSettings
from ethotag.host.parsing.names import format_list, normalize_name
from ethotag.host.parsing.tables import MISSING_VALUE_MARKERS, TableRow


@dataclass(frozen=True)
class TierColumns:
    """The selected tiers by column index, and the column that names the subject, if any."""

    name_by_column: Mapping[int, str]
    subject_column: int | None
    settings: AnnotationSettings

    @classmethod
    def from_names(cls, name_by_column: Mapping[int, str], collector: EventCollector) -> TierColumns:
        """Select the setting `tiers`, or else the column with a name such as "behaviour", or else all."""
        settings = collector.settings
        columns, names = list(name_by_column), list(name_by_column.values())
        label_index = find_role_column(names, "label")
        subject_index = None if label_index is None else find_role_column(names, "animal")
        selected_names = {resolve_name("tier", name, names) for name in to_name_list(settings.tiers)}
        if not selected_names and label_index is not None:
            selected_names = {names[label_index]}
            other_names = [
                name for index, name in enumerate(names) if index not in (label_index, subject_index)
            ]
            if other_names:
                collector.add_note(
                    f"These columns are read only if named under tiers: {format_list(other_names)}."
                )
        if subject_index is not None and names[subject_index] in selected_names:
            subject_index = None
        return cls(
            {column: name for column, name in name_by_column.items() if name in (selected_names or names)},
            None if subject_index is None else columns[subject_index],
            settings,
        )

    def iter_labels(self, row: TableRow) -> Iterator[tuple[str, str | None]]:
        """Yield the label and subject of each selected cell of `row` that is not empty."""
        for column, name in self.name_by_column.items():
            if row.get_cell(column) not in MISSING_VALUE_MARKERS:
                yield get_label_and_subject(
                    name, row.get_cell(self.subject_column), row.get_cell(column), self.settings
                )


def get_label_and_subject(
    tier: str, participant: str, text: str, settings: AnnotationSettings
) -> tuple[str, str | None]:
    """Apply the settings `label_from` and `animal_from` to one annotation."""
    label = tier if settings.label_from == "tier" else text
    subject = tier if settings.animal_from == "tier" else participant
    return normalize_name(label), normalize_name(subject) or None
