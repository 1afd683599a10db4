"""Tests the import of biography tables. All people in the test data are fictional."""

import csv
import json
import pickle

import polars as pl
import pytest

from fairbios.bios.exchange.importing import read_import_table
from fairbios.bios.exchange.layouts import list_published_occupations
from fairbios.bios.exchange.split_names import infer_split_from_path
from fairbios.errors import FairbiosError

RECORD = {
    "path": "crawl-data/CC-MAIN-2017-43/segments/1/wet/0.warc.wet.gz",
    "raw": " Zoë Q O'Lark is a CPA. She audits kites.",
    "name": ("Zoë", "", "O'Lark"),
    "raw_title": "CPA",
    "gender": "F",
    "start_pos": 23,
    "title": "accountant",
    "URI": "https://example.org/zoe",
    "bio": "_ audits kites.",
}
EXPECTED_ROW = {
    "file": RECORD["path"],
    "crawl": "CC-MAIN-2017-43",
    "raw": RECORD["raw"].strip(),
    "text": "She audits kites.",
    "name": "Zoë O'Lark",
    "title": "CPA",
    "occupation": "accountant",
    "gender": "F",
    "url": RECORD["URI"],
}


@pytest.fixture
def import_content(tmp_path):
    def write_and_read(content, **options):
        path = tmp_path / "table"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_import_table(str(path), **options)

    return write_and_read


def test_labels_are_normalised(import_content):
    rows, report = import_content(
        "Text,OCCUPATION,Sex\na,Software Engineer,female\nb,nurse,M\nc,Café-Owner,f\n"
        "d,C++ developer,MALE\ne,C# developer,F\n"
    )
    assert rows.rows() == [
        ("a", "software_engineer", "F"),
        ("b", "nurse", "M"),
        ("c", "café_owner", "F"),
        ("d", "cpp_developer", "M"),
        ("e", "c_sharp_developer", "F"),
    ]
    assert report.counts == {
        "imported": 5,
        "changed_occupation_spelling": 4,
        "changed_gender_spelling": 3,
    }


def test_each_dropped_row_has_one_reason(import_content):
    rows, report = import_content(
        "text,occupation,gender\nNA,nurse,F\n,,F\nb,,M\nc,NA,M\nd,dj,\ne,dj,unknown\n"
        f"{'x' * 100_001},dj,M\n"
    )
    assert rows.rows() == [("NA", "nurse", "F")]
    assert report.counts == {
        "imported": 7,
        "dropped_no_text": 1,
        "dropped_too_long": 1,
        "dropped_no_occupation": 2,
        "dropped_no_gender": 1,
        "dropped_other_gender": 1,
    }
    assert "Dropped 2: no occupation (rows 4, 5: 'NA')." in report.messages


def test_published_codes_are_decoded(import_content):
    assert len(list_published_occupations()) == 28
    rows, report = import_content(
        "hard_text,profession,gender\na,0,0\nb,13.0,1\nc,2.1E+01,1\nd,27,0\ne,28,0\nf,1,2\ng,#DIV/0!,1\n",
        split="dev",
    )
    assert rows.rows() == [
        ("a", "accountant", "M", "dev"),
        ("b", "nurse", "F", "dev"),
        ("c", "professor", "F", "dev"),
        ("d", "yoga_teacher", "M", "dev"),
    ]
    assert report.counts == {"imported": 7, "dropped_unknown_code": 3}


def test_parquet_metadata_defines_class_names(tmp_path):
    labels = {"_type": "ClassLabel", "names": ["female", "male"]}
    features = {"Gender": labels, "kin": labels}
    pl.DataFrame({"hard_text": "a", "profession": 13, "Gender": 0, "kin": -1}).write_parquet(
        tmp_path / "t", metadata={"huggingface": json.dumps({"info": {"features": features}})}
    )
    assert read_import_table(str(tmp_path / "t"))[0].rows() == [("a", "nurse", "F", "-1")]


@pytest.mark.parametrize("omitted_key", ["", "bio"])
def test_biosbias_pickle_is_imported(import_content, omitted_key):
    record = {key: value for key, value in RECORD.items() if key != omitted_key}
    rows, report = import_content(pickle.dumps([record, record | {"start_pos": -1}]))
    assert rows.to_dicts() == [EXPECTED_ROW]
    assert report.counts == {"imported": 2, "dropped_no_text": 1}


def test_biosbias_layout_is_imported_from_csv_and_json(import_content, tmp_path):
    with (tmp_path / "t.csv").open("w", encoding="utf-8") as file:
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows([RECORD, RECORD.values()])
    assert read_import_table(str(tmp_path / "t.csv"))[0].to_dicts() == [EXPECTED_ROW]
    assert import_content(json.dumps(RECORD))[0].to_dicts() == [EXPECTED_ROW]


def test_extra_columns_are_kept_and_reserved_names_are_prefixed(import_content):
    rows, _ = import_content(
        "id,text,job,gender,First Name,Last Name,scrubbed,Home Town\n7,a,dj,F,Ana,Null,x,Ys\n"
    )
    assert rows.drop("text", "occupation", "gender", "first_name", "last_name").to_dicts() == [
        {"source_id": "7", "home_town": "Ys", "name": "Ana Null"}
    ]


def test_placeholder_name_becomes_null(import_content):
    rows, report = import_content("text,occupation,gender,name\na,dj,F,NA\nb,dj,F,Na\n")
    assert rows["name"].to_list() == [None, "Na"]
    assert report.counts["changed_placeholder"] == 1


def test_split_column_overrides_the_filename(import_content):
    table = "text,occupation,gender,split\na,dj,F,Validation\nb,dj,F,test\nc,dj,F,\n"
    rows, report = import_content(table, split="train", use_filename_split=True)
    assert rows["split"].to_list() == ["dev", "test", None]
    assert report.counts["changed_split_assigned"] == 1


def test_filename_split_applies_only_if_enabled(import_content):
    table = "text,occupation,gender\na,dj,F\n"
    assert "split" not in import_content(table, split="test")[0]
    assert import_content(table, split="test", use_filename_split=True)[0]["split"].to_list() == [
        "test"
    ]


@pytest.mark.parametrize(
    ("path", "split"),
    [
        ("data/dev-00000-of-00001-e6551072fff26949.parquet", "dev"),
        ("test/Bios_TRAIN2.csv", "train"),
        ("default/validation/0000.parquet", "dev"),
        ("train/x/latest.csv", None),
        ("train_and_test.csv", None),
    ],
)
def test_split_is_inferred_from_the_path(path, split):
    assert infer_split_from_path(path) == split


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("text,occupation,gender\na,dj,0\nb,dj,1\n", r"genders are codes \(rows 2, 3: '0', '1'\)"),
        ("text,profession,gender\na,3,1.0\n", "genders are codes"),
        ("text,occupation,gender,split\na,dj,F,fold1\n", "row 2: 'fold1'"),
        ("raw,occupation,gender\na,dj,F\n", "no 'start_pos'"),
        ("text,gender\na,F\n", "no column 'occupation'"),
    ],
)
def test_ambiguous_tables_are_rejected(import_content, content, message):
    with pytest.raises(FairbiosError, match=message):
        import_content(content)
