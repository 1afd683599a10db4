"""Classify the text that follows a biography's first sentence."""

import re

from fairbios.bios.extraction.gender import QUOTATION_PATTERN, is_same_person
from fairbios.bios.extraction.sentences import THIRD_PERSON_PRONOUNS, split_sentences
from fairbios.bios.text.names import PersonName, parse_leading_subject
from fairbios.bios.text.word_classes import get_word_set

_CALL_TO_ACTION_WORDS = get_word_set("call_to_action_words")
_WORD_PATTERN = re.compile(r"\w+")
_BOILERPLATE_PATTERN = re.compile(r"[|©»›•]|[Aa]ll [Rr]ights [Rr]eserved")
_SENTENCE_END_PATTERN = re.compile(r"\w[)\"”’]?[.!?](?:[ \"”’)\[]|$)")
_FIRST_PERSON_PATTERN = re.compile(
    r" (?:my|me|myself)[ ,.!](?!\w*\.\w)|(?:^|[.!?] )My [a-z]"
    r"|(?:^|[.!?,] |\b(?!phase|type|level|stage|class|grade|part)[a-z]+ )"
    r"I(?:['’](?:m|ve|d|ll)(?= [a-z])"
    r"| (?:am|was|have|had|will|would|can|do|love|like|think|highly|\w+ed))\b"
)
_NON_PERSON_SUBJECT_PATTERN = re.compile(
    r"(?:Its?|We|Our|The (?:company|firm|band|group|duo|practice|studio))\b"
)


def is_continuation_paragraph(paragraph: str, name: PersonName) -> bool:
    """Return whether `paragraph` continues the biography of `name`."""
    if (
        not paragraph[:1].isupper()
        or _BOILERPLATE_PATTERN.search(paragraph)
        or not _SENTENCE_END_PATTERN.search(paragraph)
    ):
        return False
    first_sentence = next(split_sentences(paragraph, name.words))
    words = _WORD_PATTERN.findall(first_sentence.lower())
    if not words or (words[0] in _CALL_TO_ACTION_WORDS and words[0] not in name.words):
        return False
    if THIRD_PERSON_PRONOUNS.isdisjoint(words) and name.words.isdisjoint(words):
        return False
    first_clause, *other_clauses = first_sentence.split(", ", 4)
    subjects = filter(None, map(parse_leading_subject, [f"{first_clause},", *other_clauses]))
    return all(is_same_person(subject, name) for subject in subjects)


def is_first_person(text: str) -> bool:
    """Return whether `text` is in the first person, as a review or a diary is.

    Quotations, "Phase I" and "Portland, ME" are ignored.
    """
    if not any(marker in text for marker in ("I ", "I'", "I’", " my", " me ", " me.", "My ")):
        return False
    return _FIRST_PERSON_PATTERN.search(QUOTATION_PATTERN.sub("_", text)) is not None


def is_about_non_person(body: str) -> bool:
    """Return whether `body` starts with a subject such as "It", "We" or "The company"."""
    return _NON_PERSON_SUBJECT_PATTERN.match(body) is not None
