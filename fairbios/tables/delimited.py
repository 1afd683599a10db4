"""Reads CSV and TSV, detecting the separator and the header row."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import batched, islice
from typing import Any, NamedTuple, TextIO

import polars as pl

from fairbios.errors import FairbiosError
from fairbios.tables.columns import ROW_NUMBER_COLUMN, ExpectedColumns
from fairbios.tables.limits import check_cell_count
from fairbios.tables.write import unescape_formulas

SEPARATORS = ",\t;|"
MAX_HEADER_SEARCH_ROWS = 100
MAX_CELL_LENGTH = 1 << 24
CELL_BATCH_SIZE = 200_000


class Header(NamedTuple):
    """A candidate header row, split at `separator`. `row_number` is 1-based."""

    separator: str
    row_number: int
    column_names: list[str]


def read_delimited(stream: TextIO, expected_columns: ExpectedColumns) -> pl.DataFrame:
    """Return the rows below the header as string columns, plus `ROW_NUMBER_COLUMN`.

    Args:
        stream: The seekable text of the file.
        expected_columns: The columns that identify the header row.

    Raises:
        FairbiosError: If the file is empty, malformed or too large, or lacks a required column.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_LENGTH))
    header = _find_header(stream, expected_columns)
    names = expected_columns.resolve_names(header.column_names)
    schema = {**dict.fromkeys(names, pl.String), ROW_NUMBER_COLUMN: pl.Int64}
    rows = _read_data_rows(stream, header)
    frames = [pl.DataFrame(schema=schema)]
    for batch in batched(rows, CELL_BATCH_SIZE // len(names), strict=False):
        check_cell_count(len(frames) * CELL_BATCH_SIZE)
        frames.append(pl.DataFrame(batch, schema=schema, orient="row"))
    return pl.concat(frames).with_columns(unescape_formulas(pl.col(names)))


def _create_reader(
    stream: TextIO, separator: str, *, skip_rows: int | None = None, is_quoted: bool = True
) -> Iterator[list[str]]:
    """Rewind `stream` and return a CSV reader.

    With `skip_rows`, the reader starts after that many rows and rejects malformed quoting.
    Without it, the reader is lenient, because a title above the header may contain any quotes.
    """
    quoting: Any = csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE
    create_reader = partial(csv.reader, stream, delimiter=separator, skipinitialspace=True)
    stream.seek(0)
    if skip_rows is None:
        return create_reader()
    list(islice(create_reader(), skip_rows))
    return create_reader(quoting=quoting, strict=True)


def _find_header(stream: TextIO, expected_columns: ExpectedColumns) -> Header:
    """Return the first row that contains every required column, under any separator."""
    candidates = []
    for separator in SEPARATORS:
        with suppress(csv.Error):
            leading_rows = islice(_create_reader(stream, separator), MAX_HEADER_SEARCH_ROWS)
            for row_number, cells in enumerate(leading_rows, 1):
                if any(map(str.strip, cells)):
                    candidates.append(Header(separator, row_number, cells))
                    if not expected_columns.find_missing_columns(cells):
                        break
    if not candidates:
        raise FairbiosError("the file is empty.")
    # If no row has them all, the closest match is returned so that the error can display it.
    return min(
        candidates,
        key=lambda header: (
            len(expected_columns.find_missing_columns(header.column_names)),
            header.row_number,
            -len(header.column_names),
        ),
    )


def _has_literal_quotes(stream: TextIO, header: Header) -> bool:
    """Return whether double quotes are cell content, not CSV quoting.

    Many programs write TSV without quoting, so a cell may begin with a literal double quote.
    """
    if header.separator != "\t":
        return False
    raw_header = next(
        _create_reader(stream, "\t", skip_rows=header.row_number - 1, is_quoted=False)
    )
    if raw_header != header.column_names:
        # A program that quotes the header also quotes the cells.
        return False
    has_unpaired_quote = False
    for cells in _create_reader(stream, "\t", skip_rows=header.row_number, is_quoted=False):
        if len(cells) != len(header.column_names) and any(map(str.strip, cells)):
            return False
        has_unpaired_quote = has_unpaired_quote or any(
            cell[0] == '"' and (cell[-1] != '"' or '"' in cell[1:-1].replace('""', ""))
            for cell in filter(None, cells)
        )
    return has_unpaired_quote


def _read_data_rows(stream: TextIO, header: Header) -> Iterator[list[str | int]]:
    """Yield each data row's cells, padded to the header's length, and then its row number."""
    column_count, row_number = len(header.column_names), header.row_number
    is_quoted = not _has_literal_quotes(stream, header)
    reader = _create_reader(
        stream, header.separator, skip_rows=header.row_number, is_quoted=is_quoted
    )
    try:
        for row_number, cells in enumerate(reader, header.row_number + 1):
            if len(cells) > column_count and any(map(str.strip, cells[column_count:])):
                raise FairbiosError(
                    f"row {row_number:,} has {len(cells)} cells, but the header has "
                    f"{column_count}. Double-quote any cell that contains {header.separator!r}."
                )
            # Concatenated files repeat their header.
            if any(cells) and cells != header.column_names:
                yield [*cells[:column_count], *[""] * (column_count - len(cells)), row_number]
    except csv.Error as error:
        raise FairbiosError(
            f"row {row_number + 1:,} is not valid CSV ({error}). A quoted cell must end with a "
            'double quote, and escape any inside it as "".'
        ) from error
