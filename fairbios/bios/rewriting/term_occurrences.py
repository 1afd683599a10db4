"""Find an attribute's terms in a text, and whether each refers to a specific person."""

from collections.abc import Iterator
from typing import NamedTuple

from fairbios.bios.rewriting.attributes import AttributeLexicon, AttributeTerm, Phrase
from fairbios.bios.rewriting.name_tagger import precedes_predicate
from fairbios.bios.text.word_classes import FUNCTION_WORDS, WORD_CLASSES, get_word_set
from fairbios.bios.text.word_sequence import WordSequence

_PERSON_SUFFIXES = ("er", "or", "ist", "ian", "ant", "ent", "eon")
_SPECIFIC_DETERMINERS = get_word_set("possessives", "numbers") - {"many", "their", "your"}
_INANIMATE_NOUNS = WORD_CLASSES["inanimate_nouns"]
_DETERMINERS = get_word_set("articles", "possessives")
_PREDICATE_OPENERS = get_word_set("personal_verbs", "personal_states", "unambiguous_verbs").union(
    get_word_set("adverbs_or_modifiers", "object_complements"), ["will", "first", "best", "known"]
)


class TermOccurrence(NamedTuple):
    """One occurrence of `term`, at the word indices `range(start, end)`."""

    start: int
    end: int
    term: AttributeTerm
    is_personal: bool
    """Whether the term refers to a specific person, not to a field or to people in general."""


def find_term_occurrences(
    words: WordSequence, lexicon: AttributeLexicon, are_nouns: bool
) -> Iterator[TermOccurrence]:
    """Yield the occurrences of the terms of `lexicon` outside proper names and fixed phrases.

    If `are_nouns`, a term that modifies another noun refers to no person, unless it is listed under
    `modifiers` or `titles`.
    """
    terms = lexicon.terms_by_first_word
    end = 0
    for index in words.find_indices(terms.keys()):
        candidates = terms[words.folded[index]] if index >= end else ()
        term = next((term for term in candidates if _matches_at(words, index, term.words)), None)
        if term is None:
            continue
        end = index + len(term.words)
        if "keep" in term.categories or _is_in_proper_name(words, index, end - 1, term):
            continue
        is_personal = _refers_to_specific_person(words, index, end - 1, term)
        if is_personal and are_nouns and term.categories.isdisjoint(("modifiers", "titles")):
            is_personal = not _modifies_noun(words, index, end - 1)
        if is_personal or "modifiers" not in term.categories or _describes_people(words, end - 1):
            yield TermOccurrence(index, end, term, is_personal)


def _matches_at(words: WordSequence, index: int, phrase: Phrase) -> bool:
    return words.lower[index] == phrase[0] and all(
        words.lower[word_index] == word and words.continues_name(word_index)
        for word_index, word in enumerate(phrase[1:], index + 1)
    )


def _is_in_proper_name(
    words: WordSequence, first_index: int, last_index: int, term: AttributeTerm
) -> bool:
    if not words.is_capitalised(first_index):
        if words.is_hyphenated(first_index - 1) and words.is_capitalised(first_index - 1):
            return not words.is_sentence_start(first_index - 1)  # Spider-man
        noun_end = last_index + 1 if words.is_possessive(last_index) else last_index
        is_location = words.get_next_word(noun_end) in ("college", "university", "street", "county")
        return is_location and words.get_previous_word(first_index) not in _DETERMINERS
    if words.is_in_institution_name(last_index):
        return True
    if "titles" in term.categories or words.original[first_index].isupper():
        return False
    next_index = last_index + 2 if words.is_possessive(last_index) else last_index + 1
    if words.is_capitalised(next_index) and words.continues_name(next_index):
        return True
    if words.is_sentence_start(first_index) and words.separators[first_index] != "., ":
        return words.separators[first_index].endswith(('"', "“"))
    follows_capitalised_word = words.find_name_start(first_index) < first_index
    if follows_capitalised_word and not words.is_sentence_start(first_index - 1):
        return True
    # "her Mom" and "a proud Mom" are common nouns. "the Queen" and "at Duke" are names.
    index = first_index - 1 - (words.lower[first_index - 1] not in FUNCTION_WORDS)
    is_common_noun = words.original[index] in ("his", "her", "His", "Her") or (
        words.original[index] in ("a", "an") and words.lower[index - 1] in ("is", "as", "also")
    )
    return not (is_common_noun or term.categories & {"proper", "modifiers"})


