"""Apply a text function to a string, a list, or a Polars or pandas Series."""

import sys
from collections.abc import Callable, Iterable, Mapping, Set
from typing import Any

from fairbios.errors import FairbiosError


def map_texts(function: Callable[[list[Any]], Iterable[str]], text: Any, **arguments: Any) -> Any:
    """Apply `function` to `text`, or to all of its rows if it is a column.

    Args:
        function: Maps rows to texts. A row is a text, then a string or None per argument.
        text: A string, a missing value, or a column of those. A missing value stays missing.
        arguments: Each is one value for all rows, or a column that is matched by position.

    Returns:
        A Series of the same library, name and index if `text` is one. A list for any other column.

    Raises:
        FairbiosError: If a value is not a string, or the columns differ in length.
    """
    is_column = _is_column(text)
    texts = list(text) if is_column else [text]
    columns = []
    for key, argument in {"text": texts, **arguments}.items():
        has_rows = argument is texts or (is_column and _is_column(argument))
        column = list(argument) if has_rows else [argument] * len(texts)
        if len(column) != len(texts):
            raise FairbiosError(f"{key} has {len(column)} values, but text has {len(texts)}.")
        labels = (f"{key}[{row}]" if is_column else key for row in range(len(column)))
        columns.append(list(map(_parse_string, column, labels, strict=True)))
    outputs = iter(function([row for row in zip(*columns, strict=True) if row[0] is not None]))
    results = [next(outputs) if isinstance(value, str) else value for value in texts]
    # A library that the caller has not imported cannot be the source of `text`.
    polars, pandas = sys.modules.get("polars"), sys.modules.get("pandas")
    if polars and isinstance(text, polars.Series):
        strings = [result if isinstance(result, str) else None for result in results]
        return polars.Series(text.name, strings, polars.String)
    if pandas and isinstance(text, pandas.Series):
        dtype = object if text.dtype == "category" else text.dtype
        return pandas.Series(results, index=text.index, name=text.name, dtype=dtype)
    return results if is_column else results[0]


def _parse_string(value: Any, label: str) -> str | None:
    if isinstance(value, str):
        return value
    is_nan = isinstance(value, float) and value != value
    if value is None or is_nan or type(value).__name__ in ("NAType", "NaTType"):
        return None
    hint = " Pass one of its columns." if hasattr(value, "columns") else ""
    raise FairbiosError(f"{label} must be a string or missing, not {type(value).__name__}.{hint}")


def _is_column(value: object) -> bool:
    return (
        not isinstance(value, str | bytes | bytearray | Mapping | Set)
        and isinstance(value, Iterable)
        and not hasattr(value, "columns")
        and getattr(value, "ndim", 1) == 1
    )
