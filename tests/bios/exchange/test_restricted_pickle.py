"""Tests the restricted pickle loader."""

import collections
import pickle
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairbios.bios.exchange import restricted_pickle
from fairbios.bios.exchange.restricted_pickle import is_pickle, load_pickled_rows
from fairbios.errors import FairbiosError

PROTOCOLS = st.integers(0, pickle.HIGHEST_PROTOCOL)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
ROW_LISTS = st.lists(
    st.dictionaries(st.text(), SCALARS | st.lists(SCALARS, max_size=5), max_size=4)
)


@given(ROW_LISTS, PROTOCOLS, st.booleans())
def test_plain_rows_round_trip(rows, protocol, as_tuples):
    sequence_type = tuple if as_tuples else list
    input_rows = [
        {
            key: sequence_type(value) if isinstance(value, list) else value
            for key, value in row.items()
        }
        for row in rows
    ]
    data = pickle.dumps(input_rows * 2, protocol)
    assert is_pickle(data)
    assert load_pickled_rows(data) == rows * 2


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_function_reference_is_reported_and_not_called(tmp_path, protocol):
    class FileOpener:
        def __reduce__(self):
            return open, (str(tmp_path / "side_effect"), "w")

    with pytest.raises(FairbiosError, match=r"references '_?io\.open'"):
        load_pickled_rows(pickle.dumps([{"raw": FileOpener()}], protocol))
    assert not (tmp_path / "side_effect").exists()


def make_nested_list(depth):
    value = ["x"]
    for _ in range(depth):
        value = [value, value]
    return value


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pickle.dumps([collections.OrderedDict()]), "references 'collections.OrderedDict'"),
        (b"\x80\x02\x82\x01.", "opcode EXT1"),
        (pickle.dumps({"a": 1}), "contains a dict"),
        (pickle.dumps([{"a": "b"}])[:-3], "corrupt or truncated"),
        (pickle.dumps([{("a",): 1}]), "key that is not a string"),
        (pickle.dumps([{"a": make_nested_list(60)}]), "nested too deeply"),
        (b"\x80\x04" + b"]" * 20_000, "nested too deeply"),
        (b"\x80\x04]}\x8c\x01aN" + b"\x85" * 100_000 + b"sa.", "nested too deeply"),
        (pickle.dumps([{"a": "x" * 10_000}] * 1000), "expands"),
        (b"\x80\x02]r\xff\xff\xff\x7f.", "out of order"),
        (b"\x80\x04\x8d" + (1 << 60).to_bytes(8, "little"), "corrupt or truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_pickles_are_rejected(data, message):
    with pytest.raises(FairbiosError, match=message):
        load_pickled_rows(data)


def test_opcode_count_is_limited(monkeypatch):
    monkeypatch.setattr(restricted_pickle, "MAX_OPCODE_COUNT", 10)
    with pytest.raises(FairbiosError, match="over 10 opcodes"):
        load_pickled_rows(pickle.dumps([{}] * 20))


@given(st.integers(0, 50), st.binary(min_size=1, max_size=3))
def test_corrupt_data_raises_only_fairbios_error(offset, replacement):
    data = pickle.dumps([{"raw": "text", "name": ("A", "", "B"), "start_pos": 3}] * 2)
    with suppress(FairbiosError):
        assert isinstance(load_pickled_rows(data[:offset] + replacement + data[offset + 1 :]), list)
