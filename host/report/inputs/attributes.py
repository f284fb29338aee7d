"""The user's attributes of each animal, from ``[animals.NAME]`` tables."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.jobs.diagnostics import emit_warning
from ethotag.host.parsing.names import casefold_name, normalize_name, suggest_name
from ethotag.host.report.inputs.sources import ReportInputs


@dataclass(frozen=True)
class AnimalAttributes:
    """Keys and values that differ only in letter case or spaces have one spelling here, their first."""

    keys: list[str]
    values_by_animal: Mapping[str, Mapping[str, str]]
    """By case-folded animal name, in the file's order."""

    def get_values(self, animal_name: str) -> list[str]:
        """Return the animal's value for each of `keys`, or "" where it has none."""
        values = self.values_by_animal.get(casefold_name(animal_name), {})
        return [values.get(key, "") for key in self.keys]

    def list_distinct_values(self, key: str) -> list[str]:
        return list(
            dict.fromkeys(values[key] for values in self.values_by_animal.values() if values.get(key))
        )


def resolve_attributes(
    tables: Mapping[str, Mapping[str, str]], inputs: ReportInputs, reserved_keys: Collection[str], path: Path
) -> AnimalAttributes:
    """Validate `tables`, which were read from `path`, and warn of a table that matches no animal."""
    key_spellings: dict[str, str] = {}
    value_spellings: dict[tuple[str, str], str] = {}
    values_by_animal: dict[str, dict[str, str]] = {}
    animal_keys = set(map(casefold_name, inputs.animals))
    for name, table in tables.items():
        values, location = values_by_animal.setdefault(casefold_name(name), {}), f"animals.{name}"
        for given_key, value in table.items():
            key = key_spellings.setdefault(casefold_name(given_key), normalize_name(given_key))
            if not key or casefold_name(key) in reserved_keys:
                cause = f"the attribute {key!r} is empty, or is already a column of the report"
                raise EthotagError(cause, "Rename it", path, location, ErrorCode.DUPLICATE_NAME)
            if key in values:
                cause = f"the attribute {key!r} is given twice for this animal"
                raise EthotagError(cause, "Give it once", path, location, ErrorCode.DUPLICATE_NAME)
            values[key] = value_spellings.setdefault((key, casefold_name(value)), str(value))
        if inputs.has_all_animals and casefold_name(name) not in animal_keys:
            message = f"[{location}] matches no animal. {suggest_name(name, inputs.animals) or ''}"
            emit_warning("unknown_animal", message.strip(), path)
    return AnimalAttributes(list(key_spellings.values()), values_by_animal)
