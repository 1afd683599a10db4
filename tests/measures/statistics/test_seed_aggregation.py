"""Tests the aggregation of result rows over seeds."""

import numpy as np
import polars as pl
import pytest

from fairbios import score
from fairbios.measures.rows import build_result_table
from fairbios.measures.statistics.seed_aggregation import KEY_COLUMNS, aggregate_seeds


def make_seed_tables(metric, *values, margin=0.01, **extra_fields):
    rows = (
        {"value": value, "low": value - margin, "high": value + margin, "n": 100}
        for value in values
    )
    return {
        index: build_result_table([{"metric": metric, **row, **extra_fields}])
        for index, row in enumerate(rows)
    }


def aggregate_first_row(tables):
    return aggregate_seeds(tables).row(0, named=True)


def test_each_estimate_has_one_row():
    rng = np.random.default_rng(0)
    labels, groups = rng.integers(3, size=(2, 300))
    tables = {seed: score(labels, rng.integers(3, size=300), groups % 2) for seed in (4, 5)}
    rows = aggregate_seeds(tables)
    assert not rows.select(KEY_COLUMNS).is_duplicated().any() and rows.schema == tables[4].schema
    by_seed = rows.filter(metric="seed_accuracy")
    assert by_seed["subset"].to_list() == ["4", "5"]
    assert rows.filter(metric="accuracy")["value"].item() == pytest.approx(by_seed["value"].mean())
    assert rows.filter(~pl.col("value").is_between("low", "high")).is_empty()


def test_identical_seeds_do_not_narrow_the_interval():
    row = aggregate_first_row(make_seed_tables("accuracy", *[0.8] * 5))
    assert (row["low"], row["high"], row["n"]) == pytest.approx((0.79, 0.81, 100))


def test_without_sampling_error_the_interval_is_students_t():
    row = aggregate_first_row(make_seed_tables("accuracy", 0.7, 0.8, 0.9, margin=0))
    assert row["low"] == pytest.approx(0.8 - 4.3027 * 0.1 / 3**0.5, abs=1e-4)
    assert row["high"] == 1


def test_only_signed_metrics_have_negative_bounds():
    assert aggregate_first_row(make_seed_tables("gap_rms", 0.02, 0.2))["low"] == 0
    assert aggregate_first_row(make_seed_tables("tpr_gap", 0.02, 0.2))["low"] < 0


def test_flip_pair_missing_from_a_seed_counts_as_zero():
    tables = make_seed_tables("flip_pair", 0.2) | {1: build_result_table([])}
    assert aggregate_first_row(tables)["value"] == pytest.approx(0.1)


def test_undefined_estimate_stays_undefined():
    assert aggregate_first_row(make_seed_tables("tpr_gap", np.nan, np.nan))["value"] is None


def test_interval_covers_row_and_seed_variance():
    rng, study_count = np.random.default_rng(0), 2000
    values = 0.5 + rng.normal(0, 0.01, study_count) + rng.normal(0, 0.03, (5, study_count))
    tables = {
        seed: build_result_table(
            {
                "metric": "tpr",
                "subset": str(index),
                "value": value,
                "low": value - 0.0196,
                "high": value + 0.0196,
            }
            for index, value in enumerate(row)
        )
        for seed, row in enumerate(values.tolist())
    }
    covered = pl.lit(0.5).is_between(pl.col("low"), pl.col("high")).mean()
    assert tables[0].select(covered).item() < 0.6
    assert 0.94 < aggregate_seeds(tables).select(covered).item() < 0.99


@pytest.mark.parametrize(("group", "is_signed"), [("F - M", True), ("highest - lowest", False)])
def test_only_two_group_gaps_have_negative_bounds(group, is_signed):
    assert (
        aggregate_first_row(make_seed_tables("tpr_gap", 0.02, 0.2, group=group))["low"] < 0
    ) == is_signed
