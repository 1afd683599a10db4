"""The intervals of a change between evaluations whose rows overlap."""

import numpy as np
import polars as pl
import pytest

from fairbios.measures.changes.evaluations import KEY_COLUMNS, Evaluation, EvaluationPair
from fairbios.measures.changes.row_matching import match_rows
from fairbios.measures.classification.grouping import Grouping

CLASSES = ["no", "yes"]
KEYS = pl.DataFrame(
    [
        ("accuracy", None, None, None),
        ("gap_rms", None, "gender", "F - M"),
        ("selection_rate", "yes", "gender", "F"),
        ("impact_ratio", "yes", "gender", "F"),
    ],
    schema=KEY_COLUMNS,
    orient="row",
)


def make_evaluation(rows, difficulties, female_tpr):
    """Row i has group i % 2 and label i // 2 % 2. The TPR is 0.8, except for F in "yes"."""
    groups, labels = rows % 2, rows // 2 % 2
    is_correct = difficulties[rows] < np.where((groups == 0) & (labels == 1), female_tpr, 0.8)
    names = pl.Series(CLASSES)
    return Evaluation(
        CLASSES,
        pl.Series(rows).cast(pl.String),
        names.gather(labels),
        [Grouping("gender", ["F", "M"], groups)],
        [names.gather(np.where(is_correct, labels, 1 - labels))],
        [np.zeros(len(rows), bool)],
        np.ones(len(rows), bool),
        None,
    )


def measure_change(shared_count, seed, row_count=800, kind="total"):
    difficulties = np.random.default_rng(seed).random(2 * row_count)
    rows = np.arange(row_count)
    before = make_evaluation(rows, difficulties, 0.5)
    after = make_evaluation(rows + row_count - shared_count, difficulties, 0.6)
    return EvaluationPair(before, after, KEYS, 200, seed).measure_change(kind)


def test_interval_narrows_with_the_number_of_shared_rows():
    widths = [
        measure_change(shared_count, 0).select(pl.col("high") - pl.col("low")).item(0, 0)
        for shared_count in (0, 400, 800)
    ]
    assert widths[0] > 1.15 * widths[1] > 2 * widths[2]


def test_changes_match_the_simulated_rates():
    values = measure_change(40_000, 0, row_count=40_000)["value"].to_list()
    assert values == pytest.approx([0.025, -0.1 / 2**0.5, 0.05, 0.1], abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shared_count", "kind"), [(0, "total"), (400, "total"), (800, "total"), (400, "other_rows")]
)
def test_intervals_cover_the_true_change(shared_count, kind):
    expected = pl.Series([0.025, -0.1 / 2**0.5, 0.05, 0.1]) * (kind == "total")
    tables = [measure_change(shared_count, seed, kind=kind) for seed in range(200)]
    coverage = np.mean([(t["low"] <= expected) & (expected <= t["high"]) for t in tables], 0)
    assert coverage.min() >= 0.9


def test_repeated_and_null_rows_are_paired_once():
    match = match_rows(pl.DataFrame({"x": ["a", "a", None]}), pl.DataFrame({"x": [None, "b", "a"]}))
    assert [indices.tolist() for indices in match] == [[0, 2], [2, 0], [1], [1]]
