"""Find the mentions of a name's parts in a text, excluding their uses as ordinary words."""

from fairbios.bios.rewriting.first_names import load_name_lexicon
from fairbios.bios.rewriting.name_tagger import precedes_predicate
from fairbios.bios.rewriting.subject_name import SubjectName
from fairbios.bios.text.pronouns import follows_title
from fairbios.bios.text.word_classes import FUNCTION_WORDS, NAME_PARTICLES, WORD_CLASSES
from fairbios.bios.text.word_sequence import WORD_JOINERS, WordSequence

_MIN_MENTION_LOGIT = -6.0
"""The tagger does not know that the word is a part of the subject's name, so this is low."""
_MAX_EMBEDDED_PART_COUNT = 16
_DATE_CUES = ("in", "since", "until", "last", "next", "of", "every")
_SHORT_WORDS = (FUNCTION_WORDS | NAME_PARTICLES) - {"may", "ben", "mac"}


def find_name_mentions(words: WordSequence, subject: SubjectName) -> dict[int, str]:
    """Return the folded word at each index of `words` that mentions a part of `subject`."""
    if not (parts := subject.get_parts()):
        return {}
    matches = {index: words.folded[index] for index in words.find_indices(parts)}
    mentions = {i: part for i, part in matches.items() if _is_mention(words, i, matches, subject)}
    for index in mentions if words.is_uncased else ():
        words.original[index] = words.lower[index].title()
    return _find_embedded_mentions(words, subject) | mentions


def _is_mention(
    words: WordSequence, index: int, matches: dict[int, str], subject: SubjectName
) -> bool:
    part, is_capitalised = matches[index], words.original[index] != words.lower[index]
    if not (part.islower() or part.isdigit()):
        return True  # A script without letter case.
    if len(part) > 2 and not (part in load_name_lexicon().dictionary_words or part in _SHORT_WORDS):
        precedes_noun = words.lower[index + 1] in ("university", "college")
        follows_prefix = words.lower[index - 1] in WORD_CLASSES["location_prefixes"]
        if (precedes_noun or follows_prefix) and words.is_in_institution_name(index):
            return index - 1 in matches
        return is_capitalised or part not in subject.ambiguous_parts
    if len(part) == 1 and words.separators[index + 1] not in (*WORD_JOINERS, "/"):
        # "Nancy A. Lee" and "by A. Lee", but not "vitamin A. Lee adds".
        if index - 1 in matches and (words.continues_name(index) or words.separators[index] == "/"):
            has_full_stop = words.separators[index + 1][:1] == "."
            return part not in "ai" or index + 1 in matches or has_full_stop
        has_noun = words.original[index - 1].islower() and words.separators[index] == " "
        has_noun = has_noun and words.lower[index - 1] not in FUNCTION_WORDS
        precedes_name = index + 1 in matches and words.continues_name(index + 1)
        return is_capitalised and precedes_name and not has_noun
    if any(_is_one_name(words, i, matches) for i in (index, index + 1)):
        return True
    logit = subject.logits.get(index, 0)
    if words.is_uncased and part not in _SHORT_WORDS and not words.is_sentence_start(index):
        is_verb = precedes_predicate(words, index - 1, strict=True)  # "she will say"
        has_verb = precedes_predicate(words, index, strict=True)
        has_verb = has_verb and words.lower[index + 1].endswith(("s", "ed"))
        min_logit = _MIN_MENTION_LOGIT * (0.2 if is_verb else 1)
        return has_verb or follows_title(words, index) or logit > min_logit
    if not is_capitalised or follows_title(words, index):
        return is_capitalised
    is_acronym = len(part) == 2 and words.original[index].isupper() and not words.is_uncased
    return not (is_acronym or part in ("he", "she")) and _is_used_as_name(words, index, logit)


def _is_one_name(words: WordSequence, index: int, matches: dict[int, str]) -> bool:
    """Return whether the words at `index - 1` and `index` are adjacent parts of one name."""
    pair, separator = (index - 1, index), words.separators[index]
    if not (index - 1 in matches and index in matches) or matches[index - 1] == matches[index]:
        return False
    if separator in (".", "@", "_", "/", *WORD_JOINERS):
        return True
    return words.continues_name(index) and all(
        words.is_capitalised(i)
        or matches[i] in NAME_PARTICLES
        or (words.is_uncased and matches[i] not in FUNCTION_WORDS)
        for i in pair
    )


def _is_used_as_name(words: WordSequence, index: int, logit: float) -> bool:
    """Return True for "Will teaches" and "ask Will", False for "Will he stay?" or "in May"."""
    word, neighbours = words.lower[index], (words.lower[index - 1], words.lower[index + 1])
    if words.is_in_institution_name(index) or words.lower[index + 1 : index + 3] == ["s", "list"]:
        return False
    if precedes_predicate(words, index, strict=word in _SHORT_WORDS):
        return True
    is_date = any(map(str.isdigit, neighbours)) or words.get_previous_word(index) in _DATE_CUES
    if is_date and word in WORD_CLASSES["weekdays_and_months"]:
        return False
    if words.is_sentence_start(index) and not words.is_capitalised(index + 1):
        return word not in _SHORT_WORDS and words.get_next_word(index) in ("", "and", "who")
    is_standalone = words.find_name_end(index) - words.find_name_start(index) == 1
    return is_standalone or (word not in _SHORT_WORDS and logit > _MIN_MENTION_LOGIT)


def _find_embedded_mentions(words: WordSequence, subject: SubjectName) -> dict[int, str]:
    """Return the words that contain a name: @AVarga, nancylee.example, "Vales research"."""
    folded, separators, lexicon = words.folded, words.separators, load_name_lexicon()
    text, parts = " ".join(folded), sorted(subject.get_parts())[:_MAX_EMBEDDED_PART_COUNT]
    parts = [part for part in parts if len(part) > 1 and text.count(part) > folded.count(part)]
    mentions = {}
    for index, word, part in [(i, w, p) for p in parts for i, w in enumerate(folded) if p in w]:
        is_address = separators[index][-1:] in ("@", "/") or (
            separators[index + 1] == "." and folded[index + 1] in WORD_CLASSES["web_endings"]
        )
        is_distinctive = len(part) > 3 and part not in lexicon.dictionary_words
        is_handle = len(word) > 5 and any(given + part in word for given in subject.given_names)
        is_possessive = word == part + "s" and len(part) > 2 and words.is_capitalised(index)
        if is_possessive and (word in lexicon.dictionary_words or word in lexicon.surnames):
            is_noun = words.original[index + 1].islower() and folded[index + 1] not in _SHORT_WORDS
            is_possessive = is_noun and not precedes_predicate(words, index, strict=True)
        if word != part and (is_handle or is_possessive or (is_address and is_distinctive)):
            mentions[index] = word
    return mentions
