"""Finds listed names: as the subject of a row, and as mentions in any text."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import polars as pl

from fairbios.bios.assembly.normalisation import (
    are_middle_names_compatible,
    join_normalised_words,
    normalise_name,
)
from fairbios.bios.assembly.removal_list import RemovalEntry
from fairbios.bios.text.word_classes import get_word_set
from fairbios.bios.text.word_sequence import APOSTROPHES, HYPHENS, fold_word

NAME_PLACEHOLDER = "[name]"
MAX_MIDDLE_WORDS = 4

_LETTERS = r"(?:[^\W\d_]|[\u0300-\u036f\u00ad])+"
_APOSTROPHE = f"[{''.join(APOSTROPHES)}]"
# "O'Hara" is one word, but a possessive is not part of its word.
_WORD = re.compile(rf"{_LETTERS}(?:{_APOSTROPHE}(?![sS]\b){_LETTERS})*")
# What can separate the words of a name, in prose or in a URL.
_NAME_SEPARATOR = re.compile(r"""[\s\u200b"“”‘’'()*_+/.‐‑-]+""")
_PARTICLES = frozenset(b"al bin da de del della der di dos du el la le van von y".split())
_ROLES = {role.rpartition("-")[2].encode() for role in get_word_set("before_names")}
_DEGREES = frozenset(map(str.encode, get_word_set("degrees")))
# The letters that `fold_word` changes, although NFKD and lower case do not.
_FOLDED_LETTERS = {letter: fold_word(letter) for letter in "øłđðıħæœþßς"}


class ListedName(NamedTuple):
    """The normalised words of a name, and the entry that lists it."""

    words: tuple[bytes, ...]
    entry: RemovalEntry

    def matches(self, name_words: list[bytes]) -> bool:
        """Return whether `name_words` are this name, possibly followed by a second surname."""
        if len(self.words) == 1 or len(name_words) < 2:
            return tuple(name_words) == self.words
        return name_words[0] == self.words[0] and any(
            word == self.words[-1]
            and are_middle_names_compatible(name_words[:end], list(self.words))
            for end, word in enumerate(name_words[1:], 2)
        )


class Mention(NamedTuple):
    """The character offsets of a listed name in a text."""

    start: int
    end: int
    name: ListedName


class Word(NamedTuple):
    """One word of a text."""

    start: int
    end: int
    normalised: bytes
    is_capitalised: bool
    separator: str
    """The text between the previous word and this one."""


class NameIndex:
    """An index of listed names by their first word."""

    def __init__(self, names: Iterable[ListedName]) -> None:
        self._by_first_word: defaultdict[bytes, list[ListedName]] = defaultdict(list)
        self._by_joined_words: defaultdict[bytes, list[ListedName]] = defaultdict(list)
        self._last_words_by_first: defaultdict[str, set[str]] = defaultdict(set)
        for name in sorted(set(names)):
            self._by_first_word[name.words[0]].append(name)
            self._last_words_by_first[name.words[0].decode()].add(name.words[-1].decode())
            if name.words[1:]:
                for joined_words in {b"".join(name.words), name.words[0] + name.words[-1]}:
                    self._by_joined_words[joined_words].append(name)

    def prefilter_texts(self, texts: pl.Series) -> pl.Series:
        """Return a mask that includes all folded `texts` with a listed name, and few others."""
        if not self._by_first_word:
            return pl.repeat(False, len(texts), eager=True)
        last_words_by_first = self._last_words_by_first
        first_words = texts.str.extract_many(list(last_words_by_first), overlapping=True)
        indices = (first_words.list.len() > 0).arg_true()
        is_match = [
            any(last in text for first in set(words) for last in last_words_by_first[first])
            for text, words in zip(texts[indices], first_words[indices].to_list(), strict=True)
        ]
        return pl.repeat(False, len(texts), eager=True).scatter(
            indices.filter(pl.Series(is_match, dtype=pl.Boolean)), True
        )

    def match_name(self, name: str | None) -> set[ListedName]:
        """Return the listed names that match the subject's `name`, in either word order."""
        words = normalise_name(name or "")
        forms = [strip_role_and_degrees(words), words, *([words[::-1]] if len(words) == 2 else [])]
        return {
            listed_name
            for form in filter(None, forms)
            for listed_name in self._by_first_word.get(form[0], ())
            if listed_name.matches(form)
        }

    def find_mentions(self, text: str) -> Iterator[Mention]:
        """Yield each occurrence of a listed name, in any case, accents and word order."""
        words, is_uncased = split_words(text), text.islower()
        for index, word in enumerate(words):
            for name in self._by_joined_words.get(word.normalised, ()):
                yield Mention(word.start, word.end, name)
            for name in self._by_first_word.get(word.normalised, ()):
                # In a text with capitals, "will" is not the name Will, but "@will" is.
                if not (
                    name.words[1:]
                    or word.is_capitalised
                    or is_uncased
                    or word.separator.endswith(("@", "/"))
                ):
                    continue
                if (last_index := _find_last_word(words, index, name)) is not None:
                    yield Mention(word.start, words[last_index].end, name)
                elif _is_inverted(words, index, name):
                    yield Mention(words[index - 1].start, word.end, name)


