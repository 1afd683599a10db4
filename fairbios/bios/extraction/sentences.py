"""Find sentence boundaries.

spaCy's rule-based sentencizer never splits after a listed abbreviation ("in the U.S. She") and
always splits after an unlisted one ("Univ. Hospital"). This module uses spaCy's abbreviations, and
classifies each of their full stops by the words that follow.
"""

import re
from collections.abc import Collection, Iterator

from spacy.lang.en.tokenizer_exceptions import TOKENIZER_EXCEPTIONS

from fairbios.bios.text.pronouns import GENDER_BY_PRONOUN
from fairbios.bios.text.word_classes import get_word_set

_LEADING_ABBREVIATIONS = get_word_set("leading_abbreviations")
_ABBREVIATIONS = get_word_set("ambiguous_abbreviations") | {
    form[:-1].lower() for form in TOKENIZER_EXCEPTIONS if form.endswith(".")
}
_SENTENCE_STARTERS = get_word_set("sentence_openers")
_UNAMBIGUOUS_HONORIFICS = get_word_set("unambiguous_honorifics")
THIRD_PERSON_PRONOUNS = frozenset([*GENDER_BY_PRONOUN, "they", "their"])

# A terminator, closing punctuation, footnote markers, a space, and a two-word lookahead.
_TERMINATOR_PATTERN = re.compile(
    r"""[.!?…](?![.!?…])["”’')\]]{0,3}(?:\[\d{1,3}\]){0,5}( ?)"""
    r"""(?=["“‘(]?(\w{1,40})(\.?)(?:['’]s|,)?(?: (\w))?)"""
)
_WORD_SEPARATOR_PATTERN = re.compile(r"[^\w.]")
_DOTTED_ABBREVIATION_PATTERN = re.compile(r"(?:[^\W\d]{1,4}\.)+[^\W\d]{1,3}")
_CONSONANTS_ONLY_PATTERN = re.compile(r"[B-DF-HJ-NP-TV-Z][b-df-hj-np-tv-xz]+")
_DOMAIN_SUFFIXES = tuple(f".{suffix}" for suffix in get_word_set("web_endings"))
_MAX_PARENTHETICAL_LENGTH = 300


def find_sentence_starts(
    text: str,
    start: int = 0,
    end: int | None = None,
    name_words: Collection[str] = (),
    predicted_starts: Collection[int] = (),
) -> Iterator[int]:
    """Yield the offset of each sentence that starts after `start` and before `end`.

    After an abbreviation, a sentence starts only with a common first word, with one of the
    subject's lowercase `name_words`, or at one of the `predicted_starts` of a trained pipeline.
    """
    for terminator in _TERMINATOR_PATTERN.finditer(text, start, len(text) if end is None else end):
        is_predicted = terminator.end() in predicted_starts
        if _ends_sentence(text, terminator, name_words, is_predicted) and not _is_in_parentheses(
            text, terminator.end()
        ):
            yield terminator.end()


def split_sentences(text: str, name_words: Collection[str] = ()) -> Iterator[str]:
    """Yield the sentences of `text` with their trailing spaces. See `find_sentence_starts`."""
    start = 0
    for end in find_sentence_starts(text, name_words=name_words):
        yield text[start:end]
        start = end
    if text:
        yield text[start:]


def _ends_sentence(
    text: str, terminator: re.Match[str], name_words: Collection[str], is_predicted: bool
) -> bool:
    separator, next_word, next_full_stop, second_word_initial = terminator.groups()
    next_lower = next_word.lower()
    if next_word[0].islower():
        return bool(separator) and next_word in ("she", "he") and terminator[0] == ". "
    offset = terminator.start()
    previous_word = text[max(offset - 20, 0) : offset].rpartition(" ")[2]
    if not previous_word.isalpha():
        previous_word = _WORD_SEPARATOR_PATTERN.split(previous_word)[-1]
    previous_lower = previous_word.lower()
    if previous_lower.replace(".", "") in _LEADING_ABBREVIATIONS and previous_word not in (
        "MS",
        "M.S",
        "MT",
        "PT",
        "RT",
    ):
        # "St." is also a street, and "Dr." a drive.
        return (
            previous_lower in ("st", "dr")
            and next_lower in THIRD_PERSON_PRONOUNS
            and _follows_name(text, offset - 3)
        )
    is_ambiguous = (
        not separator
        or text[offset] != "."
        or len(previous_lower) == 1
        or previous_lower in _ABBREVIATIONS
        or (
            next_full_stop
            and next_lower in _ABBREVIATIONS
            and next_lower not in _LEADING_ABBREVIATIONS
            and previous_word.istitle()
        )
        or _CONSONANTS_ONLY_PATTERN.fullmatch(previous_word)
        or (
            "." in previous_lower
            and _DOTTED_ABBREVIATION_PATTERN.fullmatch(previous_lower)
            and not previous_lower.endswith(_DOMAIN_SUFFIXES)
        )
    )
    if not is_ambiguous or (separator and previous_lower.isdigit()):
        return True
    if (len(next_word) == 1 and (next_full_stop or not separator)) or (
        next_word.isupper() and len(next_word) > 1
    ):
        return False
    continues_in_lowercase = bool(second_word_initial) and second_word_initial.islower()
    if next_lower == "professor":  # "the Ann Lee, Jr. Professor of Law"
        return not continues_in_lowercase
    is_in_work_title = (
        terminator[0] in ("! ", "? ")
        and previous_word.istitle()
        and (second_word_initial or "").isupper()
    )
    if (
        is_in_work_title
        and next_lower not in THIRD_PERSON_PRONOUNS
        and next_lower not in _UNAMBIGUOUS_HONORIFICS
    ):
        return is_predicted  # "Why Not? A Memoir"
    if next_lower in _SENTENCE_STARTERS or is_predicted:
        return True
    if next_lower in name_words:
        return continues_in_lowercase or len(previous_lower) > 1
    return (
        continues_in_lowercase and len(previous_lower) != 1 and _is_participle_or_adverb(next_lower)
    )


def _is_participle_or_adverb(word: str) -> bool:
    return len(word) > 4 and word.endswith(("ed", "ing", "ly"))


def _follows_name(text: str, end: int) -> bool:
    word = text[text.rfind(" ", 0, max(end, 0)) + 1 : max(end, 0)]
    return bool(word) and not word.islower()


def _is_in_parentheses(text: str, offset: int) -> bool:
    search_start = max(offset - _MAX_PARENTHETICAL_LENGTH, 0)
    opening_offset = text.rfind("(", search_start, offset)
    return (
        opening_offset > text.rfind(")", search_start, offset)
        and text.find(")", offset, offset + _MAX_PARENTHETICAL_LENGTH) >= 0
    )
