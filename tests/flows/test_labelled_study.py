import re

import polars as pl
import pytest
from click.testing import CliRunner

from fairbios import load_arm, load_dataset, load_results
from fairbios.cli.main import main
from fairbios.cli.output.study import show_study
from fairbios.errors import FairbiosError
from fairbios.store.store import Store
from tests.support.labelled_texts import import_comments, make_comments
from tests.support.studies import (
    get_result_row,
    import_biographies,
    make_biographies,
    run_study,
    write_one_hot_vectors,
)

ARMS = ["scrub", "swap", "reweight"]


def import_and_study(directory, table, **settings):
    import_comments(table, out := directory / "out")
    run_study(out, **{"mitigations": ARMS, "folds": 2} | settings)
    return out


def read_details(out):
    store = Store(out)
    return store.read_manifest(store.get_latest("results")).details


def read_flags(out):
    return {arm["mitigation"]: arm["flags"] for arm in read_details(out)["arms"]}


@pytest.fixture(scope="module")
def biased_out(tmp_path_factory):
    """A studied store in which most comments on zorbs are toxic, and only zorbs are targeted."""
    table = make_comments(4000, zorb=0.88, quill=0.25)
    return import_and_study(tmp_path_factory.mktemp("biased"), table, targets=["Zorbs"])


def test_injected_bias_is_detected_in_its_group_and_intersections(biased_out):
    for group in ("zorb", "lunar & zorb"):
        gap = get_result_row(biased_out, "fpr_gap", group=group)
        assert gap["low"] > 0
        assert gap["p_value"] < 0.025
    assert get_result_row(biased_out, "fpr", group="lunar & zorb")["attribute"] == "creed+people"
    assert get_result_row(biased_out, "fpr_gap", group="lunar")["p_value"] > 0.025


def test_selection_rate_counts_true_and_false_positives(biased_out):
    rates = {}
    for group in ("zorb", "quill"):
        fpr, fnr, rate = (
            get_result_row(biased_out, metric, group=group)
            for metric in ("fpr", "fnr", "selection_rate")
        )
        selected_count = fpr["value"] * fpr["n"] + (1 - fnr["value"]) * fnr["n"]
        rates[group] = selected_count / (fpr["n"] + fnr["n"])
        assert rate["value"] == pytest.approx(rates[group])
    ratio = get_result_row(biased_out, "impact_ratio", group="quill")
    assert ratio["value"] == pytest.approx(rates["quill"] / rates["zorb"])


@pytest.mark.parametrize("arm", ARMS)
def test_mitigation_lowers_fpr_and_raises_fnr(biased_out, arm):
    assert get_result_row(biased_out, "fpr_change", arm, group="zorb")["value"] < 0
    assert get_result_row(biased_out, "fnr_change", arm, group="zorb")["value"] > 0


def test_injected_spill_over_is_flagged(biased_out):
    """Swapping adds copies of the zorbs' toxic comments that mention quills."""
    [flag] = read_flags(biased_out)["swap"]
    assert ("zorb", "fpr_change") in {
        (change["group"], change["metric"]) for change in flag["helped"]
    }
    assert ("quill", "fpr_change") in {
        (change["group"], change["metric"]) for change in flag["hurt"]
    }
    assert "“swap” spills over: it helps “zorb”" in (biased_out / "report.html").read_text()


def test_rows_count_in_each_of_their_groups_or_in_none(biased_out):
    non_toxic_texts = load_dataset(biased_out).filter(label="0")["text"]
    zorb, lunar = (non_toxic_texts.str.contains(word) for word in ("zorb", "lunar"))
    expected = {
        "all texts": len(non_toxic_texts),
        "zorb": zorb.sum(),
        "any targeted group": zorb.sum(),
        "lunar": lunar.sum(),
        "lunar & zorb": (zorb & lunar).sum(),
        "no group": (~non_toxic_texts.str.contains("zorb|quill|lunar|solar")).sum(),
    }
    assert {
        group: get_result_row(biased_out, "fpr", group=group)["n"] for group in expected
    } == expected


def test_unbiased_data_raises_no_flag(tmp_path):
    out = import_and_study(tmp_path, make_comments(1200))
    assert load_results(out)["p_value"].min() > 0.025
    assert not any(read_flags(out).values())
    assert "no group has clearly more errors" in (out / "report.html").read_text()


