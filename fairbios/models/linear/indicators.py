"""Sparse word indicators, and the trained `bow` classifier. Does not import torch."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat

import numpy as np

from fairbios.models.arrays import (
    FloatArray,
    IndexArray,
    Json,
    ModelInputs,
    WordWeights,
    validate_texts,
)
from fairbios.models.linear.token_table import get_token_table
from fairbios.models.result_cache import RESULT_CACHE, hash_texts
from fairbios.models.words import RaggedArray

_ROWS_PER_CHUNK = 2048
# A tile of a 28-class operand then fits in an L2 cache of 1 MB.
TILE_ROW_COUNT = 8192
# A vocabulary is sorted by frequency, so these columns have nearly all of the ones.
TILE_COLUMN_COUNT = 4096


@dataclass(frozen=True)
class IndicatorMatrix:
    """A sparse binary matrix, stored as the column indices of the ones in each row."""

    column_indices: RaggedArray
    column_count: int

    @cached_property
    def column_sums(self) -> IndexArray:
        """The number of ones in each column."""
        return np.bincount(self.column_indices.values, minlength=self.column_count)

    @property
    def transposed(self) -> IndicatorMatrix:
        """The transpose of this matrix."""
        row_count = len(self.column_indices)
        # With the column index in the high bits, a plain sort replaces a stable argsort.
        sort_keys = np.left_shift(self.column_indices.values, 32, dtype=np.int64)
        sort_keys |= np.repeat(np.arange(row_count, dtype=np.int32), self.column_indices.lengths)
        sort_keys.sort()
        rows_by_column = sort_keys.astype(np.int32)
        offsets = np.concatenate([[0], self.column_sums.cumsum()])
        return IndicatorMatrix(RaggedArray(rows_by_column, offsets), row_count)

    @cached_property
    def tiled_transposed(self) -> IndicatorMatrix:
        """The transpose, with each of its first `TILE_COLUMN_COUNT` rows split into partial rows.

        There is one partial row for each of the `tile_count` ranges of this matrix's rows, so a
        product reads one cache-sized range of its operand at a time. The rows of the result are
        the partial rows of each tile, followed by the rows that are not split.
        """
        columns, width = self.column_indices, min(self.column_count, TILE_COLUMN_COUNT)
        values = columns.values + np.int32((self.tile_count - 1) * width)
        for index, start in enumerate(range(0, len(columns), TILE_ROW_COUNT)):
            entries = slice(*columns.offsets[[start, min(start + TILE_ROW_COUNT, len(columns))]])
            tile = columns.values[entries]
            np.add(tile, index * width, out=values[entries], where=tile < width)
        row_count = self.column_count + (self.tile_count - 1) * width
        return IndicatorMatrix(RaggedArray(values, columns.offsets), row_count).transposed

    @property
    def tile_count(self) -> int:
        """The number of row ranges in `tiled_transposed`."""
        return max(1, -(-len(self.column_indices) // TILE_ROW_COUNT))

    def split_difference(self, other: IndicatorMatrix) -> tuple[IndicatorMatrix, IndicatorMatrix]:
        """Return the positive and the negative part of `self - other`."""
        row_count = len(self.column_indices)
        parts: tuple[list[RaggedArray], list[RaggedArray]] = [], []
        for rows in np.array_split(np.arange(row_count), row_count // _ROWS_PER_CHUNK + 1):
            keys = [matrix._get_entry_keys(rows) for matrix in (self, other)]
            sorted_keys = np.sort(np.concatenate([2 * keys[0], 2 * keys[1] + 1]))
            entries = sorted_keys >> 1
            is_distinct = np.diff(entries, prepend=-1, append=-1) != 0
            unpaired_keys = sorted_keys[is_distinct[:-1] & is_distinct[1:]]
            for side, chunks in enumerate(parts):
                side_keys = unpaired_keys[unpaired_keys & 1 == side] >> 1
                offsets = np.searchsorted(side_keys >> 32, np.arange(len(rows) + 1))
                chunks.append(RaggedArray(side_keys.astype(np.int32), offsets))
        positive, negative = map(RaggedArray.concatenate, parts)
        return (
            IndicatorMatrix(positive, self.column_count),
            IndicatorMatrix(negative, self.column_count),
        )

    def _get_entry_keys(self, rows: IndexArray) -> IndexArray:
        """Return `index in rows << 32 | column` for each one in `rows`."""
        columns = self.column_indices.take(rows)
        return np.repeat(np.arange(len(rows)) << 32, columns.lengths) | columns.values


class Vocabulary:
    """A mapping from words to column indices."""

    def __init__(self, words: list[str]) -> None:
        self.words = words
        self.word_indices = {word: index for index, word in enumerate(words)}

    def vectorise(self, inputs: ModelInputs, row_indices: IndexArray) -> IndicatorMatrix:
        """Return the word indicators of the selected texts, ignoring case and unknown words."""
        texts = validate_texts(inputs, row_indices)
        return RESULT_CACHE.get_or_compute(
            lambda: ("indicators", self._words_hash, hash_texts(texts)),
            lambda: self._build_indicators(texts),
            lambda indicators: indicators.column_indices.values.nbytes,
        )

    @cached_property
    def _words_hash(self) -> int:
        return hash_texts(self.words)

    def _build_indicators(self, texts: list[str]) -> IndicatorMatrix:
        table = get_token_table()
        tokens = table.index_texts(texts)
        if len(table.word_ids) < len(self.words):
            column_indices = _look_up_words(self.word_indices, table.word_ids)
        else:
            # The extra last entry receives the words that are in no text.
            column_indices = np.full(len(table.word_ids) + 1, -1)
            column_indices[_look_up_words(table.word_ids, self.words)] = np.arange(len(self.words))
        return IndicatorMatrix(tokens.remap_values(column_indices), len(self.words))


def _look_up_words(indices: Mapping[str, int], words: Iterable[str]) -> IndexArray:
    """Return the value of each of `words` in `indices`, or -1."""
    return np.fromiter(map(indices.get, words, repeat(-1)), np.int64)


@dataclass(frozen=True)
class BagOfWordsClassifier:
    """The `Predictor` of `bow`. A word counts once per text, regardless of its frequency."""

    vocabulary: Vocabulary
    weight: FloatArray
    """[word, output]"""
    bias: FloatArray
    weight_without_terms: FloatArray | None = None
    """The solution before the loss terms were added, if there were any. It is not saved."""

    @property
    def config(self) -> Json:
        return {"words": self.vocabulary.words, "outputs": len(self.bias)}

    def prepare_inputs(self, inputs: ModelInputs, row_indices: IndexArray) -> IndicatorMatrix:
        return self.vocabulary.vectorise(inputs, row_indices)

    def compute_logits(self, batch_source: IndicatorMatrix) -> FloatArray:
        return batch_source.column_indices.sum_embeddings(self.weight) + self.bias

    # There is no hidden layer, so the logits serve as the representation.
    compute_representations = compute_logits

    def get_word_weights(self) -> WordWeights:
        return self.vocabulary.words, self.weight

    def compute_attention(self, texts: list[str]) -> None:
        return None
