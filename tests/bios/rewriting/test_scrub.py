"""Tests of `scrub`. All people are fictional."""

import subprocess
import sys
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairbios import FairbiosError, scrub, swap
from fairbios.bios.rewriting.indicators import TextRecord
from fairbios.bios.rewriting.rewrite import scrub_and_swap


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("She thanked him for his help herself.", "_ thanked _ for _ help _."),
        ("SHE won; the prize is HERS.", "_ won; the prize is _."),
        ("Miss Quill, Mrs. Quill and Ms Quill agree.", "_ _, _. _ and _ _ agree."),
        ("MR. QUILL SOLD HIS CAR.", "_. _ SOLD _ CAR."),
        ("He’s here, and _she_ is too.", "_’s here, and ___ is too."),
        ("Her 2 dogs sleep. His department grew.", "_ 2 dogs sleep. _ department grew."),
        ("A Registered Nurse. He is kind.", "A Registered Nurse. _ is kind."),
        ("Born in Jackson, MS. He left.", "Born in Jackson, MS. _ left."),
        ("Write to nancy.lee@example.org or call (555) 555-0142.", "Write to _ or call _."),
    ],
)
def test_scrubs_pronouns_honorifics_and_contacts(text, expected):
    assert scrub(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "An MS degree, an MS in Nursing, MS Excel, Ms Office and MR scans.",
        "HER-2, HER2, Her-2/neu and HER 2 tumours respond within 5 ms.",
        "The bundle of His, an HIS system, teaching in HE, and records (HIM).",
        "Do not miss it. Miss the bus and walk to Ole Miss or Notre Dame.",
        "Sir Charles Gairdner Hospital serves Her Majesty's forces.",
        "Patients say so. Surgery is hard. Research focuses on cells. Teaching has changed.",
        "Medicare is accepted. Boston is home. Google has offices. Clients enjoy the view.",
        "Women's Hospital is near St. Mary's College in Virginia.",
        "",
    ],
)
def test_homographs_are_unchanged_by_scrub_and_swap(text):
    assert scrub(text) == text
    assert swap(text) == text


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("Nancy Lee", "NANCY and Nancy's cat met Lee.", "_ and _'s cat met _."),
        ("Anne-Marie Smith-Jones", "Anne, Jones, Anne-Marie Smith-Jones", "_, _, _ _"),
        ("Mary O'Brien", "Ask O’Brien.", "Ask _."),
        (
            "Maria de la Cruz",
            "Maria de la Cruz is the de facto head.",
            "_ _ _ _ is the de facto head.",
        ),
        ("Omar al-Farsi", "Dr. al-Farsi sings.", "Dr. _ sings."),
        ("Ji-woo Kim", "Ji-woo sings.", "_ sings."),
        (
            "Nancy A. Lee",
            "A graduate, Nancy A. Lee studies vitamin A. Lee likes it.",
            "A graduate, _ _. _ studies vitamin A. _ likes it.",
        ),
        ("Will Young", "Young people ask: Will he stay?", "Young people ask: Will _ stay?"),
        ("Will Young", "Will sculpts. Young said so. Ask Will.", "_ sculpts. _ said so. Ask _."),
        ("May Chen", "May joined in May 2011.", "_ joined in May 2011."),
        ("Wei Ma", "Ma holds an MA.", "_ holds an MA."),
        ("He Wang", "Dr. He said he agrees.", "Dr. _ said _ agrees."),
        (
            "Mary King",
            "Mary left St. Mary's for King's College.",
            "_ left St. Mary's for King's College.",
        ),
        ("Dr. Nancy Lee, MD", "Dr. Lee holds an MD.", "Dr. _ holds an MD."),
        ("Lee, Nancy", "Nancy and Lee", "_ and _"),
        ("Nancy Lee", "See www.nancylee.example or @nancy_lee.", "See www._.example or @___."),
        ("Iris Quill", "Iris treats the iris.", "_ treats the iris."),
        ("Katherine Quill", "Kathy enjoys her work.", "_ enjoys _ work."),
        ("Nancy Lee", "She met Mary Jones. Mary is kind.", "_ met Mary Jones. Mary is kind."),
        ("李明", "李明 sings.", "_ sings."),
    ],
)
def test_scrubs_every_part_of_supplied_name_but_no_dictionary_word(name, text, expected):
    assert scrub(text, name) == expected


