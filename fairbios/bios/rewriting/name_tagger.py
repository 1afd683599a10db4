"""Score each word of a text as a part of its subject's name, with a one-layer neural network.

The features are the word's class, its neighbours and its repetition. None has a value for a name.
"""

from base64 import b64decode
from bisect import bisect_left
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence, Set
from functools import cache, lru_cache
from itertools import chain, count, cycle, filterfalse, repeat

import numpy as np
from numpy.typing import NDArray

from fairbios.bios.rewriting.first_names import compute_given_name_logit, load_name_lexicon
from fairbios.bios.rewriting.name_model import OUTPUT_SCALE, load_name_model
from fairbios.bios.text.pronouns import GENDER_BY_HONORIFIC
from fairbios.bios.text.word_classes import FUNCTION_WORDS, WORD_CLASSES, get_word_set
from fairbios.bios.text.word_sequence import WordSequence, fold_word

SHORT_TITLES = frozenset(["dr", "prof", "mx", "rev", *GENDER_BY_HONORIFIC])
_CLOSED_CLASS_WORDS = FUNCTION_WORDS | get_word_set("titles", "degrees", "generations")
NON_NAME_WORDS = _CLOSED_CLASS_WORDS - {"may"} | WORD_CLASSES["institutions"] | {"md"}
_DETERMINERS = get_word_set("articles", "possessives")
_KINSHIP_WORDS = WORD_CLASSES["blood_relatives"] | {"born", "family", "husband", "married", "wife"}
_LOCATION_CUES = frozenset(["at", "from", "in", "new", "san"])
_INSTITUTION_HEADS = WORD_CLASSES["institutions"] - {"hall"} | {"dame", "miss"}  # "Notre Dame"
_UNKNOWN_CLASS = "c?0"
_CONTEXT_WORD_COUNT = 7
WORD_FEATURE_COUNT = 7
"""The number of leading features whose values are words of the text."""

Features = tuple[str | int | None, ...]


def restore_case(words: WordSequence) -> None:
    """Give each word of an uncased text its most likely case, so that all rules apply to it."""
    lower, spellings = words.lower, words.original
    spellings[:] = map(_get_usual_spelling, lower)
    for index in range(words.word_count):
        word = lower[index]
        if word in SHORT_TITLES:
            if _precedes_name(words, index):
                spellings[index : index + 2] = word.title(), lower[index + 1].title()
            else:  # "an ms in law", "mr imaging", "do not miss it"
                spellings[index] = word.upper() if word in ("ms", "mr") else word
        elif words.separators[index] != " " and words.is_sentence_start(index):
            spellings[index] = spellings[index][:1].upper() + spellings[index][1:]
        elif len(word) == 1 and words.separators[index + 1][:1] == ".":
            spellings[index] = word.upper()


@lru_cache(maxsize=65536)
def _get_usual_spelling(word: str) -> str:
    letter_case = get_word_class(word)[0] if word.isalpha() else "l"
    return word.title() if letter_case == "c" else word.upper() if letter_case == "u" else word


def _precedes_name(words: WordSequence, index: int) -> bool:
    title, next_word = words.lower[index], words.folded[index + 1]
    if not words.continues_name(index + 1) or next_word in WORD_CLASSES["after_abbreviations"]:
        return False
    is_abbreviation = title in ("dr", "mr", "mrs", "ms", "mx", "prof")
    if title == "ms" and words.get_previous_word(index) in _DETERMINERS:
        return False
    if next_word in FUNCTION_WORDS and len(next_word) > 1:
        is_short_name = is_abbreviation and next_word in WORD_CLASSES["function_word_names"]
        return is_short_name and (title != "ms" or words.is_sentence_start(index))
    if is_abbreviation and (title != "ms" or words.is_sentence_start(index)):
        return True
    word_class = get_word_class(next_word)
    return word_class[1] == "?" or (is_abbreviation and word_class[1] + word_class[3:] != "0")


@lru_cache(maxsize=65536)
def get_word_class(word: str) -> str:
    """Return the model's class of the folded `word`, followed by the name tables that list it."""
    lexicon = load_name_lexicon()
    word_class = load_name_model().word_classes.get(word, _UNKNOWN_CLASS)
    if not word.isalpha():
        return "l00" if word.isdigit() or not word else "u00"
    if word in lexicon.common_first_names or word in lexicon.genders:
        word_class += "F" if word in lexicon.common_first_names else "f"
    if word in lexicon.surnames:
        word_class += "S" if word in lexicon.common_surnames else "s"
    return word_class


def precedes_predicate(words: WordSequence, index: int, strict: bool = False) -> bool:
    """Return whether "'s", a verb or an adverb follows. Unless `strict`, a suffix is evidence."""
    word = words.get_next_word(index)
    has_suffix = word.endswith(("s", "ed", "ly")) and word not in FUNCTION_WORDS and not strict
    is_verb = get_word_class(word)[2] > "1" or has_suffix
    return words.is_possessive(index) or (is_verb and not words.is_capitalised(index + 1))


