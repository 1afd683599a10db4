"""Tests of name parsing during extraction. All people are fictional."""

import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairbios import extract
from fairbios.bios.text.names import classify_name_form

TEXT_AFTER_SUBJECT = " is a nurse at Mercy Hospital. She trained in Ohio and works with children."


def extract_names(subject):
    return [bio.name for bio in extract(subject + TEXT_AFTER_SUBJECT)]


@pytest.mark.parametrize(
    "name",
    """Ana Muñoz|François Petit|Émile Durand|Søren Holm|Łukasz Nowak|João Silva|Ayşe Demir
|Lan Nguyễn|José García|Zoë Müller|Mary O'Brien|Mary O’Brien|LaToya Smith|DeShawn Smith
|Ann MacDonald
|Maria de la Cruz|Omar al-Farsi|Ji-woo Kim|Ana Maria Lopez Diaz|A. J. Smith|A.J. Smith|Wei Ma|Amy Ba
|Amy Li Ma|Wei MA|Linh Do|He Wang|Lin He|Xiao Ming He|Mai Her|An Tran|My Pham|So Young Park
|Prince Adams|Will Young|NANCY LEE|Nancy I. Lee|Nancy|Els van der Veen|Siti binti Omar
|Gia d'Angelo|Kaʻiulani Kealoha|İpek Işık|Aygün Əliyeva|Ọlá Adébáyọ̀|Wing Hon Lau|Sen Wang
|Ana Pastor Gil|Jean Paul DUPONT|Ann Church|Beth Husband|Nancy St. Clair
|Ahmed Ali Ahmed|Nancy Lee III""".replace("\n", "").split("|"),
)
def test_name_of_any_origin_is_extracted_verbatim(name):
    assert extract_names(name) == [name]


@pytest.mark.parametrize(
    "subject",
    [
        "Dr. Nancy Lee",
        "ProfessorNancy Lee",
        "Dr.Nancy Lee",
        "Prof. Dr. Nancy Lee",
        "The Rev. Nancy Lee",
        "Ms. Nancy Lee",
        "Associate Professor Nancy Lee",
        "Nancy Lee, DO",
        "Nancy Lee, DO,",
        "Nancy Lee MD",
        "Nancy Lee MS RD",
        "Our founder, Nancy Lee,",
        "Hello! Nancy Lee",
        "**Nancy Lee**",
        "Nancy Lee M.D.",
        "Nancy Lee, Ph.D., RN, FNP-BC,",
        "Nancy Lee, Esq.",
        "Nancy Lee (born 1970)",
        "Nancy Lee (b. 3 Feb. 1970 in St. Louis (Missouri))",
        "Nancy Lee, born in Dayton, Ohio,",
        "Nancy Lee, 42,",
        "Nancy Lee, Director of Nursing,",
        "Nancy Lee of Boston",
        'Nancy "Nan" Lee',
        "Nancy\u00a0Lee",
        "Nan\u00adcy Lee",
        "Meet Nancy Lee",
        "About the author: Nancy Lee",
        "About Nancy Lee Nancy Lee",
        "BiographyNancy Lee",
        "portrait_2.jpg Nancy Lee",
        "• Nancy Lee",
        "3. Nancy Lee",
        "Based in Salem, OR, Nancy Lee",
        "Based in Salem, OR, Nancy Lee, RN,",
        "This is a page about us. Nancy Lee",
    ],
)
def test_honorifics_degrees_and_labels_are_stripped_from_name(subject):
    assert extract_names(subject) == ["Nancy Lee"]


def test_name_is_normalised_to_nfc():
    assert extract_names(unicodedata.normalize("NFD", "José García")) == ["José García"]


def test_generational_suffix_is_retained_to_distinguish_people():
    assert extract_names("Nancy Lee, Jr., MD,") == ["Nancy Lee Jr."]


@pytest.mark.parametrize(
    "subject",
    [
        "Acme Dental",
        "Harbor View Clinic",
        "Lee & Jones",
        "Lee and Jones",
        "Bright Path, LLC",
        "Bright Path, Inc.",
        "This Website",
        "The Night Owls",
        "Nancy's Kitchen",
        "Route 66",
        "Her Father",
        "My Mom",
        "She",
        "Everyone",
        "Nancy Lee She",
        "Her sister, Nancy Lee,",
        "Her sister, Dr. Nancy Lee,",
        "Her sister Nancy Lee",
        "The wife of Dr. John Lee",
        "John Lee, whose wife",
        "John Lee married Ann Cho, who",
        "I think Nancy",
    ],
)
def test_non_persons_and_third_parties_are_rejected_as_subject(subject):
    assert extract_names(subject) == []


