"""Tests workbooks, Arrow files, `save_to_disk` directories and pandas' JSON layouts."""

import datetime
import io
import json
import zipfile

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xlsxwriter

from fairbios.errors import FairbiosError
from fairbios.resources.corpus import CorpusFile
from fairbios.tables import limits
from fairbios.tables.columns import ROW_NUMBER_COLUMN
from fairbios.tables.read import read_table
from fairbios.tables.sources import find_tables
from tests.support.saved_datasets import save_dataset, save_dataset_dict

COLUMNS = {"text": (), "label": ()}
SHEET = [["Text", "Label"], ["Zoë, =1+1", 1], ["NA", 0]]
EXPECTED_ROWS = [("Zoë, =1+1", "1"), ("NA", "0")]
DATA = {"text": ["Zoë, =1+1", "NA"], "label": [1, 0]}


@pytest.fixture
def read_content(tmp_path):
    def write_and_read(content):
        (path := tmp_path / "table").write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        return read_table(path, COLUMNS)

    return write_and_read


def get_rows(table):
    return table.drop(ROW_NUMBER_COLUMN).rows()


def make_workbook(**sheets):
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"default_date_format": "yyyy-mm-dd"}) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for row_index, row in rows.items() if isinstance(rows, dict) else enumerate(rows):
                sheet.write_row(row_index, 0, row)
            if name == "hidden":
                sheet.hide()
    return buffer.getvalue()


def make_arrow(data, create_writer=pa.ipc.new_file, compression=None):
    table, sink = pa.table(data), io.BytesIO()
    options = pa.ipc.IpcWriteOptions(compression=compression)
    with create_writer(sink, table.schema, options=options) as writer:
        writer.write_table(table)
    return sink.getvalue()


@pytest.mark.parametrize(
    "sheets",
    [
        {"data": SHEET},
        {"data": [["Survey 2020"], [], *SHEET]},
        {"data": [[], SHEET[0], [], SHEET[1], [" "], SHEET[0], SHEET[2], [], [""]]},
        {"data": [[None, *row] for row in SHEET]},
        {"notes": [["Read me"]], "empty": [], "data": SHEET},
        {"data": SHEET, "hidden": SHEET[:2]},
    ],
    ids=["clean", "title", "empty rows", "margin", "other sheets", "hidden copy"],
)
def test_workbook_layouts_give_identical_rows(read_content, sheets):
    assert get_rows(read_content(make_workbook(**sheets))) == EXPECTED_ROWS


def test_workbook_cells_keep_their_values_and_row_numbers(read_content):
    labels = [1e-12, 0.123456789012, 12345678901234, "0.50", True, datetime.date(2020, 1, 2)]
    table = read_content(make_workbook(data=[[], SHEET[0], *(["a", label] for label in labels)]))
    expected_labels = ["1e-12", "0.123456789012", "12345678901234", "0.50", "true", "2020-01-02"]
    assert table["label"].to_list() == expected_labels
    assert table[ROW_NUMBER_COLUMN].to_list() == [3, 4, 5, 6, 7, 8]


def test_optional_columns_locate_the_header_if_none_is_required(tmp_path):
    (path := tmp_path / "table").write_bytes(make_workbook(a=[["Notes"]], b=[["Title"], *SHEET]))
    assert get_rows(read_table(path, {}, COLUMNS)) == EXPECTED_ROWS


def test_zip_archive_is_rejected(read_content):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("table.csv", "text,label\na,1\n")
    with pytest.raises(FairbiosError, match="ZIP archive, but not an xlsx"):
        read_content(buffer.getvalue())


@pytest.mark.parametrize("compression", [None, "zstd", "lz4"])
@pytest.mark.parametrize("create_writer", [pa.ipc.new_file, pa.ipc.new_stream])
def test_arrow_files_and_streams_are_read(read_content, create_writer, compression):
    assert get_rows(read_content(make_arrow(DATA, create_writer, compression))) == EXPECTED_ROWS


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("orient", ["columns", "index", "split", "table", "records"])
def test_pandas_orients_give_identical_rows(read_content, orient, indent):
    content = pd.DataFrame(DATA, index=[7, 3]).to_json(orient=orient, indent=indent)
    assert get_rows(read_content(content)) == EXPECTED_ROWS


@pytest.mark.parametrize("orient", ["columns", "index", "split", "table"])
def test_string_index_becomes_a_column(read_content, orient):
    content = pd.DataFrame(DATA, index=["a", "b"]).to_json(orient=orient)
    assert read_content(content)["index"].to_list() == ["a", "b"]


