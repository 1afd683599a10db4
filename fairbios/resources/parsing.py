"""Parses benchmark files as their authors' code does, without trimming or type inference."""

import csv
import io
import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from fairbios.errors import FairbiosError
from fairbios.resources.benchmark_files import BenchmarkFiles, DataFile

if TYPE_CHECKING:
    import polars as pl


@contextmanager
def translate_parse_errors(file: DataFile) -> Iterator[None]:
    """Re-raise the errors of parsing a malformed local copy of `file` as `FairbiosError`."""
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError, csv.Error) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        problem = f"is not laid out like {file.url}" if file.path else "is malformed"
        raise FairbiosError(f"{file.local_path} {problem}: {cause}") from error


def read_json(benchmark_files: BenchmarkFiles, file: DataFile) -> Any:
    """Return the parsed JSON of `file`, or raise `FairbiosError`."""
    with translate_parse_errors(file):
        return json.loads(benchmark_files.read_text(file))


def read_parquet(
    benchmark_files: BenchmarkFiles,
    file: DataFile,
    schema: pl.Schema,
    nullable: Collection[str] = (),
) -> pl.DataFrame:
    """Return the columns of `schema` in a Parquet file, cast to their types.

    Raises:
        FairbiosError: If the file has no rows, lacks a column, or has a null outside `nullable`.
    """
    import polars as pl

    with translate_parse_errors(file):
        try:
            table = pl.read_parquet(benchmark_files.read(file), columns=schema.names()).cast(schema)
        except pl.exceptions.PolarsError as error:
            raise ValueError(str(error).partition("\n")[0]) from error
        if table.is_empty():
            raise ValueError("it has no rows")
        for column in table.drop(nullable):
            if column.has_nulls():
                raise ValueError(f"its column {column.name} has a null")
        return table


def read_rows(
    benchmark_files: BenchmarkFiles, file: DataFile, *columns: str, has_header: bool = True
) -> list[list[str]]:
    """Return the cells of `columns` in each non-empty row of a CSV or TSV file.

    Args:
        benchmark_files: The reader of `file`.
        file: The file. In TSV, double quotes are literal.
        *columns: The columns to select. Without a header, all of the file's columns in order.
        has_header: Whether the first row contains the column names.

    Raises:
        FairbiosError: If the file has no rows, lacks a column or has rows of unequal length.
    """
    csv_options: dict[str, Any] = (
        {"delimiter": "\t", "quoting": csv.QUOTE_NONE} if ".tsv" in file.path else {}
    )
    with translate_parse_errors(file):
        reader = csv.reader(io.StringIO(benchmark_files.read_text(file)), **csv_options)
        rows = [cells for cells in reader if any(cells)]
        if len(rows) <= has_header:
            raise ValueError("it has no rows")
        header = rows.pop(0) if has_header else list(columns)
        if ragged_row := next((cells for cells in rows if len(cells) != len(header)), None):
            raise ValueError(f"a row has {len(ragged_row)} cells, not {len(header)}")
        column_indices = {name: index for index, name in enumerate(header)}
        return [[cells[column_indices[column]] for column in columns] for cells in rows]
