"""Finds identity terms in texts, as whole words."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fairbios.errors import FairbiosError

MAX_TERM_WORDS = 12

# Spaces and hyphens are only separators, so "middle-aged" matches "middle aged". Other punctuation
# is a token, so it is part of "LGBTQ+" and prevents a match in "the middle. Aged".
_TOKEN = re.compile(r"[^\W_]+|[^\w\s\-‐‑]")


class Term(NamedTuple):
    """One spelling of an identity term."""

    spelling: str
    group: str
    """The group that the term belongs to. "muslim" and "muslims" may have the same group."""
    attribute: str | None = None


class TermMatch(NamedTuple):
    """One occurrence of a term, at the character offsets `start:end`."""

    start: int
    end: int
    term: Term


class TermFinder:
    """A case-insensitive, longest-match finder: "African American" is not also "American".

    Raises:
        FairbiosError: If a term is empty, exceeds `MAX_TERM_WORDS`, or is in two groups.
    """

    def __init__(self, terms: Iterable[Term]) -> None:
        self._terms: dict[tuple[str, ...], Term] = {}
        self._max_length_by_first_word: dict[str, int] = {}
        for term in terms:
            words = tuple(_TOKEN.findall(term.spelling.casefold()))
            if not 0 < len(words) <= MAX_TERM_WORDS:
                raise FairbiosError(
                    f"The term {term.spelling[:60]!r} has {len(words)} words, but must have 1 to "
                    f"{MAX_TERM_WORDS}."
                )
            if (existing_term := self._terms.setdefault(words, term)).group != term.group:
                raise FairbiosError(
                    f"The term {term.spelling!r} is in two groups: "
                    f"{existing_term.group} and {term.group}."
                )
            self._max_length_by_first_word[words[0]] = max(
                len(words), self._max_length_by_first_word.get(words[0], 0)
            )

    @property
    def terms(self) -> list[Term]:
        """The distinct terms."""
        return list(self._terms.values())

    def find_matches(self, text: str) -> Iterator[TermMatch]:
        """Yield the non-overlapping matches in `text`, from left to right."""
        tokens = list(_TOKEN.finditer(text))
        words = [token[0].casefold() for token in tokens]
        next_start = 0
        for start, word in enumerate(words):
            if start < next_start or word not in self._max_length_by_first_word:
                continue
            for end in range(
                min(start + self._max_length_by_first_word[word], len(words)), start, -1
            ):
                if term := self._terms.get(tuple(words[start:end])):
                    yield TermMatch(tokens[start].start(), tokens[end - 1].end(), term)
                    next_start = end
                    break

    def find_groups(self, text: str) -> list[str]:
        """Return the distinct groups whose terms occur in `text`, in alphabetical order."""
        if self._max_length_by_first_word.keys().isdisjoint(_TOKEN.findall(text.casefold())):
            return []
        return sorted({match.term.group for match in self.find_matches(text)})
