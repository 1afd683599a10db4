"""Tests that a metric's name has the same value in every output of a study and of `score`."""

import csv
import io
import re
from html import unescape

import pytest

from fairbios.flows.execution import artifacts
from fairbios.measures import results
from fairbios.measures.audit.registry import AUDIT_MEASURES
from fairbios.report.score_summary import summarise_scores
from fairbios.report.study.layouts import BiographyLayout
from fairbios.report.study.page import render_study_page
from fairbios.report.study.summary import format_arm_table, summarise_findings
from tests.support.simulated_results import ArmParameters, simulate_study

LAYOUT = BiographyLayout()
METRICS_BY_NAME = {
    "Accuracy": "accuracy",
    "Balanced TPR": "balanced_tpr",
    "RMS gap": "gap_rms",
    "RMS TPR gap": "gap_rms",
    "RMS gap, large samples": "gap_rms_large_cells",
    "RMS TPR gap of the large samples": "gap_rms_large_cells",
    "Gap, change": "gap_rms_change",
    "Gap, large samples, change": "gap_rms_large_cells_change",
    "Noise floor": "gap_rms_noise",
    "Noise floor, large samples": "gap_rms_large_cells_noise",
    "Largest gap": "gap_max",
    "RMS FPR gap": "fpr_gap_rms",
    "Accuracy, change": "accuracy_change",
}
# A name in a sentence or a chart, and the first number that it is said to have.
NAMED_GAP_PATTERN = (
    r"(RMS TPR gap(?: of the large samples)?)(?: is | goes from |: | )(\d+\.\d)(?: to| points)"
)


@pytest.fixture(scope="module")
def study():
    """A study in which two of five classes have small samples."""
    arm = ArmParameters(0, record_overrides={"chosen": {"x=1": 3, "x=2": 1}})
    return simulate_study({"x": arm}, class_sizes=(600, 600, 600, 12, 12))


@pytest.fixture(scope="module")
def page(study):
    return render_study_page(study, LAYOUT)


def get_value(study, name, arm="none"):
    return study.rows.filter(mitigation=arm, metric=METRICS_BY_NAME[name])["value"].item()


def format_value(study, name, arm="none"):
    return f"{100 * get_value(study, name, arm):.1f}"


def test_the_two_rms_gaps_differ_in_this_study(study):
    assert format_value(study, "RMS gap") != format_value(study, "RMS gap, large samples")


def test_csv_columns_match_their_metrics(study, page):
    checked_names = set()
    for filename in (name for name in page.exports if name.endswith(".csv")):
        for row in csv.DictReader(io.StringIO(page.exports[filename])):
            if "Arm" not in row or "Group" in row:
                continue
            for name in filter(row.get, METRICS_BY_NAME):
                assert float(row[name]) == get_value(study, name, row["Arm"]), (filename, name)
                checked_names.add(name)
    assert len(checked_names) == 10


@pytest.mark.parametrize("output", ["terminal", "overview.tex", "arms-bow.tex"])
def test_displayed_columns_match_their_metrics(study, page, output):
    if output == "terminal":
        header, *rows = (re.split(r"  +", line) for line in format_arm_table(study, LAYOUT)[:-1])
    else:
        lines = page.exports[output].splitlines()
        header, *rows = (line.split(" & ") for line in lines if line.endswith(r"\\"))
    names = [name for name in header if name in METRICS_BY_NAME and "change" not in name]
    assert len(rows) == 2 and any("RMS" in name for name in names)
    for row in rows:
        for name in names:
            expected = format_value(study, name, row[header.index("Arm")])
            assert row[header.index(name)].startswith(expected), name


def test_sentences_and_charts_name_the_gap_that_they_quote(study, page):
    findings = summarise_findings(study, LAYOUT)["bow"]
    for text in (unescape(page.html), " ".join(map(" ".join, findings))):
        matches = re.findall(NAMED_GAP_PATTERN, text)
        assert matches
        for name, value in matches:
            assert value in (format_value(study, name, arm) for arm in ("none", "x")), name
    assert "reduces the RMS TPR gap of the large samples by" in findings[0].claim


def test_score_uses_the_same_names(study):
    rows = study.rows.filter(mitigation="none")
    summary = summarise_scores(rows.with_columns(rows["attribute"].replace("gender", "group")))
    for name in ("Accuracy", "Balanced TPR", "RMS TPR gap", "RMS TPR gap of the large samples"):
        assert re.search(rf"^{name}  +{format_value(study, name)}", summary, re.M), name


def test_prefect_artifact_lists_both_gaps_under_their_metric_names(study, monkeypatch):
    published_rows = []
    monkeypatch.setattr(artifacts, "_has_ui", lambda: True)
    monkeypatch.setattr(artifacts, "_call_api", lambda _, rows, *keys: published_rows.extend(rows))
    monkeypatch.setattr(results, "read_results", lambda store, output: study.rows)
    artifacts.publish_results_table(None, None)
    values = {row["metric"]: row["value"] for row in published_rows if row["mitigation"] == "none"}
    for name in ("Accuracy", "RMS gap", "RMS gap, large samples"):
        assert values[METRICS_BY_NAME[name]] == pytest.approx(get_value(study, name), abs=1e-4)


def test_no_audit_metric_has_the_name_of_a_headline_metric():
    for name in AUDIT_MEASURES.list_names():
        assert set(AUDIT_MEASURES[name].metrics).isdisjoint(artifacts.HEADLINE_METRICS), name
