import gzip
import json

import lz4.frame
import polars as pl
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from fairbios.errors import FairbiosError
from fairbios.tables import limits
from fairbios.tables.columns import ROW_NUMBER_COLUMN
from fairbios.tables.read import read_table
from fairbios.tables.write import TABLE_SUFFIXES, write_table

COLUMNS = {"text": ("hard_text", "bio"), "label": ()}
EXPECTED_ROWS = [('Zoë said "no",\nthen; left', "1"), ("NA", "null")]
CANONICAL_CSV = 'text,label\n"Zoë said ""no"",\nthen; left",1\nNA,null\n'
RECORDS = [dict(zip(COLUMNS, row, strict=True)) for row in EXPECTED_ROWS]


def replace_separator(separator):
    return (
        CANONICAL_CSV.replace(",l", f"{separator}l")
        .replace(",1", f"{separator}1")
        .replace(",n", f"{separator}n")
    )


@pytest.fixture
def read_content(tmp_path):
    """A function that saves its argument to a file and reads that as a table."""

    def write_and_read(content, **optional):
        path = tmp_path / "table.dat"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, COLUMNS, optional)

    return write_and_read


FORMAT_VARIANTS = {
    "canonical": CANONICAL_CSV,
    "semicolons": replace_separator(";"),
    "tabs": replace_separator("\t"),
    "pipes": replace_separator("|"),
    "space after comma": replace_separator(", "),
    "separator hint": "sep=;\n" + replace_separator(";"),
    "byte order mark": "\ufeff" + CANONICAL_CSV,
    "CRLF": CANONICAL_CSV.replace("\n", "\r\n"),
    "CR": CANONICAL_CSV.replace("\n", "\r"),
    "aliased header": CANONICAL_CSV.replace("text,label", " Hard Text ,LABEL"),
    "title rows": "Biographies, 2nd wave; draft,\n\n" + CANONICAL_CSV,
    "title with a stray quote": '"Bios" of 2020\n' + CANONICAL_CSV,
    "empty rows": CANONICAL_CSV.replace("NA", "\n,\n  \nNA") + ",\n\n",
    "empty last column": 'text,label,\n"Zoë said ""no"",\nthen; left",1,\nNA,null,\n',
    "repeated header": CANONICAL_CSV.replace("NA", "text,label\nNA"),
    "integral floats": CANONICAL_CSV.replace(",1", ",1.0"),
    "gzip": gzip.compress(CANONICAL_CSV.encode()),
    "lz4": lz4.frame.compress(CANONICAL_CSV.encode()),
    "JSON Lines": "\ufeff\n" + "\r\n\r\n".join(map(json.dumps, RECORDS)),
    "JSON Lines with a comment": "# export\n" + "\n".join(map(json.dumps, RECORDS)),
    "JSON array": json.dumps(RECORDS, indent=2),
    "keys that differ in case": json.dumps(RECORDS[0]) + '\n{"Text": "NA", "LABEL": "null"}',
}


@pytest.mark.parametrize("variant", FORMAT_VARIANTS)
def test_format_variants_give_identical_rows(read_content, variant):
    table = read_content(FORMAT_VARIANTS[variant])
    assert table.columns == ["text", "label", ROW_NUMBER_COLUMN]
    assert table.drop(ROW_NUMBER_COLUMN).rows() == EXPECTED_ROWS


def test_row_numbers_match_spreadsheet_rows(read_content):
    assert read_content("Title\n" + CANONICAL_CSV.replace("NA", "\nNA"))[
        ROW_NUMBER_COLUMN
    ].to_list() == [3, 5]


def test_column_names_are_resolved_and_deduplicated(read_content):
    table = read_content(
        "Bio,text,label,Home Town,home-town,,Sex\na,b,c,d,e,f,g\n", gender=("sex",)
    )
    assert table.columns[:-1] == [
        *("bio", "text", "label", "home_town", "home_town__2", "column_6", "gender")
    ]


@pytest.mark.parametrize(
    "texts", [['"Doc" Reyes sings', "b"], ['"Never closed', "b", 'an inch is 1"'], ['5" tall']]
)
def test_quotes_in_unquoted_tsv_are_literal(read_content, texts):
    table = read_content("text\tlabel\n" + "".join(f"{text}\tx\n" for text in texts))
    assert table["text"].to_list() == texts


