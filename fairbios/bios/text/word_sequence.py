"""Tokenise a text into the word sequence that the scrub and swap rules read and edit."""

import re
import unicodedata
from collections.abc import Mapping, Set
from functools import cache
from itertools import compress, count
from operator import ne

from fairbios.bios.text.word_classes import WORD_CLASSES

# Letters, digits and combining accents. Explicit ranges match faster than \w, and exclude "_".
_WORD_PATTERN = re.compile("([0-9A-Za-zÀ-ÖØ-öø-ʯ\u0300-\u1fff\u3040-\ud7ff]+)")
_SENTENCE_BREAK_PATTERN = re.compile(r"[.!?:;\n|•…“\"(]")
APOSTROPHES = tuple("'’‘ʼʻʿʾ`´")
_NON_DECOMPOSABLE_LETTERS = str.maketrans("øłđðıħ", "olddih") | str.maketrans(
    {"æ": "ae", "œ": "oe", "þ": "th"}
)
HYPHENS = ("-", "‐", "‑")
WORD_JOINERS = APOSTROPHES + HYPHENS
MAX_NAME_WORD_COUNT = 8
"""The maximum number of words that a rule scans for a name, which keeps the run time linear."""

WordEdits = dict[int, str]
"""Replacement words by index. An empty string deletes the word and the separator before it."""


class WordSequence:
    """A text split into words and separators.

    The lists are padded with four empty strings, so an index just outside the text, on either side,
    reads an empty word.

    Attributes:
        original: The words as spelled in the text.
        lower: The words in lowercase.
        folded: The words after `fold_word`.
        separators: The text between words. `separators[index]` precedes `original[index]`.
        word_count: The number of words, without the padding.
        is_uncased: Whether the text is all lowercase or all uppercase.
    """

    def __init__(self, text: str) -> None:
        self._segments = _WORD_PATTERN.split(text)
        self.is_uncased = text.islower() or text.isupper()
        self.word_count = len(self._segments) // 2
        self.original = self._segments[1::2] + [""] * 4
        self.separators = self._segments[::2] + [""] * 4
        lowercase_text = " ".join(self.original).lower()
        self.lower = self.folded = lowercase_text.split(" ")
        if not lowercase_text.isascii():
            # An isolated combining accent folds to "", which would match the padding.
            self.folded = [
                word if word.isascii() else fold_word(word) or word for word in self.lower
            ]
        self._vocabulary = set(self.folded)

    def find_capitalised_indices(self) -> list[int]:
        """Return the indices of the words that contain an uppercase letter."""
        return list(compress(count(), map(ne, self.original, self.lower, strict=True)))

    def find_indices(self, vocabulary: Set[str]) -> list[int]:
        """Return the indices of the folded words that are in `vocabulary`, in ascending order."""
        # Few words match, and `list.index` is faster than a Python loop over all words.
        folded, indices, matches = self.folded, [], vocabulary & self._vocabulary
        if len(matches) > MAX_NAME_WORD_COUNT:
            return [index for index, word in enumerate(folded) if word in matches]
        for word in matches:
            index = -1
            for _ in range(folded.count(word)):
                indices.append(index := folded.index(word, index + 1))
        return sorted(indices)

    def get_next_word(self, index: int) -> str:
        """Return the lowercase word after `index`, or "" if punctuation separates them."""
        return self.lower[index + 1] if self.separators[index + 1].isspace() else ""

    def get_previous_word(self, index: int) -> str:
        """Return the lowercase word before `index`, or "" if punctuation separates them."""
        return self.lower[index - 1] if self.separators[index].isspace() else ""

    def is_capitalised(self, index: int) -> bool:
        """Return whether the word at `index` starts with an uppercase letter."""
        return self.original[index][:1].isupper()

    def is_possessive(self, index: int) -> bool:
        """Return whether "'s" follows the word at `index`."""
        return self.lower[index + 1] == "s" and self.separators[index + 1] in APOSTROPHES

    def is_hyphenated(self, index: int) -> bool:
        """Return whether a hyphen joins the word at `index` to the next word."""
        return self.separators[index + 1] in HYPHENS and index + 1 < self.word_count

    def is_sentence_start(self, index: int) -> bool:
        """Return whether the word at `index` starts a sentence, quotation or parenthetical."""
        if index == 0:
            return True
        separator = self.separators[index]
        has_break = separator != " " and _SENTENCE_BREAK_PATTERN.search(separator) is not None
        return has_break and not self.continues_name(index)

    def continues_name(self, index: int) -> bool:
        """Return whether the separator before `index` can occur inside a proper name."""
        separator = self.separators[index]
        if not 0 < index < self.word_count:
            return False
        if (separator.isspace() and "\n" not in separator) or separator in WORD_JOINERS:
            return True
        previous_word = self.lower[index - 1]
        return separator.rstrip() == "." and (
            len(previous_word) == 1 or previous_word in WORD_CLASSES["abbreviations"]
        )

    def find_name_end(self, index: int) -> int:
        """Return the exclusive end of the span of capitalised words that includes `index`."""
        end = index + 1
        max_end = index + MAX_NAME_WORD_COUNT
        while end < max_end and self.original[end][:1].isupper() and self.continues_name(end):
            end += 1
        return end

    def find_name_start(self, index: int) -> int:
        """Return the start of the span of capitalised words that includes `index`."""
        start, min_start = index, index - MAX_NAME_WORD_COUNT
        while start > min_start and self.is_capitalised(start - 1) and self.continues_name(start):
            start -= 1
        return start

    def is_in_institution_name(self, index: int) -> bool:
        """Return whether the word at `index` is in a name like "St. Mary" or "King's College"."""
        previous_word = self.lower[index - 1]
        if previous_word in WORD_CLASSES["location_prefixes"] and self.is_capitalised(index - 1):
            return self.continues_name(index)
        end = self.find_name_end(index)
        if self.is_possessive(end - 1):
            end = self.find_name_end(end)
        return not WORD_CLASSES["institutions"].isdisjoint(self.lower[index + 1 : end])

    def apply_edits(self, edits: Mapping[int, str]) -> str:
        """Return the text with `edits` applied (see `WordEdits`)."""
        segments = self._segments.copy()
        for index, word in edits.items():
            if self.is_uncased:
                word = word.lower() if segments[2 * index + 1].islower() else word.upper()
            segments[2 * index + 1] = word
            if not word:
                segments[2 * index] = ""
        return "".join(segments)


def match_case(reference: str, word: str) -> str:
    """Return `word` uppercased or capitalised to match `reference`."""
    if reference.isupper() and len(reference) > 1:
        return word.upper()
    return word[:1].upper() + word[1:] if reference[:1].isupper() else word


def fold_word(word: str) -> str:
    """Return `word` without case or accents, so that José equals JOSE and Łukasz equals Lukasz."""
    if word.isascii():
        return word.lower()
    return "".join(map(_fold_character, word))


@cache
def _fold_character(character: str) -> str:
    letters = (
        unicodedata.normalize("NFKD", character).casefold().translate(_NON_DECOMPOSABLE_LETTERS)
    )
    return "".join(letter for letter in letters if unicodedata.category(letter) not in ("Mn", "Cf"))
