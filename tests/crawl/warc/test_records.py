"""Record framing of compressed, truncated, corrupt and non-conforming files."""

import gzip
import io
import random
import tracemalloc

import lz4.frame
import pytest
from warcio.statusandheaders import StatusAndHeaders
from warcio.warcwriter import WARCWriter

import fairbios
from fairbios.crawl.scan import InvalidCrawlFileError
from fairbios.crawl.warc.framing import MAX_RECORD_BYTES
from fairbios.store.compression import ZSTD_DICTIONARY_MAGIC, zstd
from tests.support.warc_files import (
    SAMPLE_BIO,
    gzip_records,
    make_conversion_record,
    make_response_record,
    make_warc_record,
)

RECORDS = [
    make_conversion_record(f"{SAMPLE_BIO} Page {index}.", url=f"https://example.org/{index}")
    for index in range(10)
]
URLS = [f"https://example.org/{index}" for index in range(10)]


def compress_with_zstd_dictionary(records):
    samples = [
        make_conversion_record(f"{SAMPLE_BIO} {index}" * (index % 7)) for index in range(300)
    ]
    dictionary = zstd.train_dict(samples, 2000)
    compressed_dictionary = zstd.compress(dictionary.dict_content)
    frames = [zstd.compress(record, zstd_dict=dictionary) for record in records]
    return (
        ZSTD_DICTIONARY_MAGIC
        + len(compressed_dictionary).to_bytes(4, "little")
        + compressed_dictionary
        + b"".join(frames)
    )


COMPRESSORS = {
    "plain": b"".join,
    "gzip per record": gzip_records,
    "gzip single stream": lambda records: gzip.compress(b"".join(records)),
    "zstd per record": lambda records: b"".join(map(zstd.compress, records)),
    "zstd single stream": lambda records: zstd.compress(b"".join(records)),
    "zstd with a dictionary": compress_with_zstd_dictionary,
    "lz4": lambda records: b"".join(map(lz4.frame.compress, records)),
}


def make_arc_file(*bodies):
    data = b"filedesc://a.arc 0.0.0.0 20080430204825 text/plain 68\n"
    data += b"1 0 Fiction\nURL IP-address Archive-date Content-type Archive-length\n\n"
    for index, body in enumerate(bodies):
        content = b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\n\r\n" + body
        line = f"{URLS[index]} 127.0.0.1 20080430204825 text/html {len(content)}\n"
        data += line.encode() + content + b"\n"
    return data


@pytest.mark.parametrize("compression", COMPRESSORS)
def test_every_compression_gives_the_same_rows(scan_bytes, compression):
    table, counts = scan_bytes(COMPRESSORS[compression](RECORDS))
    assert table["url"].to_list() == URLS
    assert counts == {"pages": 10, "candidates": 10}


@pytest.mark.parametrize("compression", COMPRESSORS)
def test_truncation_inside_a_record_fails_the_file(scan_bytes, compression):
    compress = COMPRESSORS[compression]
    data = compress(RECORDS)
    last_record_offset = (
        len(compress(RECORDS[:-1])) if "single stream" not in compression else len(data) - 40
    )
    # An uncompressed file that lacks only its final terminator has lost no content.
    end = len(data) - (4 if compression == "plain" else 0)
    for size in range(last_record_offset + 1, end):
        with pytest.raises(InvalidCrawlFileError, match=r"truncated|corrupt"):
            scan_bytes(data[:size])


def test_truncated_record_in_a_valid_gzip_stream_fails_the_file(scan_bytes):
    with pytest.raises(InvalidCrawlFileError, match="truncated"):
        scan_bytes(gzip.compress(b"".join(RECORDS)[:-20]))


def test_gzip_bit_flip_fails_the_file_or_has_no_effect(scan_bytes):
    data = gzip_records(RECORDS[:2])
    expected, _ = scan_bytes(data)
    failure_count = 0
    for offset in range(len(data)):
        corrupt_data = data[:offset] + bytes([data[offset] ^ 0x10]) + data[offset + 1 :]
        try:
            assert scan_bytes(corrupt_data)[0].equals(expected)
        except InvalidCrawlFileError:
            failure_count += 1
    assert failure_count > 0.9 * len(data)