def fold_texts(texts: pl.Series) -> pl.Series:
    """Return `texts` in lower case, without accents and apostrophes, for a prefilter."""
    return (
        texts.str.normalize("NFKD")
        .str.to_lowercase()
        .str.replace_all(rf"[\p{{Mn}}\p{{Cf}}]|{_APOSTROPHE}", "")
        .str.replace_many(_FOLDED_LETTERS)
    )


def strip_role_and_degrees(words: list[bytes]) -> list[bytes]:
    """Reduce a name copied from a page, such as "founder ann lee phd faan", to "ann lee"."""
    start = max((index + 1 for index, word in enumerate(words[:-2]) if word in _ROLES), default=0)
    end = next((index for index in range(start + 2, len(words)) if words[index] in _DEGREES), None)
    return words[start:end]


def redact_names(text: str, mentions: Iterable[Mention], single_words: Collection[bytes]) -> str:
    """Replace `mentions`, and the capitalised words in `single_words`, by `NAME_PLACEHOLDER`."""
    spans = [(mention.start, mention.end) for mention in mentions]
    spans += [
        (word.start, word.end)
        for word in split_words(text)
        if word.is_capitalised and word.normalised in single_words
    ]
    parts: list[str] = []
    offset = 0
    for start, end in sorted(spans):
        if start >= offset:
            parts += text[offset:start], NAME_PLACEHOLDER
        offset = max(offset, end)
    return "".join([*parts, text[offset:]])


def split_words(text: str) -> list[Word]:
    """Return the words of `text`, without possessives."""
    words, previous_end = [], 0
    for match in _WORD.finditer(text):
        normalised, separator = join_normalised_words(match[0]), text[previous_end : match.start()]
        words.append(Word(*match.span(), normalised, not match[0][0].islower(), separator))
        previous_end = match.end()
    return words


def _find_last_word(words: list[Word], first_index: int, name: ListedName) -> int | None:
    """Return the index at which `name` ends, if it starts at `first_index`."""
    if len(name.words) == 1:
        return first_index
    seen_words = [name.words[0]]
    following = words[first_index + 1 : first_index + len(name.words) + MAX_MIDDLE_WORDS]
    for index, word in enumerate(following, first_index + 1):
        ends_sentence = ". " in word.separator and len(seen_words[-1]) > 1
        if ends_sentence or not _NAME_SEPARATOR.fullmatch(word.separator):
            break
        seen_words.append(word.normalised)
        if word.normalised == name.words[-1] and name.matches(seen_words):
            second_surnames = islice(words, index + 1, index + 2)
            return index + any(
                surname.is_capitalised and surname.separator in HYPHENS
                for surname in second_surnames
            )
        is_initial = len(word.normalised) == 1 and not word.separator.isspace()
        if not (word.is_capitalised or is_initial or word.normalised in {*_PARTICLES, *name.words}):
            break
    return None


def _is_inverted(words: list[Word], first_index: int, name: ListedName) -> bool:
    """Return whether the first name at `first_index` follows its surname: "Varga, Odile"."""
    if not first_index or words[first_index - 1].normalised != name.words[-1]:
        return False
    separator = words[first_index].separator
    if ". " in separator or not _NAME_SEPARATOR.fullmatch(separator.replace(",", " ")):
        return False
    # In "Anton Varga, Odile Reyes", the two words belong to different people.
    return not any(
        word.is_capitalised
        and word.separator == " "
        and len(word.normalised) > 1
        and word.normalised not in name.words
        for word in words[first_index + 1 : first_index + 2]
    )
