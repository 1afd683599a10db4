"""Writes tables that are in memory to Parquet files, for the readers of table files.

pandas and `datasets` are recognised by their attributes, because neither is a dependency.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from pyarrow import parquet

from fairbios.errors import FairbiosError
from fairbios.tables.records import format_cell

DATASET_BATCH_SIZE = 10_000
FRAME_FILENAME_PATTERN = re.compile(r"data-frame(-\w*)?\.parquet")


def write_frames(data: Any, directory: Path) -> list[Path]:
    """Write `data` to `directory`, and return the paths. Equal tables give identical files.

    Args:
        data: A Polars, pandas or Arrow table, a `datasets.Dataset`, a mapping of columns or a list
            of records; or a mapping of split names to tables, such as a `DatasetDict`.
        directory: An empty directory.

    Raises:
        FairbiosError: `data` has another type, or is not a valid table.
    """
    tables = {"data-frame": data}
    if isinstance(data, Mapping) and data and all(map(_is_table, data.values())):
        # An import infers each split from the file name.
        tables = {f"data-frame-{re.sub(r'\W', '_', str(name))}": data[name] for name in data}
        if len(tables) < len(data):
            raise FairbiosError(f"The split names {list(data)} differ only in punctuation.")
    paths = [directory / f"{stem}.parquet" for stem in tables]
    for path, table in zip(paths, map(_convert_table, tables.values()), strict=True):
        if not (table.num_rows and table.num_columns):
            raise FairbiosError(f"The table is empty: its shape is {table.shape}.")
        if repeated := [name for name, count in Counter(table.column_names).items() if count > 1]:
            raise FairbiosError(f"The table has several columns named {repeated[0]!r}.")
        parquet.write_table(table.combine_chunks(), path)
    return paths


def _is_table(value: Any) -> bool:
    return any(hasattr(type(value), name) for name in ("columns", "column_names"))


def _convert_table(data: Any) -> pa.Table:
    if isinstance(data, pl.LazyFrame):
        data = data.collect()
    if isinstance(data, pl.DataFrame):
        object_columns = data.select(pl.selectors.by_dtype(pl.Object))
        return data.with_columns(
            pl.Series(column.name, _format_values(column)) for column in object_columns
        ).to_arrow()
    if hasattr(data, "iloc") and _is_table(data):
        return _convert_pandas_frame(data)
    if hasattr(data, "with_format") and hasattr(data, "features"):
        # Batches apply any `select` or `filter`. The metadata has the `ClassLabel` names.
        batches = list(data.with_format("arrow").iter(DATASET_BATCH_SIZE)) or [pa.table({})]
        table = pa.concat_tables(batches, promote_options="permissive")
        features = data.features
        return table.replace_schema_metadata(features.arrow_schema.metadata if features else None)
    if _is_table(data) and hasattr(data, "__arrow_c_stream__"):
        return pa.table(data)
    if isinstance(data, list | tuple) and all(isinstance(row, Mapping) for row in data):
        names = dict.fromkeys(name for row in data for name in row)
        data = {name: [row.get(name) for row in data] for name in names}
    if isinstance(data, Mapping):
        return _convert_columns(data)
    raise FairbiosError(
        "Expected a Polars or pandas DataFrame, a datasets.Dataset, or a path or list of paths, "
        f"not an object of type {type(data).__name__}."
    )


def _convert_pandas_frame(frame: Any) -> pa.Table:
    # A named index is a column that `set_index` moved.
    if levels := [name for name in frame.index.names if name is not None and name not in frame]:
        frame = frame.reset_index(levels)
    arrays = [
        pa.array(column)
        if column.dtype.kind in "biuf"
        else _format_values(column.astype(object).where(column.notna(), None))
        for _, column in frame.items()
    ]
    return pa.table(arrays, names=list(map(str, frame.columns)))


def _convert_columns(columns: Mapping[Any, Any]) -> pa.Table:
    for name, values in columns.items():
        if isinstance(values, str | bytes | Mapping | set) or not isinstance(values, Iterable):
            raise FairbiosError(
                f"The column {name!r} must be a sequence, not of type {type(values).__name__}."
            )
    arrays = list(map(_format_values, columns.values()))
    if len(lengths := set(map(len, arrays))) > 1:
        raise FairbiosError(f"The columns have different lengths: {sorted(lengths)}.")
    return pa.table(arrays, names=list(map(str, columns)))


def _format_values(values: Iterable[Any]) -> pa.Array:
    """Return `values` as strings, since Arrow rejects a column of mixed or arbitrary types."""
    return pa.array(map(_format_value, values), pa.large_string())


def _format_value(value: Any) -> str | None:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if value is None or isinstance(value, str | float | list | tuple | dict):
        return format_cell(value)
    # pandas' missing values raise or are unequal in comparisons.
    return None if (text := str(value)) in ("<NA>", "NaT") else format_cell(text)
