"""The classes that the page offers, with their keyboard shortcuts."""

from collections.abc import Iterable

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.parsing.names import is_same_name, normalize_name
from ethotag.host.study.answer_records import ClassKey
from ethotag.host.study.labels import NO_CLASS, Ethogram

MAX_CLASSES, MAX_NAME_CHARACTERS = 200, 80
CLASS_KEYS = tuple("1234567890qwertyiopadfghjklzxvbm,.;/[]")
"""In order of assignment. The page's commands use the other letters."""


def is_valid_class_name(name: str) -> bool:
    name = normalize_name(name)
    return 0 < len(name) <= MAX_NAME_CHARACTERS and name.isprintable()


def validate_class_name(name: str) -> str:
    """Return `name` normalised."""
    if not is_valid_class_name(name):
        raise EthotagError(
            f"a class name must have 1 to {MAX_NAME_CHARACTERS} printable characters",
            code=ErrorCode.INVALID_VALUE,
        )
    return normalize_name(name)


class ClassList:
    """The study's classes, followed by those that were added while labelling.

    Args:
        defined: The classes of the study file or its annotations. They keep their indices.
        scope: The ethogram name that is stored with answers, or None if the study defines no ethogram.
        stored: The stored shortcuts of all ethograms.
        labels: The labels that were answered in this scope. Version 1 files store no shortcuts for them.
    """

    def __init__(
        self, defined: Ethogram, scope: str | None, stored: Iterable[ClassKey], labels: Iterable[str]
    ) -> None:
        self.defined, self.scope, self.ethogram = defined, scope, defined
        self.keys = {entry.name: entry.key for entry in stored if entry.ethogram == scope}
        self._stored_names = set(self.keys)
        for name in sorted(self.keys, key=self._get_key_index):
            if name not in defined.labels:
                self._add_label(name)
        for label in labels:
            self._add_label(label)
        self.keys = {name: key for name, key in self.keys.items() if name in self.ethogram.labels}
        self._assign_keys()

    def get_unsaved_entries(self) -> list[ClassKey]:
        return [self.make_entry(name) for name in self.ethogram.classes if name not in self._stored_names]

    def make_entry(self, name: str) -> ClassKey:
        return ClassKey(name, self.keys[name], self.scope)

    def find_class(self, name: str) -> str | None:
        """Return the class that is called `name` in any letter case, or that covers the label `name`."""
        name = normalize_name(name)
        if name in self.ethogram.labels:
            return name
        matches = (other for other in self.ethogram.classes if is_same_name(other, name))
        return next(matches, None) or self.get_class_of_label(name)

    def require_class(self, name: str) -> str:
        class_name = self.find_class(name)
        if class_name is None:
            cause = f"there is no class {name!r}. It may have been renamed or deleted"
            raise EthotagError(cause, code=ErrorCode.UNKNOWN_NAME)
        return class_name

    def get_class_of_label(self, label: str | None) -> str | None:
        index = self.ethogram.get_class_index(label) if label else NO_CLASS
        return None if index == NO_CLASS else self.ethogram.classes[index]

    def resolve_label(self, name: str) -> str:
        """Return the label to store for the class `name`, which is added if it is new.

        A class with a single label is stored as that label, so that other ethograms recognise it.
        """
        name = validate_class_name(name)
        class_name = self.find_class(name)
        if class_name and is_same_name(class_name, name):
            name, labels = class_name, self.ethogram.labels[class_name]
            if len(labels) == 1 or (labels and self.get_class_of_label(name) not in (None, name)):
                return labels[0]
        if class_name is None and len(self.ethogram.classes) >= MAX_CLASSES:
            raise EthotagError(f"there can be at most {MAX_CLASSES} classes", code=ErrorCode.LIMIT_EXCEEDED)
        self._add_label(name)
        self._assign_keys()
        return name

    def _add_label(self, label: str) -> None:
        ethogram = self.ethogram
        if ethogram.get_class_index(label) == NO_CLASS:
            labels = (*ethogram.labels.get(label, ()), label)
            self.ethogram = Ethogram(ethogram.name, {**ethogram.labels, label: labels})

    def _assign_keys(self) -> None:
        used_keys = set(self.keys.values())
        free_keys = (key for key in CLASS_KEYS if key not in used_keys)
        self.keys = self.keys | {
            name: next(free_keys, "") for name in self.ethogram.classes if name not in self.keys
        }

    def _get_key_index(self, name: str) -> int:
        return CLASS_KEYS.index(self.keys[name]) if self.keys[name] in CLASS_KEYS else len(CLASS_KEYS)
