"""Parse a person's name, and strip its honorifics and degrees.

Names are recognised by their spelling pattern and position, never by lookup in a list of names.
"""

import re
from dataclasses import dataclass

from fairbios.bios.text.pronouns import GENDER_BY_HONORIFIC
from fairbios.bios.text.word_classes import NAME_PARTICLES, get_word_set

ALL_HONORIFIC_GENDERS = {
    **GENDER_BY_HONORIFIC,
    **dict.fromkeys(get_word_set("female_styles"), "F"),
    **dict.fromkeys(get_word_set("male_styles"), "M"),
}
ALL_HONORIFICS = get_word_set("honorifics").union(ALL_HONORIFIC_GENDERS)
_DOTTED_HONORIFICS = get_word_set("dotted_honorifics")
_UNAMBIGUOUS_HONORIFICS = get_word_set("unambiguous_honorifics")
HEADING_WORDS = get_word_set("headings")
_PRENOMINAL_ROLES = get_word_set("before_names")
_DEGREES = get_word_set("degrees")
_DEGREES_OR_SURNAMES = get_word_set("degrees_or_surnames")
_INVALID_FIRST_WORDS = get_word_set("not_first_words")
COMPANY_WORDS = get_word_set("company_words")
# He, My and So are given names too.
_SENTENCE_OPENERS = (
    get_word_set("sentence_openers", "opening_adverbs")
    - ALL_HONORIFICS
    - _INVALID_FIRST_WORDS
    - {"he", "my", "so"}
)
_PERSON_NOUNS = get_word_set("women", "men", "other_people")
_INVALID_SINGLE_WORD_NAMES = (
    get_word_set("sentence_openers", "headings", "honorifics")
    | _PERSON_NOUNS
    | {"everyone", "life"}
)
# These nouns for people are surnames too.
RELATION_NOUNS = _PERSON_NOUNS - {
    "king",
    "queen",
    "man",
    "son",
    "friend",
    "child",
    "groom",
    "baby",
    "lady",
}

_MAX_WORD_COUNT = 8
_LATIN_LETTERS = "A-Za-zÀ-ÖØ-öø-ʯḀ-ỿ\u0300-\u036f"
_WORD_PATTERN = re.compile(rf"['‘’ʻʿ]?[{_LATIN_LETTERS}][{_LATIN_LETTERS}'‘’ʻʼʿʾ·.‐‑-]*")
_NAME_PREFIX_PATTERN = re.compile(r"(?:[a-z]{1,3}['’-]?|['‘’ʻʿ])(\w)")
_INITIALS_PATTERN = re.compile(r"(?:\w\.-?)+\w?|\w")
_PINYIN_PATTERN = re.compile(r"(?:(?:[b-df-hj-np-tw-z]h?)?[aeiouü]{1,3}(?:ng?)?[ -]?){1,3}")
_UNSPACED_HONORIFIC_PATTERN = re.compile(r"\b((?:Dr|Mrs?|Ms|Prof)\.|Professor)(?=[A-Z])")
_VERB_PATTERN = re.compile(
    r"['’]s | (?:is|was|has|had|began|grew|won|took|became|went|came|taught|\w+ed|\w\w+s)\b"
)
_ADVERB_PATTERN = re.compile(r"[A-Z][a-z]{3,}(?:al|nt|te|ous|ing|ed|ful|ive)ly")


@dataclass(frozen=True, slots=True)
class PersonName:
    """A parsed personal name."""

    text: str
    words: frozenset[str]
    """The lowercase words of the name and its aliases."""
    honorifics: tuple[str, ...] = ()
    """The honorifics before the name, lowercase and without full stops."""
    aliases: tuple[str, ...] = ()

    @property
    def is_bare_word(self) -> bool:
        """Whether the name is one word with no honorific, the weakest evidence of a person."""
        return " " not in self.text and not self.honorifics


