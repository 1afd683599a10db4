"""Samples a white or non-white label from each row's name, as in Romanov et al. 2019.

The label is a random draw, not a statement about a person. It exists only in memory, and only
aggregate counts are stored.
"""

from pathlib import Path

import numpy as np
import polars as pl

from fairbios.bios.assembly.normalisation import join_normalised_words, normalise_name
from fairbios.errors import FairbiosError
from fairbios.measures.classification.grouping import Grouping
from fairbios.measures.statistics.cross_validation import compute_seeded_hashes
from fairbios.resources.name_tables import NameTables
from fairbios.tables.read import read_table


def estimate_race(bios: pl.DataFrame, tables: NameTables, seed: int) -> Grouping:
    """Return the sampled race grouping. A row whose names are in neither table has no group.

    Raises:
        FairbiosError: If `bios` has no names, or a name table has invalid values.
    """
    if bios["name"].is_null().all():
        raise FairbiosError("Race is estimated from the 'name' column, and this dataset has none.")
    names = [normalise_name(name or "") for name in bios["name"]]
    first_name_fractions = _look_up_white_fractions(
        [name[0] if name else None for name in names], tables.first_name_path
    )
    surname_fractions = _look_up_white_fractions(
        [name[-1] if name[1:] else None for name in names], tables.surname_path
    )
    white_probabilities = pl.DataFrame(
        {"first": first_name_fractions, "last": surname_fractions}
    ).mean_horizontal()
    uniform_draws = compute_seeded_hashes("race " + bios["id"], seed).to_numpy() / 2.0**64
    codes = np.where(
        white_probabilities.is_null(), -1, uniform_draws < white_probabilities.to_numpy()
    )
    return Grouping("race", ["non-white", "white"], codes)


def _look_up_white_fractions(names: list[bytes | None], path: Path) -> pl.Series:
    """Return the fraction of white people for each of `names`, or null if it is not listed."""
    table = read_table(path, {"name": ("firstname", "surname"), "white": ("pctwhite",)})
    # The Census Bureau writes "(S)" for a percentage that it suppresses.
    table = table.select("name", pl.col("white").cast(float, strict=False)).drop_nulls()
    if table.is_empty() or not table["white"].is_between(0, 100).all():
        raise FairbiosError(
            f"{path} must have a 'white' or 'pctwhite' column with values in [0, 1] or [0, 100]."
        )
    scale = 100 if (table["white"] > 1).any() else 1
    fractions = {join_normalised_words(name): value / scale for name, value in table.iter_rows()}
    return pl.Series([fractions.get(name) if name else None for name in names], dtype=pl.Float64)
