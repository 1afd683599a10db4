import re
import sys

import numpy as np
import pytest

from fairbios.models.linear.indicators import IndicatorMatrix
from fairbios.models.words import RaggedArray, split_words


def test_split_words_matches_the_word_regex():
    all_characters = "".join(f"a{chr(code_point)}" for code_point in range(sys.maxunicode + 1))
    for text in (all_characters, all_characters[:256], "", "She’s Zoë's co-author_1"):
        assert split_words(text) == re.findall(r"\w+", text)


@pytest.mark.parametrize("row_count", [0, 1, 5000])
def test_embedding_sums_and_transpose_match_the_dense_matrix(row_count):
    rng = np.random.default_rng(0)
    dense = rng.random((row_count, 12)) < rng.random((row_count, 1))
    embeddings = rng.standard_normal((12, 3), np.float32)
    column_indices = RaggedArray.from_lists(map(np.flatnonzero, dense))
    np.testing.assert_allclose(
        column_indices.sum_embeddings(embeddings), dense @ embeddings, atol=1e-5
    )
    transposed = IndicatorMatrix(column_indices, 12).transposed
    expected = RaggedArray.from_lists(map(np.flatnonzero, dense.T))
    assert transposed.column_indices.values.tolist() == expected.values.tolist()
    assert transposed.column_indices.offsets.tolist() == expected.offsets.tolist()


@pytest.mark.parametrize("row_count", [0, 1, 5000])
def test_the_parts_of_a_difference_match_the_dense_matrices(row_count):
    first, second = np.random.default_rng(0).random((2, row_count, 12)) < 0.4
    matrices = [
        IndicatorMatrix(RaggedArray.from_lists(np.flatnonzero(row)[::-1] for row in dense), 12)
        for dense in (first, second)
    ]
    parts = matrices[0].split_difference(matrices[1])
    for part, expected in zip(parts, (first & ~second, second & ~first), strict=True):
        actual = part.column_indices.sum_embeddings(np.eye(12, dtype=np.float32))
        np.testing.assert_array_equal(actual, expected)
