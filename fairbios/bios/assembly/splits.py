"""The 65/10/25 split. It is a hash of the person's name, so it is independent of other rows."""

import polars as pl
from xxhash import xxh3_64_intdigest

from fairbios.bios.assembly.normalisation import (
    compute_person_key,
    join_normalised_words,
    normalise_name,
)

TRAIN_PERCENT, DEV_PERCENT = 65, 10


def compute_person_keys(rows: pl.DataFrame) -> pl.Series:
    """Return `#person`: a hash of each row's name or, if it has none, of its text."""
    keys = (
        compute_person_key(name_words)
        if (name_words := normalise_name(name or ""))
        else xxh3_64_intdigest(join_normalised_words(text))
        for name, text in rows.select("name", "text").iter_rows()
    )
    return pl.Series("#person", list(keys), dtype=pl.UInt64)


def assign_splits(rows: pl.DataFrame) -> pl.DataFrame:
    """Fill in `split`. An imported split is kept, and also applies to the person's other rows."""
    percentile = pl.col("#person") % 100
    hashed_split = (
        pl.when(percentile < TRAIN_PERCENT)
        .then(pl.lit("train"))
        .when(percentile < TRAIN_PERCENT + DEV_PERCENT)
        .then(pl.lit("dev"))
        .otherwise(pl.lit("test"))
    )
    split = pl.col("split")
    return rows.with_columns(pl.coalesce(split, split.min().over("#person"), hashed_split))
