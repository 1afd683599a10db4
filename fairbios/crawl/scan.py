"""Scan one crawl file for candidate paragraphs."""

import io
import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import pcre2
import polars as pl

from fairbios.crawl.candidates import find_candidates
from fairbios.crawl.download.crawl_file import CrawlFile
from fairbios.crawl.download.stream import open_url
from fairbios.crawl.html.lines import HtmlLineReader, LineReader, TextLineReader
from fairbios.crawl.html.pages import Page, read_pages
from fairbios.crawl.prefilter import BytePrefilter
from fairbios.crawl.schema import CANDIDATE_SCHEMA
from fairbios.crawl.warc.framing import ZeroFilledRegionError
from fairbios.crawl.warc.records import NotACrawlFileError, read_records
from fairbios.crawl.warc.zero_tail import ZeroTailDetector
from fairbios.errors import FairbiosError
from fairbios.store.compression import CORRUPTION_ERRORS, open_decompressed
from fairbios.store.retry import RetryPolicy

ROW_BATCH_SIZE = 2000
# Parsing pages in batches, not interleaved with decompression, improves CPU cache locality.
PAGE_BATCH_BYTES = 1 << 18


class InvalidCrawlFileError(FairbiosError):
    """A file that is truncated, corrupt or in another format. None of its rows are retained."""


def scan(source: str | os.PathLike[str]) -> pl.DataFrame:
    """Return the paragraphs of one crawl file that may be biographies.

    Args:
        source: Path or URL of a WARC, WET or ARC file, uncompressed or in gzip, zstd or lz4.

    Returns:
        One row per candidate, with the columns `paragraph`, `following` (the next paragraph),
        `url`, `crawl`, `file`, `record` and `date`.

    Raises:
        FairbiosError: If the file cannot be read, or is truncated, corrupt or in another format.
    """
    crawl_file = CrawlFile(os.fspath(source))
    counts: Counter[str] = Counter()
    try:
        batches = list(scan_batches(crawl_file, RetryPolicy(), counts))
    except FairbiosError as error:
        raise type(error)(f"{crawl_file.name}: {error}") from None
    if corrupt_count := counts["skipped_damaged"]:
        logging.getLogger("fairbios").warning(
            "%s: skipped %d corrupt records", crawl_file.name, corrupt_count
        )
    return pl.concat(batches)


def scan_batches(
    source: CrawlFile, retry_policy: RetryPolicy, counts: Counter[str]
) -> Iterator[pl.DataFrame]:
    """Yield the candidates of `source` as one or more tables of at most `ROW_BATCH_SIZE` rows.

    Args:
        source: The file to scan.
        retry_policy: Timeout and backoff, if the file is remote.
        counts: Updated with the numbers of pages, candidates and skipped records by reason.
            Complete only after the iterator is exhausted.

    Raises:
        InvalidCrawlFileError: If the file is truncated, corrupt or in another format.
    """
    with open_url(source.url, retry_policy, source.size) as file:
        rows = _scan_rows(file, source, counts)
        while True:
            batch = list(islice(rows, ROW_BATCH_SIZE))
            counts["candidates"] += len(batch)
            yield pl.DataFrame(batch, schema=CANDIDATE_SCHEMA, orient="row")
            if len(batch) < ROW_BATCH_SIZE:
                return


def write_batches(batches: Iterable[pl.DataFrame], path: Path) -> None:
    """Write tables of candidates to one Parquet file, one row group at a time."""
    # Imported here because `fairbios.scan` does not need pyarrow, which also loads numpy.
    from pyarrow.parquet import ParquetWriter

    schema = CANDIDATE_SCHEMA.to_frame().to_arrow().schema
    with path.open("wb") as file, ParquetWriter(file, schema, compression="zstd") as writer:
        for batch in batches:
            writer.write_table(batch.to_arrow())


def make_line_reader(page: Page) -> LineReader:
    """Return a line reader over a copy of the page's body."""
    if page.is_html:
        body = bytes(page.body)
        return HtmlLineReader(body, replace(page, body=memoryview(body)).detect_charset)
    return TextLineReader(page.body)


def _scan_rows(
    file: io.BufferedReader, source: CrawlFile, counts: Counter[str]
) -> Iterator[tuple[str | None, ...]]:
    file_name, crawl_id = source.name, source.crawl
    try:
        stream = open_decompressed(io.BufferedReader(ZeroTailDetector(file)))
        pages = read_pages(read_records(stream, counts), counts)
        for page, line_reader, offsets in _prefilter_pages(pages):
            try:
                candidates = list(find_candidates(line_reader, offsets, counts))
            except pcre2.LibraryError, ValueError:
                # Millions of tags exceed PCRE2's limits, and an entity with thousands of digits
                # exceeds those of `int`.
                counts["skipped_oversized"] += 1
                continue
            for paragraph, following in candidates:
                url, record_id, date = page.get_provenance()
                yield paragraph, following, url, page.crawl or crawl_id, file_name, record_id, date
    except EOFError:
        raise InvalidCrawlFileError(
            "the file is truncated: its last record is incomplete"
        ) from None
    except (*CORRUPTION_ERRORS, ZeroFilledRegionError) as error:
        raise InvalidCrawlFileError(f"the file is corrupt ({error})") from None
    except NotACrawlFileError as error:
        raise InvalidCrawlFileError(f"not a crawl file: {error}") from None


def _prefilter_pages(pages: Iterable[Page]) -> Iterator[tuple[Page, LineReader, list[int]]]:
    """Yield the pages that pass the byte prefilter, each with its reader and match offsets."""
    text_prefilter, html_prefilter = BytePrefilter(is_html=False), BytePrefilter(is_html=True)
    batch = []
    batch_bytes = 0
    for page in pages:
        prefilter = html_prefilter if page.is_html else text_prefilter
        if offsets := prefilter.find_match_offsets(page.body):
            # The reader copies the body, so it stays valid after the next page is read.
            batch.append((page, make_line_reader(page), offsets))
            batch_bytes += len(page.body)
            if batch_bytes >= PAGE_BATCH_BYTES:
                yield from batch
                batch, batch_bytes = [], 0
    yield from batch
