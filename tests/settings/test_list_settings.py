"""A list setting rejects iterables whose items are not its values."""

import io

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pydantic import ValidationError

from fairbios import FairbiosError, Settings

COLUMNS = {"text": ["She sails."], "occupation": ["dj"], "gender": ["F"]}


@pytest.mark.parametrize("name", ["sources", "models", "group_columns"])
@pytest.mark.parametrize(
    "value",
    [
        pd.DataFrame(COLUMNS),
        pl.DataFrame(COLUMNS),
        pl.LazyFrame(COLUMNS),
        pa.table(COLUMNS),
        COLUMNS,
        io.StringIO("text,occupation,gender"),
        "a.csv",
    ],
    ids=lambda value: f"{type(value).__module__}.{type(value).__name__}",
)
def test_tables_mappings_and_files_are_rejected(name, value):
    with pytest.raises(ValidationError, match=name):
        Settings(out="store", **{name: value})
    with pytest.raises(FairbiosError, match=f"{name}: Input should be a list"):
        Settings.load(out="store", **{name: value})


@pytest.mark.parametrize("make_collection", [list, tuple, iter, pd.Series, pl.Series])
def test_one_dimensional_collections_are_accepted(make_collection):
    assert Settings.load(out="store", sources=make_collection(["a", "b"])).sources == ("a", "b")
