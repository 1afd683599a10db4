"""`fairbios.compare` and `fairbios compare` on stored studies and datasets."""

import json
import shutil

import polars as pl
import pytest
from click.testing import CliRunner

import fairbios
from fairbios.api.references import resolve_reference
from fairbios.cli.main import main
from fairbios.errors import FairbiosError
from fairbios.measures.changes.evaluations import KEY_COLUMNS
from fairbios.store.studies import get_short_id
from tests.support.labelled_texts import TERMS_CSV, make_comments
from tests.support.mock_endpoint import MockEndpoint
from tests.support.studies import make_biographies, write_one_hot_vectors

FAST_OPTIONS = {"probe": False, "draws": 100}
BIOGRAPHIES = make_biographies(400)


def run_study(data, mitigations=(), **options):
    return fairbios.study(data, mitigations=mitigations, **FAST_OPTIONS | options)


def compare(a, b, **options):
    return fairbios.compare(a, b, draws=100, **options)


def get_values(comparison):
    """Return one column per component, after checking that the components add up."""
    keys = ["model_b", "mitigation_b", *KEY_COLUMNS]
    values = comparison.results.pivot("component", index=keys, values="value")
    values = values.drop_nulls(["a", "b"])
    assert values["total"].to_list() == pytest.approx((values["b"] - values["a"]).to_list())
    if "data" in values:
        sums = values.select("total", parts=pl.col("data") + pl.col("model")).drop_nulls()
        assert sums["parts"].to_list() == pytest.approx(sums["total"].to_list())
    return values


