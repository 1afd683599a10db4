"""Tests a study of biographies of women, men and non-binary people."""

import csv

import numpy as np
import polars as pl
import pytest

from fairbios import load_arm, load_dataset, load_results
from fairbios.mitigations.data import TrainingData
from fairbios.mitigations.losses.reweight import Reweight
from fairbios.store.store import Store
from tests.support.studies import import_biographies, make_biographies, run_study

ARMS = ["scrub", "swap", "leace", "reweight=1", "equal-opportunity-known=0.05"]
GROUP_NAMES = ["F", "M", "nonbinary"]


@pytest.fixture(scope="module")
def store_directory(tmp_path_factory):
    is_nonbinary = pl.int_range(pl.len()) % 7 == 0
    table = make_biographies(420).with_columns(
        gender=pl.when(is_nonbinary).then(pl.lit("nonbinary")).otherwise("gender"),
        text=pl.when(is_nonbinary)
        .then(pl.col("text").str.replace(r"^\w+ likes", "They like"))
        .otherwise("text"),
    )
    out = tmp_path_factory.mktemp("nonbinary") / "out"
    import_biographies(table, out)
    run_study(out, mitigations=ARMS, draws=100)
    return out


@pytest.mark.parametrize("arm", ["none", *ARMS])
def test_each_gender_is_counted_separately(store_directory, arm):
    test_rows = load_dataset(store_directory).filter(split="test")
    expected = dict(test_rows["gender"].value_counts().rows())
    rows = load_results(store_directory).filter(mitigation=arm)
    assert dict(rows.filter(metric="group_accuracy")["group", "n"].rows()) == expected
    assert rows.filter(metric="tpr", group="nonbinary")["n"].sum() == expected["nonbinary"]
    assert rows.filter(metric="gap_rms")["group"].to_list() == ["F - M"]
    assert rows.filter(metric="flip_rate")["n"].item() == expected["F"] + expected["M"]
    assert rows.filter(metric="accuracy")["n"].item() == test_rows.height


def test_terminal_and_page_report_nonbinary_people(store_directory):
    store = Store(store_directory)
    output = store.get_latest("report")
    rows = load_results(store_directory).filter(mitigation="none")
    accuracy = rows.filter(metric="group_accuracy", group="nonbinary").row(0, named=True)
    claims = [claim for claim, _ in store.read_manifest(output).details["findings"]["bow"]]
    prefix = f"Non-binary people under “none”: accuracy is {accuracy['value']:.1%}"
    assert any(claim.startswith(prefix) for claim in claims)
    with (store_directory / str(output) / "tables/other-genders.csv").open() as file:
        exported = next(csv.DictReader(file))
    assert int(exported["Biographies"]) == accuracy["n"]
    expected_gap = rows.filter(metric="pair_gap_rms", group="nonbinary - M")["value"].item()
    assert float(exported["RMS gap to men"]) == expected_gap


def test_saved_arm_accepts_the_third_group(store_directory):
    arm = load_arm(store_directory, mitigation=ARMS[-1])
    assert arm.group_names == GROUP_NAMES
    assert arm.predict(["They like wards."], groups=["nonbinary"])["prediction"].item() == "nurse"


def make_training_data(group_sizes):
    groups = np.repeat(np.arange(3), group_sizes)
    return TrainingData(
        inputs=["text"] * len(groups),
        labels=np.zeros(len(groups), int),
        classes=["nurse"],
        train=np.arange(len(groups)),
        validation=np.arange(0),
        groups=groups,
        group_names=GROUP_NAMES,
    )


def test_counterfactuals_exchange_women_and_men_and_keep_other_genders():
    data = make_training_data([1, 1, 1])
    data = data.with_counterfactuals([*data.inputs, "a", "b", "c"], np.arange(3))
    assert data.groups.tolist() == [0, 1, 2, 1, 0, 2]


@pytest.mark.parametrize(
    ("group_sizes", "expected_totals"), [([90, 30, 1], [60, 60, 1]), ([90, 40, 20], [50, 50, 50])]
)
def test_reweight_balances_another_gender_only_if_its_cell_is_large(group_sizes, expected_totals):
    data = make_training_data(group_sizes)
    np.testing.assert_allclose(np.bincount(data.groups, Reweight().weights(data)), expected_totals)
