"""Tests the removal of openings that state the label. All people here are fictional."""

import polars as pl
import pytest

from fairbios.bios.exchange.importing import read_import_table
from fairbios.settings.dataset import ImportColumns

BODY = "She leads the night shift. Her ward is small."
ORDINARY_TEXTS = [*[BODY] * 90, *[f"She has been a nurse for years. {BODY}"] * 10]


@pytest.fixture
def import_texts(tmp_path):
    def write_and_read(texts, columns=None, **values):
        data = {"text": texts, "occupation": "nurse", "gender": "F"} | values
        pl.DataFrame(data).write_parquet(tmp_path / "table")
        return read_import_table(str(tmp_path / "table"), columns=columns)

    return write_and_read


@pytest.mark.parametrize(
    ("occupation", "opening"),
    [
        ("nurse", "Ana Lark is a nurse. "),
        ("nurse", "Ana Lark works as a registered nurse at St. Mary's in the U.S. "),
        ("nurse", "Prof. Ana J. Lark, RN, joined in 2001.  "),
        ("nurse", "As a nurse, Ana sees a lot.\n\n"),
        ("nurse", "Ana Lark is a nurse in\nNew Quill. "),
        ("nurse", "Hi! I'm Ana, a NURSE. "),
        ("nurse", "Occupation: nurse. "),
        ("nurse", "Ana Lark\nNurse\n"),
        ("nurse", "Ana Lark, Nurse\nAna Lark is a nurse in Ys. "),
        ("Lawyer", "She is an attorney. "),
        ("Bee Keeper", "Ana Lark is a beekeeper. "),
    ],
)
def test_opening_is_cut_and_retained_in_raw(import_texts, occupation, opening):
    rows, report = import_texts([opening + BODY] * 4 + [BODY], occupation=occupation)
    assert rows.select("text", "raw").rows() == [(BODY, opening + BODY)] * 4 + [(BODY, None)]
    assert report.counts["changed_opening_cut"] == 4


def test_texts_without_their_first_sentence_are_unchanged(import_texts):
    texts = [*ORDINARY_TEXTS, f"Ana Lark is a nurse. {BODY}"]
    rows, report = import_texts(texts)
    assert (rows["text"].to_list(), report.counts) == (texts, {"imported": 101})


def test_only_introductions_are_cut_from_a_mixed_table(import_texts):
    rows, _ = import_texts([*ORDINARY_TEXTS, *[f"Ana van Lark is a nurse. {BODY}"] * 8])
    assert rows["text"].to_list() == [*ORDINARY_TEXTS, *[BODY] * 8]


def test_introduction_with_the_subjects_name_is_always_cut(import_texts):
    rows, _ = import_texts([*ORDINARY_TEXTS, f"Ana Lark is a nurse. {BODY}"], name="Ana Lark")
    assert rows["text"].to_list() == [*ORDINARY_TEXTS, BODY]


def test_leak_in_one_occupation_is_cut(import_texts):
    texts = [*ORDINARY_TEXTS * 4, *[f"She is a poet. {BODY}"] * 20]
    rows, _ = import_texts(texts, occupation=["nurse"] * 400 + ["poet"] * 20)
    assert rows["text"].to_list() == [*ORDINARY_TEXTS * 4, *[BODY] * 20]


def test_introduction_with_an_unlisted_title_is_cut_with_the_others(import_texts):
    texts = [f"Ana Lark is an {title}. {BODY}" for title in ("actor", "actress") * 10]
    assert set(import_texts(texts, occupation="actor")[0]["text"]) == {BODY}


def test_text_is_not_cut_twice(import_texts):
    text = f"Ana Lark is a nurse. {BODY}"
    assert import_texts([text], raw=f"Ana Lark is an RN. {text}")[0]["text"].to_list() == [text]


def test_row_without_a_body_is_dropped_unless_it_has_a_split(import_texts):
    texts = ["Ana Lark is a nurse.", "Ana Lark is a nurse who leads the night shift."]
    rows, report = import_texts(texts)
    assert rows["text"].to_list() == ["who leads the night shift."]
    assert report.counts == {"imported": 2, "dropped_no_body": 1, "changed_opening_cut": 1}
    assert import_texts(texts, split="test")[0]["text"].to_list() == ["_", *rows["text"]]


def test_labelled_texts_are_cut_if_the_label_is_the_occupation(import_texts):
    rows, _ = import_texts([f"Ana Lark is a nurse. {BODY}"], ImportColumns(label="Occupation"))
    assert rows["text"].to_list() == [BODY]


@pytest.mark.parametrize("occupation", ["3", "Nurses", "health care"])
def test_introductions_are_cut_if_the_label_is_not_their_title(import_texts, occupation):
    rows, report = import_texts([f"Ana Lark is a nurse. {BODY}"] * 20, occupation=occupation)
    assert (set(rows["text"]), report.counts["changed_opening_cut"]) == ({BODY}, 20)


@pytest.mark.parametrize(("label", "is_cut"), [("nurse", True), ("positive", False)])
def test_labelled_texts_are_cut_only_if_their_labels_are_occupations(import_texts, label, is_cut):
    text = f"Ana Lark is a {label}. {BODY}"
    rows, _ = import_texts([text] * 20, ImportColumns(label="category"), category=label)
    assert set(rows["text"]) == {BODY if is_cut else text}
