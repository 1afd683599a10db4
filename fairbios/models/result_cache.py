"""A cache of intermediate results that the jobs of one worker process share.

Each value is a pure function of its key, so no output depends on which jobs ran earlier. The cache
is disabled in every other process, so that a library call retains nothing.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

DEFAULT_MAX_BYTES = 200_000_000


class ResultCache:
    """A least-recently-used cache of at most `max_bytes`, which is disabled if that is 0."""

    def __init__(self, max_bytes: int = 0) -> None:
        self.reset(max_bytes)

    def reset(self, max_bytes: int) -> None:
        """Discard all entries, and set `max_bytes`."""
        self.max_bytes = max_bytes
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()

    def get_or_compute[T](
        self,
        get_key: Callable[[], Hashable],
        compute: Callable[[], T],
        get_size: Callable[[T], int],
    ) -> T:
        """Return the cached value, or else the result of `compute`. Callers must not modify it.

        Args:
            get_key: Returns everything that determines the value. It is called only if the cache
                is enabled.
            compute: Returns the value.
            get_size: Returns the approximate size of a value in bytes.
        """
        if not self.max_bytes:
            return compute()
        key = get_key()
        if key not in self._entries:
            value = compute()
            if (size := get_size(value)) > self.max_bytes:
                return value
            self._entries[key] = value, size
        self._entries.move_to_end(key)
        while sum(size for _, size in self._entries.values()) > self.max_bytes:
            self._entries.popitem(last=False)
        return self._entries[key][0]


RESULT_CACHE = ResultCache()


def hash_texts(texts: Sequence[str]) -> int:
    """Return a 64-bit hash of `texts` and their order, which is valid within this process."""
    return hash(tuple(texts))
