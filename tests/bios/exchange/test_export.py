"""Tests dataset export. All people in the test data are fictional."""

import pickle

import polars as pl
import pytest

from fairbios.bios.exchange import export
from fairbios.bios.exchange.export import export_dataset
from fairbios.bios.exchange.importing import read_import_table
from fairbios.bios.exchange.split_names import infer_split_from_path
from fairbios.bios.schema import DATASET_SCHEMA
from fairbios.errors import FairbiosError

NAMED_ROW = {
    "id": "1f",
    "split": "train",
    "name": "Zoë van der Lark",
    "occupation": "nurse",
    "gender": "F",
    "title": "RN",
    "raw": "Zoë van der Lark is an RN. She flies kites.",
    "text": "She flies kites.",
    "scrubbed": "_ flies kites.",
    "url": "https://example.org/zoe",
    "crawl": "CC-MAIN-2020-05",
    "file": "crawl-data/CC-MAIN-2020-05/0.warc.wet.gz",
    "record": "urn:uuid:1",
}
NAMELESS_ROW = {
    "id": "2e",
    "split": "test",
    "occupation": "dj",
    "gender": "M",
    "text": "=He spins.",
}
ROWS = pl.DataFrame([NAMED_ROW, NAMELESS_ROW], schema=DATASET_SCHEMA).with_columns(
    town=pl.lit("Ys")
)
CORE_COLUMNS = ["text", "occupation", "gender"]


def read_directory(directory):
    paths = map(str, sorted(directory.rglob("*.parquet"), reverse=True))
    return pl.concat(
        read_import_table(path, split=infer_split_from_path(path))[0] for path in paths
    )


def test_huggingface_layout_round_trips(tmp_path):
    assert export_dataset(ROWS, "huggingface", tmp_path / "hub") == []
    train = pl.read_parquet(tmp_path / "hub/data/train-00000-of-00001.parquet")
    assert train.to_dicts() == [{"hard_text": "She flies kites.", "profession": 13, "gender": 1}]
    assert read_directory(tmp_path / "hub").equals(ROWS.select(*CORE_COLUMNS, "split"))


def test_custom_occupations_get_additional_codes(tmp_path):
    rows = ROWS.with_columns(pl.col("occupation").replace("dj", "beekeeper"))
    [note] = export_dataset(rows, "huggingface", tmp_path / "hub")
    assert "from 28 on" in note
    assert "| 28 | `beekeeper` |" in (tmp_path / "hub/README.md").read_text()
    assert pl.read_parquet(tmp_path / "hub/data")["profession"].sort().to_list() == [13, 28]
    assert read_directory(tmp_path / "hub").equals(rows.select(*CORE_COLUMNS, "split"))


def test_biosbias_layout_round_trips(tmp_path):
    export_dataset(ROWS, "pickle", path := tmp_path / "BIOS.pkl")
    records = pickle.loads(path.read_bytes())
    assert records[0] == {
        "path": NAMED_ROW["file"],
        "raw": NAMED_ROW["raw"],
        "name": ("Zoë", "van der", "Lark"),
        "raw_title": "RN",
        "gender": "F",
        "start_pos": 27,
        "title": "nurse",
        "URI": NAMED_ROW["url"],
        "bio": NAMED_ROW["scrubbed"],
    }
    assert records[1]["name"] == ("", "", "")
    columns = [*CORE_COLUMNS, "name", "url", "file", "crawl"]
    assert read_import_table(str(path))[0].select(columns).equals(ROWS.select(columns))


@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl", "parquet"])
def test_table_layout_round_trips(tmp_path, suffix):
    export_dataset(ROWS, "table", path := tmp_path / f"bios.{suffix}")
    expected = ROWS.drop("scrubbed", "swapped").rename({"id": "source_id"})
    assert read_import_table(str(path))[0].equals(expected)


def test_anonymous_layout_contains_only_sorted_labels(tmp_path):
    export_dataset(ROWS, "anonymous", path := tmp_path / "labels.parquet")
    assert pl.read_parquet(path).rows() == [
        ("test", "dj", "M", None, None),
        ("train", "nurse", "F", None, "CC-MAIN-2020-05"),
    ]


@pytest.mark.parametrize("layout", ["huggingface", "table"])
def test_existing_export_is_replaced_only_with_overwrite(tmp_path, layout):
    export_dataset(ROWS, layout, target := tmp_path / "out.parquet")
    with pytest.raises(FairbiosError, match="--overwrite"):
        export_dataset(ROWS.head(1), layout, target)
    export_dataset(ROWS.head(1), layout, target, overwrite=True)
    assert pl.read_parquet(target / "data" if target.is_dir() else target).height == 1
    assert list(tmp_path.iterdir()) == [target]


@pytest.mark.parametrize("name", ["notes.txt", "README.md"])
def test_directory_with_other_files_is_never_replaced(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(FairbiosError, match=name):
        export_dataset(ROWS, "huggingface", tmp_path, overwrite=True)
    assert (tmp_path / name).read_text() == "mine"


def test_failed_export_preserves_the_previous_one(tmp_path, monkeypatch):
    def write_partially_and_fail(table, path):
        path.write_text("half")
        raise OSError("No space left")

    monkeypatch.setattr(export, "write_table", write_partially_and_fail)
    (target := tmp_path / "out.csv").write_text("old")
    with pytest.raises(OSError, match="No space"):
        export_dataset(ROWS, "table", target, overwrite=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_markup_in_an_occupation_is_escaped_in_the_hub_card(tmp_path):
    export_dataset(ROWS.with_columns(occupation=pl.lit("`|<b>")), "huggingface", tmp_path / "hub")
    line = (tmp_path / "hub/README.md").read_text().splitlines()[-1]
    assert line.count("|") == 3 and line.count("`") == 2 and "<" not in line