@pytest.mark.parametrize(
    ("data", "expected_message"),
    [
        (b"", "empty"),
        (gzip.compress(b""), "empty"),
        (b"<html>Slow down</html>", "does not begin"),
        (b"end of a page\r\n\r\n" + RECORDS[0], "does not begin"),
        (gzip_records(RECORDS) + b"junk" * 10, "corrupt"),
        (RECORDS[0] + b"\0" * 100, "zero bytes"),
        (RECORDS[0] + bytes(4096) + RECORDS[1], "zero bytes"),
        (RECORDS[0][:-20] + bytes(4096), "zero bytes"),
        (make_conversion_record("a\n" * 50 + "last line").replace(b"\r", b"")[:-7], "truncated"),
        (make_arc_file(b"<p>one</p>")[:-5], "truncated"),
        (make_arc_file(b"<p>one</p>") + b"https://example.org 127.0", "truncated"),
    ],
)
def test_errors_name_the_file_and_the_cause(tmp_path, data, expected_message):
    (tmp_path / "bad.warc").write_bytes(data)
    with pytest.raises(InvalidCrawlFileError, match=rf"bad\.warc: .*{expected_message}"):
        fairbios.scan(tmp_path / "bad.warc")


@pytest.mark.parametrize(
    "corrupt_record",
    [
        make_conversion_record(length=len(SAMPLE_BIO) + 30),
        make_conversion_record(length=500),
        make_conversion_record(length=10**15),
        make_conversion_record(length="many"),
        make_conversion_record().replace(b"WARC/1.0", b"W\0RC/1.0"),
        make_conversion_record().replace(b"WARC-Type", b"Type"),
        make_conversion_record()[:60],
    ],
)
def test_corrupt_record_is_counted_and_the_others_are_read(scan_bytes, corrupt_record):
    table, counts = scan_bytes(b"".join([*RECORDS[:5], corrupt_record, *RECORDS[5:]]))
    assert table["url"].to_list() == URLS
    assert counts == {"pages": 11, "candidates": 10, "skipped_damaged": 1}


@pytest.mark.parametrize(
    "transform",
    [
        lambda data: data.replace(b"\r\n", b"\n"),
        lambda data: data.replace(b"Content-Length: ", b"content-length:"),
        lambda data: data.replace(b"WARC-Type", b"warc-type").replace(b"WARC/1.0", b"WARC/0.17"),
        lambda data: data.replace(b"\r\n\r\nWARC/", b"\r\nWARC/"),
        lambda data: b"\r\n" + data.replace(b"Content-Length: 7", b"Content-Length: 2"),
    ],
)
def test_non_conforming_records_are_read_completely(scan_bytes, transform):
    records = [
        make_conversion_record(f"Menu\r\n{SAMPLE_BIO}\r\nEnd {index}", url=URLS[index])
        for index in range(10)
    ]
    expected, _ = scan_bytes(b"".join(records))
    assert transform(b"".join(records)) != b"".join(records)
    assert scan_bytes(transform(b"".join(records)))[0].equals(expected)


def test_page_that_contains_a_warc_record_is_not_split(scan_bytes):
    _, counts = scan_bytes(make_conversion_record(b"An example:\r\n\r\n" + RECORDS[0]) + RECORDS[1])
    assert counts["pages"] == 2


def test_records_of_any_size_span_buffer_refills(scan_bytes):
    rng = random.Random(0)
    sizes = [int(2 ** rng.uniform(0, 21)) for _ in range(60)]
    records = [
        make_conversion_record(f"{'x' * size}\nMenu\n{SAMPLE_BIO}", url=str(size)) for size in sizes
    ]
    assert scan_bytes(b"".join(records))[0]["url"].to_list() == list(map(str, sizes))


def test_oversized_record_is_counted_and_not_buffered(scan_bytes):
    oversized_record = make_conversion_record(f"{SAMPLE_BIO}\n" + "x" * 4 * MAX_RECORD_BYTES)
    data = gzip_records([RECORDS[0], oversized_record, RECORDS[1]])
    tracemalloc.start()
    table, counts = scan_bytes(data)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert table["url"].to_list() == URLS[:2]
    assert counts["skipped_oversized"] == 1
    assert peak_bytes < 2 * MAX_RECORD_BYTES


