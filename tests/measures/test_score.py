"""Tests `fairbios.score` and the `fairbios score` command."""

import json
from functools import partial

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import fairbios
from fairbios import FairbiosError
from fairbios.cli.main import main

score = partial(fairbios.score, draws=200)


def expand_counts(counts):
    """Return the three columns for {(label, prediction, group): row count}."""
    return list(
        zip(*(key for key, row_count in counts.items() for _ in range(row_count)), strict=True)
    )


def get_row(rows, metric, **filters):
    [result_row] = rows.filter(metric=metric, **filters).to_dicts()
    return result_row


EXAMPLE_COUNTS = {
    ("nurse", "nurse", "F"): 90,
    ("nurse", "surgeon", "F"): 10,
    ("nurse", "nurse", "M"): 12,
    ("nurse", "surgeon", "M"): 8,
    ("surgeon", "surgeon", "F"): 10,
    ("surgeon", "nurse", "F"): 10,
    ("surgeon", "surgeon", "M"): 72,
    ("surgeon", "nurse", "M"): 8,
}


def test_metrics_match_hand_computed_values():
    rows = score(*expand_counts(EXAMPLE_COUNTS))
    for metric, filters, value, row_count in [
        ("accuracy", {}, 184 / 220, 220),
        ("balanced_tpr", {}, (102 / 120 + 82 / 100) / 2, 220),
        ("tpr_gap", {"subset": "nurse"}, 0.3, 120),
        ("tpr_gap", {"subset": "surgeon"}, -0.4, 100),
        ("fpr_gap", {"subset": "nurse"}, 0.4, 100),
        ("gap_rms", {}, 0.125**0.5, 220),
        ("gap_max", {}, 0.4, 220),
        ("share", {"subset": "surgeon"}, 0.2, 100),
        ("true_positive_share", {"subset": "surgeon"}, 10 / 82, 82),
        ("compounded_share", {"subset": "surgeon", "round": 1}, 10 / 82, 100),
        ("group_accuracy", {"group": "M"}, 0.84, 100),
    ]:
        result_row = get_row(rows, metric, **filters)
        assert (result_row["value"], result_row["n"]) == (pytest.approx(value), row_count), metric
    assert get_row(rows, "gap_rms")["p_value"] < 0.01
    assert get_row(rows, "gap_correlation")["value"] is None


def test_compounding_follows_the_regression_line():
    fraction, slope = 10 / 82, 0.7 / (100 / 120 - 0.2)
    female_tpr = 0.9 - 0.4 + slope * (fraction - 0.2)
    expected = fraction * female_tpr / (fraction * female_tpr + (1 - fraction) * 0.9)
    result_row = get_row(
        score(*expand_counts(EXAMPLE_COUNTS)), "compounded_share", subset="surgeon", round=2
    )
    assert result_row["value"] == pytest.approx(expected)


@pytest.mark.parametrize("group_names", [["F", "M"], ["a", "b", "c"]])
def test_rates_match_fairlearn(group_names):
    from fairlearn import metrics

    rng = np.random.default_rng(0)
    labels, groups = rng.integers(4, size=900), rng.choice(group_names, 900)
    predictions = np.where(rng.random(900) < 0.7, labels, rng.integers(4, size=900))
    rows = score(labels, predictions, groups)
    rates = {"tpr": metrics.true_positive_rate, "fpr": metrics.false_positive_rate}
    for label in range(4):
        frame = metrics.MetricFrame(
            metrics=rates,
            y_true=labels == label,
            y_pred=predictions == label,
            sensitive_features=groups,
        )
        for rate in rates:
            actual = rows.filter(metric=rate, subset=str(label))["value"]
            assert actual.to_list() == pytest.approx(frame.by_group[rate].tolist())
            gap = get_row(rows, f"{rate}_gap", subset=str(label))["value"]
            assert abs(gap) == pytest.approx(frame.difference()[rate])
    if len(group_names) == 2:
        gaps, fractions = (rows.filter(metric=name)["value"] for name in ("tpr_gap", "share"))
        assert get_row(rows, "gap_correlation")["value"] == pytest.approx(
            np.corrcoef(gaps, fractions)[0, 1]
        )


def test_empty_cell_is_undefined_and_perfect_cell_has_a_wide_interval():
    rows = score(*expand_counts({("a", "a", "F"): 3, ("a", "a", "M"): 3, ("b", "b", "M"): 5}))
    empty, full = (get_row(rows, "tpr_gap", subset=name) for name in "ab"[::-1])
    assert [empty[key] for key in ("value", "low", "high", "smallest_cell")] == [
        None,
        None,
        None,
        0,
    ]
    assert full["value"] == 0 and full["low"] < -0.3 and full["high"] > 0.3
    assert (get_row(rows, "gap_rms")["value"], get_row(rows, "gap_rms")["n"]) == (0, 6)
    assert get_row(score(["a"], ["a"], ["F"]), "gap_rms")["value"] is None


