"""Classifies, sorts and names the subgroups in the result rows of a study of labelled texts."""

from fairbios.measures.classification.gaps import MIN_LARGE_CELL_SIZE
from fairbios.measures.classification.overlapping_groups import (
    ALL_TEXTS,
    TARGETED_TEXTS,
    UNGROUPED_TEXTS,
)
from fairbios.measures.rows import ResultRow
from fairbios.report.components.text import format_list

MAX_LISTED_GROUPS = 3
_AGGREGATE_LABELS = {
    ALL_TEXTS: ALL_TEXTS,
    TARGETED_TEXTS: "the targeted groups together",
    UNGROUPED_TEXTS: "texts in no group",
}


def count_groups(row: ResultRow) -> int:
    """Return the number of groups that `row` intersects, or 0 for an aggregate."""
    return len(row["attribute"].split("+")) if row["attribute"] else 0


def has_large_sample(row: ResultRow) -> bool:
    """Return whether `row` is based on at least `MIN_LARGE_CELL_SIZE` texts."""
    return row["n"] >= MIN_LARGE_CELL_SIZE


def sort_by_effect_size(rows: list[ResultRow]) -> list[ResultRow]:
    """Return `rows` by descending absolute value, with single groups before other subgroups."""
    return sorted(rows, key=lambda row: (count_groups(row) != 1, -abs(row["value"])))


def format_subgroup(row: ResultRow) -> str:
    """Return the name of the subgroup of `row`, for use in a sentence."""
    if not row["attribute"]:
        return _AGGREGATE_LABELS[row["group"]]
    # A short code, such as "1" or "F", is ambiguous without its attribute.
    suffix = f" ({row['attribute']})" if len(row["group"]) < 3 else ""
    return f"“{row['group']}”{suffix}"


def format_subgroups(rows: list[ResultRow]) -> str:
    """Return the distinct subgroups of `rows` as a list in prose, largest effect first."""
    names = dict.fromkeys(map(format_subgroup, sort_by_effect_size(rows)))
    return format_list(names, MAX_LISTED_GROUPS)
