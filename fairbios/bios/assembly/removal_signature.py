"""Recognises copies of a removed biography from hashes, because its text is no longer stored."""

from collections.abc import Iterable
from itertools import pairwise

from xxhash import xxh32_intdigest

from fairbios.bios.assembly.duplicates import MIN_DISTINCT_PROPER_NOUN_COUNT, find_proper_nouns
from fairbios.bios.assembly.normalisation import split_normalised_words
from fairbios.bios.assembly.removal_list import TextSignature

# Below the threshold of deduplication: one copy may have masked contacts, or be edited further.
MIN_BIGRAM_OVERLAP = 0.6


def compute_signature(text: str) -> TextSignature:
    """Return the hashes of the words, bigrams and proper nouns of `text`."""
    # Texts of only emoji or punctuation must not all be copies of each other.
    words = split_normalised_words(text) or text.encode().split()
    return TextSignature(
        words=_hash_all(words),
        bigrams=_hash_all(map(b" ".join, pairwise(words))),
        proper_nouns=_hash_all(find_proper_nouns(text)),
    )


def is_copy(first: TextSignature, second: TextSignature) -> bool:
    """Return whether two texts about people of one name describe the same person."""
    min_overlap = max(1, MIN_BIGRAM_OVERLAP * min(len(first.bigrams), len(second.bigrams)))
    distinct_proper_noun_count = min(
        len(first.proper_nouns - second.words), len(second.proper_nouns - first.words)
    )
    return first == second or (
        len(first.bigrams & second.bigrams) >= min_overlap
        and distinct_proper_noun_count < MIN_DISTINCT_PROPER_NOUN_COUNT
    )


def _hash_all(values: Iterable[bytes]) -> frozenset[int]:
    return frozenset(map(xxh32_intdigest, values))