@pytest.mark.parametrize("length", [None, "many"])
def test_reader_resynchronises_after_a_large_corrupt_region(scan_bytes, length):
    content = b"x" * 1000 + b"WARC/1.0\r\nA: b\r\n" + b"x" * 2 * MAX_RECORD_BYTES
    table, counts = scan_bytes(
        RECORDS[0] + make_conversion_record(content, length=length) + RECORDS[1]
    )
    assert table["url"].to_list() == URLS[:2]
    assert counts["skipped_damaged"]


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_arc_file_is_read(scan_bytes, compress):
    table, counts = scan_bytes(
        compress(make_arc_file(b"<p>Nothing</p>", f"<p>{SAMPLE_BIO}</p>".encode()))
    )
    assert table.select("paragraph", "url", "date").rows() == [
        (SAMPLE_BIO, URLS[1], "2008-04-30T20:48:25Z")
    ]
    assert counts["pages"] == 2


def test_file_written_by_warcio_is_read(scan_bytes):
    file = io.BytesIO()
    writer = WARCWriter(file, gzip=True, warc_version="1.1")
    writer.write_record(writer.create_warcinfo_record("a", {"isPartOf": "CC-MAIN-2025-13"}))
    http_headers = StatusAndHeaders("200 OK", [("Content-Type", "text/html")], "HTTP/1.1")
    body = io.BytesIO(f"<p>{SAMPLE_BIO}</p><p>Next</p>".encode())
    record = writer.create_warc_record(URLS[0], "response", body, http_headers=http_headers)
    writer.write_record(record)
    (row,) = scan_bytes(file.getvalue())[0].drop("file").rows()
    record_id = record.rec_headers["WARC-Record-ID"].strip("<>")
    date = record.rec_headers["WARC-Date"]
    assert row == (SAMPLE_BIO, "Next", URLS[0], "CC-MAIN-2025-13", record_id, date)


def test_wet_page_has_the_record_id_of_its_response(scan_bytes):
    page_records = make_response_record(WARC_Record_ID="<urn:uuid:7>") + make_conversion_record(
        WARC_Refers_To="<urn:uuid:7>"
    )
    non_page_records = make_warc_record("metadata", SAMPLE_BIO.encode()) + make_warc_record(
        "request", SAMPLE_BIO.encode()
    )
    assert scan_bytes(page_records + non_page_records)[0]["record"].to_list() == ["urn:uuid:7"] * 2


ARC_BODIES = [f"<p>{SAMPLE_BIO} Page {index}.</p>".encode() for index in range(2)]
ARC_RECORDS = [
    make_arc_file(ARC_BODIES[0]),
    make_arc_file(*ARC_BODIES).removeprefix(make_arc_file(ARC_BODIES[0])),
]


@pytest.mark.parametrize("records", [RECORDS[:2], ARC_RECORDS], ids=["warc", "arc"])
@pytest.mark.parametrize("compression", COMPRESSORS)
def test_zero_filled_tail_fails_the_file_at_every_offset(scan_bytes, compression, records):
    data = COMPRESSORS[compression](records)
    assert scan_bytes(data)[1]["candidates"] == 2
    for offset in range(len(data.rstrip(b"\0"))):
        with pytest.raises(InvalidCrawlFileError):
            scan_bytes(data[:offset].ljust(len(data), b"\0"))


@pytest.mark.parametrize("compression", COMPRESSORS)
def test_long_zero_filled_tail_fails_a_remote_file(mirror, compression):
    mirror.files["file"] = COMPRESSORS[compression](RECORDS) + bytes(3 << 20)
    with pytest.raises(InvalidCrawlFileError, match="corrupt"):
        fairbios.scan(f"{mirror.url}file")


@pytest.mark.parametrize("zero_count", [5, 50, 200])
def test_zero_filled_tail_is_detected_after_compression(scan_bytes, zero_count):
    with pytest.raises(InvalidCrawlFileError, match=r"zero bytes|truncated"):
        scan_bytes(gzip.compress(b"".join(RECORDS)[:-zero_count] + bytes(zero_count)))


@pytest.mark.parametrize("compression", COMPRESSORS)
def test_zero_bytes_in_content_and_an_empty_last_member_are_valid(scan_bytes, compression):
    records = [RECORDS[0], make_warc_record("metadata", bytes(5000)), b""]
    assert scan_bytes(COMPRESSORS[compression](records))[0]["url"].to_list() == URLS[:1]