def _refers_to_specific_person(
    words: WordSequence, first_index: int, last_index: int, term: AttributeTerm
) -> bool:
    if "modifiers" in term.categories:
        return _describes_one_person(words, first_index, last_index)
    if words.is_hyphenated(last_index) and words.lower[last_index + 1] not in ("in", "to", "of"):
        return False
    if "generic" not in term.categories:
        return True
    if words.is_possessive(last_index):
        return words.get_previous_word(first_index) in _SPECIFIC_DETERMINERS
    for index in range(first_index, max(first_index - 3, 0), -1):
        previous_word = words.get_previous_word(index)
        if previous_word in _SPECIFIC_DETERMINERS or previous_word in ("first", "few", "only"):
            return True
        if not previous_word or previous_word in FUNCTION_WORDS:
            break
    return False


def _modifies_noun(words: WordSequence, first_index: int, last_index: int) -> bool:
    """Return True for "king cobras" and "a boy band", False for "her son plays"."""
    next_word = words.get_next_word(last_index)
    preceding_words = words.lower[max(first_index - 4, 0) : first_index]
    return (
        words.original[last_index + 1].islower()
        and not words.lower[last_index].endswith("s")  # A plural is rarely a modifier.
        and not is_phrase_final(words, last_index)
        and not next_word.endswith(("ed", "ing", "ly"))
        and next_word not in _PREDICATE_OPENERS
        and not precedes_predicate(words, last_index, strict=True)
        and WORD_CLASSES["possessives"].isdisjoint(preceding_words)
    )


def _describes_one_person(words: WordSequence, first_index: int, last_index: int) -> bool:
    """Return True for "the first female surgeon" and "she is Black", False for "a white coat"."""
    if words.lower[first_index - 1] in ("gender", "sex") and ":" in words.separators[first_index]:
        return True
    if is_phrase_final(words, last_index):
        previous_word = words.get_previous_word(first_index)
        is_predicative = previous_word in ("is", "was", "am", "as", "being", "born", "raised")
        return is_predicative or follows_indefinite_article(words, first_index)
    for index in range(last_index, last_index + 3):
        word = words.get_next_word(index)
        if not word or word in FUNCTION_WORDS:
            break
        is_head = word in WORD_CLASSES["people"] or is_phrase_final(words, index + 1)
        if is_head and _is_person_noun(word):
            return word != "people"
    return False


def _describes_people(words: WordSequence, last_index: int) -> bool:
    word = words.get_next_word(last_index)
    return word in ("people", "men", "women", "children") or _is_person_noun(word.removesuffix("s"))


def _is_person_noun(word: str) -> bool:
    has_suffix = word.endswith(_PERSON_SUFFIXES) and not word.endswith("ment")
    return word in WORD_CLASSES["people"] or (has_suffix and word not in _INANIMATE_NOUNS)


def follows_indefinite_article(words: WordSequence, index: int) -> bool:
    """Return whether "a" or "an" is one of the two words before `index`."""
    return not {"a", "an"}.isdisjoint(words.lower[max(index - 2, 0) : index])


def is_phrase_final(words: WordSequence, index: int) -> bool:
    """Return whether no noun follows the word at `index`."""
    next_word = words.get_next_word(index)
    return next_word in FUNCTION_WORDS or not (next_word or words.is_hyphenated(index))
