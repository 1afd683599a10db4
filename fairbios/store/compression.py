"""Open gzip, zstd, lz4 or uncompressed data as a stream that detects truncation."""

import io
from compression import zstd
from typing import cast

import lz4.frame
from isal import igzip, isal_zlib

GZIP_MAGIC = b"\x1f\x8b"
LZ4_MAGIC = b"\x04\x22\x4d\x18"
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
# The WARC-zstd standard stores a file's dictionary in a leading skippable frame.
ZSTD_DICTIONARY_MAGIC = b"\x5d\x2a\x4d\x18"
MAX_DICTIONARY_BYTES = 32 << 20
GZIP_READ_SIZE = 1 << 19

INFLATE_ERROR = cast(type[Exception], isal_zlib.error)
# lz4 has no exception class and raises RuntimeError.
CORRUPTION_ERRORS = (igzip.BadGzipFile, INFLATE_ERROR, zstd.ZstdError, RuntimeError)


def open_decompressed(file: io.BufferedReader) -> io.BufferedIOBase:
    """Return a decompressing reader for `file`, selected by its magic number.

    An uncompressed file is returned unchanged. Reading raises EOFError if compressed data is
    truncated, and one of `CORRUPTION_ERRORS` if it is invalid or fails its checksum.
    """
    magic = file.peek(4)[:4]
    if magic.startswith(GZIP_MAGIC):
        # `igzip.open` wraps this reader, but its `readinto` adds a copy.
        return io.BufferedReader(cast(io.RawIOBase, isal_zlib._GzipReader(file, GZIP_READ_SIZE)))
    if magic == ZSTD_MAGIC:
        return zstd.ZstdFile(file)
    if magic == ZSTD_DICTIONARY_MAGIC:
        return zstd.ZstdFile(file, zstd_dict=_read_dictionary(file))
    if magic == LZ4_MAGIC:
        return cast(io.BufferedIOBase, lz4.frame.LZ4FrameFile(file))
    return file


def _read_dictionary(file: io.BufferedIOBase) -> zstd.ZstdDict:
    frame_size = int.from_bytes(file.read(8)[4:], "little")
    data = file.read(min(frame_size, MAX_DICTIONARY_BYTES))
    if data.startswith(ZSTD_MAGIC):
        data = zstd.ZstdFile(io.BytesIO(data)).read(MAX_DICTIONARY_BYTES)
    try:
        return zstd.ZstdDict(data)
    except ValueError as error:
        raise zstd.ZstdError(error) from error
