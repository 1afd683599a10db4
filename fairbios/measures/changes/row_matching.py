"""Pairs the rows of two tables by content, since ids are not comparable between stores."""

from typing import NamedTuple

import numpy as np
import polars as pl

from fairbios.measures.intervals import Array


class RowMatch(NamedTuple):
    """Row indices into two tables. `shared_before[i]` and `shared_after[i]` are a pair."""

    shared_before: Array
    shared_after: Array
    only_before: Array
    only_after: Array

    @property
    def is_complete(self) -> bool:
        """Whether every row of both tables is paired."""
        return not (len(self.only_before) or len(self.only_after))


def match_rows(before: pl.DataFrame, after: pl.DataFrame) -> RowMatch:
    """Pair the rows that are equal in every column. Repeated rows are paired in order."""
    occurrence = pl.int_range(pl.len()).over(before.columns).alias("#occurrence")
    left, right = (
        table.with_columns(occurrence).with_row_index(name)
        for table, name in ((before, "#before"), (after, "#after"))
    )
    pairs = left.join(
        right, [*before.columns, "#occurrence"], nulls_equal=True, maintain_order="left"
    )
    shared_before, shared_after = (
        pairs[name].to_numpy().astype(int) for name in ("#before", "#after")
    )
    return RowMatch(
        shared_before,
        shared_after,
        np.delete(np.arange(before.height), shared_before),
        np.delete(np.arange(after.height), shared_after),
    )
