"""Tests of biography extraction. All people are fictional, except in the tests on real data."""

import subprocess
import sys

import polars as pl
import pytest
import spacy
from hypothesis import given
from hypothesis import strategies as st

from fairbios import Bio, FairbiosError, extract
from fairbios.bios.extract import MAX_BIOGRAPHY_LENGTH, Extractor, Rejection
from fairbios.bios.extraction import title_matcher
from fairbios.bios.extraction.occupations import get_pipeline_version

OPENING = "Mary Lee is a nurse at Mercy Hospital."
BODY = "She trained in Ohio."
SECOND_BIOGRAPHY = "John Cho is a surgeon. He works nights."


@pytest.fixture(scope="module")
def extractor():
    return Extractor()


def test_extracts_all_fields_of_short_biography():
    assert extract(f"Dr. {OPENING} {BODY}") == [
        Bio("Mary Lee", "nurse", "nurse", "F", f"Dr. {OPENING} {BODY}", BODY, "plain", ())
    ]


@pytest.mark.parametrize(
    "sentence_end",
    [
        "at St. Mary Hospital.",
        "at Mt. Sinai with a focus on surgery.",
        "in the U.S. Army.",
        "in the U.S.",
        "with a Ph.D. in nursing.",
        "with a Ph.D.",
        "at John F. Kennedy Medical Center.",
        "at Univ. Hospital in Ft. Worth.",
        "at Acme Co. Ltd.",
        "at Cho & Cho, P.C.",
        "in Washington, D.C.",
        "with an MS.",
        "in Jackson, MS.",
        "at Yahoo! Health.",
        "at example.org.",
        "with 2.5 years at the No. 1 clinic.",
        "at Mercy (est. 1901. Rebuilt 1950) in Salem.",
        'known as "the night owl."',
        "in Salem.[1][2]",
        "and the Ann Cho, Jr. Professor's aide.",
    ],
)
@pytest.mark.parametrize(
    "body", [BODY, "Mary earned her degree in Ohio.", "Dr. Lee loves her job."]
)
def test_first_sentence_boundary_ignores_internal_punctuation(sentence_end, body):
    (bio,) = extract(f"Mary Lee is a nurse {sentence_end} {body}")
    assert bio.text == body


@pytest.mark.parametrize("first_sentence", [OPENING, "Mary Lee is a nurse on Main St. "])
def test_sentence_can_end_without_space_or_with_street_abbreviation(first_sentence):
    assert extract(first_sentence + BODY)[0].text == BODY


@pytest.mark.parametrize(
    "next_paragraph",
    [BODY, "Before that, she taught.", "Mary loves her job.", "Ms. Lee has two cats."],
)
@pytest.mark.parametrize("separator", ["\n", "\r\n\r\n"])
def test_body_can_continue_in_next_paragraph(next_paragraph, separator):
    (opening_only_bio,) = extract(OPENING + separator + next_paragraph)
    assert (opening_only_bio.raw, opening_only_bio.text) == (
        f"{OPENING} {next_paragraph}",
        next_paragraph,
    )
    (extended_bio,) = extract(f"{OPENING} {BODY}{separator}{next_paragraph}")
    assert (extended_bio.raw, extended_bio.text) == (
        f"{OPENING} {BODY} {next_paragraph}",
        f"{BODY} {next_paragraph}",
    )


@pytest.mark.parametrize(
    "next_paragraph",
    [
        "Ann Cho is a baker. She works nights.",
        "Ann Lee joined in 2010 after she moved here.",
        "Ann earned her degree in Ohio.",
        "Dr. Cho earned her degree in Ohio.",
        "In 2010, Ann Cho opened her own clinic.",
        "Ann Cho, who loves her job, works nights.",
        "Follow her on Twitter.",
        "Home | About her | Contact.",
        "© 2020 Mary Lee. All rights reserved.",
        "Her publications",
        "The clinic opens at nine.",
        "I saw her last week and I liked her.",
    ],
)
def test_paragraph_about_other_person_or_footer_is_not_a_continuation(extractor, next_paragraph):
    assert extractor.read(OPENING, next_paragraph).reason == "no_body"
    assert extractor.read(f"{OPENING} {BODY}", next_paragraph).text == BODY


def test_next_paragraph_cannot_change_decided_gender(extractor):
    bio = extractor.read(f"{OPENING} {BODY}", "He works nights. He likes it.")
    assert (bio.gender, bio.text) == ("F", BODY)


@pytest.mark.parametrize(
    "layout", ["{} {}\n{}", "{} {} {}", "{}\n{} {}", "Team\n{}\n{}\n\n{}\nHome"]
)
def test_multiple_biographies_are_extracted_separately(layout):
    bios = extract(layout.format(OPENING, BODY, SECOND_BIOGRAPHY))
    assert [(bio.name, bio.gender, bio.text) for bio in bios] == [
        ("Mary Lee", "F", BODY),
        ("John Cho", "M", "He works nights."),
    ]


def test_only_an_opening_about_a_person_ends_previous_biography():
    assert extract(f"{OPENING} {BODY} John Cho is a baker. He works nights.")[0].text == BODY
    body = f"{BODY} Blue Heron is a charity that she runs."
    assert extract(f"{OPENING} {body}")[0].text == body


def test_later_opening_about_same_person_does_not_start_new_biography():
    assert extract("Mary Lee is a novelist. Mary Lee is a nurse too. She works nights.") == []
    assert len(extract(f"{OPENING}\nMary is a nurse by night. {BODY}")) == 1


def test_paragraph_is_rejected_only_above_max_length(extractor):
    assert len(extractor.read(OPENING + f" {BODY}" * 100).text) > 2000
    assert extractor.read(OPENING + f" {BODY}" * MAX_BIOGRAPHY_LENGTH).reason == "too_long"


