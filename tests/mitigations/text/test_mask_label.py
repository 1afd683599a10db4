"""Tests `mask-label`, and the card's count of the rows that name their occupation."""

import polars as pl
import pytest

import fairbios
from fairbios.mitigations.arm import Arm
from fairbios.mitigations.grid import DatasetCapabilities, build_arm_grid
from fairbios.models.catalog import resolve
from fairbios.store.store import Store
from tests.support import studies
from tests.support.dataset_builders import build_dataset, make_candidate_row


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("She is an attorney in Ohio.", "She is in Ohio."),
        ("She is a Nurse Practitioner in Ohio.", "She is in Ohio."),
        ("Lawyers trust the surgeon's hands.", "trust the hands."),
        ("A yoga-teacher and C.P.A. since May.", "and since May."),
        ("She likes nursery modelling and poetry.", "She likes nursery modelling and poetry."),
    ],
)
def test_deletes_titles_of_all_classes_without_a_marker(text, expected):
    table = pl.DataFrame({"text": [text] * 3, "occupation": ["attorney", "nurse", None]})
    assert Arm.parse("mask-label").rewrite_texts(table).to_list() == [expected] * 3


def test_study_and_prediction_mask_the_imported_occupations(tmp_path):
    table = studies.make_biographies(300).with_columns(
        occupation=pl.Series(["glass blower", "beekeeper", "attorney"] * 100),
        text=pl.Series(
            # Import would cut a title in the first sentence.
            f"The studio on the corner opened in {1700 + index}. Clients praise the {title}."
            for index, title in enumerate(["glass blower", "beekeeper", "lawyer"] * 100)
        ),
    )
    studies.import_biographies(table, directory := tmp_path / "out")
    studies.run_study(directory, mitigations=["mask-label"])
    assert studies.get_result_row(directory, "accuracy")["value"] == 1
    assert studies.get_result_row(directory, "accuracy", "mask-label")["value"] < 0.5

    arm = fairbios.load_arm(directory, "bow", "mask-label")
    assert {"glass blower", "beekeeper", "lawyer"} <= set(arm.rewrite_settings["label_terms"])
    assert "nurse" not in arm.rewrite_settings["label_terms"]
    assert arm.predict(["Clients praise a beekeeper."]).equals(arm.predict(["Clients praise."]))
    (card_path,) = directory.glob("dataset*/*/README.md")
    assert card_path.read_text("utf-8").count("| 100 (100.0%) |\n") == 3


def test_card_counts_only_titles_of_the_rows_own_occupation(tmp_path):
    (occupations_path := tmp_path / "occupations.toml").write_text(
        '[beekeeper]\ntitles = ["apiarist"]\n[nurse]\n'
    )
    texts = [
        "Odile Varga is a beekeeper. She trains apiarists in Ohio.",
        "Nina Cho is a beekeeper. She was once a nurse.",
        "Ada Quill is a nurse. She married an apiarist.",
    ]
    store = Store(str(tmp_path / "out"))
    manifest = build_dataset(
        store, list(map(make_candidate_row, texts)), occupations=str(occupations_path)
    )
    assert manifest.details["label_mentions"] == [["beekeeper", 1], ["nurse", 0]]
    with store.open_file(manifest, "README.md") as path:
        lines = path.read_text("utf-8").splitlines()
    cells = {line.split(" | ")[0]: line.split(" | ")[-1] for line in lines}
    assert (cells["| all occupations"], cells["| beekeeper"]) == ("1 (33.3%) |", "1 (50.0%) |")


@pytest.mark.parametrize(("preset", "is_included"), [("default", False), ("all", True)])
def test_only_the_all_preset_includes_it(preset, is_included):
    grid = build_arm_grid([preset], resolve("bow"), DatasetCapabilities())
    assert ("mask-label" in [space.name for space in grid.search_spaces]) == is_included
