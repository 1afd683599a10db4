"""Detect a file that ends in zero bytes, as an unfinished preallocated download does."""

import io
from typing import Any

from fairbios.crawl.warc.framing import ZeroFilledRegionError

# An empty gzip member ends in 9 zero bytes, and the shortest member is 20 bytes long.
ZERO_TAIL = bytes(16)


class ZeroTailDetector(io.RawIOBase):
    """A raw stream over `file` that raises ZeroFilledRegionError if `file` ends in `ZERO_TAIL`.

    It reads the compressed bytes, because decompressors skip zeros after a member as padding.
    """

    def __init__(self, file: io.BufferedIOBase) -> None:
        self._file = file
        self._tail = b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self._file.readinto(buffer)
        if not size and self._tail == ZERO_TAIL:
            raise ZeroFilledRegionError.for_tail()
        last_bytes = bytes(buffer[max(0, size - len(ZERO_TAIL)) : size])
        self._tail = (self._tail + last_bytes)[-len(ZERO_TAIL) :]
        return size
