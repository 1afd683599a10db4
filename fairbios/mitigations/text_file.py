"""Reads the input file of `fairbios predict`."""

import io
import re

import polars as pl

from fairbios.bios.groups.labels import COMMENT_COLUMN_ALIASES
from fairbios.errors import FairbiosError
from fairbios.tables.columns import ROW_NUMBER_COLUMN, ExpectedColumns
from fairbios.tables.missing_values import require_non_null
from fairbios.tables.read import normalise_table, open_table_bytes, parse_table

EXPECTED_COLUMNS = ExpectedColumns(
    required={"text": ("hard_text", "biography", "bio", *COMMENT_COLUMN_ALIASES["text"])},
    optional={"name": ("full_name",), "group": ("gender", "sex")},
)
_PLAIN_TEXT_SUFFIX_PATTERN = re.compile(r"\.txt(\.gz)?$", re.IGNORECASE)


def read_texts(source: str) -> pl.DataFrame:
    """Read the texts to classify.

    Args:
        source: The location of a table. A `.txt` file without a header has one text per line.

    Returns:
        A table with the column `text` and, if the source has them, `name` and `group`.

    Raises:
        FairbiosError: If the source is unreadable, has no texts, or has a row with an empty text.
    """
    with open_table_bytes(source) as data:
        table = _parse_lines(data) if _PLAIN_TEXT_SUFFIX_PATTERN.search(source) else None
        table = normalise_table(parse_table(data, EXPECTED_COLUMNS) if table is None else table)
        if table.is_empty():
            raise FairbiosError("it contains no texts.")
        require_non_null(table, "text")
    return table.drop(ROW_NUMBER_COLUMN)


def _parse_lines(data: bytes) -> pl.DataFrame | None:
    """Return one row per line, or None if the first non-blank line is a table header."""
    lines = list(io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig"))
    first_line = next(filter(str.strip, lines), "")
    if not EXPECTED_COLUMNS.find_missing_columns(first_line.split("\t")):
        return None
    return pl.DataFrame({"text": lines}, {"text": pl.String}).with_row_index(ROW_NUMBER_COLUMN, 1)
