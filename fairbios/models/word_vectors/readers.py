"""Readers for fastText, GloVe and word2vec files: text or binary, optionally compressed.

These files can be many gigabytes, so they are memory-mapped and indexed, and only the requested
entries are parsed.
"""

import bz2
import codecs
import gzip
import lzma
import mmap
import re
import shutil
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import islice, takewhile
from pathlib import Path
from statistics import multimode
from typing import IO, Any, NamedTuple

import numpy as np

from fairbios.errors import FairbiosError
from fairbios.models.arrays import FloatArray

VectorLookup = Callable[[str], FloatArray | None]

_OPENERS: dict[str, Callable[[Path], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_READ_ERRORS = (
    ValueError,
    EOFError,
    OSError,
    struct.error,
    zipfile.BadZipFile,
    lzma.LZMAError,
    zlib.error,
)
_FASTTEXT_MAGIC = struct.pack("<i", 793712314)
# Magic and version, the training arguments, and the sizes of the dictionary.
_FASTTEXT_HEADER = struct.Struct("<8x i 28x 3i 12x 2i 12x q")
_HEADER_PATTERN = re.compile(rb"\s*(\d+)[ \t]+(\d+)[ \t\r]*\n")
# One word, then a number. The second group is set for an integer, which may end a phrase.
_ENTRY_PATTERN = re.compile(rb"[ \t]*(\S+)[ \t]+(?=[-+]?(?:\.?\d|nan\s|inf\s))(?=(\d+\s)?)")
_NUMBER_PATTERN = re.compile(rb"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf)", re.IGNORECASE)
_SAMPLED_LINE_COUNT = 9
_LINE_PATTERN = re.compile(rb"\S[^\n]*")


class VectorFile(NamedTuple):
    """An indexed, memory-mapped file of word vectors."""

    dimension: int
    find_vector: VectorLookup
    """Returns NaN for an entry that cannot be parsed."""
    words: Iterable[bytes]
    has_subwords: bool = False
    """Whether `find_vector` also returns vectors for out-of-vocabulary words."""


def open_vector_file(path: Path) -> VectorFile:
    """Memory-map and index the file at `path`, detecting its format.

    Raises:
        FairbiosError: If the file is unreadable, truncated or in an unsupported format.
    """
    try:
        data = _map_file(path)
        return _read_fasttext(data) if data[:4] == _FASTTEXT_MAGIC else _read_word2vec(data)
    except _READ_ERRORS as error:
        raise make_unreadable_error(path, str(error)) from error


def make_unreadable_error(path: Path, cause: str) -> FairbiosError:
    """Return the error for a vector file that cannot be read because of `cause`."""
    return FairbiosError(f"Cannot read {path} as fastText, GloVe or word2vec vectors: {cause}")


def _map_file(path: Path) -> mmap.mmap:
    with ExitStack() as stack:
        file: IO[bytes]
        compressed_stream = None
        if path.suffix.lower() == ".zip":
            archive = stack.enter_context(zipfile.ZipFile(path))
            if len(names := archive.namelist()) != 1:
                raise ValueError(
                    f"the archive contains {', '.join(names)}; expected one file. "
                    "Extract one of them."
                )
            compressed_stream = archive.open(names[0])
        elif opener := _OPENERS.get(path.suffix.lower()):
            compressed_stream = opener(path)
        if compressed_stream is None:
            file = stack.enter_context(path.open("rb"))
        else:
            file = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stack.enter_context(compressed_stream), file, 1 << 22)
            file.flush()
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _read_word2vec(data: mmap.mmap) -> VectorFile:
    """Index a word2vec or GloVe file. GloVe is word2vec text without the `COUNT DIM` header."""
    start = len(codecs.BOM_UTF8) if data[:3] == codecs.BOM_UTF8 else 0
    header = _HEADER_PATTERN.match(data, start)
    start = header.end() if header else start
    lines = islice(_LINE_PATTERN.finditer(data, start, start + (1 << 20)), _SAMPLED_LINE_COUNT)
    counts = [_count_trailing_numbers(line[0]) for line in lines]
    # The most common count, because an entry such as "apollo 11" ends in a number itself.
    dimension = min(multimode(counts), default=0)
    if header and not 0 < dimension == int(header[2]):
        return _read_binary_format(data, start, int(header[1]), int(header[2]))
    if not dimension or not counts[0]:
        raise ValueError("the first line is not a word followed by space-separated numbers.")
    return _read_text_format(data, start, int(header[1]) if header else None, dimension)


def _count_trailing_numbers(line: bytes) -> int:
    """Return how many fields at the end of `line` are numbers, excluding its first field."""
    return len(list(takewhile(_NUMBER_PATTERN.fullmatch, reversed(line.split()[1:]))))


def _read_text_format(
    data: mmap.mmap, start: int, word_count: int | None, dimension: int
) -> VectorFile:
    offsets: dict[bytes, int] = {}
    line_count, last_line = 0, b""
    data.seek(start)
    for line in iter(data.readline, b""):
        if not line.isspace():
            line_count, last_line = line_count + 1, line
        entry = _ENTRY_PATTERN.match(line)
        if entry and not (entry[2] and len(line.split()) > dimension + 1):
            offsets.setdefault(entry[1], start + entry.end())
        elif _count_trailing_numbers(line) >= dimension:  # A phrase, such as "new york".
            phrase = line.rsplit(None, dimension)[0]
            offsets.setdefault(phrase.lstrip(), start + len(phrase) + 1)
        start += len(line)
    if word_count not in (None, line_count):
        raise ValueError(f"the header declares {word_count} words, but the file has {line_count}.")
    if len(last_line.split()) <= dimension:
        raise ValueError(
            f"the last line has fewer than {dimension} numbers; the file may be truncated."
        )

    def find_vector(word: str) -> FloatArray | None:
        offset = offsets.get(word.encode())
        line = None if offset is None else _LINE_PATTERN.search(data, offset)
        try:
            return (
                None if line is None else np.array(line[0].split(), np.float32).reshape(dimension)
            )
        except ValueError:
            return np.full(dimension, np.nan, np.float32)

    return VectorFile(dimension, find_vector, offsets)


def _read_binary_format(data: mmap.mmap, start: int, word_count: int, dimension: int) -> VectorFile:
    offsets: dict[bytes, int] = {}
    for _ in range(word_count):
        space_offset = data.find(b" ", start)
        if space_offset < 0:
            start = len(data) + 1
            break
        offsets.setdefault(data[start:space_offset].lstrip(b"\n"), space_offset + 1)
        start = space_offset + 1 + 4 * dimension
    if not dimension or start > len(data) or data[start : start + 16].strip():
        raise ValueError(
            f"the data does not match the header ({word_count} vectors of dimension {dimension})."
        )

    # A strided view with one row per byte offset, since variable-length words separate the vectors.
    rows: FloatArray = np.ndarray(
        (max(len(data) - 4 * dimension + 1, 0), dimension), "<f4", data, strides=(1, 4)
    )

    def find_vector(word: str) -> FloatArray | None:
        offset = offsets.get(word.encode())
        return None if offset is None else rows[offset]

    return VectorFile(dimension, find_vector, offsets)


def _read_fasttext(data: mmap.mmap) -> VectorFile:
    """Index a fastText binary model.

    A word's vector is the mean of its vocabulary row, if any, and its character n-gram rows.
    """
    (
        dimension,
        bucket_count,
        min_ngram_length,
        max_ngram_length,
        entry_count,
        word_count,
        pruned_count,
    ) = _FASTTEXT_HEADER.unpack_from(data)
    start, word_indices = _FASTTEXT_HEADER.size, {}
    for index in range(entry_count):
        if (end := data.find(b"\0", start)) < 0:
            raise ValueError("the file is truncated.")
        if index < word_count:
            word_indices[data[start:end]] = index
        start = end + 10  # The terminator, a count and a type.
    if pruned_count >= 0 or data[start : start + 1] == b"\1":
        raise ValueError("quantised fastText models are not supported. Use the .bin or .vec file.")
    value_count = (word_count + bucket_count) * dimension
    if start + 17 + 4 * value_count > len(data):
        raise ValueError("the file is truncated.")
    table = np.frombuffer(data, "<f4", value_count, start + 17).reshape(-1, dimension)

    def find_vector(word: str) -> FloatArray | None:
        hashes = (
            _generate_ngram_hashes(f"<{word}>", min_ngram_length, max_ngram_length)
            if bucket_count
            else ()
        )
        rows = [word_count + hash_value % bucket_count for hash_value in hashes]
        if (word_index := word_indices.get(word.encode())) is not None:
            rows.append(word_index)
        return table[rows].mean(0) if rows else None

    return VectorFile(dimension, find_vector, word_indices, has_subwords=bucket_count > 0)


def _generate_ngram_hashes(
    word: str, min_ngram_length: int, max_ngram_length: int
) -> Iterator[int]:
    """Yield the hash of each character n-gram: FNV-1a over signed bytes, as in fastText."""
    for start in range(len(word)):
        hash_value = 2166136261
        for ngram_length, character in enumerate(word[start : start + max_ngram_length], 1):
            for byte in memoryview(character.encode()).cast("b"):
                hash_value = (hash_value ^ byte) * 16777619 & 0xFFFFFFFF
            if ngram_length >= min_ngram_length and (ngram_length > 1 or 0 < start < len(word) - 1):
                yield hash_value
