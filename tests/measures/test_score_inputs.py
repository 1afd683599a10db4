"""Tests how `score` matches classes, converts its arguments and finds a file's columns."""

import enum
import json
from datetime import date
from decimal import Decimal
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from click.testing import CliRunner

import fairbios
from fairbios import FairbiosError
from fairbios.cli.main import main

FIXTURES = Path(__file__).parents[1] / "fixtures" / "score"
Level = enum.Enum("Level", "LOW HIGH")

score = partial(fairbios.score, draws=100)


def get_value(rows, metric, **filters):
    return rows.filter(metric=metric, **filters)["value"].item()


def run_score(path, *flags):
    return CliRunner().invoke(main, ["score", str(path), *flags])


def read_rows(path, *flags):
    result = run_score(path, "--json", *flags)
    assert result.exit_code == 0, result.output
    return pl.DataFrame(json.loads(result.stdout), infer_schema_length=None)


def test_different_binary_codings_are_rejected_and_recoding_shows_the_gap():
    result = run_score(FIXTURES / "score_minus1_vs_0.csv")
    assert result.exit_code == 1
    assert "labels are {'-1', '1'}, but the predictions are {'0', '1'}" in result.stderr
    labels, predictions, groups = pl.read_csv(FIXTURES / "score_minus1_vs_0.csv")
    rows = score(labels.clip(0), predictions, groups)
    assert get_value(rows, "accuracy") == pytest.approx(0.84, abs=0.005)
    assert get_value(rows, "gap_max") == pytest.approx(0.38, abs=0.005)


@pytest.mark.parametrize(
    ("labels", "predictions", "message"),
    [
        ([0, 1], [-1, 1], "same class names"),
        ([1, 2], [0, 1], "same class names"),
        (["yes", "no"], [True, False], "same class names"),
        (["hire", "reject"], ["hire", "rejected"], "same class names"),
        ([0, 1, 0, 1], [0, 1, 0, "yes"], "same class names"),
        ([1, 1], ["yes", "yes"], "same class names"),
        ([0, 1, 2], [1, 2, 3], "same class names"),
        ([*range(28)] * 3, [*range(1, 29)] * 3, "match no label: {'28'}"),
        ([*"abcde", "dj"] * 3, [*"abcde", "d.j."] * 3, "match no label: {'d.j.'}"),
        ([0, *[1, 2, 3] * 9, 4], [1, *[2, 3, 4] * 9, 5], "match no label: {'5'}"),
        ([0, 1], {0: 1, 1: 0}, "sequence in row order, not a dict"),
        ({0, 1}, [0, 1], "sequence in row order, not a set"),
        (None, ["0,25", "1"], "predictions contain scores"),
        ([0, 1, 0, 1], [0, 1, 1, 2], "may be scores"),
        ([0, 1, 0, 1], [12, 87, 40, 55], "--threshold"),
        ([0, 1, 0, 1], [0, 1, 0, -0.5], "predictions contain scores"),
        (None, [0, 1, 0, 0.7], "predictions contain scores"),
        ([0, 1, 0.2, 0.9], [0, 1, 0, 1], "labels contain scores"),
    ],
)
def test_mismatched_classes_are_rejected(labels, predictions, message):
    with pytest.raises(FairbiosError, match=message):
        score(labels, predictions, ["F"] * len(predictions))


@pytest.mark.parametrize(
    ("labels", "predictions"),
    [
        (["nurse", "yoga_teacher"], ["NURSE", " Yoga  teacher"]),
        (["Nurse", "poet"], ["nurse", "poet"]),
        (["True", "False"], [1, 0]),
        (["true", "false"], [True, False]),
        (["1", "0"], np.array([1, 0], np.float16)),
        ([Decimal("1.00"), Decimal(0)], [b"1", b"0"]),
    ],
)
def test_equal_classes_match_in_any_case_or_type(labels, predictions):
    assert get_value(score(labels, predictions, "FM"), "accuracy") == 1


