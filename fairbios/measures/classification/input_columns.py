"""Converts the arguments of `fairbios.score`, of any array type, to text columns."""

from collections.abc import Mapping
from types import NoneType
from typing import Any

import numpy as np
import polars as pl

from fairbios.errors import FairbiosError
from fairbios.measures.classification.grouping import cast_to_text, convert_to_builtin

DEFAULT_ATTRIBUTE = "group"


def convert_column(name: str, values: Any) -> pl.Series:
    """Return `values` as `cast_to_text` does. A category that is an object becomes its `str`.

    Args:
        name: The argument's name, for error messages.
        values: An iterable, array, tensor or series, or a table with one column.

    Raises:
        FairbiosError: If `values` does not have one scalar per row.
    """
    # Iteration would yield a mapping's keys, and a set's values in arbitrary order.
    if isinstance(values, Mapping | set | frozenset):
        raise FairbiosError(
            f"The {name} must be a sequence in row order, not a {type(values).__name__}."
        )
    if isinstance(values, pl.Series):
        if not (values.dtype.is_nested() or values.dtype in (pl.Object, pl.Binary, pl.Duration)):
            return _cast_series(values)
        values = values.to_list()
    try:
        array = np.asarray(values if hasattr(values, "__array__") else np.array(list(values), "O"))
    except (TypeError, ValueError, RuntimeError) as error:
        raise FairbiosError(f"The {name} cannot be converted to an array: {error}") from error
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise _make_shape_error(name, f"an array of shape {array.shape}")
    if array.dtype.kind in "biufU":
        return _cast_series(pl.Series(array))
    items = array.tolist() if array.dtype == object else list(array)
    # Polars converts values of one built-in type faster, but coerces a mixture of types.
    if set(map(type, items)) - {NoneType} in ({str}, {int}, {float}):
        return _cast_series(pl.Series(items, strict=False))
    return _cast_series(pl.Series([_format_value(name, item) for item in items], dtype=pl.String))


def convert_group_columns(groups: Any) -> dict[str, pl.Series]:
    """Return the text column of each attribute in a mapping or table, or of one unnamed column.

    Raises:
        FairbiosError: If there is no column, or a column does not have one scalar per row.
    """
    if groups is None:
        raise FairbiosError("Pass groups: the group of each row.")
    if isinstance(groups, pl.LazyFrame):
        groups = groups.collect()
    if not (isinstance(groups, Mapping) or hasattr(groups, "columns")):
        return {DEFAULT_ATTRIBUTE: convert_column("groups", groups)}
    # An Arrow table's `columns` are its arrays.
    names = getattr(groups, "column_names", None) or getattr(groups, "columns", groups)
    if not len(names):
        raise FairbiosError("groups has no columns.")
    return {str(name): convert_column(f"groups in {name!r}", groups[name]) for name in names}


def cast_to_float(column: pl.Series) -> pl.Series:
    """Return the text `column` as floats, with null for a value that is not a number.

    A comma is a decimal separator, unless it could be a thousands separator in every value.
    """
    comma_values = column.filter(column.str.contains(",", literal=True))
    if not comma_values.str.contains(r"^-?[1-9]\d{0,2}(,\d{3})+$").all():
        column = column.str.replace(",", ".", literal=True)
    return column.cast(pl.Float64, strict=False).fill_nan(None)


def parse_numbers(name: str, column: pl.Series) -> pl.Series:
    """Return the text `column` as floats, with its nulls preserved.

    Raises:
        FairbiosError: If a value is not a number.
    """
    numbers = cast_to_float(column)
    if len(invalid_values := column.filter(numbers.is_null()).drop_nulls()):
        raise FairbiosError(f"The {name} must be numbers, but contain {invalid_values[0]!r}.")
    return numbers


def _cast_series(values: pl.Series) -> pl.Series:
    """Return `cast_to_text(values)`, skipping its string operations where they change nothing."""
    if values.dtype.is_integer():
        return values.cast(pl.String)
    if values.dtype == pl.String and cast_to_text(names := values.unique()).equals(names):
        return values
    return cast_to_text(values)


def _format_value(name: str, value: Any) -> str | None:
    if value is None or type(value) is str:
        return value
    if isinstance(value, list | tuple | dict) or getattr(value, "ndim", 0) > 0:
        raise _make_shape_error(name, "a sequence per row")
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    value = convert_to_builtin(value)
    text = str(int(value) if isinstance(value, bool) else value)
    return None if value is None or text == "NaT" else text


def _make_shape_error(name: str, actual: str) -> FairbiosError:
    return FairbiosError(
        f"The {name} must have one value per row, not {actual}. Convert per-class scores to "
        "classes first, for example with argmax."
    )
