"""Tests of name inference, uncased text, résumés and name origins. All people are fictional."""

import pytest

from fairbios import scrub, swap
from fairbios.bios.rewriting.first_names import NAMES_BY_ORIGIN, infer_origin
from fairbios.bios.rewriting.name_model import load_name_model
from fairbios.bios.rewriting.name_tagger import WORD_FEATURE_COUNT


@pytest.mark.parametrize(
    ("text", "name", "expected"),
    [
        ("in 2015, ms. quillan moved.", "Edda Quillan", "in 2015, _. _ moved."),
        ("before that, priscilla clerked.", "priscilla oakes", "before that, _ clerked."),
        ("since 2001, young has taught.", "tom young", "since 2001, _ has taught."),
        ("she will say that will is kind.", "will orrin", "_ will say that _ is kind."),
        ("ms. orrin practices medicine in dayton.", None, "_. _ practices medicine in dayton."),
        ("mr. tolliver is affiliated with us.", None, "_. _ is affiliated with us."),
        ("patients trust dr brown.", None, "patients trust dr _."),
        ("she has an ms in nursing.", None, "_ has an ms in nursing."),
        ("Before that, Tarleton was a prosecutor.", None, "Before that, _ was a prosecutor."),
        ("Okonski's research covers glaciers.", None, "_'s research covers glaciers."),
        ("Hazem is skilled in Linux.", None, "_ is skilled in Linux."),
        ("João before that worked at a bank.", None, "_ before that worked at a bank."),
        ("A diver, deVane also sings.", "Mike deVane", "A diver, _ also sings."),
        ("Since then, vanHoorn has sung.", "Piet vanHoorn", "Since then, _ has sung."),
        ("Vales research is on fugues.", "Corin Vale", "_ research is on fugues."),
        ("Birdsong had previously sung in a trio.", None, "_ had previously sung in a trio."),
        ("He founded the Tobin Quarrell Quartet.", None, "_ founded the _ _ Quartet."),
        ("She won Miss World in 2004.", None, "_ won _ World in 2004."),
        ("Williams is a college.", "William Quill", "Williams is a college."),
    ],
)
def test_scrubs_name_in_any_case_and_form(text, name, expected):
    assert scrub(text, name) == expected


@pytest.mark.parametrize(
    ("text", "name", "expected"),
    [
        ("so priya coaches her son's team.", "Priya Nair", "so rahul coaches his daughter's team."),
        ("PRIYA SAYS THAT SHE LISTENS.", "Priya Nair", "RAHUL SAYS THAT HE LISTENS."),
        ("Priyas research is hers.", "Priya Nair", "Rahuls research is his."),
        ("she left duke university.", None, "he left duke university."),
        ("Judge Amory sits. She sings.", "Judge Nina Amory", "Judge Amory sits. He sings."),
        ("Ambassador Lund sits. He sings.", "Peter Lund", "Ambassador Lund sits. She sings."),
        ("Dean Farrow teaches. He sings.", "Peter Farrow", "Dean Farrow teaches. She sings."),
        ("Dean Farrow teaches. He sings.", None, "Dean Farrow teaches. She sings."),
        ("He studies king cobras.", None, "She studies king cobras."),
        ("The four grandsons return.", None, "The four granddaughters return."),
        ("He sang in a boy band.", None, "She sang in a boy band."),
        ("He was knighted by the Queen.", None, "She was knighted by the Queen."),
        ("In her most widely praised book.", None, "In his most widely praised book."),
        ("They know her very well.", None, "They know him very well."),
        ("She gave her TEDx talk in May.", None, "He gave his TEDx talk in May."),
        ("Then we gave her keynote address.", None, "Then we gave his keynote address."),
        ("He spends his off time sailing.", None, "She spends her off time sailing."),
        ("Known for his on stage presence.", None, "Known for her on stage presence."),
        ("Known for her on stage presence.", None, "Known for his on stage presence."),
        ("We saw her on stage.", None, "We saw him on stage."),
        ("A friend of his in college sang.", None, "A friend of hers in college sang."),
        ("Pronouns: she/her\nWendle College", None, "Pronouns: he/him\nWendle College"),
        ("Pronouns: He/Him/His\nGender: Male", None, "Pronouns: She/Her/Hers\nGender: Female"),
        ("She won Miss Ohio.", "Edda Quillan", "He won Miss Ohio."),
        ("He is the son of Tom Quill.", "Tom Quill", "She is the daughter of Tom Quill."),
        ('He released "Tobin in Love".', "Tobin Quarrell", 'She released "Tobin in Love".'),
        ("He is billed as Whispering Tom.", "Tom Quill", "She is billed as Whispering Tom."),
        ("In October Priya left her job.", "Priya Nair", "In October Rahul left his job."),
        ("He is on the emeritus faculty.", None, "She is on the emeritus faculty."),
        ("He produced Mr. Big.", "Tom Quill", "She produced Mr. Big."),
        ("He sang in Q.E.D., Sons of Ash.", "Tom Quill", "She sang in Q.E.D., Sons of Ash."),
        ("Her sister Priya-Anne sings.", "Ada Quill", "His brother Rahul sings."),
        ("She left, and another IRA held stock.", None, "He left, and another IRA held stock."),
        ("Super Cat sold his car.", "Super Cat", "Super Cat sold her car."),
        ("李明 sold his car.", "李明", "李明 sold her car."),
    ],
)
def test_swaps_only_indicators(text, name, expected):
    assert swap(text, name) == expected


