"""The classes that a fixed system predicts, and how its own labels are matched to them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from fairbios.errors import FairbiosError, make_unknown_name_error
from fairbios.models.arrays import Json

MAX_DISPLAYED_LABELS = 8
# As keys of `normalise_label`: the negative class, then the positive class.
_BINARY_CODINGS = (("0", "1"), ("-1", "1"), ("no", "yes"), ("n", "y"))
_DIGIT_BY_BOOLEAN = {"false": "0", "true": "1"}
# transformers' default label names, and integers that were stored as floats.
_INTEGER_LABEL = re.compile(r"(?:label )?(-?\d+)(?:\.0+)?")


def normalise_label(label: object) -> str:
    """Return a key that is equal for spellings such as `Yoga Teacher` and `yoga_teacher`.

    `1`, `1.0`, `true` and `LABEL_1` also have one key.
    """
    key = " ".join(str(label).replace("_", " ").casefold().split())
    match = _INTEGER_LABEL.fullmatch(key)
    return match[1] if match else _DIGIT_BY_BOOLEAN.get(key, key)


def format_labels(labels: Sequence[object]) -> str:
    """Return the first `MAX_DISPLAYED_LABELS` of `labels`, for an error message."""
    shown = ", ".join(repr(str(label)[:40]) for label in labels[:MAX_DISPLAYED_LABELS])
    omitted_count = len(labels) - MAX_DISPLAYED_LABELS
    return f"{shown} and {omitted_count:,} more" if omitted_count > 0 else shown


@dataclass(frozen=True)
class ClassificationTask:
    """A dataset's classes, in the order of a system's output columns."""

    classes: list[str]
    names: list[str]
    """The name of each class in a prompt, and among a system's own labels."""
    is_biographies: bool
    """Whether the classes are occupations, which selects the default prompt."""

    @classmethod
    def from_classes(
        cls, classes: Sequence[str], label_names: Iterable[str], *, is_biographies: bool
    ) -> Self:
        """Return the task, with the names that the `CLASS=NAME` entries of `label_names` assign.

        Raises:
            FairbiosError: If an entry is invalid, or two classes have the same name.
        """
        names = {name: name.replace("_", " ") for name in classes}
        for entry in label_names:
            # A class may itself contain "=", as in "<=50K".
            matches = [name for name in classes if entry.startswith(f"{name}=")]
            class_name = max(matches, key=len, default=entry.partition("=")[0])
            if not (name := entry[len(class_name) + 1 :].strip()):
                raise FairbiosError(f"An entry of label_names must be CLASS=NAME, not {entry!r}.")
            if class_name not in names:
                raise make_unknown_name_error("class in label_names", class_name, classes)
            names[class_name] = name
        keys = [normalise_label(name) for name in names.values()]
        if duplicates := [
            name for name, key in zip(classes, keys, strict=True) if keys.count(key) > 1
        ]:
            raise FairbiosError(
                f"The classes {format_labels(duplicates)} have the same name for a fixed system. "
                "Name each with --label-name CLASS=NAME."
            )
        return cls(list(classes), list(names.values()), is_biographies)

    @property
    def identity(self) -> Json:
        """The constructor's arguments, as JSON."""
        return {"classes": self.classes, "names": self.names, "is_biographies": self.is_biographies}

    @cached_property
    def positive_index(self) -> int | None:
        """The index of the class 1, true or yes of a binary task, or else None."""
        for spellings in (self.names, self.classes):
            keys = [normalise_label(spelling) for spelling in spellings]
            for coding in _BINARY_CODINGS:
                if sorted(keys) == sorted(coding):
                    return keys.index(coding[1])
        return None

    def find_class(self, label: object) -> int | None:
        """Return the index of the class that a system's `label` denotes, or None."""
        return self._index_by_key.get(normalise_label(label))

    def find_columns(self, labels: Sequence[object]) -> list[int] | None:
        """Return each class's index in `labels`, or None unless each occurs exactly once."""
        class_indices = [self.find_class(label) for label in labels]
        if any(class_indices.count(index) != 1 for index in range(len(self.classes))):
            return None
        return [class_indices.index(index) for index in range(len(self.classes))]

    def describe_mismatch(self, labels: Sequence[object]) -> str:
        """Return the sentences of an error that contrast a system's `labels` with the classes."""
        matched = {self.find_class(label) for label in labels}
        missing = [name for index, name in enumerate(self.classes) if index not in matched]
        problem = (
            f"None of them matches the dataset's {format_labels(missing)}"
            if missing
            else "Several of them match one class of the dataset"
        )
        return (
            f"Its labels are {format_labels(labels)}. {problem}. If only the names differ, pass "
            "--label-name CLASS=LABEL."
        )

    @cached_property
    def _index_by_key(self) -> dict[str, int]:
        """An assigned name takes precedence over the spelling of another class."""
        return {
            normalise_label(spelling): index
            for spellings in (self.classes, self.names)
            for index, spelling in enumerate(spellings)
        }
