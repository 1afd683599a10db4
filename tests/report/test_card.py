"""Tests for the dataset card."""

import re

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from fairbios.crawl.schema import FICTIONAL_CRAWL_ID
from fairbios.report.card import escape_markdown
from tests.support.dataset_builders import (
    WARD_NURSE_TEXT,
    assemble_imported_rows,
    build_dataset,
    make_candidate_row,
    make_nurse_bio,
    make_templated_candidates,
)

MARKDOWN_PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def read_card(store, manifest):
    return store.read_bytes(f"{manifest.output}/README.md").decode()


def build_card(store, *candidate_parts, **options):
    return read_card(store, build_dataset(store, *candidate_parts, **options))


def parse_table(card, heading):
    """Return the rows of the main table under `heading`, keyed by their first cell."""
    section = card.partition(f"# {heading}\n")[2]
    start = section.index("| Outcome") if heading == "Funnel" else section.index("|")
    lines = section[start:].partition("\n\n")[0].splitlines()
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]
    assert len(set(map(len, rows))) == 1
    return {row[0]: row[1:] for row in rows[2:]}


def test_funnel_sums_to_the_input_and_breaks_down_by_gender_and_name_form(store, tmp_path):
    removal_list = tmp_path / "list"
    removal_list.write_text("https://crowd.example/0")
    candidates = [
        *make_templated_candidates(3),
        make_candidate_row(make_nurse_bio("Zoë Müller")),
        make_candidate_row(make_nurse_bio("Zoë Müller"), year=2025),
        make_candidate_row(make_nurse_bio("Inés Roca").replace("a nurse", "a former nurse")),
        make_candidate_row("Anton Reyes is a plumber in Ostrey. He mends pipes in his own van."),
        make_candidate_row("Kim Sato is a nurse in Ostrey. Sato leads the night ward there."),
    ]
    card = build_card(store, candidates[:4], candidates[4:], removal_list=str(removal_list))
    funnel = {name: (cells[1], *cells[3:5]) for name, cells in parse_table(card, "Funnel").items()}
    assert funnel == {
        "no_occupation": ("1", "0", "1"),
        "not_present_role": ("1", "1", "0"),
        "removed": ("1", "0", "0"),
        "duplicate": ("1", "1", "0"),
        "gender_undecided": ("1", "0", "0"),
        "kept": ("3", "3", "0"),
        "**all**": ("8", "", ""),
    }
    assert "| Outcome | plain | diacritics |" in card
    assert parse_table(card, "By name form")["kept"] == ["2 (50.0%)", "1 (33.3%)"]
    assert "Pages scanned: 12." in card and "| not_english | 4 |" in card


def test_occupation_table_includes_the_published_counts(store):
    male_candidate = make_candidate_row(
        "Anton Reyes is a nurse in Ostrey. He leads the night ward in his home town."
    )
    card = build_card(store, [*make_templated_candidates(9), male_candidate])
    occupations = parse_table(card, "Occupations")
    assert occupations["nurse"] == ["10", "90.0%", "59.6 to 98.2%", "18,971", "90.9%", "0 (0.0%)"]
    assert occupations["rapper"] == ["0", "–", "–", "1,407", "9.7%", "0 (–)"]
    assert occupations["all occupations"][-3:-1] == ["393,423", "46.3%"]


def test_card_lists_the_changes_since_the_previous_version(store):
    gendered_noun_candidate = make_candidate_row(
        make_nurse_bio(body=f"{WARD_NURSE_TEXT} She is a wife and mother.")
    )
    previous = build_dataset(store, [*make_templated_candidates(3), gendered_noun_candidate])
    assert "This is the first version." in read_card(store, previous)
    candidates = [*make_templated_candidates(6)[1:], gendered_noun_candidate]
    card = build_card(store, candidates, scrub_level="strong")
    assert f"Version {previous.output.fingerprint}" in card
    assert parse_table(card, "Changes since the last version")["Rows"] == ["4", "6"]
    assert re.search(r"added: 3\..*removed: 1\..*labels: 1\.", card)
    assert "Also changed: the scrub level." in card
    assert parse_table(card, "Occupations")["nurse"][:2] == ["6", "+2"]


def test_partial_crawl_is_reported_with_a_truncated_file_list(store):
    complete_card = build_card(store, make_templated_candidates(1))
    assert "partial" not in complete_card and "ictional" not in complete_card
    missing_files = [f"{index}.wet.gz" for index in range(100_000)]
    partial_card = build_card(store, make_templated_candidates(1), missing=missing_files)
    assert "partial.** It was published without 100,000 source files" in partial_card
    assert "And 99,980 more" in partial_card
    assert len(partial_card) < len(complete_card) + 2000


def test_sampled_crawl_is_reported(store):
    assert "a sample" not in build_card(store, make_templated_candidates(1))
    card = build_card(store, make_templated_candidates(1), unsampled=99_990)
    assert "omits 99,990 source files" in card


def test_fictional_data_is_reported(store):
    card = build_card(store, [make_candidate_row(make_nurse_bio(), crawl=FICTIONAL_CRAWL_ID)])
    assert "**Fictional data.**" in card
    assert yaml.safe_load(card.split("---\n")[1])["pretty_name"].startswith("Fictional")


@pytest.mark.parametrize("markup", ["<b>x</b>", "![x](https://a.example/)", "a|b\n# c", "`{{ x }}"])
def test_untrusted_text_is_escaped(store, markup):
    candidate = make_candidate_row(make_nurse_bio(), crawl=markup)
    crawled_card = build_card(store, [candidate], missing=[markup])
    imported_row = {"text": WARD_NURSE_TEXT, "occupation": markup, "gender": "F"}
    imported_card = read_card(store, assemble_imported_rows(store, [imported_row]))
    assert len(parse_table(crawled_card, "Sources")) == 1
    assert escape_markdown(markup) in parse_table(imported_card, "Occupations")
    assert not re.search("<b>|<img|<h1>c", MARKDOWN_PARSER.render(crawled_card + imported_card))


@given(st.text(min_size=1))
def test_escaped_text_parses_as_one_literal_token(text):
    tokens = MARKDOWN_PARSER.parseInline(escape_markdown(text))[0].children
    assert [token.type for token in tokens] in (["text"], ["code_inline"])
