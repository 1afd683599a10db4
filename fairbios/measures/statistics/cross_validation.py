"""Splits a study's rows into training, validation and evaluation sets, grouped by person."""

from typing import NamedTuple

import numpy as np
import polars as pl
import xxhash

from fairbios.bios.assembly.splits import compute_person_keys
from fairbios.bios.schema import SPLITS
from fairbios.errors import FairbiosError
from fairbios.measures.intervals import Array
from fairbios.models.result_cache import RESULT_CACHE

VALIDATION_STRIDE = 10
FLIP_ROW_COUNT = 20_000


class SplitIndices(NamedTuple):
    """The row indices of one split or fold. No model selection uses `evaluated`.

    The field names are stored keys: they name the counts in a fit's manifest.
    """

    train: Array
    validation: Array
    evaluated: Array


def build_splits(rows: pl.DataFrame, fold_count: int | None, seed: int) -> list[SplitIndices]:
    """Return the dataset's own split, or folds that together evaluate every row once.

    Args:
        rows: A study's rows, with the columns `name`, `text`, `label` and `groups`, and `split` if
            `fold_count` is None.
        fold_count: The number of folds, or None for the dataset's own split. If that has no dev
            rows, a tenth of the people in its training rows is used for validation.
        seed: The seed of the assignment of people to folds.

    Raises:
        FairbiosError: If there are fewer people than folds.
    """
    if fold_count is None:
        train, dev, test = (np.flatnonzero(rows["split"] == split) for split in SPLITS)
        if not len(dev):
            is_validation = _select_validation_rows(_rank_people(rows[train], seed))
            train, dev = train[~is_validation], train[is_validation]
        return [SplitIndices(train, dev, test)]
    ranks = _rank_people(rows, seed)
    if ranks.max() + 1 < fold_count:
        raise FairbiosError(
            f"{ranks.max() + 1} people are too few for {fold_count} folds. "
            "Set folds to a lower value."
        )
    is_validation = _select_validation_rows(ranks // fold_count)
    return [
        SplitIndices(
            *map(
                np.flatnonzero,
                (~is_evaluated & ~is_validation, ~is_evaluated & is_validation, is_evaluated),
            )
        )
        for is_evaluated in (ranks % fold_count == fold for fold in range(fold_count))
    ]


def assign_inner_folds(rows: pl.DataFrame, fold_count: int, seed: int) -> Array:
    """Return each row's fold index, for cross-validation within one split's training `rows`."""
    return _rank_people(rows, seed) % fold_count


def select_flip_rows(rows: pl.DataFrame) -> Array:
    """Return a mask of the rows whose counterfactuals a trial may read.

    It depends on no seed or fold, so a frozen encoder encodes only these. An `id` is a hash, so the
    lowest are a random sample.
    """
    return (rows["id"].rank("ordinal") <= FLIP_ROW_COUNT).to_numpy()


def compute_seeded_hashes(texts: pl.Series, seed: int) -> pl.Series:
    """Return 64-bit hashes that, unlike polars' own, are stable across machines and versions."""
    return pl.Series(
        [xxhash.xxh3_64_intdigest(text.encode(), seed) for text in texts], dtype=pl.UInt64
    )


def _select_validation_rows(ranks: Array) -> Array:
    return ranks % VALIDATION_STRIDE == VALIDATION_STRIDE - 1


def _rank_people(rows: pl.DataFrame, seed: int) -> Array:
    """Return the rank of each row's person, ordered by label, groups and seeded hash.

    Assigning the ranks to folds round-robin stratifies the folds by label and groups.
    """
    # Normalising the names takes seconds, and every job of a study splits the same rows.
    person_hashes = RESULT_CACHE.get_or_compute(
        lambda: ("people", seed, hash(rows["name", "text"].hash_rows().to_numpy().tobytes())),
        lambda: compute_seeded_hashes(compute_person_keys(rows).cast(pl.String), seed),
        lambda hashes: 8 * len(hashes),
    )
    keyed_rows = rows.select("label", "groups", person=person_hashes)
    people = keyed_rows.sort(pl.all()).unique("person", keep="first", maintain_order=True)
    ranks = people.select("person").with_row_index("rank")
    return keyed_rows.join(ranks, "person", maintain_order="left")["rank"].to_numpy().astype(int)
