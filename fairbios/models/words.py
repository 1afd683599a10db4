"""Word tokenisation for `bow`, `word-vectors` and `gru`, and ragged arrays of token indices."""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fairbios.models.arrays import FloatArray, IndexArray

WORD_PATTERN = re.compile(r"\w+(?:['’]\w+)*")
"""Unlike `split_words`, this keeps a contraction as one word."""
_NON_ASCII_SEPARATOR = re.compile(r"[^\x00-\x7f\w]")
_ASCII_SEPARATORS_TO_SPACES = re.sub(rb"[^\w\x80-\xff]", b" ", bytes(range(256)))
# Small enough that a chunk's intermediate arrays stay in the CPU cache.
_LISTS_PER_CHUNK = 2048


def split_words(text: str) -> list[str]:
    r"""Return the same words as `re.findall(r"\w+", text)`, in half the time.

    An apostrophe is a separator, so "she's" and "women's" yield "she" and "women".
    """
    if not text.isascii():
        text = _NON_ASCII_SEPARATOR.sub(" ", text)
    return text.encode().translate(_ASCII_SEPARATORS_TO_SPACES).decode().split()


@dataclass(frozen=True)
class RaggedArray:
    """Concatenated lists of integers: list `i` is `values[offsets[i]:offsets[i + 1]]`."""

    values: NDArray[np.int32]
    offsets: IndexArray

    @classmethod
    def from_lists(cls, lists: Iterable[Iterable[int]]) -> Self:
        """Build a ragged array from nested iterables."""
        values, offsets = array("i"), [0]
        for list_values in lists:
            values.fromlist(list(list_values))  # Faster than `extend`.
            offsets.append(len(values))
        return cls(np.frombuffer(values, np.int32), np.array(offsets))

    @classmethod
    def concatenate(cls, arrays: Iterable[Self]) -> Self:
        """Return one ragged array with the lists of all `arrays`, of which there may be none."""
        parts = [cls.from_lists([]), *arrays]
        lengths = np.concatenate([[0], *(part.lengths for part in parts)])
        return cls(np.concatenate([part.values for part in parts]), lengths.cumsum())

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> IndexArray:
        """The length of each list."""
        return np.diff(self.offsets)

    def take(self, indices: IndexArray) -> Self:
        """Return the lists at `indices`."""
        lengths = self.offsets[indices + 1] - self.offsets[indices]
        offsets = np.concatenate([[0], lengths.cumsum()])
        shifts = self.offsets[indices] - offsets[:-1]
        values = np.empty(offsets[-1], self.values.dtype)
        for start in range(0, len(lengths), _LISTS_PER_CHUNK):
            end = min(start + _LISTS_PER_CHUNK, len(lengths))
            positions = np.repeat(shifts[start:end], lengths[start:end])
            positions += np.arange(offsets[start], offsets[end])
            values[offsets[start] : offsets[end]] = self.values[positions]
        return type(self)(values, offsets)

    def remap_values(self, mapping: NDArray[np.integer]) -> Self:
        """Replace each value by `mapping[value]`, and drop the values that become negative."""
        values = mapping.astype(np.int32)[self.values]
        dropped_indices = np.flatnonzero(values < 0)
        offsets = self.offsets - np.searchsorted(dropped_indices, self.offsets)
        return type(self)(values[values >= 0], offsets)

    def sum_embeddings(self, embeddings: FloatArray) -> FloatArray:
        """Return the sum of the rows of `embeddings` that each list indexes."""
        lengths = self.lengths
        sums = np.empty((len(self), embeddings.shape[1]), np.float32)
        longest_first = np.argsort(-lengths)
        # Accumulates position by position across lists, because `np.add.reduceat` is far slower.
        for chunk in np.split(longest_first, range(_LISTS_PER_CHUNK, len(self), _LISTS_PER_CHUNK)):
            offsets = self.offsets[chunk]
            chunk_sums = np.zeros((len(chunk), embeddings.shape[1]), np.float32)
            list_counts = len(chunk) - np.bincount(lengths[chunk]).cumsum()[:-1]
            for position, list_count in enumerate(list_counts.tolist()):
                indices = self.values[offsets[:list_count] + position]
                chunk_sums[:list_count] += embeddings.take(indices, 0)
            sums[chunk] = chunk_sums
        return sums

    def to_padded(self, padding_value: int) -> tuple[IndexArray, NDArray[np.bool_]]:
        """Return a right-padded matrix of at least one column, and the mask of its non-padding."""
        mask = np.arange(self.lengths.max(initial=1)) < self.lengths[:, None]
        matrix = np.full(mask.shape, padding_value)
        matrix[mask] = self.values
        return matrix, mask


def index_words(texts: Iterable[Iterable[str]]) -> tuple[list[str], RaggedArray]:
    """Return the distinct words in order of appearance, and each text as indices into them."""
    word_indices: defaultdict[str, int] = defaultdict(count().__next__)
    indexed_texts = RaggedArray.from_lists(map(word_indices.__getitem__, words) for words in texts)
    return list(word_indices), indexed_texts
