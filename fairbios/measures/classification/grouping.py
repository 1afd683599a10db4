"""Converts a column of arbitrary values into the groups to compare."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import polars as pl

from fairbios.bios.groups.labels import MAX_GROUP_COUNT
from fairbios.errors import FairbiosError
from fairbios.measures.intervals import Array
from fairbios.measures.rows import RANGE_CONTRAST_LABEL

GENDERS = ["F", "M"]
GENDER_SPELLINGS = {
    **dict.fromkeys(["f", "female", "woman", "women"], "F"),
    **dict.fromkeys(["m", "male", "man", "men"], "M"),
}
# Any other one-letter value shows that "F" and "M" are codes of something else, such as a ward.
_GENDER_LETTERS = frozenset("fmxnoudi")


@dataclass(frozen=True)
class Grouping:
    """The assignment of rows to the groups of one attribute."""

    attribute: str
    names: list[str]
    """The group names. With two groups, a gap is the first minus the second."""
    codes: Array
    """Each row's index into `names`, or -1 where the group is unknown."""

    @property
    def is_binary(self) -> bool:
        """Whether there are exactly two groups."""
        return len(self.names) == 2

    @property
    def contrast(self) -> Grouping:
        """The groups whose difference is the gap: all groups, or F and M among other genders."""
        return self.select_groups(0, 1) if has_other_genders(self.names) else self

    @property
    def contrast_label(self) -> str:
        """The `group` value of a gap's result row, such as "F - M"."""
        return " - ".join(self.names) if self.is_binary else RANGE_CONTRAST_LABEL

    def select_rows(self, selection: Array) -> Grouping:
        """Return the grouping of the rows in `selection`, a mask or an array of indices."""
        return replace(self, codes=self.codes[selection])

    def select_groups(self, *group_indices: int) -> Grouping:
        """Return the grouping of only these groups, in this order. Other rows get code -1."""
        # The extra last entry maps -1 to -1.
        new_codes = np.full(len(self.names) + 1, -1)
        new_codes[list(group_indices)] = range(len(group_indices))
        names = [self.names[index] for index in group_indices]
        return replace(self, names=names, codes=new_codes[self.codes])


def has_other_genders(group_names: Sequence[str]) -> bool:
    """Return whether `group_names` are `GENDERS` followed by at least one more gender."""
    return len(group_names) > len(GENDERS) and list(group_names[: len(GENDERS)]) == GENDERS


def cast_to_text(values: pl.Series) -> pl.Series:
    """Return `values` as trimmed NFC strings, with null for NaN and blank values.

    1, 1.0 and True all become "1".
    """
    if values.dtype == pl.Boolean:
        values = values.cast(pl.Int8)
    if values.dtype.is_float():
        values = values.fill_nan(None)
    text = values.cast(pl.String).str.strip_chars().str.normalize("NFC").replace("", None)
    return text.str.replace(r"^(-?\d+)\.0+$", "$1")


def unify_spellings(values: pl.Series) -> pl.Series:
    """Replace values that differ only in case or spacing by their most frequent spelling."""
    spellings = values.drop_nulls().rename("text").value_counts().sort("count", "text")["text"]
    keys = spellings.str.to_lowercase().str.replace_all(r"[\s_]+", " ")
    canonical_spellings = dict(zip(keys, spellings, strict=True))
    return values.replace(spellings, [canonical_spellings[key] for key in keys])


def convert_to_builtin(value: Any) -> Any:
    """Return `value` as a Python scalar, with None for pandas' missing values, NaN and NA."""
    value = value.item() if hasattr(value, "item") else value
    return None if str(value) in ("nan", "<NA>") and not isinstance(value, str) else value


def list_categories(text: pl.Series) -> list[str]:
    """Return the distinct values, sorted numerically if all are integers, else alphabetically."""
    names = text.drop_nulls().unique().sort()
    numbers = names.cast(pl.Int64, strict=False)
    return (names if numbers.has_nulls() else names.gather(numbers.arg_sort())).to_list()


def encode_categories(text: pl.Series, names: list[str]) -> Array:
    """Return each value's index in `names`, or -1 if it is null or not in `names`."""
    codes = text.cast(pl.Enum(names), strict=False).to_physical()
    return codes.cast(pl.Int64).fill_null(-1).to_numpy()


def build_grouping(attribute: str, values: pl.Series) -> Grouping:
    """Return the grouping of `values`, with gender spellings normalised to F and M.

    Genders are ordered as in `build_gender_grouping`.

    Raises:
        FairbiosError: If there are more than `MAX_GROUP_COUNT` distinct values.
    """
    text = cast_to_text(values)
    names = list_categories(text)
    if len(names) > MAX_GROUP_COUNT:
        raise FairbiosError(
            f"{attribute} has {len(names):,} distinct values, but at most {MAX_GROUP_COUNT} groups "
            "can be compared. Merge some of the values."
        )
    genders = {name: GENDER_SPELLINGS.get(name.lower()) for name in names}
    letters = {name.lower() for name in names if len(name) == 1}
    if all(genders.values()) or (
        set(GENDERS) <= set(genders.values()) and letters <= _GENDER_LETTERS
    ):
        spellings = {name: gender for name, gender in genders.items() if gender}
        return build_gender_grouping(attribute, text.replace(spellings))
    if names == ["0", "1"]:
        # 1 denotes the group of interest, as it denotes women in the published dataset.
        names.reverse()
    return Grouping(attribute, names, encode_categories(text, names))


def build_gender_grouping(attribute: str, genders: pl.Series) -> Grouping:
    """Return the groups F and M, even if empty, followed by any other values of `genders`."""
    names = list(dict.fromkeys([*GENDERS, *list_categories(genders)]))
    return Grouping(attribute, names, encode_categories(genders, names))


def intersect_groupings(first: Grouping, second: Grouping) -> Grouping:
    """Return the grouping by pairs of groups. A row that lacks either group has code -1."""
    has_both_groups = (first.codes >= 0) & (second.codes >= 0)
    return Grouping(
        f"{first.attribute}+{second.attribute}",
        [" & ".join(pair) for pair in product(first.names, second.names)],
        np.where(has_both_groups, first.codes * len(second.names) + second.codes, -1),
    )
