import pytest

from fairbios.errors import FairbiosError
from fairbios.resources.word_lists import read_word_lists


def test_word_lists_normalise_case_whitespace_and_unicode(tmp_path):
    (tmp_path / "words").write_text('[pairs]\r\nGender = [[" Zoe\u0308", "Noel"]]', "utf-8-sig")
    assert read_word_lists(str(tmp_path / "words")).pairs == {"gender": (("Zo\u00eb", "Noel"),)}


def test_gender_stereotypes_are_sorted_female_first(tmp_path):
    (tmp_path / "words").write_text('stereotypes.gender = {Men = ["pilot"], Women = ["nurse"]}')
    assert list(read_word_lists(str(tmp_path / "words")).stereotypes["gender"]) == ["Women", "Men"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('ocupations = ["nurse"]', "Did you mean 'occupations'"),
        ('{"pairs": {"gender": [["she"]]}}', r"pairs\.gender\.0"),
        ("pairs.gender = []", r"pairs\.gender"),
        ('pairs.gender = [["aunt", "uncle"], ["He", "She"]]', "female word first"),
        ('[tests.a]\ntargets = {x = ["a"]}', r"tests\.a\.targets"),
        ("", "contains no word list"),
        ("nurse, pilot", "not TOML or JSON"),
    ],
)
def test_invalid_word_lists_are_rejected_with_cause(tmp_path, text, cause):
    (tmp_path / "words").write_text(text)
    with pytest.raises(FairbiosError, match=cause):
        read_word_lists(str(tmp_path / "words"))


def test_bare_json_list_is_the_gender_pairs(tmp_path):
    (path := tmp_path / "pairs.json").write_text('[["woman","man"],["she","he"]]')
    assert read_word_lists(str(path)).pairs == {"gender": (("woman", "man"), ("she", "he"))}
