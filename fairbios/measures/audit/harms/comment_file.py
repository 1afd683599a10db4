"""Reads a user's table of comments, each labelled harmful or harmless."""

import polars as pl

from fairbios.bios.groups.labels import COMMENT_COLUMN_ALIASES, parse_harm_label
from fairbios.errors import FairbiosError
from fairbios.tables.columns import ROW_NUMBER_COLUMN
from fairbios.tables.missing_values import require_non_null
from fairbios.tables.read import read_table
from fairbios.tables.sources import add_source_to_errors


def read_comments(source: str) -> pl.DataFrame:
    """Return the `text` and boolean `harmful` columns of the table at `source`.

    A label that is a fraction of raters counts as harmful if it is at least 0.5.

    Raises:
        FairbiosError: If a cell is empty, a label is invalid or no comment is harmless.
    """
    table = read_table(source, COMMENT_COLUMN_ALIASES)
    with add_source_to_errors(source):
        require_non_null(table, *COMMENT_COLUMN_ALIASES)
    harm_fraction = parse_harm_label(pl.col("label"))
    if (invalid_rows := table.filter(~harm_fraction.is_between(0, 1).fill_null(False))).height:
        raise FairbiosError(
            f"{source}: the label in row {invalid_rows[ROW_NUMBER_COLUMN][0]} is "
            f"{invalid_rows['label'][0][:40]!r}. Use 1 for harmful and 0 for harmless, toxic and "
            "nontoxic, or a fraction of raters from 0 to 1."
        )
    comments = table.select("text", harmful=harm_fraction >= 0.5)
    if comments["harmful"].all():
        raise FairbiosError(
            f"{source} contains no harmless comment, so the false-positive rate is undefined."
        )
    return comments
