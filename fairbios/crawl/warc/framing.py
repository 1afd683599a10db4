"""Find record boundaries, and resynchronise after an incorrect length or a corrupt header."""

import re
from collections import Counter
from typing import NamedTuple, Self

from fairbios.crawl.warc.stream_buffer import StreamBuffer

MAX_RECORD_BYTES = 16 << 20
MAX_HEADER_BYTES = 1 << 16
# Covers the line endings after a record and the first line of the next record.
LOOKAHEAD_BYTES = 1 << 13
ZERO_FILLED_REGION = bytes(256)
LINE_ENDINGS_PATTERN = re.compile(rb"[\r\n]*")

# A record's header and content. The view is valid until the next record is read.
Record = tuple[bytes, memoryview]


class ZeroFilledRegionError(Exception):
    """A run of zero bytes in place of records, as an interrupted copy leaves."""

    @classmethod
    def for_tail(cls) -> Self:
        """Return the error for a file whose last bytes are zeros."""
        return cls("it ends in zero bytes, as an unfinished download does")


class RecordFormat(NamedTuple):
    """The syntax that delimits the records of an archive format.

    Attributes:
        start_pattern: Matches the start of a record at an offset where one is expected.
        resync_pattern: Finds the start of a record when searching after corrupt data.
        terminator: The bytes that follow a record's content.
        header_end_pattern: Matches the end of a header.
        length_pattern: Captures the content length in a header as group 1.
    """

    start_pattern: re.Pattern[bytes]
    resync_pattern: re.Pattern[bytes]
    terminator: bytes
    header_end_pattern: re.Pattern[bytes]
    length_pattern: re.Pattern[bytes]


def count_skipped_record(counts: Counter[str], reason: str) -> None:
    """Increment `pages` and `skipped_<reason>` in `counts`."""
    counts.update(["pages", f"skipped_{reason}"])


class RecordFramer:
    """A record reader that skips corrupt and oversized records, and adds them to `counts`."""

    def __init__(
        self, buffer: StreamBuffer, record_format: RecordFormat, counts: Counter[str]
    ) -> None:
        self._buffer = buffer
        self._format = record_format
        self._counts = counts

    def read_record(self) -> Record | None:
        """Return the next valid record, or None at the end of the stream.

        Raises:
            EOFError: If the last record is incomplete.
            ZeroFilledRegionError: If zero bytes replace an unknown number of records.
        """
        while self._seek_record():
            if record := self._consume_record():
                return record
        return None

    def find_record_offset(self, min_offset: int) -> int | None:
        """Return the offset of the first record at or after `min_offset`.

        Both offsets are relative to the buffer's `start`. Returns None if no record starts within
        about `MAX_RECORD_BYTES`.
        """
        buffer = self._buffer
        while min_offset < MAX_RECORD_BYTES:
            has_more_data = buffer.fill(min_offset + 2 * LOOKAHEAD_BYTES)
            if match := self._format.resync_pattern.search(
                buffer.data, buffer.start + min_offset, buffer.end
            ):
                return match.start() - buffer.start
            if not has_more_data:
                break
            min_offset = buffer.end - buffer.start - LOOKAHEAD_BYTES
        return None

    def _seek_record(self) -> bool:
        """Advance to the next record, and return False if there is none.

        Skipped bytes other than line endings count as one corrupt record.
        """
        buffer = self._buffer
        buffer.fill(LOOKAHEAD_BYTES)
        if self._format.start_pattern.match(buffer.data, buffer.start, buffer.end):
            return True
        is_gap_blank = True
        while True:
            record_offset = self.find_record_offset(0)
            has_more_data = record_offset is None and buffer.end - buffer.start >= MAX_RECORD_BYTES
            gap_end = (
                buffer.end - LOOKAHEAD_BYTES * has_more_data
                if record_offset is None
                else buffer.start + record_offset
            )
            is_gap_blank &= (
                LINE_ENDINGS_PATTERN.fullmatch(buffer.data, buffer.start, gap_end) is not None
            )
            self._reject_zero_filled_region(gap_end)
            buffer.start = gap_end
            if not has_more_data:
                break
        if record_offset is None and not is_gap_blank:
            raise EOFError
        if not is_gap_blank:
            count_skipped_record(self._counts, "damaged")
        return record_offset is not None

    def _consume_record(self) -> Record | None:
        """Return the record at the buffer's `start`, or None if it is corrupt or oversized."""
        buffer = self._buffer
        header = self._peek_header()
        length_match = self._format.length_pattern.search(header)
        size = len(header) + int(length_match[1]) if length_match else 0
        if size > MAX_RECORD_BYTES and self.find_record_offset(len(header)) is None:
            buffer.discard(size)
            count_skipped_record(self._counts, "oversized")
            return None
        if size and not self._is_record_boundary(size):
            size = self._recover_record_size(len(header), size)
        start = buffer.start
        if not size:
            # Invalidate the first line, so that `_seek_record` skips and counts this record.
            buffer.data[start] = 0
            return None
        buffer.start += size
        return header, buffer.view[start + len(header) : start + size]

    def _peek_header(self) -> bytes:
        """Return the header, or b"" if it is unterminated or contains the next record's start."""
        buffer = self._buffer
        buffer.fill(MAX_HEADER_BYTES)
        search_end = min(buffer.start + MAX_HEADER_BYTES, buffer.end)
        end_match = self._format.header_end_pattern.search(buffer.data, buffer.start, search_end)
        if not end_match or self._format.resync_pattern.search(
            buffer.data, buffer.start + 1, end_match.end()
        ):
            return b""
        return buffer.data[buffer.start : end_match.end()]

    def _is_record_boundary(self, offset: int) -> bool:
        """Return whether a terminator, another record or the end of the stream is at `offset`."""
        buffer = self._buffer
        if offset > MAX_RECORD_BYTES or not (
            buffer.fill(offset + LOOKAHEAD_BYTES) or buffer.fill(offset)
        ):
            return False
        record_end = buffer.start + offset
        lookahead = buffer.data[record_end : min(record_end + LOOKAHEAD_BYTES, buffer.end)]
        next_content = lookahead.lstrip(b"\r\n")
        return (
            lookahead.startswith(self._format.terminator)
            or not next_content
            or bool(self._format.start_pattern.match(next_content))
        )

    def _recover_record_size(self, header_size: int, declared_size: int) -> int:
        """Return the actual size of a record with an incorrect length, or 0 if it is incomplete."""
        buffer = self._buffer
        size = self.find_record_offset(header_size) or buffer.end - buffer.start
        self._reject_zero_filled_region(buffer.start + size)
        record = buffer.data[buffer.start : buffer.start + size]
        # Zeros in place of the terminator may have replaced the end of the content too.
        if record.endswith(b"\0") and not buffer.fill(size + 1):
            raise ZeroFilledRegionError.for_tail()
        # Conversion from CRLF to LF shortens the content by up to one byte per line.
        is_converted = record.endswith(b"\n") and b"\r\n" not in record
        max_removed_bytes = record.count(b"\n", header_size) if is_converted else 0
        return size if declared_size - max_removed_bytes <= size <= MAX_RECORD_BYTES else 0

    def _reject_zero_filled_region(self, end: int) -> None:
        """Raise on a run of zeros before `end`, since the lost records cannot be counted."""
        if self._buffer.data.find(ZERO_FILLED_REGION, self._buffer.start, end) >= 0:
            raise ZeroFilledRegionError(
                f"at least {len(ZERO_FILLED_REGION)} consecutive zero bytes in place of a record"
            )
