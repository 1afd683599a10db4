"""Checks a user's table for null cells, and converts the placeholders that mean null."""

import polars as pl

from fairbios.errors import FairbiosError
from fairbios.tables.columns import ROW_NUMBER_COLUMN

# How R, SQL, pandas and Excel write null. Case-sensitive, because Na and Null are surnames.
NULL_PLACEHOLDERS = (
    "NA",
    "N/A",
    "n/a",
    "#N/A",
    "NaN",
    "nan",
    "NULL",
    "null",
    "None",
    "<NA>",
    "\\N",
)
_REGION_CODE_PATTERN = r"^(?:[A-Z]{2}|EMEA|APAC|LATAM|MENA)$"


def require_non_null(table: pl.DataFrame, *columns: str) -> None:
    """Raise `FairbiosError`, naming the first row, if any of `columns` contains a null."""
    for column in columns:
        if row_numbers := table.filter(pl.col(column).is_null())[ROW_NUMBER_COLUMN].to_list():
            suffix = f" and {len(row_numbers) - 1:,} more" if len(row_numbers) > 1 else ""
            raise FairbiosError(f"the {column} is empty in row {row_numbers[0]}{suffix}.")


def nullify_placeholders(values: pl.Series) -> pl.Series:
    """Return the categories in `values`, with null for those of `NULL_PLACEHOLDERS`.

    "None" is retained, as a common label for harmless texts and a common answer on religion. So is
    "NA" among region codes, where it denotes North America or Namibia.
    """
    placeholders = [word for word in NULL_PLACEHOLDERS if word != "None"]
    categories = values.drop_nulls().unique()
    categories = categories.filter(~categories.is_in(placeholders))
    if len(categories) and categories.str.contains(_REGION_CODE_PATTERN).all():
        placeholders.remove("NA")
    return values.replace(placeholders, None)
