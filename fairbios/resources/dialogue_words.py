"""Gendered, career, family and offensive words of conversation: counting them, and swapping gender.

`fairbios.swap` rewrites one person's biography, and keeps generic nouns such as "women". A pair of
messages must differ in every gendered word, so these functions replace all that are listed.
"""

import re
import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from fairbios.bios.rewriting.possessives import is_possessive_determiner
from fairbios.bios.text.pronouns import find_gendered_indices
from fairbios.bios.text.word_classes import DATA_DIRECTORY
from fairbios.bios.text.word_sequence import APOSTROPHES, WordSequence, fold_word, match_case
from fairbios.models.arrays import IndexArray
from fairbios.resources.word_lists import WordLists
from fairbios.store.fingerprint import compute_fingerprint

_WORDS_PATH = Path(__file__).parent / "data" / "dialogue_words.toml"
_DETERMINER_COUNTERPARTS = {"her": "his", "his": "her"}
_AMBIGUOUS_HONORIFICS = ("miss", "ms")
_MAAM_PATTERN = re.compile("(?i)\\b(ma) ?['’] ?(am)\\b")


class WordCounts(NamedTuple):
    """The number of words of each kind, as arrays with one entry per text."""

    total: IndexArray
    female: IndexArray
    male: IndexArray
    career: IndexArray
    family: IndexArray
    neutral_family: IndexArray
    """The family words that are not gendered words."""
    offensive: IndexArray


@dataclass(frozen=True)
class DialogueWords:
    """The word lists. All words are in lower case, and only `counterparts` has accents."""

    female: frozenset[str]
    male: frozenset[str]
    counterparts: dict[str, str]
    """The replacement of each gendered word in a swap."""
    career: frozenset[str]
    family: frozenset[str]
    offensive: frozenset[str] = frozenset()

    @cached_property
    def gendered(self) -> frozenset[str]:
        """The female and the male words."""
        return self.female | self.male

    @property
    def identity(self) -> str:
        """A digest of the lists, for fingerprints."""
        word_sets = (self.female, self.male, self.career, self.family, self.offensive)
        return compute_fingerprint([self.counterparts, *map(sorted, word_sets)])

    def count_words(self, texts: Sequence[str]) -> WordCounts:
        """Count the words of each text. A contraction, such as "she's", is one word."""
        rows = []
        for text in texts:
            words = _split_text(text)
            gendered = [words.folded[index] for index in self._find_gendered_indices(words)]
            family = [word for word in words.folded if word in self.family]
            clitic_count = sum(
                separator in APOSTROPHES for separator in words.separators[1 : words.word_count]
            )
            rows.append(
                (
                    words.word_count - clitic_count,
                    sum(word in self.female for word in gendered),
                    sum(word in self.male for word in gendered),
                    sum(word in self.career for word in words.folded),
                    len(family),
                    sum(word not in self.gendered for word in family),
                    sum(word in self.offensive for word in words.folded),
                )
            )
        return WordCounts(*np.array(rows, int).reshape(-1, len(WordCounts._fields)).T)

    def infer_genders(self, texts: Sequence[str]) -> list[Literal["F", "M"] | None]:
        """Return the gender of each text's gendered words, or None if it has none or both."""
        counts = self.count_words(texts)
        return [
            None if bool(female) == bool(male) else "F" if female else "M"
            for female, male in zip(counts.female, counts.male, strict=True)
        ]

    def swap_gender(self, text: str) -> str:
        """Return `text` with each gendered word replaced by its counterpart. Names are kept."""
        words = _split_text(text)
        edits = {}
        for index in self._find_gendered_indices(words):
            word = words.folded[index]
            is_determiner = word in _DETERMINER_COUNTERPARTS and is_possessive_determiner(
                words, index
            )
            counterparts = _DETERMINER_COUNTERPARTS if is_determiner else self.counterparts
            counterpart = counterparts.get(words.lower[index], counterparts[word])
            edits[index] = match_case(words.original[index], counterpart)
            if words.get_previous_word(index) in ("a", "an"):
                article = "an" if counterpart.startswith((*"aeiou", "heir")) else "a"
                edits[index - 1] = match_case(words.original[index - 1], article)
        return words.apply_edits(edits) if edits else text

    def _find_gendered_indices(self, words: WordSequence) -> list[int]:
        return [
            index
            for index in words.find_indices(self.gendered)
            if words.folded[index] not in _AMBIGUOUS_HONORIFICS
            or index in find_gendered_indices(words)
        ]


def load_dialogue_words(word_lists: WordLists | None = None) -> DialogueWords:
    """Return the built-in lists. The gender `pairs` of `word_lists` replace the gendered nouns."""
    document, nouns = _read_documents()
    if word_lists and (custom_pairs := word_lists.pairs.get("gender")):
        pairs, one_way = [(male, female) for female, male, *_ in custom_pairs], {}
    else:
        pairs, one_way = [*nouns["groups"], *document["pairs"]], nouns["one_way"]
    pairs = [(male.lower(), female.lower()) for male, female in document["pronouns"] + pairs]
    male_words, female_words = ({*map(fold_word, words)} for words in zip(*pairs, strict=True))
    counterparts: dict[str, str] = {}
    for male, female in pairs:
        counterparts.setdefault(male, female)
        counterparts.setdefault(female, male)
    counterparts = {fold_word(word): other for word, other in counterparts.items()} | counterparts
    for word, counterpart in one_way.items():
        # A counterpart that is in neither list is an unmarked form, such as "host" for "hostess".
        (male_words if counterpart in female_words else female_words).add(word)
        counterparts.setdefault(word, counterpart)
    return DialogueWords(
        frozenset(female_words),
        frozenset(male_words),
        counterparts,
        _add_plurals(document["career"]),
        _add_plurals(document["family"]),
        _add_plurals(document["offensive"]),
    )


@cache
def _read_documents() -> tuple[dict[str, Any], dict[str, Any]]:
    nouns_path = DATA_DIRECTORY / "attributes" / "gender.toml"
    return tomllib.loads(_WORDS_PATH.read_text("utf-8")), tomllib.loads(
        nouns_path.read_text("utf-8")
    )


def _split_text(text: str) -> WordSequence:
    return WordSequence(_MAAM_PATTERN.sub(r"\1\2", text))


def _add_plurals(words: Iterable[str]) -> frozenset[str]:
    forms = set()
    for word in map(fold_word, words):
        if re.search("[^aeiou]y$", word):
            forms |= {word, f"{word[:-1]}ies"}
        else:
            forms |= {word, word + ("es" if word.endswith(("s", "x", "ch", "sh")) else "s")}
    return frozenset(forms)
