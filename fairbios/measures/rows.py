"""The result row: the schema that all measures yield and all readers consume."""

from collections.abc import Iterable
from typing import Any

import polars as pl

from fairbios.measures.intervals import Estimate

ResultRow = dict[str, Any]

RESULT_SCHEMA = pl.Schema(
    {
        "model": pl.String(),
        "mitigation": pl.String(),
        "metric": pl.String(),
        "subset": pl.String(),
        "value": pl.Float64(),
        "low": pl.Float64(),
        "high": pl.Float64(),
        "n": pl.Int64(),
        "attribute": pl.String(),
        "group": pl.String(),
        "smallest_cell": pl.Int64(),
        "p_value": pl.Float64(),
        "round": pl.Int64(),
        "predicted": pl.String(),
        "weight": pl.Float64(),
    }
)
RANGE_CONTRAST_LABEL = "highest - lowest"


def row(
    metric: str, estimate: Estimate, n: Any, subset: str | None = None, **extra_fields: Any
) -> ResultRow:
    """Return a result row, with NumPy scalars converted to Python values.

    Args:
        metric: The metric's name.
        estimate: A scalar value with its interval.
        n: The number of rows or items that the estimate is based on.
        subset: The class or other subset that the estimate describes, if any.
        **extra_fields: Other columns of `RESULT_SCHEMA`, such as `attribute` and `group`.
    """
    fields = {"metric": metric, "subset": subset, **estimate._asdict(), "n": n, **extra_fields}
    return {
        name: value.item() if hasattr(value, "item") else value for name, value in fields.items()
    }


def build_result_table(rows: Iterable[ResultRow]) -> pl.DataFrame:
    """Return `rows` as a table with `RESULT_SCHEMA`, with NaN replaced by null."""
    return pl.DataFrame(list(rows), schema=RESULT_SCHEMA).fill_nan(None)