def parse_name(text: str) -> PersonName | None:
    """Return `text` as a name without honorifics and degrees, or None unless all of it is one."""
    words = _UNSPACED_HONORIFIC_PATTERN.sub(r"\1 ", text).split()
    keys = [make_word_key(word) for word in words]
    start = 0
    for index, key in enumerate(keys[:-1]):
        if (
            key in HEADING_WORDS
            or (key in ALL_HONORIFICS and _is_honorific(words, keys, index, start))
            or (key in _PRENOMINAL_ROLES and index + 2 < len(keys))
            or (0 < start == index and _is_faculty_abbreviation(words[index]))
        ):
            start = index + 1
    prefix_keys = keys[:start]
    if prefix_keys and (
        not words[0][0].isupper() or _refers_to_other_person(words[:start], prefix_keys)
    ):
        return None
    honorifics = tuple(key for key in prefix_keys if key in ALL_HONORIFICS)
    if words[:1] in (["MS"], ["MR"]) and not text.isupper():  # A degree that ended a heading.
        honorifics = honorifics[1:]
    words, keys = words[start:], keys[start:]
    if not text.isupper():
        end = _find_degrees_start(words, keys)
        del words[end:], keys[end:]
    while len(words) > 1 and _is_trailing_degree(words, keys[-1], bool(honorifics)):
        del words[-1], keys[-1]
    midpoint = len(words) // 2
    if midpoint > 1 and keys[:midpoint] == keys[midpoint:]:  # A heading that repeats the name.
        words, keys = words[midpoint:], keys[midpoint:]
    if not _is_name(words, keys, bool(honorifics)):
        return None
    name_text = " ".join(words)
    if name_text[-1] == "." and len(words[-1]) > 4 and words[-1].istitle():
        name_text = name_text[:-1]
    return PersonName(name_text, get_lowercase_words(name_text), honorifics)


def classify_name_form(name: str) -> str:
    """Return the feature of `name` that a name filter most likely mishandles, or "plain"."""
    words = name.split()
    if not name.replace("’", "'").isascii():
        return "diacritics" if _WORD_PATTERN.search(name) else "other_script"
    if len(words) == 1:
        return "single"
    if words[-1][0].islower() or any(word.lower() in NAME_PARTICLES for word in words[1:-1]):
        return "particle"
    if "-" in name:
        return "hyphenated"
    if "'" in name or "’" in name:
        return "apostrophe"
    if any(map(_INITIALS_PATTERN.fullmatch, words)):
        return "initials"
    if not name.istitle():
        return "inner_capitals"
    return "plain" if len(words) < 4 else "long"


def get_leading_name(text: str) -> str:
    """Return the capitalised words, with their particles, at the start of `text`."""
    words: list[str] = []
    for word in text.split(" ", _MAX_WORD_COUNT)[:_MAX_WORD_COUNT]:
        if not word or not (_is_capitalised(word) or (words and word in NAME_PARTICLES)):
            break
        words.append(word.rstrip(",;:"))
        if word[-1] in ",;:" or (word[-1] == "." and len(word) > 5):
            break
    while words and words[-1] in NAME_PARTICLES:
        words.pop()
    return " ".join(words)


def parse_leading_subject(clause: str) -> PersonName | None:
    """Return the name that starts `clause`, or None.

    A name without an honorific must be followed by a verb or a parenthetical.
    """
    first_word, _, remainder = clause.partition(" ")
    if first_word.lower() in _SENTENCE_OPENERS or _ADVERB_PATTERN.fullmatch(first_word):
        clause = remainder
    name_text = get_leading_name(clause).removesuffix("'s").removesuffix("’s")
    name = parse_name(name_text)
    if name is None or name.honorifics or _VERB_PATTERN.match(clause, len(name_text)):
        return name
    return (
        name if not name.is_bare_word and clause.startswith((",", " ("), len(name_text)) else None
    )


def _is_honorific(words: list[str], keys: list[str], index: int, start: int) -> bool:
    """Return False for the middle words of Wing Hon Lau, Ana Pastor Gil and Ann Lee MS RD."""
    if index > start and keys[index] in ("ms", "mr") and words[index].isupper():
        return False
    if words[index][-1] == "." or keys[index] in _UNAMBIGUOUS_HONORIFICS:
        return True
    return keys[index] not in _DOTTED_HONORIFICS and (
        index == start or keys[index - 1] in _INVALID_FIRST_WORDS
    )


