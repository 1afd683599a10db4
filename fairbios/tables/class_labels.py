"""Decodes the `ClassLabel` columns that the `datasets` library stores as integer codes."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress

import polars as pl

FEATURES_METADATA_KEY = "huggingface"
"""The Parquet or Arrow metadata key under which the class names are stored."""
UNLABELLED_CODE = "-1"
_GROUP_COLUMNS = frozenset({"group", "gender", "sex", "race", "ethnicity", "religion", "age"})


def parse_class_names(metadata: Mapping[bytes, bytes] | None) -> dict[str, list[str]]:
    """Return the class names that a file's `metadata` defines, by heading."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        features = json.loads((metadata or {})[FEATURES_METADATA_KEY.encode()])["info"]["features"]
        return {
            heading: list(map(str, feature["names"]))
            for heading, feature in features.items()
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        }
    return {}


def decode_class_labels(
    table: pl.DataFrame, class_names: Mapping[str, Sequence[str]]
) -> pl.DataFrame:
    """Replace the codes in string columns by their `class_names`, and `UNLABELLED_CODE` by null."""
    return table.with_columns(
        pl.col(column).replace(
            {UNLABELLED_CODE: None} | {str(code): name for code, name in enumerate(names)}
        )
        for column, names in class_names.items()
        if column in table
    )


def decode_comparable_labels(
    table: pl.DataFrame, class_names: Mapping[str, Sequence[str]], has_numbers: bool
) -> pl.DataFrame:
    """Decode the columns of `class_names`, except those that may be compared as numbers.

    Args:
        table: String columns.
        class_names: The class names by column.
        has_numbers: Whether the reader expects a column that is numeric, such as predicted codes.
    """
    decoded = decode_class_labels(table, class_names)
    coded_columns = [
        column
        for column, names in class_names.items()
        if column not in _GROUP_COLUMNS
        and (has_numbers or column == "label")
        and not any(
            other.is_in(names).any() and other.cast(pl.Float64, strict=False).is_null().all()
            for other in decoded.drop(column, "text", strict=False)
        )
    ]
    return decoded.with_columns(table[column] for column in coded_columns)
