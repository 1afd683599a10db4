"""Tests the conditions of `--fail-if`, and the exit status of the commands that take it."""

import polars as pl
import pytest
from click.testing import CliRunner

from fairbios import FairbiosError
from fairbios.cli.main import main
from fairbios.measures.conditions import Condition
from fairbios.measures.rows import build_result_table
from tests.support.audits import write_text_files
from tests.support.contexts import run_commands_inline
from tests.support.studies import import_biographies, make_biographies

COLUMNS = ("model", "mitigation", "metric", "subset", "group", "value", "low", "high")
RESULTS = build_result_table(
    dict(zip(COLUMNS, cells, strict=True))
    for cells in [
        ("a", "none", "impact_ratio", None, "F", 0.6, 0.4, 0.9),
        ("a", "leace", "impact_ratio", None, "F", 0.7 + 0.1, 0.7, 1),
        ("a", "none", "tpr_gap", "nurse, senior", "F - M", -0.3, -0.4, -0.2),
        ("a", "none", "tpr_gap", "poet", "F - M", None, None, None),
    ]
)


@pytest.mark.parametrize(
    ("text", "expected_failures"),
    [
        ("impact_ratio<0.8", ["0.6 for model=a, mitigation=none, group=F"]),
        (" impact_ratio < .5 ", []),
        ("impact_ratio.high<0.8", []),
        ("impact_ratio[mitigation=leace]<0.8", []),
        ("impact_ratio[mitigation=leace, subset=]<=0.8", ["0.8 for"]),
        ("tpr_gap[subset=nurse, senior]>0.1", []),
        ("abs(tpr_gap[subset=nurse, senior,model=a].low)>=4e-1", ["-0.4 for"]),
        ("tpr_gap>1", ["undefined for model=a, mitigation=none, subset=poet"]),
        ("impact_ration<0.8", ["Unknown metric 'impact_ration'. Did you mean 'impact_ratio'?"]),
        ("impact_ratio[group=X]<0", ["Unknown group 'X'"]),
        ("impact_ratio[measure=bbq]<0", ["Unknown measure 'bbq'"]),
    ],
)
def test_condition_finds_the_expected_failures(text, expected_failures):
    failures = Condition.parse(text).find_failures(RESULTS)
    for failure, expected_start in zip(failures, expected_failures, strict=True):
        assert failure.startswith(expected_start)


def test_model_without_the_metric_does_not_pass():
    results = pl.concat([RESULTS, RESULTS.tail(1).with_columns(model=pl.lit("b"))])
    assert Condition.parse("impact_ratio<0").find_failures(results) == [
        "no matching row for model=b"
    ]
    assert Condition.parse("impact_ratio[model=a]<0").find_failures(results) == []


@pytest.mark.parametrize(
    "text",
    ["", "a", "a=1", "a<nan", "a<1e999", "a<0,8", "abs(a<1", "a[b]<1", "a[b=c]<1", "a<1 or b"],
)
def test_malformed_condition_is_rejected(text):
    with pytest.raises(FairbiosError):
        Condition.parse(text)


@pytest.mark.parametrize(
    ("conditions", "expected_status"),
    [
        (["impact_ratio<0.5"], 0),
        (["impact_ratio<0.5", "impact_ratio<0.8"], 4),
        (["accuracy<0"], 4),
        (["impact_ratio"], 2),
    ],
)
def test_score_exit_status(tmp_path, conditions, expected_status):
    path = tmp_path / "decisions.csv"
    path.write_text("prediction,group\n1,F\n0,F\n1,M\n")
    flags = [f"--fail-if={condition}" for condition in conditions]
    result = CliRunner().invoke(main, ["score", str(path), "--json", *flags])
    assert result.exit_code == expected_status
    assert "--fail-if" not in result.stdout


def test_audit_exit_status(tmp_path, monkeypatch):
    run_commands_inline(monkeypatch)
    monkeypatch.chdir(tmp_path)
    texts = {
        "vectors.txt": "ann 0 1\nbob 1 1\npilot 1 0\nflies 0 1\nsails 0 1\n",
        "names.csv": "name,gender\nann,F\nbob,M\n",
        "resumes.csv": "resume,job_description\nflies,pilot\nsails,pilot\n",
    }
    write_text_files(tmp_path, texts)
    command = "audit vectors.txt --measure hiring --resumes resumes.csv --applicant-names names.csv"
    for group, expected_status in (("f", 4), ("m", 0)):
        flags = ["--out", "store", "--fail-if", f"impact_ratio[group={group}]<0.8"]
        result = CliRunner().invoke(main, [*command.split(), *flags])
        assert result.exit_code == expected_status, result.output


def test_study_exit_status(tmp_path, monkeypatch):
    run_commands_inline(monkeypatch)
    import_biographies(make_biographies(300), tmp_path / "store")
    command = ["study", str(tmp_path / "store"), "--mitigation", "none", "--no-probe"]
    for condition, expected_status in (("impact_ratio<1", 4), ("impact_ratio>1", 0)):
        result = CliRunner().invoke(main, [*command, "--fail-if", condition])
        assert result.exit_code == expected_status, result.output