@pytest.mark.parametrize(
    "document", [DATA, DATA | {"version": 2}, SHEET], ids=["lists", "metadata", "arrays"]
)
def test_other_json_layouts_give_identical_rows(read_content, document):
    assert get_rows(read_content(json.dumps(document))) == EXPECTED_ROWS


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (make_workbook(a=SHEET, b=SHEET), "the sheets 'a', 'b' all have the required columns"),
        (make_workbook(a=[["x"]], b=[["text", "y"]]), "in sheet 'b', .* no column 'label'"),
        (make_workbook(a=[]), "every sheet are empty"),
        (make_workbook(a=SHEET)[:-200], "workbook is corrupt or truncated"),
        (b"\xd0\xcf\x11\xe0", "password-protected"),
        (make_arrow(DATA)[:-30], "Arrow file is corrupt or truncated"),
        (make_arrow(DATA, pa.ipc.new_stream)[:-30], "Arrow file is corrupt or truncated"),
        (pd.DataFrame(DATA).to_json(orient="values"), "orient='values'"),
        ('{"text": ["a"], "label": []}', "differ in length"),
        ('{"columns": ["text", "label"], "data": [["a"]]}', "row 1 is not an array of 2 cells"),
        ('{"0": {"text": "a"}, "1": {"text": "b"}}', "Its columns are: 'text'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_error_message_names_the_cause(read_content, content, cause):
    with pytest.raises(FairbiosError, match=cause):
        read_content(content)


@pytest.mark.parametrize(
    ("content", "quantity"),
    [
        (make_workbook(a={0: SHEET[0], 1_000_000: [None] * 16_000 + ["x"]}), "cell count"),
        (make_workbook(a=[SHEET[0], *[["x" * 10_000, 1]] * 200]), "uncompressed size"),
        (make_arrow({"text": ["x" * 2_000_000], "label": [1]}, compression="zstd"), "size"),
        (make_arrow({"text": pa.nulls(10**8), "label": pa.nulls(10**8)}), "cell count"),
    ],
    ids=["distant cell", "shared string", "compressed buffer", "null columns"],
)
def test_small_files_are_subject_to_limits(read_content, monkeypatch, content, quantity):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 1_000_000)
    assert len(content) < 20_000
    with pytest.raises(FairbiosError, match=f"{quantity} exceeds the limit"):
        read_content(content)


def test_saved_dataset_is_read_from_its_listed_shards(tmp_path):
    save_dataset(tmp_path, DATA | {"sex": [0, -1]}, shard_count=2, sex=["F", "M"])
    (tmp_path / "cache-1.arrow").write_bytes(make_arrow(DATA))
    assert get_rows(read_table(tmp_path, COLUMNS)) == [("Zoë, =1+1", "1", "F"), ("NA", "0", None)]
    assert len(find_tables(str(tmp_path))) == len(find_tables(f"{tmp_path}/*")) == 2
    (tmp_path / "data-00001-of-00002.arrow").unlink()
    with pytest.raises(FairbiosError, match=r"00002\.arrow is missing"):
        find_tables(str(tmp_path))


@pytest.mark.parametrize(
    ("predictions", "class_names", "expected_rows"),
    [
        ([1, 1], {}, [("1", "1"), ("0", "1")]),
        (["dj", "dj"], {}, [("dj", "dj"), ("poet", "dj")]),
        ([1, 1], {"y_pred": ["poet", "dj"]}, [("dj", "dj"), ("poet", "dj")]),
    ],
)
@pytest.mark.parametrize("label", ["label", "y_true"])
def test_labels_stay_comparable_with_predictions(
    tmp_path, label, predictions, class_names, expected_rows
):
    data = {label: [1, 0], "y_pred": predictions, "sex": [0, 1]}
    save_dataset(tmp_path, data, sex=["F", "M"], **{label: ["poet", "dj"]}, **class_names)
    table = read_table(tmp_path, dict.fromkeys(data, ()))
    assert table.select(label, "y_pred").rows() == expected_rows
    assert table["sex"].to_list() == ["F", "M"]


def test_dataset_dict_is_one_table_only_if_it_has_one_split(tmp_path):
    save_dataset_dict(tmp_path / "one", {"train": DATA})
    save_dataset_dict(tmp_path / "two", {"train": DATA, "test": DATA})
    assert get_rows(read_table(tmp_path / "one", COLUMNS)) == EXPECTED_ROWS
    with pytest.raises(FairbiosError, match="DatasetDict with the splits train, test"):
        read_table(tmp_path / "two", COLUMNS)
    with pytest.raises(FairbiosError, match="it is a directory"):
        read_table(tmp_path, COLUMNS)


def test_corpus_may_be_a_workbook_or_a_saved_dataset(tmp_path):
    data = {"text": [f"This is sentence number {number}." for number in range(30)]}
    save_dataset(tmp_path / "saved", data)
    pl.DataFrame(data).write_excel(tmp_path / "corpus.xlsx")
    for name in ("saved", "corpus.xlsx"):
        corpus = CorpusFile(str(tmp_path / name))
        assert len(corpus.identity["file"]) == 64
        assert {*corpus.read_train_sentences(), *corpus.read_held_out_sentences()} == {
            *data["text"]
        }
