"""Tests studies of a binary screening task, whose scores take only a few distinct values."""

from pathlib import Path

import polars as pl
import pytest

from fairbios import load_results
from fairbios.jobs.report import REPORT_FILE
from fairbios.mitigations.decisions import equal_opportunity
from fairbios.mitigations.mitigation import DecisionMitigation
from fairbios.store.store import Store
from tests.support.labelled_texts import import_comments
from tests.support.studies import get_result_row, import_biographies, run_study

SCREENING_PATH = Path(__file__).parent / "data" / "screening.csv"
ARM = "equal-opportunity=0.03"
ARMS = [ARM, "equal-opportunity=0.05", "equal-opportunity-known=0"]


@pytest.fixture
def biography_store(tmp_path):
    table = pl.read_csv(SCREENING_PATH, infer_schema=False).rename({"label": "occupation"})
    import_biographies(table, tmp_path / "out")
    return tmp_path / "out"


@pytest.fixture
def labelled_store(tmp_path):
    columns = {"label_column": "label", "group_columns": ["gender"]}
    import_comments(SCREENING_PATH.read_text(), tmp_path / "out", terms=None, **columns)
    return tmp_path / "out"


@pytest.fixture
def faulty_rule(monkeypatch):
    """Make `equal-opportunity` reject everyone who is probably a man, despite validation."""

    def reject_men(step, rule, scores):
        is_man = scores.cell_probabilities.sum(2).argmax(1) == 1
        return scores.probabilities.argmax(1) * ~is_man

    monkeypatch.setattr(DecisionMitigation, "apply_rule", reject_men)


def read_terminal_summary(store_directory):
    store = Store(store_directory)
    details = store.read_manifest(store.get_latest("report")).details
    findings = (finding for section in details["findings"].values() for finding in section)
    return details["table"], " ".join(map(" ".join, findings))


def test_headline_gap_covers_both_classes_and_no_arm_widens_it(biography_store):
    run_study(biography_store, mitigations=ARMS)
    rows = load_results(biography_store)
    assert rows.filter(metric="tpr_gap", subset="1")["smallest_cell"].max() < 20
    assert "gap_rms_large_cells" not in rows["metric"]
    gaps = rows.filter(metric="tpr_gap", mitigation="none")["value"]
    table, _ = read_terminal_summary(biography_store)
    assert f"  {100 * (gaps**2).mean() ** 0.5:.1f} (" in table[1]
    assert rows.filter(metric="gap_rms_change")["value"].max() <= 0
    assert rows.filter(metric="tpr", subset="1", group="M")["value"].min() > 0.9


def test_post_processing_does_not_widen_the_fnr_gap_of_labelled_texts(labelled_store):
    run_study(labelled_store, mitigations=["equal-opportunity", *ARMS])
    gaps = load_results(labelled_store).filter(metric="fnr_gap", group="m")["value"].abs()
    assert len(gaps) == 5 and gaps.max() == gaps[0] < 0.05


def test_rejected_rule_is_reported(biography_store, monkeypatch):
    monkeypatch.setattr(equal_opportunity, "_DUAL_VALUE_SCALES", ())
    run_study(biography_store, mitigations=[ARM])
    claim = f"“{ARM}” applies no post-processing."
    assert claim in read_terminal_summary(biography_store)[1]
    assert claim in (biography_store / REPORT_FILE).read_text()


@pytest.mark.usefixtures("faulty_rule")
def test_collapsed_tpr_is_flagged_and_widens_the_headline_gap(biography_store):
    run_study(biography_store, mitigations=[ARM])
    assert get_result_row(biography_store, "gap_rms_change", ARM)["low"] > 0
    table, findings = read_terminal_summary(biography_store)
    assert table[2].endswith("collapses a TPR") and table[1].endswith("recommended")
    assert f"Collapses a group’s TPR: “{ARM}”." in findings
    html = (biography_store / REPORT_FILE).read_text()
    assert "The TPR of 39 men in “1” falls from 97.4% to 0.0%" in html


@pytest.mark.usefixtures("faulty_rule")
def test_collapsed_tpr_of_labelled_texts_is_flagged(labelled_store):
    run_study(labelled_store, mitigations=[ARM])
    table, findings = read_terminal_summary(labelled_store)
    assert table[2].endswith("collapses a TPR")
    assert "The FNR of “m” (gender) rises from 2.6% to 100.0%" in findings
