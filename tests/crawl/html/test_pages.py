"""Decoding of pages, and the drop reasons of skipped records."""

import gzip
import zlib

import brotli
import pytest

from fairbios.crawl.warc.framing import MAX_RECORD_BYTES
from fairbios.store.compression import zstd
from tests.support.warc_files import (
    SAMPLE_BIO,
    make_conversion_record,
    make_response_record,
    make_warc_record,
)

HTML = f"<html><p>{SAMPLE_BIO}</p></html>".encode()
ACCENTED_BIO = "Zoë Muñoz is a nurse. She works in Köln."


def encode_chunked(data):
    chunks = [data[start : start + 7] for start in range(0, len(data), 7)]
    return b"".join(b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in [*chunks, b""])


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (gzip.compress(HTML), ["Content-Encoding: gzip"]),
        (gzip.compress(HTML), ["content-encoding: X-GZIP"]),
        (gzip.compress(HTML)[:-8], ["Content-Encoding: gzip"]),
        (zlib.compress(HTML), ["Content-Encoding: deflate"]),
        (zlib.compress(HTML, wbits=-15), ["Content-Encoding: deflate"]),
        (brotli.compress(HTML), ["Content-Encoding: br"]),
        (zstd.compress(HTML), ["Content-Encoding: zstd"]),
        (brotli.compress(gzip.compress(HTML)), ["Content-Encoding: gzip, br"]),
        (encode_chunked(HTML), ["Transfer-Encoding: chunked"]),
        (encode_chunked(HTML)[:-9], ["Transfer-Encoding: chunked"]),
        (
            encode_chunked(gzip.compress(HTML)),
            ["Transfer-Encoding: chunked", "Content-Encoding: gzip"],
        ),
        (encode_chunked(gzip.compress(HTML)), ["Transfer-Encoding: gzip, chunked"]),
        # Stored decoded, under the original headers or under Common Crawl's renamed ones
        (HTML, ["Transfer-Encoding: chunked", "Content-Encoding: gzip", "Content-Length: 9"]),
        (gzip.compress(HTML), ["Transfer-Encoding: chunked", "Content-Encoding: gzip"]),
        (SAMPLE_BIO.encode(), ["Content-Encoding: gzip"]),
        (
            SAMPLE_BIO.encode(),
            ["X-Crawler-content-encoding: br", "X-Crawler-Transfer-Encoding: chunked"],
        ),
        (b"\r\n" + HTML, ["Content-Encoding: identity"]),
    ],
)
def test_transfer_and_content_encodings_are_decoded(scan_bytes, body, headers):
    assert scan_bytes(make_response_record(body, *headers))[0]["paragraph"].to_list() == [
        SAMPLE_BIO
    ]


@pytest.mark.parametrize(
    ("codec", "content_type", "head"),
    [
        ("utf-8", "text/html", ""),
        ("utf-8-sig", "text/html; charset=koi8-r", ""),
        ("utf-8", "text/html; charset=no-such", ""),
        ("utf-8", "text/html", "<meta charset=utf-16>"),
        ("cp1252", "text/html", ""),
        ("cp1252", 'TEXT/HTML; Charset="ISO-8859-1"', "<meta charset=utf-8>"),
        ("mac-roman", "text/html", "<META CHARSET='macintosh'>"),
        ("mac-roman", None, '<meta http-equiv=Content-Type content="text/html;charset=mac">'),
        ("utf-8", "text/html", "<!-- <meta charset=koi8-r> --><meta charset=utf-8>"),
        ("mac-roman", "text/html", '<?xml version="1.0" encoding="macintosh"?>'),
        ("utf-16", "text/html", ""),
        ("utf-16-be", "text/html; charset=UTF-16BE", ""),
        ("gb18030", "application/xhtml+xml; charset=gb18030", ""),
    ],
)
def test_charset_is_detected(scan_bytes, codec, content_type, head):
    body = f"{head}<p>{ACCENTED_BIO.replace(' ', chr(0xA0))}</p>".encode(codec)
    table, _ = scan_bytes(make_response_record(body, content_type=content_type))
    assert table["paragraph"].to_list() == [ACCENTED_BIO]


@pytest.mark.parametrize("name", ["José Muñoz", "Émile Roux", "Åsa Løv", "Zoë Müller"])
def test_undeclared_single_byte_text_is_windows_1252(scan_bytes, name):
    text = f"{name} is a nurse. She sings."
    table, _ = scan_bytes(make_response_record(f"<p>{text}</p>".encode("cp1252")))
    assert table["paragraph"].to_list() == [text]


