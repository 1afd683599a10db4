"""Rewrite a text with the other gender, or with another value of an attribute."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from fairbios.bios.rewriting.columns import map_texts
from fairbios.bios.rewriting.first_names import load_name_lexicon, select_counterpart_name
from fairbios.bios.rewriting.indicators import AttributeIndicators, TextRecord, find_indicators
from fairbios.bios.rewriting.name_tagger import get_word_class, precedes_predicate
from fairbios.bios.rewriting.possessives import is_possessive_determiner
from fairbios.bios.rewriting.subject_name import ROLES
from fairbios.bios.rewriting.term_occurrences import follows_indefinite_article, is_phrase_final
from fairbios.bios.text.pronouns import (
    CONTEXTUAL_HONORIFIC_COUNTERPARTS,
    GENDER_BY_HONORIFIC,
    GENDER_BY_PRONOUN,
    follows_title,
)
from fairbios.bios.text.word_classes import WORD_CLASSES, get_word_set
from fairbios.bios.text.word_sequence import WORD_JOINERS, WordEdits, WordSequence, match_case

_COUNTERPARTS = {
    **{"he": "she", "him": "her", "his": "hers", "himself": "herself"},
    **{"she": "he", "her": "him", "hers": "his", "herself": "himself"},
    **{"mr": "ms", "mister": "miss", "dame": "sir", "madam": "sir"},
    **dict.fromkeys(["ms", "mrs", "miss"], "mr"),
    **CONTEXTUAL_HONORIFIC_COUNTERPARTS,
}
_VOWEL_SOUND_PATTERN = re.compile("(?!eu|uni|one)[aeiou]|heir|hono|hour", re.IGNORECASE)
_DEITY_NAMES = frozenset(["God", "Jesus", "Christ", "Lord", "Allah"])
_DEITY_LOOKBEHIND_WORD_COUNT = 12
_NAMESAKE_CUES = get_word_set("institutions", "blood_relatives")
_LOCATION_CUES = ("in", "from", "at", "north", "south", "west")


def swap(
    text: str | Iterable[str | None] | None,
    name: str | Iterable[str | None] | None = None,
    *,
    gender: str | Iterable[str | None] | None = None,
    aliases: Sequence[str] = (),
    attribute: str | Path = "gender",
) -> Any:
    """Swap pronouns, honorifics, gendered nouns and the subject's first name.

    Args:
        text: The text to rewrite, or a list or Series of texts.
        name: The subject's name, or one for each text. If missing, it is inferred from `text`.
        gender: The subject's gender before the swap, "F" or "M", or one for each text. If missing,
            it is inferred from the pronouns and the name.
        aliases: Other names of the subject.
        attribute: "gender", "race", "religion" or the path of a TOML file. For an attribute other
            than gender, only its terms are swapped.

    Returns:
        The swapped text, or a list or Series of them. A missing text stays missing.

    Raises:
        FairbiosError: If an argument has the wrong type or length, `gender` or `attribute` is
            unknown, or the attribute file is invalid.
    """

    def swap_rows(rows: list[tuple[str, str | None, str | None]]) -> Iterable[str]:
        records = (TextRecord(*row, aliases) for row in rows)
        return map(swap_indicators, find_indicators(records, attribute))

    return map_texts(swap_rows, text, name=name, gender=gender)


def swap_indicators(indicators: AttributeIndicators) -> str:
    """Return the text of `indicators`, with each indicator replaced by its counterpart."""
    words = indicators.words
    edits = {
        index: match_case(words.original[index], _get_counterpart(words, index))
        for index in indicators.gendered_indices
        if not _is_fixed_word(indicators, index)
    }
    for start, end, term, is_personal in indicators.term_occurrences:
        if is_personal and term.counterpart:
            edits |= _swap_term(indicators, start, end, term.counterpart)
    if indicators.is_gender_attribute:
        edits |= _swap_first_names(indicators)
    return words.apply_edits(edits)


def _is_fixed_word(indicators: AttributeIndicators, index: int) -> bool:
    """Return whether a capitalised pronoun or honorific starts a title, or refers to God."""
    words = indicators.words
    word = words.lower[index]
    if word in ("mr", "ms", "mrs") and index + 1 not in indicators.name_mentions:  # "Mr. Big"
        is_word = get_word_class(next_word := words.folded[index + 1]) in ("l00", "m00")
        return is_word and next_word not in ROLES and indicators.subject.is_supplied
    if word == "miss":  # "Miss Ohio" and "Miss Saigon" are not forms of address.
        word_class = get_word_class(words.folded[index + 1])
        is_name = index + 1 in indicators.name_mentions and word_class[1:] not in ("00", "10")
        return not (is_name or "F" in word_class or "S" in word_class)
    is_mid_sentence = words.separators[index] in (" ", ", ") and words.original[index - 1].islower()
    if not (is_mid_sentence and word in GENDER_BY_PRONOUN and words.original[index].istitle()):
        return False
    if words.original[index + 1].istitle() and words.continues_name(index + 1):
        return words.lower[index - 1] in WORD_CLASSES["works"]
    preceding_words = words.original[max(index - _DEITY_LOOKBEHIND_WORD_COUNT, 0) : index]
    return GENDER_BY_PRONOUN[word] == "M" and not _DEITY_NAMES.isdisjoint(preceding_words)


def _get_counterpart(words: WordSequence, index: int) -> str:
    word = words.lower[index]
    if word == "sir":
        return "dame" if words.find_name_end(index) > index + 1 else "madam"
    if word in ("her", "his") and is_possessive_determiner(words, index):
        return "his" if word == "her" else "her"
    return _COUNTERPARTS[word]


def _swap_term(indicators: AttributeIndicators, start: int, end: int, new_term: str) -> WordEdits:
    words = indicators.words
    if follows_indefinite_article(words, start) and is_phrase_final(words, end - 1):
        new_term = indicators.lexicon.noun_forms.get(new_term, new_term)
    edits = dict.fromkeys(range(start, end), "")
    edits[start] = match_case(words.original[start], new_term)
    if words.get_previous_word(start) in ("a", "an"):
        article = "an" if _VOWEL_SOUND_PATTERN.match(new_term) else "a"
        is_uppercase = words.original[start].isupper() and words.is_capitalised(start - 1)
        edits[start - 1] = match_case(words.original[start if is_uppercase else start - 1], article)
    return edits


def _swap_first_names(indicators: AttributeIndicators) -> WordEdits:
    words, subject = indicators.words, indicators.subject
    gender_by_index = indicators.find_relative_names() | _find_names_after_honorifics(indicators)
    # A relative's hyphenated name becomes one name, like the subject's.
    hyphenated_indices = filter(words.is_hyphenated, gender_by_index)
    edits = {index + 1: "" for index in hyphenated_indices if words.is_capitalised(index + 1)}
    parts = subject.get_parts()
    for index, part in indicators.name_mentions.items():
        if part not in parts:
            part = part.removesuffix("s")  # "Susans research"
        # No counterpart has the origin of a name in another script.
        is_swappable = part in subject.given_names and part < "\u0250"
        if not (is_swappable and _is_subject_first_name(indicators, index)):
            continue
        # Anne-Marie becomes one name, and so does Mary Ann where no surname follows.
        is_compound_part = words.separators[index] in WORD_JOINERS or (
            words.continues_name(index) and words.folded[index + 1] not in subject.remaining_parts
        )
        if is_compound_part and indicators.name_mentions.get(index - 1) in subject.given_names:
            edits[index] = ""
        elif gender := indicators.gender or load_name_lexicon().genders.get(part):
            gender_by_index[index] = gender
    excluded_names = subject.given_names | subject.remaining_parts
    surnames = [part for part in subject.remaining_parts if len(part) > 1]
    for index, gender in gender_by_index.items():
        word = words.folded[index]
        suffix = "s" if word not in parts and word.removesuffix("s") in parts else ""
        name = word.removesuffix(suffix)
        # The origin of Ha-yoon is that of the whole name.
        if words.is_hyphenated(index) and name not in load_name_lexicon().origins:
            name += words.folded[index + 1] * (edits.get(index + 1) == "")
        replacement = select_counterpart_name(name, gender, surnames, excluded_names).lower()
        edits.setdefault(index, match_case(words.original[index], replacement + suffix))
    return edits


def _find_names_after_honorifics(indicators: AttributeIndicators) -> dict[int, str]:
    """Return the gender, by index, of each first name after an honorific: "Mr. Tom Reed"."""
    words = indicators.words
    return {
        index + 1: gender
        for index in indicators.gendered_indices
        if (gender := GENDER_BY_HONORIFIC.get(words.lower[index]))
        and words.find_name_end(index) > index + 2
        and words.folded[index + 1] not in indicators.subject.remaining_parts
        and load_name_lexicon().genders.get(words.folded[index + 1]) == gender
    }


def _is_subject_first_name(indicators: AttributeIndicators, index: int) -> bool:
    """Return False if the word at `index` is in a location, institution or other person's name."""
    words, mentions = indicators.words, indicators.name_mentions
    end, previous_word = words.find_name_end(index), words.get_previous_word(index)
    if previous_word == "of" and words.lower[index - 2] in _NAMESAKE_CUES:
        return False
    if mentions.get(end - 1) in indicators.subject.remaining_parts:
        return True
    # Without a predicate, the word is in a nickname or title if it is quoted or has a modifier.
    has_modifier = words.find_name_start(index) < index and previous_word not in ROLES
    has_modifier = has_modifier and index - 1 not in mentions
    is_quoted = words.separators[index].endswith(('"', "“"))
    is_in_title = is_quoted or (has_modifier and not words.is_sentence_start(index - 1))
    is_surname = has_modifier and previous_word in load_name_lexicon().genders  # "Bob James"
    is_in_title = is_in_title and not precedes_predicate(words, index)
    if is_surname or is_in_title or words.is_in_institution_name(index):
        return False
    if end > index + 1 and words.is_capitalised(index) and words.original[index + 1].istitle():
        may_be_surname = index + 1 in mentions or not indicators.subject.remaining_parts
        return may_be_surname or words.is_sentence_start(index)
    if follows_title(words, index):
        # Excludes a family name that is written first: "Dr. He" for He Wang.
        return mentions[index] in load_name_lexicon().common_first_names
    is_location = previous_word in _LOCATION_CUES and mentions[index] in WORD_CLASSES["locations"]
    return not is_location or words.is_possessive(index)
