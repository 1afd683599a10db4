"""Tests how import reads the spellings of labels, groups and genders."""

import polars as pl
import pytest

from fairbios.bios.exchange.importing import read_import_table
from fairbios.settings.dataset import ImportColumns


def import_columns(directory, columns=None, **values):
    pl.DataFrame({"text": "A fine day."} | values).write_csv(directory / "table.csv")
    return read_import_table(str(directory / "table.csv"), columns=columns)[0]


def test_mixed_boolean_labels_are_two_classes(tmp_path):
    rows = import_columns(tmp_path, label=["1", "True", "0.0", "FALSE"])
    assert rows["label"].to_list() == ["1", "1", "0", "0"]


@pytest.mark.parametrize(
    ("values", "expected_groups"),
    [
        (["F", "Female", "M"], ["g: female", "g: female", "g: m"]),
        (["f", "female", "other"], ["g: f", "g: female", "g: other"]),
        (["EU", "NA", "NULL"], ["g: eu", "g: na", None]),
        (["old", "NA", "None"], ["g: old", None, "g: none"]),
    ],
)
def test_group_spellings_and_placeholders(tmp_path, values, expected_groups):
    rows = import_columns(tmp_path, ImportColumns(groups=("g",)), label=1, g=values)
    assert rows["groups"].to_list() == expected_groups


def test_plural_genders_are_kept(tmp_path):
    rows = import_columns(tmp_path, occupation="poet", gender=["Women", "men"])
    assert rows["gender"].to_list() == ["F", "M"]