@pytest.mark.parametrize("name_normal_form", ["NFC", "NFD"])
@pytest.mark.parametrize("text_normal_form", ["NFC", "NFD"])
def test_name_matches_in_any_unicode_normal_form(name_normal_form, text_normal_form):
    text = unicodedata.normalize(text_normal_form, "José Nguyễn, or Jose, runs a café.")
    scrubbed = scrub(text, unicodedata.normalize(name_normal_form, "José Nguyễn"))
    assert scrubbed == unicodedata.normalize(text_normal_form, "_ _, or _, runs a café.")


def test_scrubs_aliases():
    assert scrub("Friends call him Dusty.", "Amos Quill", aliases=["Dusty"]) == "Friends call _ _."


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "Susan has worked here. Clients like Susan's care.",
            "_ has worked here. Clients like _'s care.",
        ),
        ("Dr. Lee operates. Ask for Lee.", "Dr. _ operates. Ask for _."),
        ("Before joining us, Priya also taught.", "Before joining us, _ also taught."),
        ("Xiaoling has worked in Ohio.", "_ has worked in Ohio."),
        ("Quillfeather graduated in 1990.", "_ graduated in 1990."),
        ("Mark is a runner.", "_ is a runner."),
        ("Contact Susan today.", "Contact _ today."),
        ("Call Susan B Quill today.", "Call _ _ _ today."),
        ("Dr. Quill works at Susan Quill MD.", "Dr. _ works at _ _ MD."),
        ("Susan trained with Robert Jones.", "_ trained with Robert Jones."),
        ("Harvard awarded her a prize.", "Harvard awarded _ a prize."),
    ],
)
def test_infers_name_when_none_is_supplied(text, expected):
    assert scrub(text) == expected


def test_strong_level_also_scrubs_gendered_nouns():
    text = "An actress and mother, she lives with her husband Tom near Women's Hospital."
    assert scrub(text) == text.replace(" she ", " _ ").replace(" her ", " _ ")
    assert scrub(text, level="strong") == "An _ and _, _ lives with _ _ _ near Women's Hospital."


def test_unknown_level_error_suggests_closest_match():
    with pytest.raises(FairbiosError, match="Did you mean 'strong'"):
        scrub("She sings.", level="stron")


FRAGMENTS = (
    "she Her HIS him Mr. Ms Dr. Nancy Lee Will de O' A. wife a an is has , . - ’s ( / or İ é \n"
)
TEXT_STRATEGY = (
    st.lists(st.sampled_from(FRAGMENTS.split(" ")), max_size=12).map(" ".join) | st.text()
)


@given(TEXT_STRATEGY, st.none() | TEXT_STRATEGY)
def test_scrub_and_swap_equals_separate_calls_for_arbitrary_text(text, name):
    text = "".join(character for character in text if character not in "@0123456789")
    assert list(scrub_and_swap([TextRecord(text, name)])) == [(scrub(text, name), swap(text, name))]


def test_swap_does_not_import_spacy():
    code = "import fairbios, sys; fairbios.swap('Susan sings.'); sys.exit('spacy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    "name, text, expected",
    [
        ("Mele Tuʻipulotu", "Ask Mele Tuʻipulotu.", "Ask _ _."),
        ("Kealoha Kaʻanāʻanā", "Kaʻanāʻanā sails.", "_ sails."),
        ("Łukasz Nowak", "Lukasz sails.", "_ sails."),
        ("Zoë Müller", "Mueller sails.", "_ sails."),
        ("Ji-woo Kim", "Jiwoo sails.", "_ sails."),
        ("Mary O'Brien", "See maryobrien.example or ask OBrien.", "See _.example or ask _."),
        (
            "An Tran",
            "Patients trust An. An hour is enough.",
            "Patients trust _. An hour is enough.",
        ),
        ("Minh To", "Ms. To sails. To sail is fun.", "_. _ sails. To sail is fun."),
        ("Priya K", "Priya K studies vitamin K.", "_ _ studies vitamin K."),
        ("Kavya a/p Raman", "Kavya a/p Raman sails.", "_ _/_ _ sails."),
        ("Elizabeth Ray", "Elizabeth teaches. Liz loves dogs.", "_ teaches. _ loves dogs."),
        (None, "Hope, who lives in Reno, loves her job.", "_, who lives in Reno, loves _ job."),
    ],
)
def test_scrubs_alternative_spellings_of_name(name, text, expected):
    assert scrub(text, name) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Follow @OVarga or @clinic.", "Follow @_ or @clinic."),
        ("See odilephotos.com and example.org/drvarga.", "See _.com and example.org/_."),
        ("Sister Odile met a Sister of Mercy.", "_ _ met a Sister of Mercy."),
        ("Madame Varga sings.", "_ _ sings."),
    ],
)
def test_scrubs_name_in_web_address_and_contextual_honorific(text, expected):
    assert scrub(text, "Odile Varga") == expected
