"""Writes tables. CSV and TSV output is escaped against spreadsheet formula injection."""

from pathlib import Path
from typing import IO

import polars as pl

from fairbios.errors import FairbiosError

TABLE_SUFFIXES = (".parquet", ".csv", ".tsv", ".jsonl")

# Existing leading apostrophes get one more, so that `unescape_formulas` is an exact inverse.
FORMULA_PREFIX_REGEX = r"('*\s*[=+\-@])"


def write_table(table: pl.DataFrame, path: Path) -> None:
    """Write `table` in the format that the suffix of `path` selects."""
    match get_table_suffix(path.name):
        case ".parquet":
            table.write_parquet(path)
        case ".jsonl":
            table.write_ndjson(path)
        case suffix:
            write_csv(table, path, separator="\t" if suffix == ".tsv" else ",")


def get_table_suffix(filename: str) -> str:
    """Return the lower-case suffix of `filename`.

    Raises:
        FairbiosError: If the suffix is not in `TABLE_SUFFIXES`.
    """
    suffix = Path(filename).suffix.lower()
    if suffix not in TABLE_SUFFIXES:
        raise FairbiosError(f"{filename} must end in one of {', '.join(TABLE_SUFFIXES)}.")
    return suffix


def write_csv(table: pl.DataFrame, file: Path | IO[bytes], *, separator: str = ",") -> None:
    """Write CSV, with an apostrophe before any text that a spreadsheet would run as a formula."""
    table = table.cast({pl.Categorical: pl.String, pl.Enum: pl.String})
    table = table.with_columns(_escape_formulas(pl.col(pl.String)))
    header = pl.select(_escape_formulas(pl.lit(pl.Series(table.columns))))
    table.columns = header.to_series().to_list()
    # Quote all strings, since a spreadsheet may split at a character other than `separator`.
    table.write_csv(file, separator=separator, quote_style="non_numeric")


def unescape_formulas(text: pl.Expr) -> pl.Expr:
    """Remove from `text` the apostrophe that `write_csv` puts before a formula."""
    return text.str.replace(f"^'{FORMULA_PREFIX_REGEX}", "${1}")


def _escape_formulas(text: pl.Expr) -> pl.Expr:
    return text.str.replace(f"^{FORMULA_PREFIX_REGEX}", "'${1}")
