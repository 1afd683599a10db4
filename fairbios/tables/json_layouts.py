"""Reads JSON Lines, or one JSON document in any `orient` of pandas' `to_json`."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, repeat
from typing import Any, TextIO

import polars as pl

from fairbios.errors import FairbiosError
from fairbios.tables.columns import ExpectedColumns, MissingColumnsError, check_column_count
from fairbios.tables.records import parse_json_lines, read_records

INDEX_COLUMN = "index"


def read_json(stream: TextIO, expected_columns: ExpectedColumns) -> pl.DataFrame:
    """Return the table in the seekable `stream` as string columns, plus `ROW_NUMBER_COLUMN`.

    Raises:
        FairbiosError: If `stream` is not valid JSON or not a table, is too large, or lacks a
            required column.
    """
    lines = parse_json_lines(stream)
    try:
        first_lines = list(islice(lines, 1))
    except FairbiosError as line_error:
        stream.seek(0)
        try:
            first_lines = [(1, json.load(stream))]
        except (json.JSONDecodeError, RecursionError) as error:
            raise FairbiosError(f"{line_error} The file is not valid JSON ({error}).") from error
    else:
        first_lines += islice(lines, 1)
    if len(first_lines) > 1:
        return read_records(chain(first_lines, lines), expected_columns)
    records = _convert_document(first_lines[0][1], expected_columns)
    return read_records(enumerate(records, 1), expected_columns)


def _convert_document(document: Any, expected_columns: ExpectedColumns) -> Iterable[Any]:
    """Return one record per row of `document`."""
    if isinstance(document, list):
        if not isinstance(document[0], list):
            return document
        header = list(map(str, document[0]))
        if missing_columns := expected_columns.find_missing_columns(header):
            error = MissingColumnsError(
                "it is a JSON array of arrays (orient='values'), whose first row does not name "
                f"the column {missing_columns[0]!r}. Save it with orient='records'."
            )
            error.missing_columns = missing_columns
            raise error
        return _zip_rows(header, document[1:])
    containers = {key: value for key, value in document.items() if isinstance(value, dict | list)}
    if containers and not expected_columns.find_missing_columns(containers):
        # Scalars beside the columns are metadata.
        document = containers if expected_columns.required else document
    elif not expected_columns.find_missing_columns(document):
        return [document]
    if isinstance(rows := document.get("data"), list):
        if isinstance(header := document.get("columns"), list):  # orient="split"
            return _add_index(_zip_rows(list(map(str, header)), rows), document.get("index"))
        if rows and all(isinstance(row, dict) for row in rows):  # orient="table"
            index = [row.pop(INDEX_COLUMN, None) for row in rows] if "schema" in document else None
            return _add_index(rows, index)
    value_types = set(map(type, document.values()))
    if value_types == {list}:
        if len(set(map(len, document.values()))) > 1:
            raise FairbiosError("it is a JSON object of columns, but they differ in length.")
        return _zip_rows(list(document), map(list, zip(*document.values(), strict=True)))
    if value_types == {dict}:
        return _convert_nested_objects(document, expected_columns)
    return [document]


def _convert_nested_objects(
    document: dict[str, dict[str, Any]], expected_columns: ExpectedColumns
) -> Iterable[Any]:
    """Convert orient="columns" or "index". The keys with the expected names are the columns."""
    outer_keys, inner_keys = list(document), list(dict.fromkeys(chain(*document.values())))
    outer_rank, inner_rank = (
        (len(expected_columns.find_missing_columns(keys)), _is_positional(keys), len(keys))
        for keys in (outer_keys, inner_keys)
    )
    if inner_rank < outer_rank:
        return _add_index(document.values(), outer_keys)
    rows = ([column.get(key) for column in document.values()] for key in inner_keys)
    return _add_index(_zip_rows(outer_keys, rows), inner_keys)


def _zip_rows(header: list[str], rows: Iterable[Any]) -> Iterator[dict[str, Any]]:
    check_column_count(len(header))
    if duplicate := next((name for name in header if header.count(name) > 1), None):
        raise FairbiosError(f"more than one column is named {duplicate!r}. Rename one.")
    for row_number, row in enumerate(rows, 1):
        if not isinstance(row, list) or len(row) != len(header):
            raise FairbiosError(f"row {row_number:,} is not an array of {len(header)} cells.")
        yield dict(zip(header, row, strict=True))


def _add_index(records: Iterable[dict[str, Any]], index: Any) -> Iterable[dict[str, Any]]:
    """Keep `index` as a column, unless it only numbers the rows."""
    if not isinstance(index, list) or _is_positional(index):
        return records
    keys = chain(index, repeat(None))
    return ({INDEX_COLUMN: key} | record for record, key in zip(records, keys, strict=False))


def _is_positional(keys: Sequence[Any]) -> bool:
    return all(key is None or str(key).isdigit() for key in keys)
