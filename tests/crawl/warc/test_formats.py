"""Other projects' test files and real Common Crawl records are parsed correctly or rejected."""

import io
from collections import Counter

import pytest
from warcio.archiveiterator import ArchiveIterator

import fairbios
from fairbios.crawl.html.pages import read_pages
from fairbios.crawl.scan import InvalidCrawlFileError
from fairbios.crawl.warc.records import read_records
from fairbios.store.compression import open_decompressed

EXPECTED_ERRORS = {
    "appended_zip_fragment_unexpected_eof.wet.gz": "truncated",
    "cc-2026-12-head.warc.wet": "truncated",
    "clipped.warc.gz": "truncated",
    "file_and_wet_headers_only.wet.gz": "truncated",
    "fragment1_asthma_incomplete_last.wet.gz": "truncated",
    "fragment1_incomplete_last.wet.gz": "truncated",
    "fragment2_no_header.wet.gz": "does not begin",
    "bad.arc": "truncated",
}
# The page counts of files that warcio rejects or parses incorrectly.
EXPECTED_PAGE_COUNTS = {
    "block-sized-records.warc.lz4": 0,
    "cc-sparkwarc.warc.gz": 6,
    "cc-sparkwarc.warc.wat.gz": 0,
    "cc-sparkwarc.warc.wet.gz": 67,
    "example-bad-length.warc": 1,
    "example-bad-non-chunked.warc.gz": 1,
    "example-bad.warc.gz.bad": 1,
    "example-trunc.warc": 1,
    "example-wrong-chunks.warc.gz": 1,
    "fragment3.wet.gz": 5,
    "sample.warc.txt": 3,
    "single-gzip-member.warc.wet.gz": 25,
    "transfer_compression_brotli.warc": 1,
    "transfer_compression_brotli.warc.gz": 1,
    "warcfile.warc.lz4": 16,
    "whirlwind.warc.zst": 1,
}


def read_with_fairbios(file):
    counts = Counter()
    with file.open("rb") as stream:
        pages = read_pages(read_records(open_decompressed(stream), counts), counts)
        return [(page.get_provenance()[0], bytes(page.body).strip()) for page in pages]


def read_with_warcio(file):
    for record in ArchiveIterator(io.BytesIO(file.read_bytes()), arc2warc=True):
        http_headers = record.http_headers
        is_html = (
            "html"
            in (http_headers or record.rec_headers).get_header("Content-Type", "html").lower()
        )
        languages = record.rec_headers.get_header("WARC-Identified-Content-Language", "eng")
        if "eng" in languages and (
            record.rec_type == "conversion"
            or (record.rec_type == "resource" and is_html)
            or (
                record.rec_type == "response"
                and http_headers
                and http_headers.statusline[0] == "2"
                and is_html
            )
        ):
            url = record.rec_headers.get_header("WARC-Target-URI")
            yield url, record.content_stream().read().strip()


def test_each_file_is_parsed_or_rejected_as_expected(real_data):
    files = [*real_data.glob("crawl/formats/*/*"), *real_data.glob("crawl/real/cc-*")]
    assert EXPECTED_ERRORS.keys() | EXPECTED_PAGE_COUNTS.keys() < {file.name for file in files}
    for file in files:
        if file.name in EXPECTED_ERRORS:
            with pytest.raises(
                InvalidCrawlFileError, match=f"{file.name}: .*{EXPECTED_ERRORS[file.name]}"
            ):
                fairbios.scan(file)
        elif file.name in EXPECTED_PAGE_COUNTS:
            assert len(read_with_fairbios(file)) == EXPECTED_PAGE_COUNTS[file.name], file
        else:
            actual = [(url.replace(" ", "%20"), body) for url, body in read_with_fairbios(file)]
            assert actual == list(read_with_warcio(file)), file


def test_equivalent_warc_and_wet_files_give_the_same_candidates(real_data):
    warc, wet = (
        fairbios.scan(real_data / f"crawl/biographies/part-1.{suffix}").drop("file", "record")
        for suffix in ("warc.gz", "warc.wet.gz")
    )
    assert warc.height > 5000
    assert warc.equals(wet)
