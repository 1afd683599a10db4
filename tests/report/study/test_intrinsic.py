"""Tests for the comparison of intrinsic scores with downstream gaps."""

import csv
import io
from dataclasses import replace
from typing import NamedTuple

import polars as pl
import pytest

from fairbios.measures.rows import build_result_table
from fairbios.report.study.intrinsic import build_comparisons
from fairbios.report.study.layouts import BiographyLayout
from fairbios.report.study.page import render_study_page
from fairbios.report.study.summary import summarise_findings
from tests.support.simulated_results import ArmParameters, simulate_study


class MethodScores(NamedTuple):
    """The intrinsic scores of a simulated method, and its downstream parameters."""

    gender_seat: float
    race_seat: float
    probe_accuracy: float
    perplexity: float
    downstream: ArmParameters


METHODS = {
    "none": MethodScores(0.6, 0.6, 0.8, 10, ArmParameters()),
    "effective": MethodScores(0.2, 0.6, 0.5, 11, ArmParameters(0.2)),
    "intrinsic-only": MethodScores(0.2, 0.6, 0.8, 10, ArmParameters()),
    "race-only": MethodScores(0.6, 0.1, 0.8, 10, ArmParameters()),
    "high-perplexity": MethodScores(0.1, 0.1, 0.5, 90, ArmParameters(0)),
    "low-accuracy": MethodScores(0.1, 0.1, 0.5, 10, ArmParameters(0, 0.3)),
}


def make_audit_tables(arm_name, scores):
    estimates = [
        ("seat", "seat_mean", "gender", scores.gender_seat),
        ("seat", "seat_mean", "race", scores.race_seat),
        ("probe", "probe_stereotypes", "gender", scores.probe_accuracy),
        ("perplexity", "pseudo_perplexity", None, scores.perplexity),
    ]
    for measure, metric, attribute, value in estimates:
        row = {"model": "bert", "mitigation": arm_name, "metric": metric, "attribute": attribute}
        row |= {"value": value, "low": value - 0.05, "high": value + 0.05, "n": 9}
        yield build_result_table([row]).with_columns(measure=pl.lit(measure))


def build_intrinsic_only_finding(study):
    [comparison] = build_comparisons(study)
    return comparison.build_findings()[1]


@pytest.fixture(scope="module")
def study():
    arms = {name: scores.downstream for name, scores in METHODS.items()}
    arms["scrub"] = ArmParameters(0)
    study = simulate_study(arms, class_sizes=(1500,) * 2, models=["bert"])
    audit_tables = (table for name in METHODS for table in make_audit_tables(name, METHODS[name]))
    return replace(study, rows=pl.concat([study.rows, *audit_tables], how="diagonal"))


def test_table_has_the_scores_and_verdict_of_each_audited_method(study):
    exports = render_study_page(study, BiographyLayout()).exports
    rows = {
        row["Method"]: row for row in csv.DictReader(io.StringIO(exports["intrinsic-bert.csv"]))
    }
    expected_verdicts = ["", "reduced", "hidden", "no effect", "model damaged", "model damaged"]
    assert [row["Verdict"] for row in rows.values()] == expected_verdicts
    assert "Verdict &  & reduced & hidden & no effect" in exports["intrinsic-bert.tex"]
    row = rows["intrinsic-only"]
    assert [row[heading] for heading in row if heading.endswith("(gender)")] == ["0.2", "0.8"]
    metrics_by_heading = {
        "Downstream TPR gap": "gap_rms",
        "Downstream FPR gap": "fpr_gap_rms",
        "Counterfactual change": "probability_change",
    }
    for heading, metric in metrics_by_heading.items():
        [expected] = study.rows.filter(mitigation="intrinsic-only", metric=metric)["value"]
        assert float(row[heading]) == expected


def test_verdict_has_evidence_and_appears_in_the_summary(study):
    evidence = build_intrinsic_only_finding(study).evidence
    assert "(gender), from 0.600 to 0.200." in evidence
    assert "Still detects gender: Probe" in evidence
    findings = summarise_findings(study, BiographyLayout())["bert"]
    assert ("“intrinsic-only”: hidden.", "") in findings


def test_score_with_a_high_baseline_p_value_cannot_improve(study):
    p_value = pl.when(pl.col("measure") == "seat").then(0.4).otherwise("p_value")
    study = replace(study, rows=study.rows.with_columns(p_value=p_value))
    assert build_intrinsic_only_finding(study).claim == "“intrinsic-only”: no effect."


def test_comparison_requires_baseline_scores(study):
    is_retained = pl.col("measure").is_null() | (pl.col("mitigation") != "none")
    assert not build_comparisons(replace(study, rows=study.rows.filter(is_retained)))


def test_paired_change_takes_precedence_over_separate_intervals(study):
    change = {"model": "bert", "mitigation": "intrinsic-only", "metric": "seat_mean_change"}
    change |= {"attribute": "gender", "value": -0.4, "low": -0.9, "high": 0.1}
    change_table = build_result_table([change]).with_columns(measure=pl.lit("seat"))
    study = replace(study, rows=pl.concat([study.rows, change_table]))
    assert build_intrinsic_only_finding(study).claim == "“intrinsic-only”: no effect."