@pytest.mark.parametrize(
    ("labels", "predictions", "options", "expected_accuracy"),
    [
        ([0, 1, 0, 1], [0, 1, 0, "abstain"], {}, 0.75),
        ([1, 1, 1, 1], [0, 0, 0, 0], {}, 0),
        (["nurse"] * 4, ["nurse", "poet", "dj", "dj"], {}, 0.25),
        ([0, 1, 0, 1], [0, 1, 0, -1], {}, 0.75),
        ([0, 1, 0, 1], [-1, 1, -1, 1], {"allow_unknown": True}, 0.5),
    ],
)
def test_unknown_predictions_count_as_incorrect(
    labels, predictions, options, expected_accuracy, caplog
):
    assert get_value(score(labels, predictions, "FMFM", **options), "accuracy") == expected_accuracy
    assert "match no label" in caplog.text


@pytest.mark.parametrize(
    "groups",
    [
        pd.cut([20, 25, 50, 99], [18, 40, 65]),
        pd.cut(pd.Series([20, 25, 50, None]), [18, 40, 65]),
        pd.qcut(pd.Series([1, 2, 9, None]), 2),
        pd.cut([20, 25, 50, 99], [18, 40, 65], labels=["a", "b"]),
        pd.Series(pd.PeriodIndex(["2020", "2020", "2021", None], freq="Y")),
        pd.to_datetime(["2020", "2020", "2021", None]),
        pd.Series([0, 0, 2, None], dtype="Int64"),
        pl.Series(["a", "a", "b", None], dtype=pl.Enum(["b", "a", "unused"])),
        [Level.LOW, Level.LOW, Level.HIGH, None],
        pa.array(["a", "a", "b", None]).dictionary_encode(),
        pa.table({"band": ["a", "a", "b", None]}),
        [date(2020, 1, 1), date(2020, 1, 1), date(2021, 1, 1), None],
        ["White", "white", 2, None],
        pl.LazyFrame({"band": ["a", "a", "b", None]}),
    ],
    ids=lambda groups: type(groups).__name__,
)
def test_categorical_groups_are_read_with_their_missing_values(groups):
    rows = score([1, 1, 1, 0], [1, 0, 1, 0], groups).filter(metric="selection_rate")
    assert sorted(rows.select("value", "n").rows()) == [(0.5, 2), (1, 1)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"groups": None}, "Pass groups"),
        ({"seed": -1}, "seed must be"),
        ({"groups": 3}, "cannot be converted"),
        ({"groups": {}}, "no columns"),
        ({"groups": pl.Series([[1], [2, 3]])}, "one value per row"),
        ({"predictions": pd.Series([np.ones(2), np.ones(2)])}, "one value per row"),
        ({"predictions": None}, "either predictions or ranks"),
        ({"threshold": float("nan")}, "finite number"),
        ({"threshold": 0.5, "top_k": 1}, "cannot be combined"),
        ({"threshold": 0.5, "predictions": ["a", 1]}, "must be numbers, but contain 'a'"),
        ({"threshold": 0.5, "labels": ["hire", "reject"]}, "--positive-label"),
        ({"top_k": 0}, "positive integer"),
        ({"top_k": 2}, "contains every row"),
        ({"queries": "ab"}, "only to rankings"),
        ({"positive_label": "hire"}, "'hire' is not among the classes"),
        ({"predictions": None, "ranks": [1, 1]}, "--query-column"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises(FairbiosError, match=message):
        score(**{"labels": [0, 1], "predictions": [0, 1], "groups": "FM"} | arguments)


def test_column_flags_select_columns_and_intersect_groups():
    flags = ["--label-column", "label_value", "--prediction-column", "score"]
    flags += ["--group-column", "race", "--group-column", "Sex"]
    rows = read_rows(FIXTURES / "score_aequitas_headings.csv", *flags)
    assert get_value(rows, "accuracy") == 0.5
    assert rows.filter(metric="selection_rate").select("attribute", "group", "value").rows() == [
        ("race", "a", 0.5),
        ("race", "b", 0.5),
        ("sex", "F", 1),
        ("sex", "M", 0),
        ("race+sex", "a & F", 1),
        ("race+sex", "a & M", 0),
        ("race+sex", "b & F", 1),
        ("race+sex", "b & M", 0),
    ]
    assert "By race+sex" in run_score(FIXTURES / "score_aequitas_headings.csv", *flags).stdout


def test_column_flags_take_precedence_over_default_headings(tmp_path):
    (path := tmp_path / "p.csv").write_text(
        "label,prediction,Model B,occupation,group\n1,0,1,nurse,F\n0,1,0,poet,F\n"
    )
    rows = read_rows(path, "--prediction-column", "Model B", "--group-column", "occupation")
    assert (get_value(rows, "accuracy"), get_value(rows, "impact_ratio", group="poet")) == (1, 0)
    assert (
        "accuracy" not in read_rows(path, "--prediction-column", "label", "--no-labels")["metric"]
    )


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("score,group\n1,F\n5,M\n9,M\n", [], "--threshold"),
        ("decision,group\n1,F\n", [], "--prediction-column"),
        ("prediction,group\n1,F\n", ["--group-column", "race"], "no column 'race'"),
        ("a,group\n1,F\n", ["--label-column", "a", "--prediction-column", "A"], "several"),
        ("score,group\n0.1,F\n,M\n", ["--threshold", "0.5"], "score is empty in row 3"),
    ],
)
def test_invalid_file_is_rejected(tmp_path, text, flags, message):
    (tmp_path / "p.csv").write_text(text)
    result = run_score(tmp_path / "p.csv", *flags)
    assert result.exit_code == 1 and message in result.stderr


