"""Overlaps requests to a remote store."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from fairbios.store.store import Store

MAX_CONCURRENT_REQUESTS = 16


def map_requests[Item, Result](
    store: Store, request: Callable[[Item], Result], items: Sequence[Item]
) -> Iterator[Result]:
    """Yield `request(item)` in order. Remote requests overlap, as there can be 100,000 of them."""
    if store.is_local:
        yield from map(request, items)
        return
    with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as pool:
        yield from pool.map(request, items, buffersize=MAX_CONCURRENT_REQUESTS)
