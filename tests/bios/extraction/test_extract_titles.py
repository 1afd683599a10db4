"""Tests of title matching and the occupations file. All people are fictional."""

import pytest

from fairbios import FairbiosError, extract
from fairbios.bios.extract import Extractor
from fairbios.bios.extraction.occupations import parse_occupations, read_builtin_occupations

BODY = "She trained in Ohio and lives by the sea."


@pytest.fixture(scope="module")
def extract_role():
    extractor = Extractor()
    return lambda role, body=BODY: extractor.read(f"Nancy Lee is {role}. {body}")


def test_builtin_occupations_match_the_paper():
    expected_names = """accountant architect attorney chiropractor comedian composer dentist
    dietitian dj filmmaker interior_designer journalist model nurse painter paralegal pastor
    personal_trainer photographer physician poet professor psychologist rapper software_engineer
    surgeon teacher yoga_teacher""".split()  # noqa: SIM905
    assert [occupation.name for occupation in parse_occupations()] == expected_names


@pytest.mark.parametrize("occupation", parse_occupations(), ids=lambda occupation: occupation.name)
def test_every_title_matches_and_every_exception_is_rejected(extract_role, occupation):
    for title in occupation.titles:
        bio = extract_role(f"a {title} in Salem")
        assert (bio.occupation, bio.title) == (occupation.name, title)
    for exception in occupation.exceptions:
        assert extract_role(f"a {exception} in Salem").reason == "no_occupation"


@pytest.mark.parametrize(
    ("role", "occupation"),
    [
        ("an attorney at Smith & Jones", "attorney"),
        ("an attorney; Bo is a cook", "attorney"),
        ("an attorney-at-law based in Lisbon", "attorney"),
        ("an estate planning and probate attorney", "attorney"),
        ("a lawyer", "attorney"),
        ("a professor at Yale", "professor"),
        ("a full professor", "professor"),
        ("a Professor of Law", "professor"),
        ("a Professor Emerita of History", "professor"),
        ("a University of Utah professor", "professor"),
        ("a board certified physician", "physician"),
        ("a board certified family physician and primary care doctor", "physician"),
        ("a physician-scientist", "physician"),
        ("a chiropractic physician", "chiropractor"),
        ("a journalist and author", "journalist"),
        ("an award-winning, New York-based journalist", "journalist"),
        ("a nurse and author", "nurse"),
        ("a warm, caring and experienced nurse practitioner providing home care", "nurse"),
        ("a Registered Nurse (RN)", "nurse"),
        ("a women’s health nurse", "nurse"),
        ("a nurse and the mother of a poet", "nurse"),
        ("a nurse and former model", "nurse"),
        ("a paralegal working with an attorney", "paralegal"),
        ("a painter whose mother is a nurse", "painter"),
        ("a Denver, Colorado photographer", "photographer"),
        ("a down to earth, sought after dentist", "dentist"),
        ("a student loan attorney", "attorney"),
        ("a film and television composer", "composer"),
        ("a Canadian and Hungarian poet", "poet"),
        ("an up-and-coming stand up comedian", "comedian"),
        ("a St. Louis wedding photographer", "photographer"),
        ("a yoga and meditation teacher", "yoga_teacher"),
        ("a Software Engineer II at Acme", "software_engineer"),
        ("a former nurse turned attorney", "attorney"),
        ("a model-turned-photographer", "photographer"),
        ("a former nurse and now a professor", "professor"),
    ],
)
def test_first_current_role_matches_with_any_modifiers(extract_role, role, occupation):
    assert extract_role(role).occupation == occupation


@pytest.mark.parametrize(
    ("reason", "role"),
    [
        ("no_occupation", "a role model"),
        ("no_occupation", "a model citizen"),
        ("no_occupation", "a teacher's aide"),
        ("no_occupation", "a teacher’s aide"),
        ("no_occupation", "a physician assistant"),
        ("no_occupation", "a physician-assistant"),
        ("no_occupation", "a software architect"),
        ("no_occupation", "a landscape and garden architect"),
        ("no_occupation", "a house painter"),
        ("no_occupation", "a nurse staffing consultant"),
        ("no_occupation", "a DJ duo"),
        ("no_occupation", "a doctor of philosophy"),
        ("not_present_role", "a former nurse"),
        ("not_present_role", "an ex-nurse"),
        ("not_present_role", "a retired Canadian nurse"),
        ("not_present_role", "a nurse (retired)"),
        ("not_present_role", "an aspiring model"),
        ("not_present_role", "a would-be poet"),
        ("not_present_role", "a student teacher"),
        ("not_present_role", "a teacher in training"),
        ("not_present_role", "an amateur photographer"),
        ("not_present_role", "a nurse turned novelist"),
        ("not_present_role", "a former nurse and model"),
        ("not_first_role", "an author and journalist"),
        ("not_first_role", "a singer-rapper"),
        ("not_first_role", "a student and a journalist"),
        ("not_first_role", "a librarian, formerly a professor"),
        ("not_first_role", "an assistant to an attorney"),
        ("not_first_role", "a former student of a professor"),
        ("two_occupations", "a psychologist, currently a professor at Yale"),
        ("two_occupations", "a nurse/model"),
        ("two_occupations", "a poet, essayist, and photographer"),
        ("two_occupations", "a surgeon at Mercy Hospital and an associate professor at Yale"),
        ("two_occupations", "a dentist who is also a painter"),
    ],
)
def test_role_other_than_single_current_occupation_is_rejected(extract_role, reason, role):
    assert extract_role(role).reason == reason