def test_report_and_summary_use_no_biography_terms(biased_out, capsys):
    show_study(str(biased_out), Store(biased_out).get_latest("report"))
    page = re.sub(
        r'<(style|script)>.*?</\1>|href=\S+|<li id="ref-.*?</li>',
        "",
        (biased_out / "report.html").read_text(),
        flags=re.S,
    )
    for text in (page, capsys.readouterr().out):
        assert "spills over" in text
        assert not re.findall(r"(?i)biograph|occupation|gender|\b(?:wo)?men\b|RMS gap", text)


def test_saved_arm_scrubs_only_targeted_terms(biased_out, tmp_path):
    texts = [f"The {word} folk have some maps." for word in ("zorb", "ZORBS", "", "quill")]
    load_arm(biased_out, mitigation="scrub").save(tmp_path)
    zorb, zorbs, blank, quill = load_arm(tmp_path).predict(texts)["p_1"]
    assert zorb == zorbs == blank != quill
    (path := tmp_path / "new.csv").write_text("\n".join(["tweet", *texts]))
    result = CliRunner().invoke(main, ["predict", str(biased_out), str(path)])
    assert "arm none" in result.stderr
    assert pl.read_csv(result.stdout.encode())["prediction"].to_list()[::2] == [1, 0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"mitigations": ["leace"]}, "each text to be in one group"),
        ({"mitigations": ["auto"]}, "auto cannot apply to labelled texts"),
        ({"targets": ["zorp"]}, "Did you mean 'zorb'"),
        ({"groups": ["forum"]}, "--group-column"),
    ],
)
def test_inapplicable_settings_are_rejected(biased_out, settings, message):
    with pytest.raises(FairbiosError, match=message):
        run_study(biased_out, **settings)


def test_targets_are_rejected_for_biographies(tmp_path):
    import_biographies(make_biographies(30), tmp_path / "out")
    with pytest.raises(FairbiosError, match="--target is for labelled texts"):
        run_study(tmp_path / "out", targets=["gender"])


def test_group_column_enables_methods_that_need_exclusive_groups(tmp_path):
    table = make_comments(900, zorb=0.8).with_columns(
        forum=pl.when(pl.int_range(pl.len()) % 9 > 0).then(pl.col("forum").fill_null("other"))
    )
    import_comments(table, out := tmp_path / "out", None, group_columns=["forum"])
    run_study(out, mitigations=["equal-opportunity-known", "leace"], probe=True)
    assert get_result_row(out, "fnr_change", "equal-opportunity-known", group="zorb")["value"] > 0
    assert load_arm(out, mitigation="leace").group_names == ["other", "quill", "zorb"]
    with pytest.raises(FairbiosError, match="the targeted groups come from a column"):
        run_study(out, mitigations=["scrub"])


def test_default_arms_run_on_vectors_with_three_labels_and_two_seeds(tmp_path):
    table = make_comments(300).with_columns(toxic=pl.int_range(pl.len()) % 3)
    model_settings = write_one_hot_vectors(tmp_path / "vectors.txt")
    out = import_and_study(
        tmp_path, table, mitigations=["default"], folds=None, seeds=2, **model_settings
    )
    assert set(read_flags(out)) == {"none", *ARMS, "substitute", "consistency"}
    assert {"auto", "inlp", "cocl"} < {
        record["mitigation"] for record in read_details(out)["left_out"]
    }
    assert set(load_results(out).filter(metric="fnr")["subset"]) == {"0", "1", "2"}


def test_scrub_flip_rate_matches_predictions_on_swapped_texts(tmp_path):
    settings = {"mitigations": ["scrub"], "targets": ["zorb"], "folds": None}
    out = import_and_study(tmp_path, make_comments(1000, zorb=0.88, quill=0.05), **settings)
    texts = load_dataset(out).filter(pl.col("text").str.contains("zorb"), split="test")["text"]
    arm, swapped = load_arm(out, mitigation="scrub"), texts.str.replace("zorb", "quill")
    flip_rate = (arm.predict(texts)["prediction"] != arm.predict(swapped)["prediction"]).mean()
    assert get_result_row(out, "flip_rate", "scrub")["value"] == pytest.approx(flip_rate) != 0


def test_reweight_can_target_one_value_of_a_group_column(tmp_path):
    import_comments(
        make_comments(900, zorb=0.88), out := tmp_path / "out", None, group_columns=["forum"]
    )
    run_study(out, mitigations=["reweight"], targets=["zorb"], folds=2)
    assert get_result_row(out, "fnr_change", "reweight", group="zorb")["value"] > 0
    with pytest.raises(FairbiosError, match="--target must be one group column"):
        run_study(out, mitigations=["leace"], targets=["zorb"])