def test_undeclared_utf8_is_recognised_despite_a_truncated_last_character(scan_bytes):
    text = "Inés Orv is a nurse. She sings."
    table, _ = scan_bytes(make_response_record(f"<p>{text}<p>Menu<p>é".encode()[:-1]))
    assert table["paragraph"].to_list() == [text]


def test_invalid_byte_becomes_one_replacement_character(scan_bytes):
    text = ACCENTED_BIO.encode() + b" \xff"
    table, _ = scan_bytes(
        make_conversion_record(text)
        + make_response_record(text, content_type="text/html; charset=utf-8")
    )
    assert table["paragraph"].to_list() == [f"{ACCENTED_BIO} \ufffd"] * 2


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        (make_response_record(status="404 Not Found"), "error_page"),
        (make_response_record(status="503"), "error_page"),
        (make_response_record(status="301 Moved"), "redirect"),
        (make_response_record(content_type="application/pdf"), "not_html"),
        (
            make_response_record(content_type=None, WARC_Identified_Payload_Type="image/png; x=1"),
            "not_html",
        ),
        (make_warc_record("response", b"20080430 example.org. IN A 127.0.0.1"), "not_html"),
        (make_warc_record("resource", HTML, Content_Type="text/plain"), "not_html"),
        (make_warc_record("revisit", b"HTTP/1.1 200 OK\r\n\r\n"), "revisit"),
        (make_warc_record("response", b"HTTP/1.1 200 OK\r\nServer: cut"), "damaged"),
        (make_conversion_record(WARC_Identified_Content_Language="deu,fra"), "not_english"),
        (make_conversion_record(WARC_Identified_Content_Language="ben"), "not_english"),
        (make_response_record(WARC_Identified_Content_Language="zho"), "not_english"),
        (
            make_response_record(b"\x1f\x8b\x08" + b"\xff" * 50, "Content-Encoding: gzip"),
            "undecodable",
        ),
        (make_response_record(f"{SAMPLE_BIO} &#{'1' * 5000};"), "oversized"),
        (make_response_record(b"\xff" * 50, "Content-Encoding: br"), "undecodable"),
        (
            make_response_record(
                gzip.compress(bytes(2 * MAX_RECORD_BYTES)), "Content-Encoding: gzip"
            ),
            "oversized",
        ),
        (
            make_response_record(
                zstd.compress(bytes(2 * MAX_RECORD_BYTES)), "Content-Encoding: zstd"
            ),
            "oversized",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_skipped_record_is_counted_and_the_next_is_read(scan_bytes, record, reason):
    _, counts = scan_bytes(record + make_conversion_record())
    assert counts == {"pages": 2, "candidates": 1, f"skipped_{reason}": 1}


@pytest.mark.parametrize(
    "record",
    [
        make_conversion_record(),
        make_conversion_record(WARC_Identified_Content_Language="isl,eng"),
        make_conversion_record(WARC_Identified_Content_Language=""),
        make_response_record(status="200"),
        make_response_record(content_type=None),
        make_response_record(content_type="text/plain", WARC_Identified_Payload_Type="text/html"),
        make_response_record(HTML, "Content-Language: de"),
        make_warc_record("resource", HTML, Content_Type="text/html"),
    ],
)
def test_readable_page_is_not_skipped(scan_bytes, record):
    assert scan_bytes(record)[1] == {"pages": 1, "candidates": 1}


@pytest.mark.parametrize(
    "interim_responses",
    [
        b"HTTP/1.1 100 Continue\r\n\r\n",
        b"HTTP/1.1 102 Processing\n\n" * 2,
        b"HTTP/1.1 100\r\n\r\nHTTP/2 103\r\nContent-Type: text/css\r\nLink: </a.css>\r\n\r\n",
    ],
)
def test_interim_responses_are_skipped(scan_bytes, interim_responses):
    final_responses = [
        b"HTTP/1.1 %s\r\nContent-Type: text/html\r\n\r\n%s" % (status, HTML)
        for status in (b"200 OK", b"301 Moved", b"404 Not Found")
    ]
    table, counts = scan_bytes(
        b"".join(
            make_warc_record("response", interim_responses + response)
            for response in [*final_responses, b""]
        )
    )
    assert table["paragraph"].to_list() == [SAMPLE_BIO]
    assert counts == {"pages": 4, "candidates": 1, "skipped_redirect": 1, "skipped_error_page": 2}
