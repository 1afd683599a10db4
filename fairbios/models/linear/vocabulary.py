"""Selects the vocabulary of `bow` from its training texts."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import count

import numpy as np

from fairbios.errors import FairbiosError
from fairbios.models.arrays import IndexArray
from fairbios.models.linear.indicators import IndicatorMatrix, Vocabulary
from fairbios.models.linear.token_table import get_token_table
from fairbios.models.options import Options
from fairbios.models.result_cache import RESULT_CACHE, hash_texts

COPIES_PER_COUNT = 5


def build_vocabulary(texts: list[str], options: Options) -> tuple[Vocabulary, IndicatorMatrix]:
    """Return the vocabulary and the indicators of `texts`.

    Words are sorted by descending frequency, and then by first occurrence.

    Raises:
        FairbiosError: If the vocabulary is empty.
    """
    return RESULT_CACHE.get_or_compute(
        lambda: ("vocabulary", hash_texts(texts), options.min_count, options.drop_commonest),
        lambda: _select_words(texts, options),
        # The solver adds the transpose.
        lambda result: 2 * result[1].column_indices.values.nbytes,
    )


def _select_words(texts: list[str], options: Options) -> tuple[Vocabulary, IndicatorMatrix]:
    table = get_token_table()
    tokens, words = table.index_texts(texts), list(table.word_ids)
    text_counts = np.bincount(tokens.values, minlength=len(words))
    # Word ids depend on the texts that the table indexed earlier, so they must not break ties.
    first_positions = np.full(len(words), len(tokens.values), np.uint32)
    np.minimum.at(first_positions, tokens.values, np.arange(len(tokens.values), dtype=np.uint32))
    word_count = np.count_nonzero(text_counts)
    dropped_count = int(options.drop_commonest * word_count)
    ranked_ids = np.lexsort((first_positions, -text_counts))[dropped_count:word_count]
    copies = tokens.take(_find_discounted_texts(texts))
    discounted_counts = text_counts - np.bincount(copies.values, minlength=len(words))
    retained_ids = ranked_ids[discounted_counts[ranked_ids] >= options.min_count]
    is_filtered_further = options.min_count > Options.min_count or dropped_count
    if not len(retained_ids) and (is_filtered_further or not word_count):
        raise FairbiosError(
            f"The vocabulary of bow is empty: the {len(texts)} training texts contain "
            f"{word_count} distinct words, and none remains with min_count={options.min_count} "
            f"and drop_commonest={options.drop_commonest}."
        )
    column_indices = np.full(len(words), -1)
    column_indices[retained_ids] = np.arange(len(retained_ids))
    # A few texts may share no word. No text has the word "", so the model predicts the class prior.
    vocabulary = Vocabulary([words[word_id] for word_id in retained_ids.tolist()] or [""])
    return vocabulary, IndicatorMatrix(tokens.remap_values(column_indices), len(vocabulary.words))


def _find_discounted_texts(texts: list[str]) -> IndexArray:
    """Return the indices of the `texts` that `min_count` ignores: all but one in every few copies.

    A few copies of a text are about one person, whose words must not be saved. Many are a template.
    """
    occurrence_counters: defaultdict[str, Iterator[int]] = defaultdict(count)
    return np.flatnonzero([next(occurrence_counters[text]) % COPIES_PER_COUNT for text in texts])
