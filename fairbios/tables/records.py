"""Reads JSON Lines and any other sequence of dictionaries into a table."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import batched
from typing import Any, TextIO

import polars as pl

from fairbios.errors import FairbiosError
from fairbios.tables.columns import (
    ROW_NUMBER_COLUMN,
    ExpectedColumns,
    check_column_count,
    to_snake_case,
)
from fairbios.tables.limits import check_cell_count

ROW_BATCH_SIZE = 20_000
IGNORED_LINE_PATTERN = re.compile(r"\s*($|#|//|```)")
"""Matches an empty line, a comment or a Markdown fence."""


def parse_json_lines(stream: TextIO) -> Iterator[tuple[int, Any]]:
    """Yield the 1-based number and parsed value of each line that is not ignored.

    Raises:
        FairbiosError: If a line is not valid JSON.
    """
    for line_number, line in enumerate(stream, 1):
        if not IGNORED_LINE_PATTERN.match(line):
            try:
                yield line_number, json.loads(line)
            except (ValueError, RecursionError) as error:
                cause = getattr(error, "msg", error)
                raise FairbiosError(
                    f"line {line_number:,} is not a single JSON object ({cause})."
                ) from error


def read_records(
    records: Iterable[tuple[int, Any]], expected_columns: ExpectedColumns
) -> pl.DataFrame:
    """Return one row of strings per record, plus `ROW_NUMBER_COLUMN`.

    Args:
        records: Pairs of row number and dictionary. A missing key gives a null cell.
        expected_columns: The columns to match the keys to.

    Raises:
        FairbiosError: If a record is not a dictionary, or the table is empty, is too large or
            lacks a required column.
    """
    frames, keys, row_count = [], dict[str, None](), 0
    for batch in batched(records, ROW_BATCH_SIZE, strict=False):
        for row_number, record in batch:
            if not isinstance(record, dict):
                raise FairbiosError(
                    f"row {row_number:,} is a {type(record).__name__}, not a record."
                )
            keys |= dict.fromkeys(record)
            check_column_count(len(keys))
        row_count += len(batch)
        check_cell_count(row_count * len(keys))
        columns = [
            pl.Series(str(index), [format_cell(record.get(key)) for _, record in batch], pl.String)
            for index, key in enumerate(keys)
        ]
        row_numbers = pl.Series(ROW_NUMBER_COLUMN, [row_number for row_number, _ in batch])
        frames.append(pl.DataFrame([row_numbers, *columns]))
    if not keys:
        raise FairbiosError("the table has no rows.")
    # Records written at different times may spell one key differently. Such columns are merged,
    # unless a row has a value in more than one of them.
    column_ids_by_name = defaultdict(list)
    for index, key in enumerate(keys):
        column_ids_by_name[to_snake_case(key)].append(str(index))
    table = pl.concat(frames, how="diagonal")
    header_names, merged_columns = [], []
    for name, column_ids in column_ids_by_name.items():
        value_counts = pl.sum_horizontal(pl.col(column_ids).is_not_null())
        has_conflict = table.select((value_counts > 1).any()).item()
        merge_groups = [[column_id] for column_id in column_ids] if has_conflict else [column_ids]
        for merge_group in merge_groups:
            header_names.append(name)
            merged_columns.append(pl.coalesce(merge_group))
    names = expected_columns.resolve_names(header_names)
    return table.select(*map(pl.Expr.alias, merged_columns, names, strict=True), ROW_NUMBER_COLUMN)


def format_cell(value: Any) -> str | None:
    """Return `value` as a string, in JSON unless it is one already. None and NaN give None."""
    if isinstance(value, str):
        # JSON and pickles can contain lone surrogates, which UTF-8 cannot encode.
        return value if value.isascii() else value.encode(errors="replace").decode()
    if value is None or value != value:
        return None
    return format_cell(json.dumps(value, ensure_ascii=False, default=str))
