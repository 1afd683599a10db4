import polars as pl
import pytest

from fairbios import FairbiosError
from fairbios.jobs.datasets import BiographyDataset, get_adapter_class
from fairbios.mitigations.arm import Arm
from fairbios.mitigations.mitigation import TextMitigation
from fairbios.settings import Settings
from fairbios.store.store import Store
from tests.support.labelled_texts import import_comments
from tests.support.studies import make_biographies


def build_groupings(table, *group_specs):
    return BiographyDataset(None, group_specs).build_groupings(table)


def test_spelling_variants_form_one_group():
    table = make_biographies(6).with_columns(
        region=pl.Series(["North", "north", "north ", "South", "", None])
    )
    _, region, _ = build_groupings(table, "region")
    assert (region.names, list(region.codes)) == (["South", "north"], [1, 1, 1, 0, -1, -1])


def test_too_many_cells_are_rejected_before_training():
    table = make_biographies(70).with_columns(town=pl.int_range(70), firm=pl.int_range(70))
    with pytest.raises(FairbiosError, match="3 classes by 4,900 groups"):
        build_groupings(table, "town+firm")


def test_text_mitigation_on_labelled_texts_receives_label_groups_and_null_gender(tmp_path):
    received_tables = []

    class Uppercase(TextMitigation):
        summary = "The text is in upper case."

        def rewrite(self, rows):
            received_tables.append(rows)
            return rows["text"].str.to_uppercase()

    version = import_comments("text,toxic\nA vile zorb.,1\nFine maps.,0\n", out := tmp_path / "out")
    store = Store(out)
    manifest = store.read_manifest(version)
    adapter = get_adapter_class(manifest.details).from_manifest(manifest, Settings(out=str(out)))

    rows = adapter.read_rows(store, Arm({"uppercase": Uppercase()}))

    [received] = received_tables
    assert received.select("text", "label", "groups", "gender").sort("text").rows() == [
        ("A vile zorb.", "1", "people: zorb", None),
        ("Fine maps.", "0", None, None),
    ]
    assert sorted(rows["input"]) == ["A VILE ZORB.", "FINE MAPS."]