@pytest.mark.parametrize(
    ("subject", "aliases"),
    [
        ('Nancy "Nan" Lee', ("Nan",)),
        ("Nancy (Nan) Lee", ("Nan",)),
        ("Nancy Lee (née Okafor; born May 3, 1970)", ("Okafor",)),
        ("Nancy Lee (born Ann Marie Cho, 3 May 1970 in Dayton)", ("Ann Marie Cho",)),
        ("Nancy Lee, better known by her stage name Vela Moon,", ("Vela Moon",)),
        ("Nancy Lee (born May 1970)", ()),
        ("Meet Nancy Lee. Nancy", ("Nancy Lee",)),
    ],
)
def test_aliases_are_extracted_for_scrubbing(subject, aliases):
    (bio,) = extract(subject + TEXT_AFTER_SUBJECT)
    assert bio.aliases == aliases


@pytest.mark.parametrize(
    ("name", "expected_form"),
    [
        ("Nancy Lee", "plain"),
        ("Ana Muñoz", "diacritics"),
        ("Maria de la Cruz", "particle"),
        ("Omar al-Farsi", "particle"),
        ("Ji-woo Kim", "hyphenated"),
        ("Mary O’Brien", "apostrophe"),
        ("A. J. Smith", "initials"),
        ("LaToya Smith", "inner_capitals"),
        ("Ana Maria Lopez Diaz", "long"),
        ("Nancy", "single"),
        ("Мария Иванова", "other_script"),
    ],
)
def test_classifies_name_form(name, expected_form):
    assert classify_name_form(name) == expected_form


NAME_WORD_STRATEGY = st.builds(
    str.__add__,
    st.sampled_from("ÁÅÇĐÉİŁÑÖŠÚŽ"),
    st.text("aeiklnrsãçèğıłñøșüễ", min_size=2, max_size=9),
)


@given(st.lists(NAME_WORD_STRATEGY, min_size=2, max_size=3))
def test_name_with_any_latin_letters_is_extracted(words):
    assert extract_names(" ".join(words)) == [" ".join(words)]


@pytest.mark.parametrize(
    "subject, name", [("Nancy Lee ’09", "Nancy Lee"), ("Kavya a/p Raman", "Kavya a/p Raman")]
)
def test_class_year_is_stripped_and_patronymic_marker_is_retained(subject, name):
    assert [bio.name for bio in extract(f"{subject} is a nurse. She trained in Ohio.")] == [name]


@pytest.mark.parametrize(
    ("subject", "name"),
    [
        ("Founder Nancy Lee", "Nancy Lee"),
        ("Board Member Nancy Lee", "Nancy Lee"),
        ("Award-winning Photographer Nancy Lee", "Nancy Lee"),
        ("Prof. Dr. rer. nat. Nancy Lee", "Nancy Lee"),
        ("Nancy Lee PhD RN FAAN", "Nancy Lee"),
        ("Dr Nancy Lee MBBS (Hons) FRACS", "Nancy Lee"),
        ("Nancy Judge Lee", "Nancy Judge Lee"),
        ("Nancy Painter", "Nancy Painter"),
    ],
)
def test_leading_role_and_trailing_degrees_are_stripped_from_name(subject, name):
    assert extract_names(subject) == [name]


@pytest.mark.parametrize(
    ("subject", "expected"),
    [
        ("At Brenford, Okonski", "Okonski"),
        ("In Denver, Halloran", "Halloran"),
        ("In New York, Dr. Halloran, DDS,", "Halloran"),
        ("Outside Denver Jane Halloran", None),
        ("In Soo Kim", "In Soo Kim"),
        ("Per Olsson, born in Lund, Sweden", "Per Olsson"),
        ("Lord Edwin Farrow", "Edwin Farrow"),
        ("Professor Lady Anne Farrow", "Anne Farrow"),
        ("Ambassador Colin Reyes", "Colin Reyes"),
        ("Ambassador Reyes", "Reyes"),
        ("Lieutenant General Ana Reyes", "Ana Reyes"),
        ("Maj. Gen. Ana Reyes", "Ana Reyes"),
        ("Justice Okoro", "Justice Okoro"),
        ("Gen Tanaka", "Gen Tanaka"),
    ],
)
def test_name_excludes_fronted_phrases_and_ranks(subject, expected):
    names = [bio.name for bio in extract(f"{subject} is a dentist. She trained in Iowa.")]
    assert names == ([expected] if expected else [])