@cache
def _get_candidate_filters() -> tuple[Set[str], Set[str], Set[str], Set[str]]:
    """Return the unlikely names, the frequent ones of those, and the words around a name."""
    lexicon, model = load_name_lexicon(), load_name_model()
    words = {word for word, key in model.word_classes.items() if key[1] == "0"}
    return (
        NON_NAME_WORDS | (words - lexicon.common_first_names - lexicon.common_surnames),
        set(model.frequent_words) - lexicon.surnames,
        lexicon.common_first_names | WORD_CLASSES["titles"],
        {"s", *(word for word, key in model.word_classes.items() if key[2] > "1")},
    )


def find_candidates(words: WordSequence, supplied_parts: Container[str] = ()) -> list[int]:
    """Return the indices of the words that can be a name, and of the `supplied_parts`.

    A dictionary word is one after a first name, or before a predicate: "Allan Prior", "Heap sang".
    """
    unlikely_names, frequent_words, left_cues, right_cues = _get_candidate_filters()
    folded, original = words.folded, words.original
    indices = range(words.word_count) if words.is_uncased else words.find_capitalised_indices()
    candidates = []
    for index in indices:
        previous_word, word, next_word = folded[index - 1], folded[index], folded[index + 1]
        if word not in unlikely_names:
            is_location = previous_word in _LOCATION_CUES and next_word not in right_cues
            is_modifier = next_word in _INSTITUTION_HEADS and words.separators[index + 1] == " "
            is_candidate = word.isalpha() and not (is_location or is_modifier)
        elif word in _CLOSED_CLASS_WORDS:
            is_candidate = False
        else:
            verb = folded[index + 2] if original[index + 1].istitle() else next_word
            is_subject = verb in right_cues and word not in frequent_words
            is_candidate = (is_subject or previous_word in left_cues) and original[index].istitle()
        if (is_candidate and len(word) > 1) or word in supplied_parts:
            candidates.append(index)
    return candidates


def iterate_features(
    words: WordSequence, gender: str | None, candidates: list[int], scored_indices: Sequence[int]
) -> Iterator[Features]:
    """Yield the features of each word at `scored_indices`, which are among `candidates`."""
    folded, original, separators = words.folded, words.original, words.separators
    counts, genders = Counter(map(folded.__getitem__, candidates)), load_name_lexicon().genders
    first_roles: dict[str, int] = {}
    end = 0
    for index in scored_indices:
        if index >= end:
            start, end = words.find_name_start(index), words.find_name_end(index)
            span_features = _extract_span_features(words, start, end)
        word, slot = folded[index], 2 * (start < index) + (end > index + 1)
        yield (
            word,
            *span_features,
            *_get_spelling_features(original[index]),
            *(_get_shape(original[index - 1]), _get_shape(original[index + 1])),
            *(separators[index + 1], slot, min(counts[word], 3), first_roles.get(word)),
            min(bisect_left(candidates, index), 4),
            genders[word] == gender if gender and genders.get(word) else None,
        )
        first_roles.setdefault(word, slot + 4 * (separators[start] != " " or not start))


def _extract_span_features(words: WordSequence, start: int, end: int) -> Features:
    folded, original = words.folded, words.original
    context = folded[max(start - _CONTEXT_WORD_COUNT, 0) : start]
    return (
        *(folded[start - 2], folded[start - 1], folded[end], folded[end + 1]),
        folded[end - 1] if end - start > 1 else "",  # "Quartet"
        next(filterfalse(FUNCTION_WORDS.__contains__, context[:-5:-1]), ""),  # "founded the"
        *map(_get_shape, (original[start - 1], original[start], original[end - 1], original[end])),
        *(words.separators[start], words.separators[end], words.is_sentence_start(start)),
        *(min(end - start, 4), min(start.bit_length(), 6), words.is_uncased),
        max(_KINSHIP_WORDS.intersection(context), default=""),
        "he" in context or "she" in context,
    )


@lru_cache(maxsize=65536)
def _get_shape(spelling: str) -> str:
    return ("X" if spelling[:1].isupper() else "x") + get_word_class(fold_word(spelling))


@lru_cache(maxsize=65536)
def _get_spelling_features(spelling: str) -> Features:
    word = fold_word(spelling)
    given_name_level = int(min(max(compute_given_name_logit(word), -6), 8) // 1.5)
    return _get_shape(spelling), spelling.istitle(), word[-2:], given_name_level


@cache
def _load_network() -> tuple[list[dict[object, int]], NDArray[np.int8], NDArray[np.int32]]:
    """Return the embedding rows by feature and value, the embeddings and the output weights."""
    model, row_indices = load_name_model(), count(1)
    tables = [dict(zip(values, row_indices, strict=False)) for values in model.feature_values]
    weights = np.array(model.output_weights, np.int32)
    embeddings = np.frombuffer(b64decode(model.embeddings), np.int8)
    return tables, embeddings.reshape(-1, len(weights) - 1), weights


def compute_name_logits(features: Iterable[Features]) -> list[float]:
    """Return the log odds that each word names its text's subject, from the words' `features`."""
    tables, embeddings, weights = _load_network()
    values = chain.from_iterable(features)
    rows = np.fromiter(map(dict.get, cycle(tables), values, repeat(0)), np.intp)
    hidden = embeddings.take(rows.reshape(-1, len(tables)).T, axis=0).sum(axis=0, dtype=np.int32)
    return [x / OUTPUT_SCALE for x in (np.maximum(hidden, 0) @ weights[:-1] + weights[-1]).tolist()]