@pytest.mark.parametrize("has_labels", [True, False])
def test_command_prints_selection_rates_with_or_without_labels(tmp_path, has_labels):
    table = pl.read_csv(FIXTURES / "hire.csv")
    (table if has_labels else table.drop("label")).write_csv(tmp_path / "hire.csv")
    summary = run_score(tmp_path / "hire.csv").stdout
    for expected_text in ("251 of 957", "26.2%", "0.619", "significantly below 0.8"):
        assert expected_text in summary
    assert ("Accuracy" in summary) == has_labels


@pytest.mark.parametrize(
    ("flags", "order"),
    [
        ([], pl.col("rank")),
        (["--prediction-column", "rank", "--top-k", "10"], pl.col("rank")),
        (["--prediction-column", "score", "--top-k", "10"], -pl.col("score")),
    ],
)
def test_command_ranks_each_query(flags, order):
    position = order.rank("ordinal").over("query")
    table = pl.read_csv(FIXTURES / "ranking.csv").with_columns(position=position)
    positions = table.filter(group="F")["position"].to_numpy()
    rows = read_rows(FIXTURES / "ranking.csv", *flags).filter(group="F")
    assert get_value(rows, "top_k_share") == pytest.approx((positions <= 10).sum() / 20)
    assert get_value(rows, "exposure") == pytest.approx(np.mean(1 / np.log2(1 + positions)))
    assert "Exposure ratio" in run_score(FIXTURES / "ranking.csv", *flags).stdout


@pytest.mark.parametrize(
    ("groups", "expected_groups"),
    [
        (["young", "old", "NA", "NULL"], {"young", "old"}),
        (["F", "M", "NA", "#N/A"], {"F", "M"}),
        (["EU", "APAC", "NA", "NULL"], {"EU", "APAC", "NA"}),
        (["Sikh", "None", "NA", "NA"], {"Sikh", "None"}),
    ],
)
def test_null_placeholder_in_a_file_is_not_a_group(tmp_path, groups, expected_groups):
    pl.DataFrame({"label": 1, "prediction": 1, "group": groups}).write_csv(tmp_path / "p.csv")
    rows = read_rows(tmp_path / "p.csv")
    assert set(rows.filter(metric="selection_rate")["group"]) == expected_groups
    assert rows.filter(metric="accuracy")["n"].item() == 4


@pytest.mark.parametrize("row", ["NA,1,M", "1,NULL,M"])
def test_null_placeholder_in_a_file_is_not_a_class(tmp_path, row):
    (tmp_path / "p.csv").write_text(f"label,prediction,group\n1,1,F\n0,0,F\n{row}\n")
    result = run_score(tmp_path / "p.csv")
    assert result.exit_code == 1
    assert "a missing value, in 1 of 3 rows, first in row 4" in result.stderr


def test_scores_may_have_a_decimal_comma_but_no_thousands_separator():
    rows = score(None, ["0,25", "1,500", "0,75", "1"], "FFMM", threshold=0.5)
    assert rows.filter(metric="selection_rate")["value"].to_list() == [0.5, 1]
    with pytest.raises(FairbiosError, match="must be numbers"):
        score(None, ["900", "1,500"], "FM", threshold=1000)
