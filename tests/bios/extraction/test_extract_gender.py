"""Tests of gender inference during extraction. All people are fictional."""

import pytest

from fairbios.bios.extract import NO_GENDER_LABEL_REASONS, Extractor


@pytest.fixture(scope="module")
def extract_outcome():
    extractor = Extractor()
    return lambda subject, body: extractor.read(f"{subject} is a nurse at the clinic. {body}")


@pytest.mark.parametrize(
    ("expected", "subject", "body"),
    [
        ("gender_undecided", "John Lee", "John holds an MS in Nursing."),
        ("gender_undecided", "John Lee", "John works in Jackson, MS. John likes it."),
        ("gender_undecided", "John Lee", "John treats HER-2 tumours and HER positive cases."),
        ("gender_undecided", "Nancy Lee", "Nancy reads MR scans."),
        ("gender_undecided", "Nancy Lee", "Nancy would not miss Lee Street for the world."),
        ("gender_undecided", "Nancy Lee", "HE staining is the topic."),
        ("gender_undecided", "John Lee MS RN", "John trained in Ohio."),
        ("M", "John Lee", "He holds an MS."),
        ("F", "Nancy Lee", "She reads MR scans."),
        ("F", "Nancy Lee", "She moved to the US."),
        ("F", "Nancy Lee", "She runs Phase I trials. Her phase I failed."),
        ("F", "Nancy Lee", "She lives in Portland, ME."),
        ("F", "Nancy Lee", "She’s from Ohio."),
        ("F", "Nancy Lee", "SHE TRAINED IN OHIO."),
        # The name never determines the gender.
        ("F", "John Lee", "She trained in Ohio."),
        ("M", "Nancy Lee", "He trained in Ohio."),
        ("F", "He Wang", "He Wang trained in Ohio. She likes it."),
        ("M", "He Wang", "He trained in Ohio."),
        ("F", "Lin He", "Dr. He earned her degree in Ohio."),
        ("gender_undecided", "Lin He", "Dr. He trained in Ohio."),
        ("M", "Tou Her", "Mr. Her trained in Ohio."),
        ("M", "Tou Her", "Her earned his degree in Ohio."),
        # Honorifics and declared pronouns.
        ("F", "Mrs. Sam Lee", "Sam trained in Ohio."),
        ("M", "Sam Lee", "Mr. Lee trained in Ohio."),
        ("F", "Sam Lee", "Ms Lee’s ward is large."),
        ("F", "Sam Lee (she/her)", "Sam trained in Ohio."),
        ("gender_undecided", "Sam Lee", "Sam reports to Mrs. Cho."),
        ("F", "Sam Lee", "Sam was once crowned Miss Ohio. She trained there."),
        # Other people's pronouns.
        ("gender_undecided", "Sam Lee", "Sam cares for a mother and her twins."),
        ("gender_undecided", "Sam Lee", "Sam's wife is a pilot. She flies to Peru."),
        ("gender_undecided", "Sam Lee", "Sam helps each patient reach his goals."),
        ("gender_undecided", "Sam Lee", "Sam asks everybody for his or her story."),
        ("gender_undecided", "Sam Lee", "Sam trained under Maria Lopez and joined her lab."),
        ("gender_undecided", "Sam Lee", "Maria Lopez founded the clinic. She hired Sam."),
        ("gender_undecided", "Sam Lee", "Sam wrote “And Then She Left, She Did” in 2010."),
        ("gender_undecided", "Sam Lee", "Sam served in Her Majesty’s navy."),
        ("gender_undecided", "Sam Lee", "Sam is married to Maria. She is a pilot."),
        ("gender_undecided", "Sam Lee", "Sam works with Dr. Maria Lopez, and she is the chief."),
        ("F", "Sam Lee", "Mr. Cho hired her in 2010."),
        ("F", "Sam Lee", "Growing Up in Ohio, she swam daily."),
        ("F", "Sam Lee", "She is married to John. He is a pilot, and he flies to Peru."),
        ("F", "Sam Lee", "She met him there."),
        ("F", "Sam Lee", "She lives with her husband. He is a pilot. He flies to Peru."),
        ("M", "Sam Lee", "Sam cares for a mother and her twins. He trained in Ohio."),
        ("F", "Sam Lee", "As a mother, she knows night shifts."),
        ("M", "Sam Lee", "Sam is a proud father and loves his work."),
        # Outcomes in NO_GENDER_LABEL_REASONS.
        ("they_them", "Sam Lee", "They trained in Ohio."),
        ("they_them", "Sam Lee", "Sam earned their degree in Ohio."),
        ("they_them", "Sam Lee", "They trained in Ohio. They care for a mother and her twins."),
        ("they_them", "Sam Lee (she/they)", "She trained in Ohio."),
        ("they_them", "Mx. Sam Lee", "Sam trained in Ohio."),
        ("gender_undecided", "Sam Lee", "Sam helps patients and their families."),
        ("F", "Sam Lee", "She has two cats. They sleep all day."),
        ("gender_mixed", "Sam Lee", "She trained in Ohio. He works nights."),
        ("gender_mixed", "Mr. Sam Lee", "She trained in Ohio. She works nights."),
    ],
)
def test_gender_is_inferred_from_words_that_refer_to_subject(
    extract_outcome, expected, subject, body
):
    outcome = extract_outcome(subject, body)
    assert getattr(outcome, "reason", outcome.gender) == expected