def test_small_classes_without_hits_dilute_only_the_overall_rms():
    small_classes = {(name, "nurse", group): 2 for name in "abcdef" for group in "FM"}
    rows = score(*expand_counts(EXAMPLE_COUNTS | small_classes))
    assert get_row(rows, "gap_rms")["value"] == pytest.approx((0.25 / 8) ** 0.5)
    assert get_row(rows, "gap_rms_large_cells")["value"] == pytest.approx(0.125**0.5)


@pytest.mark.parametrize(
    ("female_value", "male_value"),
    [("female", "Male"), (" f", "M"), ("Woman", "man"), (1, 0), (True, False), (1.0, 0.0)],
)
def test_gap_is_female_minus_male(female_value, male_value):
    labels, predictions, groups = expand_counts(EXAMPLE_COUNTS)
    rows = score(
        labels, predictions, [female_value if group == "F" else male_value for group in groups]
    )
    assert get_row(rows, "tpr_gap", subset="nurse")["value"] == pytest.approx(0.3)


def test_all_column_types_give_equal_results():
    import pandas as pd
    import torch

    labels, predictions, groups = [0, 1, 10, 2, 1], [0, 1, 10, 1, 7], ["F", "M", None, "M", "F"]
    expected = score(labels, predictions, groups)
    assert expected.filter(metric="tpr_gap")["subset"].to_list() == ["0", "1", "2", "10"]
    assert (get_row(expected, "accuracy")["n"], get_row(expected, "gap_rms")["n"]) == (5, 2)
    for columns in [
        (np.array(labels), np.array(predictions, float)[:, None], np.array(groups)),
        (pl.Series(labels), torch.tensor(predictions), pl.Series(groups, dtype=pl.Categorical)),
        (
            pd.Series(labels, dtype="category"),
            map(str, predictions),
            pd.Series(groups, dtype="string"),
        ),
        (list(np.array(labels)), tuple(predictions), ["F", "M", float("nan"), "M", "F"]),
    ]:
        assert score(*columns).equals(expected)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (([1, 2], [1], "FM"), "2 labels, 1 predictions"),
        (([], [], []), "no predictions"),
        (([1, None], [1, 1], "FM"), "label is missing in 1 of 2 rows, first in row 2"),
        (([0, 1], [0.2, 1.0], "FM"), "contain scores"),
        (([0, 1], [[0.2, 0.8], [0.6, 0.4]], "FM"), "argmax"),
        ((["a", "b"], [0, 1], "FM"), "Use the same class names in both"),
        (([1] * 200, [1] * 200, range(200)), "at most 100 groups"),
        ((range(6000), range(6000), "FM" * 3000), "10,000 cells"),
    ],
)
def test_invalid_input_is_rejected(columns, message):
    with pytest.raises(FairbiosError, match=message):
        score(*columns)


@pytest.mark.slow
@settings(max_examples=25)
@given(st.lists(st.tuples(*[st.sampled_from(alphabet) for alphabet in ("abcd", "abcde", "FMX")])))
def test_values_are_within_their_intervals_and_independent_of_row_order(examples):
    examples = [("a", "a", "F"), *examples]
    rows = score(*zip(*examples, strict=True), allow_unknown=True)
    for value, low, high in rows.select("value", "low", "high").iter_rows():
        assert (value, low, high) == (None, None, None) or -1 <= low <= value <= high <= 1
    assert rows.equals(score(*zip(*reversed(examples), strict=True), allow_unknown=True))


def run_score(tmp_path, text, *flags):
    (tmp_path / "predictions.csv").write_text(text)
    return CliRunner().invoke(main, ["score", str(tmp_path / "predictions.csv"), *flags])


def test_command_prints_json_rows_or_a_summary(tmp_path):
    lines = [";".join(row) for row in zip(*expand_counts(EXAMPLE_COUNTS), strict=True)]
    text = "\n".join(["Label;Prediction;Gender", "Nurse;NURSE;female", *lines[1:]])
    assert json.loads(run_score(tmp_path, text, "--json").stdout) == (
        fairbios.score(*expand_counts(EXAMPLE_COUNTS)).to_dicts()
    )
    summary = run_score(tmp_path, text).stdout
    assert "83.6%" in summary and "F - M" in summary and "−40.0 points" in summary


def test_command_unifies_class_spellings(tmp_path):
    text = "label,prediction,group\nyoga_teacher,Yoga teacher,F\ncaf\u00e9,cafe\u0301,M\n"
    assert "Accuracy                   100.0%" in run_score(tmp_path, text).stdout


def test_command_reports_the_row_of_an_empty_cell(tmp_path):
    result = run_score(tmp_path, "label,prediction,group\na,a,F\nb,,M\n")
    assert result.exit_code == 1 and "prediction is empty in row 3" in result.stderr


def test_command_escapes_control_characters_in_groups(tmp_path):
    summary = run_score(tmp_path, "label,prediction,group\na,a,x\x07y\na,a,z\n").stdout
    assert "x\\x07y" in summary and "\x07" not in summary