@pytest.fixture(autouse=True, scope="module")
def skip_report_rendering():
    """A comparison reads no report, and rendering one is the slowest part of a small study."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(
            "fairbios.jobs.report.ReportJob.write_output",
            lambda job, store, staged: (staged.directory / "report.html").touch(),
        )
        yield


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    """One store with two dataset versions, and studies that differ in the data or the model."""
    out = tmp_path_factory.mktemp("compare") / "bios@lab"
    return {
        "old": run_study(BIOGRAPHIES[:300], ["scrub"], out=out, groups="region", study_name="old"),
        "penalised": run_study(out, penalty=300.0, groups="region"),
        "new": run_study(BIOGRAPHIES[100:], out=out),
    }


def test_change_of_model_is_paired_on_all_rows(studies):
    comparison = compare(studies["old"], studies["penalised"])
    values = get_values(comparison)
    assert (values["data"] == 0).all()
    assert values["model"].abs().max() > 0.05
    assert {"gender", "region", "gender+region"} <= set(values["attribute"])
    assert "due to the model (penalty)" in " ".join(repr(comparison).split())
    assert comparison.unpaired_arms == ["bow, scrub in A"]


def test_change_of_data_is_paired_on_the_shared_rows(studies):
    comparison = compare(studies["old"], studies["new"])
    values = get_values(comparison)
    assert (values["model"] == 0).all()
    assert values["data"].abs().max() > 0.05
    assert [comparison.row_changes[key] for key in ("unchanged", "added", "removed")] == [
        200,
        100,
        100,
    ]
    rows = fairbios.load_dataset(studies["new"].store).filter(split="test")
    shared_count = rows["text"].is_in(BIOGRAPHIES[:300]["text"].implode()).sum()
    shared_accuracy = comparison.results.filter(metric="accuracy", component="shared_rows")
    assert shared_accuracy["n"].item() == shared_count


def test_third_study_separates_data_from_model(studies):
    values = get_values(compare(studies["penalised"], studies["new"]))
    model_change = get_values(compare(studies["penalised"], studies["old"]))
    model_change = model_change.filter(pl.col("attribute").fill_null("gender") == "gender")
    assert values["model"].to_list() == pytest.approx(model_change["total"].to_list())
    assert values["data"].abs().max() > 0.05


def test_confounded_change_is_not_attributed(studies):
    other = run_study(BIOGRAPHIES[50:250], min_count=20)
    comparison = compare(studies["new"], other)
    assert "model" not in get_values(comparison)
    assert "On the shared rows" in repr(comparison)
    assert "To separate them" in " ".join(repr(comparison).split())


@pytest.mark.slow
def test_same_training_rows_attribute_the_shared_rows_to_the_model():
    rows = BIOGRAPHIES.with_columns(split=pl.Series(["train"] * 200 + ["test"] * 200))
    values = get_values(compare(run_study(rows[:300]), run_study(rows, penalty=300.0)))
    assert values["model"].equals(values["shared_rows"])
    assert values["data"].abs().max() > 0.02


def test_two_arms_reproduce_the_changes_of_their_study(studies):
    study = studies["old"]
    changes = compare(study, study, mitigation=("none", "scrub")).results.filter(component="total")
    for metric in ("accuracy", "gap_rms"):
        expected = study.results.filter(metric=f"{metric}_change").row(0, named=True)
        actual = changes.filter(metric=metric).row(0, named=True)
        assert actual["value"] == pytest.approx(expected["value"])
        for bound in ("low", "high"):
            assert actual[bound] == pytest.approx(expected[bound], abs=0.1)


@pytest.mark.slow
def test_swept_arms_folds_and_unequal_seed_counts():
    rows = BIOGRAPHIES[:150]
    first = run_study(rows, ["reweight"], folds=2, seeds=2)
    values = get_values(
        compare(first, run_study(rows, folds=2, seeds=3), mitigation=["reweight", "none"])
    )
    assert values["total"].abs().max() > 0.05


@pytest.mark.slow
def test_each_of_several_models_is_paired_with_its_own_predictions(tmp_path):
    options = write_one_hot_vectors(tmp_path / "vectors.txt") | {"models": ["bow", "word-vectors"]}
    both = run_study(BIOGRAPHIES, ["auto", "reweight"], **options)
    assert (get_values(compare(both, both))["total"] == 0).all()
    values = get_values(compare(both, both, model=["bow", "word-vectors"]))
    assert set(values["mitigation_b"]) == {"none", "auto", "reweight"}


def test_new_temporary_store_reuses_answers_until_the_served_model_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("FAIRBIOS_CACHE", str(tmp_path))
    with MockEndpoint(lambda prompt: "nurse") as server:
        options = {"models": "openai:chat", "endpoint_url": server.url}
        first = run_study(BIOGRAPHIES[:30], **options)
        assert run_study(BIOGRAPHIES[:45], **options).store != first.store
        assert len(server.prompts) == len(set(server.prompts))
        server.served_models, server.respond = [{"id": "second.gguf"}], lambda prompt: "poet"
        changed = run_study(BIOGRAPHIES[:50], **options)
    assert changed.results.filter(metric="tpr", subset="poet")["value"].min() == 1
    assert "differ in the system's answers" in " ".join(repr(compare(first, changed)).split())


def test_labelled_texts_compare_each_group(studies, tmp_path):
    (tmp_path / "terms.csv").write_text(TERMS_CSV)
    comments = make_comments(600, zorb=0.8)
    first, second = (
        fairbios.study(rows, mitigations=[], terms=tmp_path / "terms.csv", draws=100)
        for rows in (comments[:400], comments[100:])
    )
    comparison = compare(first, second)
    values = get_values(comparison)
    assert {"fpr", "fnr", "fpr_gap", "fnr_gap", "flip_rate"} <= set(values["metric"])
    assert "FPR of '1', zorb" in repr(comparison)
    assert "people: zorb" in repr(compare(first, second, datasets=True))
    with pytest.raises(FairbiosError, match="biographies and the other labelled texts"):
        compare(first, studies["old"])


def test_datasets_count_changed_rows_across_stores():
    rows = BIOGRAPHIES[:60].with_row_index()
    edited = rows[10:].with_columns(
        occupation=pl.when(pl.col("index") == 12).then(pl.lit("dj")).otherwise("occupation")
    )
    comparison = compare(fairbios.build(rows[:55]), fairbios.build(edited))
    expected = {"unchanged": 44, "changed": 1, "added": 5, "removed": 10, "changed_label": 1}
    assert {name: count for name, count in comparison.row_changes.items() if count} == expected
    values = get_values(comparison)
    assert values.filter(metric="rows", subset="dj")["total"][0] == 1
    share = values.filter(metric="share", subset="poet", group="F")["b"].item()
    assert share == pytest.approx((edited.filter(occupation="poet")["gender"] == "F").mean())


def test_references_select_studies_and_datasets(studies):
    old, store = studies["old"], studies["old"].store

    def resolve_id(reference, prefer_dataset=False):
        return get_short_id(resolve_reference(reference, prefer_dataset).manifest.output)

    for reference in (old, old.report, old.report.parent, f"{store}@old", f"{store}@{old.id}"):
        assert resolve_id(reference) == old.id
    assert resolve_id(store) == resolve_id(f"{store}/report.html") == studies["new"].id
    assert resolve_id(f"{store}@previous") == studies["penalised"].id
    version = resolve_id(f"{store}@previous", prefer_dataset=True)
    assert resolve_id(f"{store}@{version}") == resolve_id(f"{store}/dataset/{version}") == version
    assert resolve_id(store, prefer_dataset=True) != version


def test_command_prints_the_summary_or_the_rows(studies):
    arguments = ["compare", f"{studies['old'].store}@old", studies["old"].store, "--datasets"]
    assert "200 unchanged, 100 added, 100 removed" in CliRunner().invoke(main, arguments).output
    rows = json.loads(CliRunner().invoke(main, [*arguments, "--json"]).output)
    assert {row["component"] for row in rows} == {"a", "b", "total"}


@pytest.mark.parametrize(
    ("suffix", "options", "message"),
    [
        ("@olt", {}, "Did you mean 'old'"),
        ("-absent", {}, "is not a store"),
        ("@old", {"model": "gru"}, "Unknown model of study A 'gru'"),
        ("@old", {"mitigation": "scrub"}, "Unknown mitigation of study B"),
        ("@old", {"model": ["bow"] * 3}, "not 3 of them"),
        ("@old", {"model": "bow", "datasets": True}, "require two studies"),
        ("@old", {"seed": -1}, "seed"),
    ],
)
def test_invalid_argument_raises(suffix, options, message, studies):
    with pytest.raises(FairbiosError, match=message):
        compare(studies["old"].store + suffix, studies["new"], **options)


def test_missing_predictions_raise(studies, tmp_path):
    store = shutil.copytree(studies["old"].store, tmp_path / "copy")
    for path in store.glob("predictions/*/predictions-*.parquet"):
        path.unlink()
    with pytest.raises(FairbiosError, match="missing or corrupt"):
        compare(store, studies["old"])
