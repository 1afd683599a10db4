"""Read a local or remote file as a stream. A remote file is downloaded while it is read."""

import io
import queue
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from fairbios.crawl.download.object_store import stream_object
from fairbios.errors import FairbiosError
from fairbios.heartbeat import record_heartbeat
from fairbios.store.location import is_http_url
from fairbios.store.retry import RetryPolicy

BLOCK_SIZE = 1 << 20
MAX_PREFETCHED_BLOCKS = 16


def stream_url(url: str, retry_policy: RetryPolicy, size: int | None = None) -> Iterator[bytes]:
    """Yield the bytes of a remote file in chunks, resuming after transient failures.

    Each chunk records a heartbeat.

    Args:
        url: HTTP, HTTPS or fsspec URL.
        retry_policy: Timeout and backoff of HTTP and S3 requests.
        size: Expected size in bytes, used if an HTTP server reports none.

    Raises:
        FairbiosError: If the file does not exist, or changes during the download.
        FatalRunError: If access is denied.
        ServerOutageError: If requests still fail when `retry_policy` is exhausted.
    """
    chunks: Iterable[bytes]
    if is_http_url(url):
        # Imported here, so that scanning local files does not load httpx.
        from fairbios.crawl.download.http import ResumableDownload

        chunks = ResumableDownload(url, retry_policy, size)
    else:
        chunks = stream_object(url, retry_policy)
    for chunk in chunks:
        record_heartbeat()
        yield chunk


def open_url(url: str, retry_policy: RetryPolicy, size: int | None = None) -> io.BufferedReader:
    """Open a local path or a URL for reading in binary mode.

    A URL is read through `stream_url` in a background thread, and its errors are raised on read.

    Raises:
        FairbiosError: If a local file cannot be opened.
    """
    if "://" in url:
        return io.BufferedReader(ReadAheadStream(stream_url(url, retry_policy, size)))
    try:
        return Path(url).expanduser().open("rb")
    except OSError as error:
        raise FairbiosError(f"cannot open the file: {error.strerror}") from None


class ReadAheadStream(io.RawIOBase):
    """A raw stream that prefetches up to `MAX_PREFETCHED_BLOCKS` from `chunks` in a thread."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._blocks: queue.Queue[bytearray | Exception] = queue.Queue(MAX_PREFETCHED_BLOCKS)
        self._unread = memoryview(b"")
        self._is_last_block = False
        threading.Thread(target=self._prefetch_blocks, args=(chunks,), daemon=True).start()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._unread and not self._is_last_block:
            block = self._blocks.get()
            if isinstance(block, Exception):
                # Requeue the error, so that later reads raise it too instead of blocking.
                self._blocks.put(block)
                raise block
            self._unread = memoryview(block)
            self._is_last_block = len(block) < BLOCK_SIZE
        size = min(len(buffer), len(self._unread))
        buffer[:size], self._unread = self._unread[:size], self._unread[size:]
        return size

    def _prefetch_blocks(self, chunks: Iterable[bytes]) -> None:
        block = bytearray()
        try:
            for chunk in chunks:
                block += chunk
                if len(block) >= BLOCK_SIZE:
                    self._enqueue_item(block)
                    block = bytearray()
                if self.closed:
                    return
            self._enqueue_item(block)
        except Exception as error:
            self._enqueue_item(error)

    def _enqueue_item(self, item: bytearray | Exception) -> None:
        """Block until `item` is queued or the stream is closed."""
        while not self.closed:
            with suppress(queue.Full):
                return self._blocks.put(item, timeout=0.2)
        return None
