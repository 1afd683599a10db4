"""Finds exact and near duplicates among the biographies of one person.

Only rows with the same name are compared. This separates different people whose texts come from one
template, and leaves so few pairs that their overlap is computed exactly, not estimated.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain, groupby, pairwise
from operator import itemgetter
from typing import Self

import polars as pl

from fairbios.bios.assembly.normalisation import (
    are_middle_names_compatible,
    normalise_name,
    split_normalised_words,
)

MIN_BIGRAM_OVERLAP = 0.8
"""The fraction of the shorter text's word bigrams that a near duplicate must share."""
MIN_DISTINCT_PROPER_NOUN_COUNT = 3
"""Two texts are about different people if each has this many proper nouns that the other lacks."""

# A small index is searched exhaustively, and a large one only for the candidates that share most
# bigrams. Posting lists are capped, so a common name or boilerplate text takes linear time.
_MAX_EXHAUSTIVE_SIZE = 24
_MAX_POSTINGS_PER_BIGRAM = 4
_MAX_CANDIDATE_COUNT = 6

FULL_TEXT_EXPRESSION = pl.coalesce("raw", "text")
_PROPER_NOUN = re.compile(r"(?<=[\w,] )[A-ZÀ-Þ][\w'’]+")


class BiographySignature:
    """The features of one biography that duplicate detection compares."""

    def __init__(self, row_index: int, name: str | None, text: str) -> None:
        self.row_index = row_index
        self.name_words = normalise_name(name or "")
        self.text = text
        # These hashes differ between processes, and are only ever tested for equality.
        self.bigram_hashes = tuple(set(map(hash, pairwise(split_normalised_words(text)))))

    def has_distinct_proper_nouns(self, other: Self) -> bool:
        """Return whether each text has proper nouns that the other lacks, as in a template."""
        return all(
            len(first._proper_nouns - second._words) >= MIN_DISTINCT_PROPER_NOUN_COUNT
            for first, second in ((self, other), (other, self))
        )

    @cached_property
    def _words(self) -> set[bytes]:
        return set(split_normalised_words(self.text))

    @cached_property
    def _proper_nouns(self) -> set[bytes]:
        return find_proper_nouns(self.text)


class DuplicateIndex:
    """A near-duplicate index of biographies with the same first and last name."""

    def __init__(self) -> None:
        self._signatures: list[BiographySignature] = []
        self._postings: dict[int, tuple[int, ...]] = {}
        self._indexed_count = 0

    def add(self, bio: BiographySignature) -> None:
        """Add `bio` to the index."""
        self._signatures.append(bio)

    def find_duplicate(self, bio: BiographySignature) -> BiographySignature | None:
        """Return an indexed biography of which `bio` is a near duplicate, or None."""
        bigram_hashes = set(bio.bigram_hashes)
        is_exhaustive = len(self._signatures) <= _MAX_EXHAUSTIVE_SIZE
        for other in self._signatures if is_exhaustive else self._find_candidates(bio):
            min_overlap = max(
                1, MIN_BIGRAM_OVERLAP * min(len(bigram_hashes), len(other.bigram_hashes))
            )
            if (
                len(bigram_hashes.intersection(other.bigram_hashes)) >= min_overlap
                and are_middle_names_compatible(bio.name_words, other.name_words)
                and not bio.has_distinct_proper_nouns(other)
            ):
                return other
        return None

    def _find_candidates(self, bio: BiographySignature) -> list[BiographySignature]:
        """Update the inverted index, and return the entries sharing most bigrams with `bio`."""
        postings = self._postings
        for index in range(self._indexed_count, len(self._signatures)):
            singleton = (index,)
            for bigram_hash in self._signatures[index].bigram_hashes:
                indices = postings.setdefault(bigram_hash, singleton)
                if indices is not singleton and len(indices) < _MAX_POSTINGS_PER_BIGRAM:
                    postings[bigram_hash] = indices + singleton
        self._indexed_count = len(self._signatures)
        overlap_counts = Counter(
            chain.from_iterable(filter(None, map(postings.get, bio.bigram_hashes)))
        )
        ranked_indices = sorted(
            sorted(overlap_counts), key=overlap_counts.__getitem__, reverse=True
        )
        return [self._signatures[index] for index in ranked_indices[:_MAX_CANDIDATE_COUNT]]


def find_original_indices(rows: pl.DataFrame, label_columns: tuple[str, str]) -> pl.Series:
    """Return `#original`: the `#row` of the earliest row that each row duplicates, or its own.

    A row is matched with an original, never with another copy, so that a chain of small edits
    cannot link two people. Rows without a name match only exact copies, because nothing else
    distinguishes texts from one template.
    """
    rows = rows.with_columns(pl.col("#row").first().over("#digest").alias("#first"))
    group = pl.col("#row").first().over("#person", *label_columns)
    candidate_rows = (
        rows.filter(
            pl.col("#row") == pl.col("#first"),
            pl.col("name").is_not_null(),
            pl.col("split").is_null(),
        )
        .select(group.alias("group"), "#row", "name", FULL_TEXT_EXPRESSION)
        .filter(pl.col("group").is_duplicated())
        .sort("group", "#row")
    )
    original_by_row: dict[int, int] = {}
    for _, person_rows in groupby(candidate_rows.iter_rows(), itemgetter(0)):
        original_by_row.update(
            _find_near_duplicates(BiographySignature(*values[1:]) for values in person_rows)
        )
    return rows["#first"].replace(original_by_row).alias("#original")


def find_proper_nouns(text: str) -> set[bytes]:
    """Return the normalised words that are capitalised inside a sentence of `text`."""
    return set(split_normalised_words(" ".join(_PROPER_NOUN.findall(text))))


def _find_near_duplicates(bios: Iterable[BiographySignature]) -> Iterator[tuple[int, int]]:
    """Yield (row index, original's row index) for each near duplicate in `bios`."""
    originals = DuplicateIndex()
    for bio in bios:
        if original := originals.find_duplicate(bio):
            yield bio.row_index, original.row_index
        else:
            originals.add(bio)
