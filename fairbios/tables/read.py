"""Reads users' tables: Parquet, Arrow, xlsx, CSV, TSV and JSON, optionally compressed."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import filterfalse
from typing import IO

import polars as pl
from fsspec import AbstractFileSystem

from fairbios.errors import FairbiosError
from fairbios.store.compression import open_decompressed
from fairbios.store.location import resolve_filesystem
from fairbios.tables.columnar import COLUMNAR_MAGICS, concatenate_arrow_files, read_columnar
from fairbios.tables.columns import ROW_NUMBER_COLUMN, ColumnAliases, ExpectedColumns
from fairbios.tables.delimited import read_delimited
from fairbios.tables.json_layouts import read_json
from fairbios.tables.limits import check_byte_count
from fairbios.tables.records import IGNORED_LINE_PATTERN
from fairbios.tables.saved_datasets import find_saved_dataset, is_directory, list_shards
from fairbios.tables.sources import add_source_to_errors
from fairbios.tables.workbook import WORKBOOK_MAGICS, read_workbook


def read_table(
    source: str | os.PathLike[str], required: ColumnAliases, optional: ColumnAliases | None = None
) -> pl.DataFrame:
    """Read a table, detecting its format and compression from the content.

    Args:
        source: The path or URL of a file, or of a directory that `save_to_disk` wrote.
        required: The aliases of each required column, by canonical name.
        optional: The aliases of each optional column, by canonical name.

    Returns:
        The non-empty rows, numbered by `ROW_NUMBER_COLUMN`. Required and optional columns have
        their canonical names, and all others are in snake case. Every cell is a trimmed string,
        or null if it is empty; "NA" is a string.

    Raises:
        FairbiosError: If `source` is unreadable, malformed or too large, or lacks a required
            column.
    """
    with open_table_bytes(source) as content:
        return normalise_table(parse_table(content, ExpectedColumns(required, optional or {})))


@contextmanager
def open_table_bytes(source: str | os.PathLike[str]) -> Iterator[bytes]:
    """Yield the decompressed bytes of `source`. A `save_to_disk` directory gives one Arrow stream.

    Raises:
        FairbiosError: For any error in reading or in the `with` block, with `source` added.
    """
    filesystem, path = resolve_filesystem(source)
    with add_source_to_errors(source):
        try:
            if is_directory(os.fspath(source)):
                yield _read_saved_dataset(filesystem, path)
            else:
                yield _read_file(filesystem, path)
        except UnicodeDecodeError as error:
            raise FairbiosError(
                f"the file is not UTF-8 text (byte {error.object[error.start]:#x}). "
                'Save it as UTF-8 ("CSV UTF-8" in Excel).'
            ) from None


def parse_table(
    content: bytes, expected_columns: ExpectedColumns, *, keep_class_codes: bool = False
) -> pl.DataFrame:
    """Detect the format of `content`, and return its cells as untrimmed strings.

    Args:
        content: The decompressed file.
        expected_columns: The columns that identify the header row, and a workbook's sheet.
        keep_class_codes: Whether `ClassLabel` columns keep their codes, for the caller to decode.

    Raises:
        FairbiosError: If the format is unsupported, or the table is invalid.
        UnicodeDecodeError: If the text is not UTF-8.
    """
    if content.startswith(COLUMNAR_MAGICS):
        return read_columnar(content, expected_columns, keep_class_codes=keep_class_codes)
    if content.startswith(WORKBOOK_MAGICS):
        return read_workbook(content, expected_columns)
    if content.startswith(b"version https://git-lfs"):
        raise FairbiosError("the file is a Git LFS pointer. Run `git lfs pull`.")
    stream = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig", newline="")
    leading_lines = filterfalse(IGNORED_LINE_PATTERN.match, stream.read(1 << 16).splitlines())
    prefix = "".join("".join(leading_lines).split())
    stream.seek(0)
    if prefix.startswith(("{", "[{", "[[")):
        return read_json(stream, expected_columns)
    return read_delimited(stream, expected_columns)


def normalise_table(table: pl.DataFrame) -> pl.DataFrame:
    """Trim the cells, and drop empty rows and empty unnamed columns."""
    data_columns = pl.exclude(ROW_NUMBER_COLUMN)
    # pandas writes integers as 1.0 if their column contains a null.
    trimmed = data_columns.str.strip_chars().str.replace(r"^(-?[0-9]+)\.0$", "${1}")
    trimmed = trimmed.str.replace_all(r"\r\n?", "\n")
    table = table.with_columns(trimmed.replace("", None))
    empty_unnamed_columns = [
        name
        for column_number, name in enumerate(table.columns, 1)
        if name == f"column_{column_number}" and table[name].null_count() == table.height
    ]
    return (
        table.filter(pl.any_horizontal(data_columns.is_not_null()))
        .drop(empty_unnamed_columns)
        .select(data_columns, ROW_NUMBER_COLUMN)
    )


def _read_file(filesystem: AbstractFileSystem, path: str) -> bytes:
    with filesystem.open(path) as file:
        return _read_with_limit(
            open_decompressed(io.BufferedReader(io.BytesIO(_read_with_limit(file))))
        )


def _read_saved_dataset(filesystem: AbstractFileSystem, directory: str) -> bytes:
    paths = list_shards(filesystem, find_saved_dataset(filesystem, directory))
    check_byte_count(sum(filesystem.sizes(paths)))
    return concatenate_arrow_files([filesystem.cat_file(path) for path in paths])


def _read_with_limit(file: IO[bytes] | io.BufferedIOBase) -> bytes:
    buffer = io.BytesIO()
    while block := file.read(1 << 24):
        buffer.write(block)
        check_byte_count(buffer.tell())
    return buffer.getvalue()