def get_lowercase_words(name: str) -> frozenset[str]:
    """Return the lowercase words of `name` that have two or more characters."""
    return frozenset(re.findall(r"\w\w+", name.lower()))


def make_word_key(word: str) -> str:
    """Return the word-list lookup key of `word`: lowercase, without full stops."""
    return word.lower().replace(".", "")


def _refers_to_other_person(words: list[str], keys: list[str]) -> bool:
    """Return whether the words before an honorific form a phrase: "The wife of Dr. Lee"."""
    if keys[0] in _INVALID_FIRST_WORDS and not RELATION_NOUNS.isdisjoint(keys):
        return True
    lowercase_words = (
        word for word in words if word[0].islower() and not _is_faculty_abbreviation(word)
    )
    return any(word != "the" for word in lowercase_words) or "&" in words


def _is_faculty_abbreviation(word: str) -> bool:
    """Return whether `word` abbreviates a faculty, as in "Dr. med." and "Dr. rer. nat."."""
    return word[-1] == "." and len(word) < 7 and word.islower()


def looks_like_degree(word: str) -> bool:
    """Return whether `word` is a listed degree, a connector of degrees, or a short acronym."""
    if word in ("and", "&", "Ph.", "D.") or make_word_key(word) in _DEGREES:
        return True
    uppercase_count = sum(map(str.isupper, word))
    return (
        len(word) <= 10
        and uppercase_count >= 2
        and 2 * uppercase_count >= sum(map(str.isalpha, word))
    )


def _find_degrees_start(words: list[str], keys: list[str]) -> int:
    """Return the index where the trailing degrees start, or `len(words)`.

    Unlisted degrees count only after a listed one: "Ann Lee PhD FAAN".
    """
    for index in range(2, min(len(words) - 1, _MAX_WORD_COUNT)):
        if keys[index] in _DEGREES and all(map(looks_like_degree, words[index:])):
            return index
    return len(words)


def _is_trailing_degree(words: list[str], key: str, has_honorific: bool) -> bool:
    word = words[-1]
    if word.istitle() and "." not in word and key not in ("esq", "esquire", "phd"):
        return False
    if key.partition("-")[0] in _DEGREES:
        return True
    if key in _DEGREES_OR_SURNAMES:
        is_uppercase_name = words[0].isupper() and words[-2].isupper()
        return (
            "." in word or key == "md" or (len(words) + has_honorific > 2 and not is_uppercase_name)
        )
    return len(words) > 2 and word.count(".") > 1


def _is_capitalised(word: str) -> bool:
    """Return whether `word` is capitalised, allowing a prefix as in al-Farsi and d'Angelo."""
    return word[0].isupper() or bool(
        (prefix_match := _NAME_PREFIX_PATTERN.match(word)) and prefix_match[1].isupper()
    )


def _is_name(words: list[str], keys: list[str], has_honorific: bool) -> bool:
    if not 0 < len(words) <= _MAX_WORD_COUNT or not _is_capitalised(words[-1]):
        return False
    for word in words:
        is_name_word = (
            _is_capitalised(word)
            and _WORD_PATTERN.fullmatch(word)
            and word[-2:] not in ("'s", "’s")
        )
        if not is_name_word and word not in NAME_PARTICLES:
            return False
    if (
        not COMPANY_WORDS.isdisjoint(keys)
        or keys[keys[0] == "my" and len(keys) > 1] in RELATION_NOUNS
    ):
        return False
    if has_honorific:
        return True
    if keys[0] in _INVALID_FIRST_WORDS and words[0] != "A.":
        return False
    if len(words) == 1:
        return (
            keys[0] not in _INVALID_SINGLE_WORD_NAMES
            and len(keys[0]) > 1
            and not words[0].isupper()
        )
    if keys[-1] in ("he", "she", "it", "this", "there") and len(words) > 2:
        # Xiao Ming He is a name. "Nancy Lee She" is a heading concatenated with a sentence.
        return keys[-1] == "he" and ("." in words[-2] or bool(_PINYIN_PATTERN.fullmatch(keys[-2])))
    return True