def test_other_sense_phrase_in_body_rejects_title(extract_role):
    assert extract_role("a senior architect", "She designs schools.").occupation == "architect"
    assert (
        extract_role("a senior architect", "She designs software.").reason == "title_in_other_sense"
    )


CUSTOM_OCCUPATIONS = (
    '[air_pilot]\ntitles = ["pilot", "ship\'s captain"]\nexcept = ["TV pilot"]\n["Fire Fighter"]'
)


@pytest.mark.parametrize(
    ("role", "expected"),
    [
        ("glider pilot", ["air_pilot"]),
        ("ship’s captain", ["air_pilot"]),
        ("fire-fighter", ["fire_fighter"]),
        ("TV pilot", []),
        ("nurse", []),
    ],
)
def test_custom_file_replaces_builtin_occupations(role, expected):
    assert [
        bio.occupation for bio in extract(f"Nancy Lee is a {role}. {BODY}", CUSTOM_OCCUPATIONS)
    ] == expected


def test_file_with_bom_and_crlf_parses_identically():
    windows_text = "\ufeff" + read_builtin_occupations().replace("\n", "\r\n")
    assert parse_occupations(windows_text) == parse_occupations()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("nurse\npilot", "not valid TOML.*line 1"),
        ("# nothing", "defines no occupation"),
        ('nurse = ["RN"]', "'nurse' is not a named table"),
        ('[nurse]\ntitle = ["RN"]', "Did you mean 'titles'"),
        ('[nurse]\ntitles = "RN"', "must be a list"),
        ('[nurse]\ntitles = ["?"]', "must be a list"),
        ('[nurse]\n[midwife]\ntitles = ["Nurse"]', "both nurse and midwife"),
    ],
)
def test_invalid_file_error_states_the_cause(text, message):
    with pytest.raises(FairbiosError, match=message):
        parse_occupations(text)


@pytest.mark.parametrize(
    ("role", "expected"),
    [
        ("a teacher (now retired) in Salem", "not_present_role"),
        ("a teacher, now retired, in Salem", "not_present_role"),
        ("a teacher who retired in 2010", "not_present_role"),
        ("a teacher at heart", "not_present_role"),
        ("a teacher who retired from the navy", "teacher"),
        ("a teacher at Heart of Kent School", "teacher"),
        ("a Department of Justice attorney", "attorney"),
        ("a history of art professor", "professor"),
        ("an English as a Second Language teacher", "teacher"),
        ("a Manchester, UK based photographer", "photographer"),
        ("a Doctor Who fan", "no_occupation"),
        ("a doctor who treats children", "physician"),
        ("a newspaper and magazine journalist", "journalist"),
    ],
)
def test_title_context_determines_outcome(extract_role, role, expected):
    outcome = extract_role(role)
    assert getattr(outcome, "reason", outcome.occupation) == expected


@pytest.mark.parametrize(
    ("role", "expected"),
    [
        ("a poet of code", None),
        ("a surgeon with words", None),
        ("a painter with a camera", None),
        ("an architect of social change", None),
        ("a model of patience", None),
        ("a model of Dutch descent", "model"),
        ("an architect of international renown", "architect"),
        ("a painter of landscapes", "painter"),
        ("a composer of film music", "composer"),
        ("a surgeon with years of experience", "surgeon"),
        ("a professor of language", "professor"),
        ("a veteran, award-winning broadcast journalist", "journalist"),
        ("a native, bilingual Spanish teacher", "teacher"),
        ("an expert, caring dentist", "dentist"),
        ("a veteran, teacher and coach", None),
        ("a writer, award-winning journalist and coach", None),
        ("a physician scientist at a hospital", "physician"),
        ("a software engineer consultant in Des Moines", "software_engineer"),
        ("a nurse researcher", "nurse"),
        ("a physician assistant", None),
        ("a nurse recruiter", None),
        ("a physician scientist recruiter", None),
    ],
)
def test_title_must_be_a_literal_first_role(extract_role, role, expected):
    assert extract_role(role).occupation == expected
