"""Tests of `scrub` and `swap` on lists, Series and values of the wrong type."""

import math

import numpy as np
import pandas as pd
import polars as pl
import pytest

from fairbios import FairbiosError, scrub, swap


def test_list_gives_list_with_missing_values_unchanged():
    scrubbed = scrub(["She sings.", None, math.nan, "Ask Quill."], [None, None, None, "Bo Quill"])
    assert (scrubbed[:2], scrubbed[3]) == (["_ sings.", None], "Ask _.")
    assert math.isnan(scrubbed[2])
    assert swap(np.array(["She sings."])) == swap(iter(["She sings."])) == ["He sings."]


def test_polars_series_keeps_name_and_nulls():
    swapped = swap(pl.Series("bio", ["Priya sings.", None]), gender=pl.Series(["F", None]))
    assert (swapped.name, swapped.to_list()) == ("bio", ["Rahul sings.", None])


@pytest.mark.parametrize("dtype", [object, "str", "string", "category"])
def test_pandas_series_keeps_index_and_missing_values(dtype):
    texts = pd.Series(["She sings.", None], index=[7, 3], name="bio", dtype=dtype)
    swapped = swap(texts, pd.Series([math.nan, math.nan]))
    assert (swapped.name, swapped[7], swapped.isna().to_dict()) == (
        "bio",
        "He sings.",
        {7: False, 3: True},
    )


def test_missing_text_stays_missing():
    assert math.isnan(swap(math.nan))
    assert scrub(None) is None
    assert scrub(pd.NA) is pd.NA


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"text": 3}, "text must be a string or missing, not int"),
        ({"text": b"She"}, "not bytes"),
        ({"text": ["She", 3]}, r"text\[1\] must be a string"),
        ({"text": pl.DataFrame({"text": ["She"]})}, "Pass one of its columns"),
        ({"text": "She", "name": 3}, "name must be a string"),
        ({"text": ["She"], "name": ["Bo", "Al"]}, "name has 2 values, but text has 1"),
        ({"text": "She", "aliases": [3]}, "aliases must be a list of strings"),
        ({"text": "She", "attribute": None}, "Unknown attribute"),
    ],
)
@pytest.mark.parametrize("function", [scrub, swap])
def test_wrong_type_error_names_the_parameter(function, arguments, message):
    with pytest.raises(FairbiosError, match=message):
        function(**arguments)
