"""A sliding buffer over a stream, from which records are read without copying."""

import io
import mmap

from fairbios.heartbeat import record_heartbeat

READ_SIZE = 1 << 21


class StreamBuffer:
    """A read buffer in which `data[start:end]` is buffered and not yet consumed.

    Args:
        stream: The decompressed input.
        max_fill_size: The largest `size` that `fill` must support.
    """

    def __init__(self, stream: io.BufferedIOBase, max_fill_size: int) -> None:
        self._stream = stream
        # An anonymous mapping uses physical memory only for the pages that are written.
        self.data = mmap.mmap(-1, max_fill_size + READ_SIZE, access=mmap.ACCESS_COPY)
        self.view = memoryview(self.data)
        self.start = self.end = 0

    def fill(self, size: int) -> bool:
        """Buffer at least `size` bytes, and return False if the stream ends first.

        This may move the buffered bytes, which invalidates earlier offsets and views.
        """
        buffered_size = self.end - self.start
        if buffered_size < size:
            record_heartbeat()
            self.data.move(0, self.start, buffered_size)
            self.start = 0
            read_size = self._stream.readinto(self.view[buffered_size : size + READ_SIZE])
            self.end = buffered_size + read_size
        return self.end - self.start >= size

    def discard(self, size: int) -> None:
        """Consume `size` bytes, or raise EOFError if the stream ends first."""
        while size:
            if not self.fill(1):
                raise EOFError
            consumed_size = min(size, self.end - self.start)
            self.start += consumed_size
            size -= consumed_size
