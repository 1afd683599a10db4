"""Split a WARC, WET or ARC stream into records, and detect truncation.

FastWARC 2.1 and warcio 1.8 are not used for framing because they lose data without an error: both
accept a file that is truncated inside a record, and both merge the following records into one
whose Content-Length is too large. Speed is a lesser reason. Records here are views into the
decompressor's output, whereas the libraries copy them: on the same ISA-L stream, FastWARC adds
6 to 12% to the CPU time of a scan, and warcio up to 60%.
"""

import io
import re
from collections import Counter
from collections.abc import Iterator

from fairbios.crawl.warc.framing import (
    LOOKAHEAD_BYTES,
    MAX_RECORD_BYTES,
    Record,
    RecordFormat,
    RecordFramer,
)
from fairbios.crawl.warc.stream_buffer import READ_SIZE, StreamBuffer
from fairbios.errors import FairbiosError

BLANK_LINE_PATTERN = re.compile(rb"\n\r*+\n")
RECORD_TERMINATOR = b"\r\n\r\n"
VERSION_LINE_PATTERN = re.compile(rb"WARC/[01]\.\d+\r*\n(?=[\w-]{1,64}:)")
WARC_FORMAT = RecordFormat(
    start_pattern=VERSION_LINE_PATTERN,
    resync_pattern=VERSION_LINE_PATTERN,
    terminator=RECORD_TERMINATOR,
    header_end_pattern=BLANK_LINE_PATTERN,
    length_pattern=re.compile(rb"\ncontent-length:[ \t]*(\d{1,18})\s", re.IGNORECASE),
)
# A field that ends in a version line indicates a truncated header followed by the next record.
HEADER_FIELD_REGEX = rb"(?:[^\r]++(?<!WARC/1\.\d)\r\n)"
STANDARD_WARC_HEADER_PATTERN = re.compile(
    rb"%sWARC/1\.\d\r\n%s*?Content-Length: (\d{1,18})\r\n%s*+\r\n"
    % (RECORD_TERMINATOR, HEADER_FIELD_REGEX, HEADER_FIELD_REGEX)
)

# One line: URL (which may contain spaces), IP address, date, further fields, content length.
ARC_HEADER_PATTERN = re.compile(
    rb"([a-zA-Z]{3,8}:[^\n]{1,4000}?) [\w.:-]{1,45} (\d{14}) [^\n]{0,2000}\d\r?\n"
)
ARC_FORMAT = RecordFormat(
    start_pattern=ARC_HEADER_PATTERN,
    resync_pattern=re.compile(rb"(?<![^\n])" + ARC_HEADER_PATTERN.pattern),
    terminator=b"\n",
    header_end_pattern=re.compile(rb"\n"),
    length_pattern=re.compile(rb" (\d{1,18})\r?\n"),
)


class NotACrawlFileError(FairbiosError):
    """A stream that is empty or is not in WARC, WET or ARC format."""


def read_records(stream: io.BufferedIOBase, counts: Counter[str]) -> Iterator[Record]:
    """Return an iterator over the valid records in `stream`.

    Args:
        stream: Decompressed WARC, WET or ARC data.
        counts: Updated with the numbers of corrupt and oversized records, which are skipped.

    Raises:
        NotACrawlFileError: If `stream` is empty or in another format.
        EOFError: During iteration, if the last record is incomplete.
        ZeroFilledRegionError: During iteration, if zero bytes replace records.
    """
    buffer = StreamBuffer(stream, MAX_RECORD_BYTES + READ_SIZE)
    if not buffer.fill(1):
        raise NotACrawlFileError("it is empty")
    prefix = buffer.data[: min(LOOKAHEAD_BYTES, buffer.end)].lstrip(b"\r\n")
    if prefix.startswith(b"filedesc://"):
        return _read_arc_records(buffer, RecordFramer(buffer, ARC_FORMAT, counts))
    if not WARC_FORMAT.start_pattern.match(prefix):
        raise NotACrawlFileError("it does not begin with a WARC, WET or ARC record")
    return _read_warc_records(buffer, RecordFramer(buffer, WARC_FORMAT, counts))


def _read_warc_records(buffer: StreamBuffer, framer: RecordFramer) -> Iterator[Record]:
    data, view = buffer.data, buffer.view
    while record := framer.read_record():
        yield record
        # Fast path for records that conform to the standard and are completely buffered.
        offset, buffer_end = buffer.start, buffer.end
        while header_match := STANDARD_WARC_HEADER_PATTERN.match(data, offset, buffer_end):
            start = header_match.end()
            end = start + int(header_match[1])
            if (
                end + len(RECORD_TERMINATOR) > buffer_end
                or data[end : end + len(RECORD_TERMINATOR)] != RECORD_TERMINATOR
            ):
                break
            yield data[offset + len(RECORD_TERMINATOR) : start], view[start:end]
            offset = end
        buffer.start = offset


def _read_arc_records(buffer: StreamBuffer, framer: RecordFramer) -> Iterator[Record]:
    """Yield each ARC record with an equivalent WARC header."""
    # Writers disagree on what the length of the filedesc record includes, so it is ignored.
    first_record_offset = framer.find_record_offset(len(b"filedesc://"))
    if first_record_offset is None:
        raise NotACrawlFileError("it is an ARC file without a record")
    buffer.start += first_record_offset
    while record := framer.read_record():
        ((url, date),) = ARC_HEADER_PATTERN.findall(record[0])
        date_parts = date[:4], *(date[start : start + 2] for start in range(4, 14, 2))
        fields = b"WARC-Target-URI: %s\nWARC-Date: %s-%s-%sT%s:%s:%sZ\n" % (url, *date_parts)
        if not url.startswith(b"filedesc:"):
            yield b"\nWARC-Type: response\n" + fields, record[1]
