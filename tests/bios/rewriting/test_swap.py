"""Tests of `swap`. All people are fictional."""

import pytest

from fairbios import FairbiosError, scrub, swap
from fairbios.bios.rewriting.first_names import load_name_lexicon


@pytest.mark.parametrize(
    ("feminine", "masculine"),
    [
        ("She thanked her mentor.", "He thanked his mentor."),
        ("They hired her in May.", "They hired him in May."),
        ("her clinic hired her.", "his clinic hired him."),
        ("the prize is hers", "the prize is his"),
        ("A friend of hers was there.", "A friend of his was there."),
        ("SHE SOLD HER CAR HERSELF.", "HE SOLD HIS CAR HIMSELF."),
        ("Ms. Quill’s wife said she’d come.", "Mr. Quill’s husband said he’d come."),
        ("Her work earned her praise.", "His work earned him praise."),
        ("She earned her degree and her DO.", "He earned his degree and his DO."),
        ("It gave her time and gave her a start.", "It gave him time and gave him a start."),
        ("She gave her first recital.", "He gave his first recital."),
        ("She gives her students advice.", "He gives his students advice."),
        ("It helps her grow and helps her patients.", "It helps him grow and helps his patients."),
        ("It keeps her busy and keeps her mind fit.", "It keeps him busy and keeps his mind fit."),
        ("Work brought her back to her home.", "Work brought him back to his home."),
        ("She was awarded her PhD.", "He was awarded his PhD."),
        ("From her more than 10 years.", "From his more than 10 years."),
        ("It helped her regain a voice.", "It helped him regain a voice."),
        ("She found her calling.", "He found his calling."),
        ("Known for her almost perfect pitch.", "Known for his almost perfect pitch."),
        ("She hurt her back.", "He hurt his back."),
        (
            "We thank her warmly for her weekly column.",
            "We thank him warmly for his weekly column.",
        ),
        (
            "In her over 20 years, her in-depth work grew.",
            "In his over 20 years, his in-depth work grew.",
        ),
        ("We saw her every day with her family.", "We saw him every day with his family."),
        ("Read her “Night Songs” or ask her.", "Read his “Night Songs” or ask him."),
        ("Each has her or his view.", "Each has his or her view."),
        ("An actress and mother of two girls.", "An actor and father of two boys."),
        (
            "Her mother-in-law is Chairwoman of Surgery.",
            "His father-in-law is Chairman of Surgery.",
        ),
        ("The first female surgeon here.", "The first male surgeon here."),
    ],
)
def test_swap_is_symmetric_and_preserves_case(feminine, masculine):
    assert swap(feminine) == masculine
    assert swap(masculine) == feminine


@pytest.mark.parametrize(
    "text",
    [
        "Brigham and Women's Hospital, King's College, Queen Mary University and king college.",
        "A degree from Duke, a job in Queens, and the Boys & Girls Club.",
        "An expert in women's health, men’s fitness and female pelvic medicine.",
        "Care for pregnant women, new mothers, teenage girls and male patients.",
        "A mother-baby unit, a sister company and a mother tongue.",
    ],
)
def test_institutions_and_occupational_terms_are_unchanged(text):
    assert swap(text) == text


@pytest.mark.parametrize("name", [None, "James Quill"])
def test_changes_first_name_and_pronoun(name):
    first_name, remainder = swap("James sold his car.", name).split(" ", 1)
    assert remainder == "sold her car."
    assert load_name_lexicon().genders[first_name.lower()] == "F"


@pytest.mark.parametrize(
    ("name", "template"),
    [
        ("Mary Quill", "{0} Quill left St. Mary's Hospital. {1} and {0}'s cat met Mary Jones."),
        ("Virginia Quill", "{0} left the University of Virginia and lives in Virginia."),
        ("Anne-Marie Quill", "{0} Quill sings. Ask {0}."),
        ("Susan Quill", "Dr. {0} Quill trained under Dr. John Park."),
    ],
)
def test_only_mentions_of_subject_first_name_are_replaced(name, template):
    original_name = name.split()[0]
    replacement_name = swap(name, name, gender="F").split()[0]
    assert load_name_lexicon().genders[replacement_name.lower()] == "M"
    swapped = swap(template.format(original_name, original_name.upper()), name, gender="F")
    assert swapped == template.format(replacement_name, replacement_name.upper())


def test_replacement_name_is_deterministic_and_has_same_origin():
    assert swap("Priya sings.") == "Rahul sings."


@pytest.mark.parametrize(("gender", "expected_gender"), [("F", "M"), ("male", "F")])
def test_gender_argument_determines_replacement_of_unknown_name(gender, expected_gender):
    first_name = swap("Zephyrin sings.", "Zephyrin Quill", gender=gender).split()[0]
    assert load_name_lexicon().genders[first_name.lower()] == expected_gender


def test_object_pronoun_does_not_determine_subject_gender():
    assert swap("James thanked her.") == swap("James thanked us.").replace("us.", "him.")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "Dr. Thomas operates. Thomas says he rests.",
            "Dr. Thomas operates. Thomas says she rests.",
        ),
        ("Anderson graduated. He operates.", "Anderson graduated. She operates."),
        ("Mrs. Quill and Miss Scott", "Mr. Quill and Mr Scott"),
    ],
)
def test_surnames_are_unchanged(text, expected):
    assert swap(text) == expected


def test_single_word_name_after_title_is_a_surname():
    text = "Dr. Thomas operates. Thomas says he rests."
    assert swap(text, "Thomas", gender="M") == text.replace(" he ", " she ")
    assert "Thomas" not in swap("Thomas operates.", "Thomas", gender="M")
    assert scrub("Ask Dr. Susan Quill.", "Quill") == "Ask Dr. _ _."


