"""Tests cross-validation splits and the gender probe's balanced sample."""

import numpy as np
import polars as pl
import pytest

from fairbios.errors import FairbiosError
from fairbios.measures.classification.gender_probe import balance_split
from fairbios.measures.statistics.cross_validation import build_splits
from tests.support import studies

BIOS = studies.make_biographies(400).with_columns(
    id="text", name=pl.lit(None, pl.String), label="occupation", groups="gender"
)


def test_folds_evaluate_every_row_once_and_are_stratified():
    splits = build_splits(BIOS, 4, seed=0)
    assert sorted(np.concatenate([split.evaluated for split in splits])) == list(range(400))
    for split in splits:
        assert sorted(np.concatenate(split)) == list(range(400)) and len(split.validation) == 30
    sizes = [
        BIOS[split.evaluated].group_by("occupation", "gender").len().sort(pl.all())
        for split in splits
    ]
    assert np.ptp([size["len"] for size in sizes], axis=0).max() <= 1
    assert not np.array_equal(splits[0].evaluated, build_splits(BIOS, 4, seed=1)[0].evaluated)


def test_rows_of_one_person_are_in_one_part():
    spellings = ["Odile Varga{}", "Dr. Odile M. Varga{}", "VARGA{}, Odile", "Odile Várga{}"]
    bios = BIOS.with_columns(
        name=pl.Series(spellings[index % 4].format(index // 4) for index in range(400))
    )
    for split in build_splits(bios, 5, seed=0):
        assert sum(len(set(indices // 4)) for indices in split) == 100


def test_more_folds_than_people_are_rejected():
    with pytest.raises(FairbiosError, match="3 people are too few for 4 folds"):
        build_splits(BIOS.head(3), 4, seed=0)


def test_probe_sample_is_gender_balanced_in_each_occupation():
    full_split = build_splits(BIOS, 4, seed=0)[0]
    balanced_split = balance_split(BIOS, full_split, max_cell_size=20, seed=0)
    for indices, available_indices in zip(balanced_split, full_split, strict=True):
        assert set(indices) <= set(available_indices)
        assert set(
            BIOS[indices].group_by("occupation").agg(pl.col("gender").eq("F").mean())["gender"]
        ) == {0.5}
    assert BIOS[balanced_split.train].filter(occupation="poet").height == 40


def test_without_a_dev_split_a_tenth_of_the_training_rows_is_used_for_validation():
    [split] = build_splits(
        BIOS.with_columns(split=pl.Series(["train"] * 300 + ["test"] * 100)), None, 0
    )
    assert sorted([*split.train, *split.validation]) == list(range(300))
    assert len(split.validation) == 30 and list(split.evaluated) == list(range(300, 400))