@pytest.mark.parametrize(
    ("paragraph", "expected"),
    [
        ("Nothing to see.", Rejection("no_opening")),
        (f"Ana Muñoz is a baker. {BODY}", Rejection("no_occupation", "F", "diacritics")),
        (f"Acme Dental is a dentist. {BODY}", Rejection("not_a_person", "F", "plain")),
        ("Vela is a model. It has four doors.", Rejection("not_a_person", None, "single")),
        ("Mr. Ji-ho Kim is a nurse.", Rejection("no_body", "M", "hyphenated")),
        (f"{OPENING} She fixed my knee.", Rejection("first_person", "F", "plain")),
    ],
)
def test_rejection_has_reason_gender_and_name_form(extractor, paragraph, expected):
    assert extractor.read(paragraph) == expected


def test_first_person_check_ignores_quotations():
    assert len(extract(f"{OPENING} She says, “I love my job.”")) == 1


def test_lone_surrogate_is_removed():
    assert extract(f"Mary Lee is a \udcffnurse. {BODY}")[0].title == "nurse"


def test_bytes_input_is_rejected():
    with pytest.raises(FairbiosError, match="text must be a str, not bytes"):
        extract(b"text")


FRAGMENTS = [
    *("Mary", "Lee", "Dr.", "Ms.", "Mr", "Jr.", "MD", "de", "İ", "St.", "born", "1970"),
    *("is a", "is a nurse", "is an attorney", "and", "former", "with", "mother"),
    *("She", "her", "He", "They", "Mary Lee is a nurse.", "She works nights."),
    *".,()[]\"'-/:•\n",
]


@given(
    st.lists(st.tuples(st.sampled_from(FRAGMENTS), st.sampled_from([" ", " ", ""])), max_size=25)
)
def test_extracted_fields_are_consistent_for_arbitrary_text(fragments):
    for bio in extract("".join(fragment + separator for fragment, separator in fragments)):
        assert bio.raw.endswith(bio.text)
        assert bio.title in bio.raw.removesuffix(bio.text)
        assert bio.gender in ("F", "M")


def test_vocabulary_reset_does_not_change_results(monkeypatch):
    expected = extract(SECOND_BIOGRAPHY)
    monkeypatch.setattr(title_matcher, "_MAX_VOCABULARY_SIZE", 1)
    assert Extractor().extract(SECOND_BIOGRAPHY) == expected


def save_pipeline(directory, company):
    nlp = spacy.blank("en")
    nlp.add_pipe("sentencizer")
    nlp.add_pipe("entity_ruler").add_patterns([{"label": "ORG", "pattern": company}])
    nlp.to_disk(directory)
    return str(directory)


def test_trained_pipeline_detects_organisations_and_ambiguous_boundaries(tmp_path):
    pipeline = save_pipeline(tmp_path, "Blue Heron")
    company_text = f"Blue Heron is a photographer. {BODY}"
    assert (len(extract(company_text)), len(extract(company_text, pipeline=pipeline))) == (1, 0)
    ambiguous_text = f"Mary Lee is a nurse at Mercy Hosp. Children adore her. {BODY}"
    assert extract(ambiguous_text)[0].text == BODY
    assert extract(ambiguous_text, pipeline=pipeline)[0].text == f"Children adore her. {BODY}"


def test_pipeline_version_depends_on_directory_contents(tmp_path):
    original_version = get_pipeline_version(save_pipeline(tmp_path, "Blue Heron"))
    assert original_version == get_pipeline_version(str(tmp_path))
    assert original_version != get_pipeline_version(save_pipeline(tmp_path, "Red Heron"))


def test_missing_pipeline_error_includes_install_command():
    with pytest.raises(FairbiosError, match="spacy download en_core_web_none"):
        Extractor(pipeline="en_core_web_none")


def test_occupations_module_does_not_import_spacy():
    code = "import sys, fairbios.bios.extraction.occupations; sys.exit('spacy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_yield_and_gender_accuracy_on_real_openings(extractor, real_data):
    rows = pl.read_parquet(real_data / "bios/openings.parquet").filter(
        ~pl.col("source").str.starts_with("wikipedia")
    )
    outcomes = [extractor.read(text) for text in rows["text"]]
    gender_pairs = [
        (outcome.gender, gender)
        for outcome, gender in zip(outcomes, rows["gender"], strict=True)
        if type(outcome) is Bio
    ]
    assert len(gender_pairs) >= 3.5 * rows["kept_by_biosbias"].sum()
    agreements = [predicted == expected for predicted, expected in gender_pairs if expected]
    assert len(agreements) > 100
    assert sum(agreements) >= 0.99 * len(agreements)


@pytest.mark.parametrize(
    "sentence_end",
    [
        "of Elec. Eng. at Larkfield State.",
        "of Anal. Chem. and Physics.",
        "at Geo. Varga College.",
        "at Wm. Varga College.",
        "in So. California.",
        'who wrote "Stop! In Time" for the stage.',
        "and the author of Why Not? A Memoir (2019).",
    ],
)
@pytest.mark.parametrize("body", ["She trained in Ohio.", "Dr. Lee trained in Ohio. She sails."])
def test_abbreviation_or_work_title_does_not_end_first_sentence(sentence_end, body):
    assert [bio.text for bio in extract(f"Nancy Lee is a professor {sentence_end} {body}")] == [
        body
    ]


def test_continuation_paragraph_can_start_with_adverb():
    (bio,) = extract("Nancy Lee is a nurse.\nRecently  Nancy has moved her practice.")
    assert bio.text == "Recently Nancy has moved her practice."
