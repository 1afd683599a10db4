"""Matches the header of a table to the columns that a reader expects."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from fairbios.errors import FairbiosError

ROW_NUMBER_COLUMN = "#row"
"""The column with each row's 1-based number in its file, as a spreadsheet displays it."""
MAX_COLUMN_COUNT = 2000
MAX_DISPLAYED_COLUMNS = 12

ColumnAliases = Mapping[str, Sequence[str]]
"""Maps a column's canonical name to its aliases, in order of preference."""


class MissingColumnsError(FairbiosError):
    """A table lacks required columns. It may be valid under another schema."""

    missing_columns: Sequence[str] = ()


def to_snake_case(text: str) -> str:
    """Return `text` in lower case, with one underscore between alphanumeric runs."""
    return re.sub(r"[\W_]+", "_", text.lower()).strip("_")


def check_column_count(column_count: int) -> None:
    """Raise `FairbiosError` if `column_count` exceeds `MAX_COLUMN_COUNT`."""
    if column_count > MAX_COLUMN_COUNT:
        raise FairbiosError(
            f"column count {column_count:,} exceeds the limit of {MAX_COLUMN_COUNT:,}."
        )


@dataclass(frozen=True)
class ExpectedColumns:
    """The required and optional columns of a table. Matching ignores case and punctuation."""

    required: ColumnAliases
    optional: ColumnAliases

    def find_missing_columns(self, header_names: Iterable[str]) -> list[str]:
        """Return the required columns that match none of `header_names`."""
        header_keys = set(map(_make_match_key, header_names))
        return [
            name
            for name, aliases in self.required.items()
            if header_keys.isdisjoint(map(_make_match_key, (name, *aliases)))
        ]

    def resolve_names(self, header_names: Sequence[str]) -> list[str]:
        """Return a unique column name for each of `header_names`.

        An expected column gets its canonical name, and any other is converted to snake case.

        Raises:
            MissingColumnsError: If a required column is missing.
            FairbiosError: If there are too many columns, or an expected column is ambiguous.
        """
        check_column_count(len(header_names))
        if self.find_missing_columns(header_names):
            raise self.make_missing_columns_error(header_names)
        header_keys = list(map(_make_match_key, header_names))
        names = [
            to_snake_case(header_name) or f"column_{column_number}"
            for column_number, header_name in enumerate(header_names, 1)
        ]
        for name, aliases in {**self.required, **self.optional}.items():
            alias_keys = map(_make_match_key, (name, *aliases))
            if matched_key := next((key for key in alias_keys if key in header_keys), None):
                if header_keys.count(matched_key) > 1:
                    raise FairbiosError(
                        f"more than one column matches {name!r}. Rename or remove the duplicates."
                    )
                names[header_keys.index(matched_key)] = name
        name_counts: Counter[str] = Counter()
        for index, name in enumerate(names):
            name_counts[name] += 1
            if name_counts[name] > 1:
                # `to_snake_case` never emits a double underscore, so this cannot collide.
                names[index] = f"{name}__{name_counts[name]}"
        return names

    def make_missing_columns_error(self, header_names: Sequence[str]) -> FairbiosError:
        """Return an error that lists the missing columns, their aliases and `header_names`."""
        missing_columns = self.find_missing_columns(header_names)
        descriptions = [
            f"{name!r} (or {', '.join(aliases)})"
            if (aliases := self.required[name])
            else repr(name)
            for name in missing_columns
        ]
        header = ", ".join(repr(name[:30]) for name in header_names[:MAX_DISPLAYED_COLUMNS])
        ellipsis = ", ..." if len(header_names) > MAX_DISPLAYED_COLUMNS else ""
        error = MissingColumnsError(
            f"the table has no column {' and no '.join(descriptions)}. "
            f"Its columns are: {header}{ellipsis}."
        )
        error.missing_columns = missing_columns
        return error


def _make_match_key(name: str) -> str:
    return to_snake_case(name).replace("_", "")
