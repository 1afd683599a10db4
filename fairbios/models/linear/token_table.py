"""The distinct words of texts as integers. A worker process tokenises each text only once."""

from collections import defaultdict
from itertools import count

import numpy as np

from fairbios.models.result_cache import RESULT_CACHE
from fairbios.models.words import RaggedArray, split_words

# Four bytes each. A biography has about 45.
_MAX_TOKEN_COUNT = 50_000_000


class TokenTable:
    """The distinct lower-case words of every text that it has indexed.

    Texts are identified by their 64-bit SipHash, because the strings take three times the memory of
    their tokens. Among a million texts, the probability of any collision is 3e-8.

    Attributes:
        word_ids: The id of each word. Ids are consecutive, in insertion order.
    """

    def __init__(self) -> None:
        self.word_ids: defaultdict[str, int] = defaultdict(count().__next__)
        self._tokens = RaggedArray.from_lists([])
        self._sorted_hashes = np.empty(0, np.int64)
        self._list_indices = np.empty(0, np.int64)

    @property
    def token_count(self) -> int:
        """The number of stored word ids."""
        return len(self._tokens.values)

    def index_texts(self, texts: list[str]) -> RaggedArray:
        """Return the ids of each text's distinct words, in order of first occurrence."""
        hashes = np.fromiter(map(hash, texts), np.int64, len(texts))
        distinct_hashes, text_indices, inverse = np.unique(hashes, True, True)
        positions = np.searchsorted(self._sorted_hashes, distinct_hashes)
        is_new = positions == np.searchsorted(self._sorted_hashes, distinct_hashes, "right")
        if is_new.any():
            # In input order, so that the lists of consecutive texts are adjacent in memory.
            new_indices = np.sort(text_indices[is_new])
            list_indices = len(self._tokens) + np.searchsorted(new_indices, text_indices[is_new])
            tokens = RaggedArray.from_lists(
                map(self.word_ids.__getitem__, dict.fromkeys(split_words(texts[index].lower())))
                for index in new_indices.tolist()
            )
            self._tokens = RaggedArray.concatenate([self._tokens, tokens])
            self._list_indices = np.insert(self._list_indices, positions[is_new], list_indices)
            self._sorted_hashes = np.insert(
                self._sorted_hashes, positions[is_new], distinct_hashes[is_new]
            )
            positions = np.searchsorted(self._sorted_hashes, distinct_hashes)
        return self._tokens.take(self._list_indices[positions][inverse])


_shared_table = TokenTable()


def get_token_table() -> TokenTable:
    """Return the table of this process if `RESULT_CACHE` is enabled, and else an empty table."""
    global _shared_table
    if not RESULT_CACHE.max_bytes:
        return TokenTable()
    if _shared_table.token_count > _MAX_TOKEN_COUNT:
        _shared_table = TokenTable()
    return _shared_table