def test_parquet_cells_are_cast_to_strings(tmp_path):
    columns = {"text": [b"a", b"b"], "label": [1.0, float("nan")], "tags": [["x"], None]}
    pl.DataFrame(columns).write_parquet(tmp_path / "t")
    assert read_table(tmp_path / "t", COLUMNS).rows() == [
        ("a", "1", '["x"]', 1),
        ("b", None, None, 2),
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("Title\ntext;klass\na;b\n", "no column 'label'. Its columns are: 'text', 'klass'"),
        ("text,Text,label\na,b,c\n", "more than one column matches 'text'"),
        ("text,label\na,b\none, two,c\n", "row 3 has 3 cells"),
        ('text,label\na,b\n"open,c\nd,e\n', "row 3 is not valid CSV"),
        (CANONICAL_CSV.encode("cp1252"), "not UTF-8"),
        (CANONICAL_CSV.encode("utf-16"), "not UTF-8"),
        (b"PK\x03\x04rest", "workbook"),
        (b"PAR1 cut", "corrupt or truncated"),
        (gzip.compress(CANONICAL_CSV.encode())[:-9], "ended before"),
        ('{"text": "a", "label": 1}\n{"text": ', "line 2 is not a single JSON object"),
        ('{"text": "a", "label": 1}\n[1]', "row 2 is a list"),
        ('{"text": ' + "[" * 100_000, "line 1 is not a single JSON object"),
        ("text,label" + "," * 3000, "column count 3,002 exceeds the limit of 2,000"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_error_message_contains_file_and_cause(read_content, content, cause):
    with pytest.raises(FairbiosError, match=f"table.dat: .*{cause}"):
        read_content(content)


def test_decompressed_size_is_limited(read_content, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 1000)
    with pytest.raises(
        FairbiosError, match=r"uncompressed size exceeds the limit.*Split the table"
    ):
        read_content(gzip.compress(CANONICAL_CSV.encode() * 100))


@pytest.mark.parametrize(
    "content",
    [
        "text,label" + "".join(f",c{index}" for index in range(1000)) + "\nx" * 1000,
        json.dumps(RECORDS[0] | dict.fromkeys(map(str, range(1000)))) + "\n{}" * 1000,
    ],
    ids=["CSV", "JSON Lines"],
)
def test_padding_cells_count_towards_cell_limit(read_content, monkeypatch, content):
    monkeypatch.setattr(limits, "MAX_CELL_COUNT", 500_000)
    with pytest.raises(FairbiosError, match="cell count exceeds the limit of 500,000"):
        read_content(content)


@pytest.mark.parametrize(
    ("cell", "row_count", "quantity"),
    [
        ("x", 200_000, "cell count"),
        ([1] * 1000, 200, "cell count"),
        ("x" * 10_000, 1000, "uncompressed size"),
    ],
    ids=["rows", "lists", "repeated long string"],
)
def test_highly_compressed_parquet_is_subject_to_limits(
    tmp_path, monkeypatch, cell, row_count, quantity
):
    monkeypatch.setattr(limits, "MAX_CELL_COUNT", 100_000)
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 1_000_000)
    path = tmp_path / "small.parquet"
    pl.DataFrame({"text": [cell] * row_count, "label": "1"}).write_parquet(path)
    assert path.stat().st_size < 100_000
    with pytest.raises(FairbiosError, match=f"{quantity} exceeds the limit"):
        read_table(path, COLUMNS)


def test_formulas_are_escaped_in_csv(tmp_path):
    table = pl.DataFrame({"=h": ["=1+1", "\t@x", "a;=b"], "n": [-1, 2, 3]})
    write_table(table, tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text() == '"\'=h","n"\n"\'=1+1",-1\n"\'\t@x",2\n"a;=b",3\n'


cell_strategy = st.text("ab'\"=-+@,;\t\n é", min_size=1).map(str.strip).filter(bool)


@example([(";", ";\n\t;")], ".tsv")
@given(
    st.lists(st.tuples(cell_strategy, cell_strategy), min_size=1, max_size=4),
    st.sampled_from(TABLE_SUFFIXES),
)
def test_write_and_read_round_trip(tmp_path_factory, rows, suffix):
    path = tmp_path_factory.getbasetemp() / f"round_trip{suffix}"
    write_table(pl.DataFrame(rows, schema=list(COLUMNS), orient="row"), path)
    assert read_table(path, COLUMNS).drop(ROW_NUMBER_COLUMN).rows() == rows