def test_set_apart_rejection_has_every_field_except_gender(extract_outcome):
    rejection = extract_outcome("Sam Muñoz", "They trained in Ohio.")
    assert rejection.reason in NO_GENDER_LABEL_REASONS
    assert (rejection.name, rejection.occupation, rejection.title) == (
        "Sam Muñoz",
        "nurse",
        "nurse",
    )
    assert (rejection.gender, rejection.name_form) == (None, "diacritics")
    assert rejection.raw == "Sam Muñoz is a nurse at the clinic. " + rejection.text


@pytest.mark.parametrize(
    "body, gender",
    [
        ("Lately Olga has turned her attention to trauma. She has written on it.", "F"),
        ("Recently Varga has turned his attention to trauma.", "M"),
        ("Subsequently Olga moved to Ohio, where she teaches.", "F"),
        ("Today Olga Varga leads her own ward.", "F"),
        ("Raised by a single mother, she learned thrift.", "F"),
        ("Kimberly Varga has turned her attention to trauma.", None),
        ("Lately Nina Cho has turned her attention to trauma.", None),
        ("Olga nursed a woman for years, and she recovered.", None),
    ],
)
def test_leading_adverb_or_phrase_is_not_parsed_as_other_person(body, gender):
    assert Extractor().read(f"Olga Varga is a nurse. {body}").gender == gender


@pytest.mark.parametrize(
    ("expected", "subject", "body"),
    [
        ("they_them", "Sam Varga (ze/zir)", "Ze lives with a sister and her dog."),
        ("gender_undecided", "Sam Varga", "Varga wrote a life of Ada Quill and her daughters."),
        ("F", "Sam Varga", "Inspired by Goya and his prints, Varga draws on her days off."),
        ("gender_undecided", "Sam Varga", "Every patient gets a plan for her recovery."),
        ("F", "Sam Varga", "Varga is a graduate of Yale and her work is on sleep."),
        ("F", "Sam Varga", "Read about Sam and her work."),
    ],
)
def test_pronoun_for_topic_or_generic_person_is_ignored(extract_outcome, expected, subject, body):
    outcome = extract_outcome(subject, body)
    assert getattr(outcome, "reason", outcome.gender) == expected


@pytest.mark.parametrize(
    ("expected", "predicate", "body"),
    [
        ("F", "lawyer, a mother of three and a keen cyclist", "She opened a firm in 2015."),
        ("F", "teacher, a mother of two, and a runner", "She teaches chemistry in Leeds."),
        ("M", "dentist in Leeds, a husband, a proud father", "He trained in Iowa."),
        ("F", "nurse and a farmer's daughter", "She trained in Iowa."),
        (None, "nurse who lives with a cat, a daughter and a parrot", "She goes to school."),
        (None, "journalist and the biographer of Karl Ost", "His letters fill her second book."),
        (None, "journalist and the biographer of Goethe", "His letters fill two volumes."),
        (None, "journalist who interviewed Karl Ost", "His replies fill two volumes."),
        ("F", "journalist and the biographer of Karl Ost", "His life is long. She is thorough."),
        ("F", "journalist and the biographer of Karl Ost", "She lives in Ohio."),
        (None, "pastor who loves the Lord", "His grace brought her to Ohio in 2001."),
        (None, "pastor who follows Jesus", "He brought her to Ohio in 2001."),
        ("M", "pastor who loves the Lord", "He moved to Ohio in 2001."),
        ("M", "professor at Johns Hopkins", "His research is on sleep."),
        ("F", "lawyer with Baker Ost", "Her practice is in tax."),
    ],
)
def test_people_in_the_opening_do_not_determine_gender(expected, predicate, body):
    assert Extractor().read(f"Sam Vell is a {predicate}. {body}").gender == expected