def test_relative_name_is_swapped_with_its_noun():
    noun, first_name = swap("She lives with her husband Tom").split()[-2:]
    assert (noun, load_name_lexicon().genders[first_name.lower()]) == ("wife", "F")


def test_unknown_gender_is_rejected():
    with pytest.raises(FairbiosError, match="Unknown gender 'X'"):
        swap("She sings.", gender="X")


def test_race_words_change_only_where_they_describe_the_person():
    text = "She is an African American doctor in a white coat at the White House."
    assert swap(text, attribute="race") == text.replace("an African", "a European")
    assert scrub(text, attribute="race") == text.replace("African American", "_")


def test_religion_terms_are_swapped_cyclically():
    text = "He is a devout Muslim and a Christian writer on Jewish history."
    assert swap(text, attribute="religion") == (
        "He is a devout Jew and a Muslim writer on Jewish history."
    )


def test_custom_attribute_file_applies_to_swap_and_scrub(tmp_path):
    path = tmp_path / "age.toml"
    path.write_bytes(b'\xef\xbb\xbfgroups = [["young", "old"]]\r\nkeep = ["old school"]\r\n')
    text = "Young at heart, she is an old nurse of the old school."
    assert swap(text, attribute=path) == "Old at heart, she is a young nurse of the old school."
    assert scrub(text, attribute=str(path)) == "_ at heart, she is an _ nurse of the old school."


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("young,old\n", "TOML file.*line 1"),
        ("", "lists no words"),
        ('group = [["a", "b"]]', "Did you mean 'groups'"),
        ('groups = ["young", "old"]', "two or more words"),
        ('groups = [["young", "old"], ["young", "aged"]]', "'young' has two counterparts"),
    ],
)
def test_invalid_attribute_file_error_states_the_cause(tmp_path, content, message):
    path = tmp_path / "age.toml"
    path.write_text(content)
    with pytest.raises(FairbiosError, match=message):
        swap("text", attribute=path)


def test_unknown_attribute_error_suggests_closest_match():
    with pytest.raises(FairbiosError, match="Did you mean 'religion'"):
        swap("text", attribute="religon")


def test_her_and_his_accuracy_on_treebank(real_data):
    from benchmarks.rewriting import is_pronoun_swap_correct, read_benchmark_tsv

    rows = read_benchmark_tsv("ud-pronouns/ewt_her_his.tsv")
    assert sum(map(is_pronoun_swap_correct, rows)) >= 0.98 * len(rows) > 0


@pytest.mark.parametrize(
    "text, expected",
    [
        ("Patients call her Dr. Ray.", "Patients call him Dr. Ray."),
        ("Patients call her Boston office.", "Patients call his Boston office."),
        ("It let her combine art and law.", "It let him combine art and law."),
        ("A friend of his wrote twice.", "A friend of hers wrote twice."),
        ("She gives her all to the job.", "He gives his all to the job."),
        ("They gave her all the credit.", "They gave him all the credit."),
        ("They asked her back for a term.", "They asked him back for a term."),
    ],
)
def test_pronoun_is_disambiguated_before_name_verb_or_idiom(text, expected):
    assert swap(text) == expected


def test_leading_family_name_is_unchanged():
    family_name, given_name, remainder = swap("Kim Ji-woo sold her car.", "Kim Ji-woo").split(
        " ", 2
    )
    assert (family_name, remainder) == ("Kim", "sold his car.")
    assert given_name != "Ji-woo"
    assert swap("Bar'on sold her car.", "Noa Bar'on") == "Bar'on sold his car."


def test_isolated_combining_accent_in_name_matches_nothing():
    assert swap("She sang.", "\u0301 Velmora") == "He sang."


@pytest.mark.parametrize(
    "template",
    [
        "You can find {him} hiking, or find {his} cooking blog.",
        "You will find {him} spending time with {his} family, and can find {his} writing online.",
        "It took {him} ten years to finish, and Bo takes {his} time to rest.",
        "It taught {him} patience, and brought {him} full circle.",
        'Clients call {him} "the fixer", and know {him} best for {his} best work.',
        "The board appointed {him} Chief of Staff.",
        "Work took {him} first to Rome, and then drew {him} west.",
        "This helps {him} better serve clients, and helps {his} daily work.",
        "It brought {him} great success, and Bo brought {his} great experience to the firm.",
        "With {his} novel She Came Home and film His Last Bow.",
        "Trust God and His word, for {his} sake.",
        "If s/he asks, (s)he gets {his} help.",
    ],
)
def test_context_determines_pronoun_counterpart(template):
    assert swap(template.format(him="her", his="her")) == template.format(him="him", his="his")


@pytest.mark.parametrize(
    ("text", "name", "expected"),
    [
        ("Ms. Van der Berg sings.", None, "Mr. Van der Berg sings."),
        ("Dr. Di Maro sold her car.", None, "Dr. Di Maro sold his car."),
        ("Mary Ann sold her car.", None, "Philip sold his car."),
        ("He sang. Charles Quill hired him.", None, "She sang. Charles Quill hired her."),
        ("Ms. Varga, née Bello, sings.", "Ada Varga", "Mr. Varga, née Bello, sings."),
        ("Brother Varga sings.", "Tom Varga", "Sister Varga sings."),
        ("Her and her dog swim.", None, "Him and his dog swim."),
    ],
)
def test_surnames_and_other_people_names_are_unchanged(text, name, expected):
    assert swap(text, name) == expected