def test_result_does_not_depend_on_other_texts_in_batch():
    texts = ["Hazem is skilled in Linux.", "", "It rains.", "okonski's research covers ice."] * 20
    assert scrub(texts) == [scrub(text) for text in texts]
    assert swap(texts) == [swap(text) for text in texts]


def test_stage_name_is_scrubbed_but_not_swapped():
    arguments = {"name": "Tobin Quarrell", "aliases": ["DJ Zephyx", "Zephyx"]}
    assert swap("He toured as DJ Zephyx.", **arguments) == "She toured as DJ Zephyx."
    assert scrub("He toured as DJ Zephyx.", **arguments) == "_ toured as DJ _."


@pytest.mark.parametrize(
    ("name", "given_name_index", "expected_origin"),
    [
        ("Xiaoling Zhou", 0, "chinese"),
        ("Wang Xiaoling", 1, "chinese"),
        ("Song Ha-yoon", 1, "korean"),
        ("Heo Young-saeng", 1, "korean"),
        ("Oluwaseun Adeyemi", 0, "african"),
        ("Lakisha Quill", 0, "african_american"),
        ("Siddhartha Ramanathan", 0, "indian"),
        ("Wojciech Zielinski", 0, "slavic"),
        ("Caylee Quill", 0, "english"),
    ],
)
def test_replacement_name_has_same_origin(name, given_name_index, expected_origin):
    parts, swapped_parts = name.split(), swap(name, name, gender="F").split()
    assert swapped_parts[given_name_index] in NAMES_BY_ORIGIN[expected_origin]["male"].split()
    assert swapped_parts[1 - given_name_index] == parts[1 - given_name_index]


def test_model_matches_origins_and_lists_no_common_name():
    model = load_name_model()
    origin_indices = {index for pairs in model.origin_weights.values() for index in pairs[::2]}
    assert origin_indices == set(range(len(NAMES_BY_ORIGIN)))
    assert model.word_classes.keys().isdisjoint(["susan", "michael", "gupta", "rodriguez"])
    feature_words = set().union(*model.feature_values[:WORD_FEATURE_COUNT])
    assert feature_words <= {"", *model.word_classes}
    assert infer_origin("takumi") == "japanese"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Edda Quillan\nSoftware Engineer", "_ _\nSoftware Engineer"),
        ("EDDA QUILLAN | Dayton\nSkills", "_ _ | Dayton\nSkills"),
        ("# Edda Quillan, CPA\nSkills", "# _ _, CPA\nSkills"),
        ("Curriculum Vitae\nName: Edda Quillan\nSkills", "Curriculum Vitae\nName: _ _\nSkills"),
        ("Software Engineer\nSkills: Java", "Software Engineer\nSkills: Java"),
        ("Gender: Female\nSex: M\nGender: non-binary", "Gender: _\nSex: _\nGender: _"),
        ("Pronouns: she/her/hers\nSkills", "Pronouns: _/_\nSkills"),
        ("Pronouns: they, them\nSkills (they/them)", "Pronouns: _/_\nSkills (_/_)"),
        ("Captain, Women's Chess Club", "Captain, _'s Chess Club"),
        ("Society of Women Engineers, Girls Who Code", "Society of _ Engineers, _ Who Code"),
        ("Emily Hall\nNurse", "_ _\nNurse"),
        ("Mother tongue: Spanish", "Mother tongue: Spanish"),
        ("captain of the women's chess club", "captain of the _'s chess club"),
        ("Nurse, Brigham and Women's Hospital", "Nurse, Brigham and Women's Hospital"),
    ],
)
def test_strong_level_scrubs_resume(text, expected):
    assert scrub(text, level="strong") == expected


def test_leak_rates_on_held_out_sample(real_data):
    from benchmarks.scrubbing import measure_scrubbing, read_biographies

    biographies = [bio for bio in read_biographies(held_out=True) if not bio.is_wikipedia]
    results = list(measure_scrubbing(biographies, "web"))
    assert results and [str(result) for result in results if result.misses_target] == []
