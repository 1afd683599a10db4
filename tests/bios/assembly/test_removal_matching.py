"""Tests which rows and mentions a listed name matches, and which files are read as a list."""

import polars as pl
import pytest

from fairbios.bios.assembly.removal_file import read_removal_file
from fairbios.bios.assembly.removal_filter import filter_rows
from fairbios.bios.assembly.removal_list import add_removals, parse_removal_entry, read_removals
from fairbios.errors import FairbiosError


def filter_row(store, listed_name, **cells):
    add_removals(store, [parse_removal_entry("name", listed_name)])
    row = {"name": "Anton Reyes", "text": "He operates."} | cells
    return filter_rows(read_removals(store), pl.DataFrame([row])).rows.to_dicts()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("He met Odile Várga.", "He met [name]."),
        ("He met ODILE  VARGA’s son.", "He met [name]’s son."),
        ("He met Odile Va\u0301rga, twice.", "He met [name], twice."),
        ('He met Dr. Odile M. "Odie" Varga.', "He met Dr. [name]."),
        ("He met Odile de la Varga-Hale.", "He met [name]."),
        ("See Varga, Odile (2020).", "See [name] (2020)."),
        ("Follow @odile_varga or #OdileVarga85.", "Follow @[name] or #[name]85."),
        ("Ask Odile Varga at ov@ward.example.", "Ask [name] at [email]."),
        ("Odile Varga hired him. Ms. Varga left.", "[name] hired him. Ms. [name] left."),
        ("He met Dr. Varga's son.", "He met Dr. [name]'s son."),
        ("He met Prof. O. Várga and O. Varga.", "He met Prof. [name] and [name]."),
        ("See Varga, O. (2020).", "See [name]. (2020)."),
        ("He met Dr. Varga Lind, B. Varga and Jon O. Varga.", None),
        ("He met Odile Vargason and Melodile Varga.", None),
        ("He met Odile. Varga is a town.", None),
        ("He met Odile, Varga and Bo.", None),
        ("He met Odile and Anton Varga.", None),
        ("He met Bo Varga, Odile Tam and Cy.", None),
    ],
)
def test_mentions_are_redacted(store, text, expected):
    assert filter_row(store, "Odile Varga", text=text)[0]["text"] == (expected or text)


@pytest.mark.parametrize("name", ["Łucja Groß", "Æsa O’Hara", "Мария Иванова", "Νίκος Δήμας"])
def test_prefilter_folds_names_as_the_list_does(store, name):
    assert filter_row(store, name, text=f"He met {name}.")[0]["text"] == "He met [name]."


def test_urls_and_extra_columns_are_redacted(store):
    url = "https://a.example/Ana%20Mu%C3%B1oz/team?tel=5550100"
    (row,) = filter_row(store, "Ana Muñoz", url=url, manager="Muñoz, Ana")
    assert (row["url"], row["manager"]) == ("https://a.example/[name]/team", "[name]")


@pytest.mark.parametrize("name", ["Anton Varga", None])
def test_surname_with_a_title_is_kept_if_it_may_be_the_subject(store, name):
    row = {"name": name, "text": "Dr. Varga operates."}
    assert filter_row(store, "Odile Varga", **row) == [row]


def test_label_is_not_redacted_as_a_surname(store):
    (row,) = filter_row(store, "Odile Baker", text="He met Odile Baker.", occupation="Baker")
    assert (row["text"], row["occupation"]) == ("He met [name].", "Baker")


@pytest.mark.parametrize(
    ("text", "is_removed"),
    [("He will retire.", False), ("Ask Will.", True), ("Ask @will.", True), ("ask will", True)],
)
def test_one_word_name_does_not_match_a_common_word(store, text, is_removed):
    assert (filter_row(store, "Will", name=None, text=text) == []) == is_removed


def test_subject_keeps_a_shared_surname(store):
    text = "Dr. Varga married Odile Varga. Odile sails."
    (row,) = filter_row(store, "Odile Varga", name="Anton Varga", text=text)
    assert row["text"] == "Dr. Varga married [name]. [name] sails."


@pytest.mark.parametrize(
    ("name", "is_removed"),
    [
        ("Ann Lee-Hale", True),
        ("Ann B. Lee García", True),
        ("Lee Ann", True),
        ("Founder Ann Lee", True),
        ("Mary Ann Lee", False),
        ("Ann Leeson", False),
    ],
)
def test_subject_matches_in_the_forms_of_one_name(store, name, is_removed):
    row = {"name": name, "text": f"{name} sails."}
    assert filter_row(store, "Ann Lee", **row) == ([] if is_removed else [row])


@pytest.mark.parametrize(
    "text",
    [
        "Full name,Status\nAna Muñoz,approved\n",
        "id,First name,Surname\n17,Ana,Muñoz\n",
        "Name;Last name\nAna;Muñoz\n",
        "FULL_NAME\nAna Muñoz\n",
        "Muñoz, Ana\n",
    ],
)
def test_name_columns_are_read(tmp_path, text):
    (tmp_path / "list.csv").write_text(text)
    assert read_removal_file(str(tmp_path / "list.csv")) == [("name", "ana munoz")]


def test_ids_are_read_from_lines_and_tables(tmp_path):
    row_id = "0123456789abcdef"
    (tmp_path / "list.txt").write_text(f"{row_id.upper()}\nid: {row_id}\n")
    pl.DataFrame({"id": [row_id] * 2}).write_parquet(tmp_path / "list.parquet")
    for path in tmp_path.iterdir():
        assert read_removal_file(str(path)) == [("id", row_id)] * 2


@pytest.mark.parametrize(
    "text",
    [
        "Antragsteller,Stand\nAna Muñoz,Erledigt\n",
        "Antragsteller\tStand\nAna Muñoz\tErledigt\n",
        "Person, Status\nAna Muñoz, Approved\n",
        "Antragsteller\nAna Muñoz\n",
        "Data subject\nAna Muñoz\n",
        "id,Requester\n17,Ana Muñoz\n",
        "First name,Status\nAna,approved\n",
        "Ana Muñoz,Approved\nÉmile Varnock,Approved\n",
    ],
)
def test_table_with_unknown_headings_is_rejected(tmp_path, text):
    (tmp_path / "list.csv").write_text(text)
    with pytest.raises(FairbiosError, match="has no column 'name'"):
        read_removal_file(str(tmp_path / "list.csv"))


def test_name_followed_by_another_cell_is_rejected():
    with pytest.raises(FairbiosError, match="not a single name"):
        parse_removal_entry("name", "Ana Muñoz, approved")
