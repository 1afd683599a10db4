"""A table in memory reads the same as the file that it would be saved as."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from fairbios.errors import FairbiosError
from fairbios.tables.columns import ROW_NUMBER_COLUMN
from fairbios.tables.frames import FRAME_FILENAME_PATTERN, write_frames
from fairbios.tables.read import read_table

COLUMNS = {"text": ["a", "b", None], "age": [1, None, 3]}


def read_frame(data, directory):
    (path,) = write_frames(data, directory)
    return read_table(path, {"text": ()}).drop(ROW_NUMBER_COLUMN).to_dict(as_series=False)


@pytest.mark.parametrize(
    "data",
    [
        pl.DataFrame(COLUMNS),
        pl.LazyFrame(COLUMNS),
        pl.DataFrame(COLUMNS, schema_overrides={"age": pl.Object}),
        pd.DataFrame(COLUMNS, index=[7, 7, 2]),
        pd.DataFrame(COLUMNS).convert_dtypes(),
        pd.DataFrame(COLUMNS).astype("category"),
        pd.DataFrame(COLUMNS).set_index("text"),
        pa.table(COLUMNS),
        COLUMNS,
        [{"text": "a", "age": 1}, {"text": "b"}, {"age": np.int64(3)}],
    ],
    ids=lambda data: type(data).__name__,
)
def test_every_table_type_gives_the_same_cells(data, tmp_path):
    assert read_frame(data, tmp_path) == {"text": ["a", "b", None], "age": ["1", None, "3"]}


def test_pandas_columns_that_arrow_rejects_become_text(tmp_path):
    frame = pd.DataFrame(
        {"text": ["a\ud800", 5], 0: pd.cut([1, 20], [0, 10, 30]), "tags": [np.ones(1), pd.NA]},
        dtype=object,
    )
    assert list(read_frame(frame, tmp_path).values()) == [
        ["a?", "5"],
        ["(0, 10]", "(10, 30]"],
        ["[1.0]", None],
    ]


def test_dataset_keeps_its_selection_class_names_and_splits(tmp_path):
    import datasets

    dataset = datasets.Dataset.from_dict({"text": ["a", "b", "c"], "gender": [0, 1, 1]})
    features = dataset.features | {"gender": datasets.ClassLabel(names=["male", "female"])}
    dataset = datasets.Dataset.from_dict(dataset.to_dict(), datasets.Features(features))
    selection = dataset.select([2, 0]).with_format("numpy", columns=["text"])
    assert read_frame(selection, tmp_path) == {"text": ["c", "a"], "gender": ["female", "male"]}
    paths = write_frames(datasets.DatasetDict(train=dataset, test=selection), tmp_path)
    assert [FRAME_FILENAME_PATTERN.fullmatch(path.name)[1] for path in paths] == ["-train", "-test"]
    assert read_frame(dataset.to_iterable_dataset(), tmp_path)["gender"][0] == "male"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (None, "type NoneType"),
        (np.ones((2, 2)), "type ndarray"),
        (pd.Series(["a"]), "type Series"),
        (pl.DataFrame({"text": []}), "empty"),
        ([], "empty"),
        (pd.DataFrame([["a", "b"]], columns=["text", "text"]), "several columns named 'text'"),
        ({"text": ["a"], "label": [0, 1]}, "different lengths"),
        ({"text": "abc"}, "'text' must be a sequence"),
    ],
)
def test_invalid_table_raises(data, message, tmp_path):
    with pytest.raises(FairbiosError, match=message):
        write_frames(data, tmp_path)
