"""Decode the records that contain pages, and count the skipped records by reason."""

import codecs
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial

from fastwarc.stream_io import BrotliReader, WarcReader, ZstdReader
from isal import isal_zlib
from resiliparse.parse.encoding import detect_encoding, map_encoding_to_html5
from warcio.bufferedreaders import ChunkedDataReader

from fairbios.crawl.warc.framing import (
    MAX_HEADER_BYTES,
    MAX_RECORD_BYTES,
    Record,
    count_skipped_record,
)
from fairbios.crawl.warc.records import BLANK_LINE_PATTERN
from fairbios.store.compression import GZIP_MAGIC, INFLATE_ERROR


def _compile_field_pattern(name: bytes) -> re.Pattern[bytes]:
    return re.compile(rb"\n%s:[ \t]*([^\r\n]*)" % name, re.IGNORECASE)


PAGE_RECORD_TYPES = frozenset([b"conversion", b"response", b"resource"])
TARGET_URI_PATTERN = _compile_field_pattern(b"WARC-Target-URI")
DATE_PATTERN = _compile_field_pattern(b"WARC-Date")
RECORD_ID_PATTERN = _compile_field_pattern(b"WARC-Record-ID")
REFERS_TO_PATTERN = _compile_field_pattern(b"WARC-Refers-To")
IS_PART_OF_PATTERN = _compile_field_pattern(b"isPartOf")
CONTENT_TYPE_PATTERN = _compile_field_pattern(b"Content-Type")
PAYLOAD_TYPE_PATTERN = _compile_field_pattern(b"WARC-Identified-Payload-Type")
ENCODING_HEADER_PATTERN = _compile_field_pattern(b"(?:Content|Transfer)-Encoding")

STATUS_LINE_PATTERN = re.compile(rb"[\r\n]*HTTP\S{0,8} +(\d)\d\d", re.IGNORECASE)
HTML_TYPE_PATTERN = re.compile(rb"html", re.IGNORECASE)
CHARSET_LABEL_REGEX = rb"""\s{0,9}=[\s"']{0,9}([\w.:-]{1,40})"""
CHARSET_PATTERN = re.compile(b"charset" + CHARSET_LABEL_REGEX, re.IGNORECASE)
META_PRESCAN_BYTES = 1024
XML_DECLARATION_PATTERN = re.compile(
    rb"\s*<\?xml\s[^<>]{0,50}?encoding" + CHARSET_LABEL_REGEX, re.IGNORECASE
)
BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8[:2]: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
MARKUP_START_PATTERN = re.compile(rb"(?:\xef\xbb\xbf)?\s*<[!?a-zA-Z]")


@dataclass(slots=True)
class Page:
    """The HTML or plain text of one record.

    Attributes:
        body: The content, in an ASCII-compatible encoding. Valid until the next page is read.
        is_html: False for the plain text of a WET record.
        charset: The codec that the byte order mark or the HTTP header specifies, if any.
        header: The raw WARC header.
        crawl: The `isPartOf` field of the preceding warcinfo record, if any.
    """

    body: memoryview
    is_html: bool
    charset: str | None
    header: bytes
    crawl: str | None

    def detect_charset(self) -> str:
        """Return the codec of `body`.

        In order of precedence: `charset`; UTF-8 if `body` is valid UTF-8; an XML declaration; a
        meta tag; Windows-1252, the HTML standard's default for English.
        """
        if self.charset:
            return self.charset
        with suppress(UnicodeDecodeError):
            # This accepts a body that is truncated inside a character, and does not copy it.
            codecs.utf_8_decode(self.body, "strict", False)
            return "utf-8"
        declaration = XML_DECLARATION_PATTERN.match(self.body)
        codec = _get_codec_name(declaration[1]) if declaration else None
        # Without a meta tag, Resiliparse maps ASCII to Windows-1252. It gets no other bytes, since
        # its byte statistics misread short pages: "José Muñoz" in Windows-1252 becomes cp852.
        ascii_prefix = str(self.body[:META_PRESCAN_BYTES], "ascii", "ignore").encode()
        codec = codec or detect_encoding(ascii_prefix, from_html_meta=True) or "cp1252"
        # A declaration that is readable as ASCII cannot be in UTF-16.
        return "utf-8" if codec.startswith("utf-16") else codec

    def get_provenance(self) -> tuple[str | None, str | None, str | None]:
        """Return the URL, record id and date. A WET page has the id of its source response."""
        url, refers_to, record_id, date = (
            _get_field_value(pattern, self.header)
            for pattern in (TARGET_URI_PATTERN, REFERS_TO_PATTERN, RECORD_ID_PATTERN, DATE_PATTERN)
        )
        return url, record_id if self.is_html else refers_to or record_id, date


class SkipRecordError(Exception):
    """A record that contains no readable page. The message is the drop reason."""


def read_pages(records: Iterable[Record], counts: Counter[str]) -> Iterator[Page]:
    """Yield the HTML and plain-text pages in `records`, except those labelled as not English.

    Args:
        records: The output of `read_records`.
        counts: Updated with `pages` and `skipped_<reason>`. Complete only after the iterator is
            exhausted.
    """
    crawl_id = None
    # Decompressing a WET record takes 15 microseconds, so this loop avoids regexes and `counts`.
    page_count = non_english_count = 0
    for header, content in records:
        lowercase_header = header.lower()
        record_type = lowercase_header.partition(b"\nwarc-type:")[2].partition(b"\n")[0].strip()
        if record_type in PAGE_RECORD_TYPES:
            page_count += 1
            _, has_languages, remainder = lowercase_header.partition(
                b"\nwarc-identified-content-language:"
            )
            if has_languages and _excludes_english(remainder.partition(b"\n")[0]):
                non_english_count += 1
            elif record_type == b"conversion":
                yield Page(content, False, "utf-8", header, crawl_id)
            else:
                try:
                    body, charset = _extract_html(header, content, record_type == b"response")
                except SkipRecordError as reason:
                    counts[f"skipped_{reason}"] += 1
                else:
                    yield Page(body, True, charset, header, crawl_id)
        elif record_type == b"warcinfo":
            crawl_id = _get_field_value(IS_PART_OF_PATTERN, b"\n" + content)
        elif record_type in (b"revisit", b""):
            count_skipped_record(counts, "revisit" if record_type else "damaged")
    counts += Counter(pages=page_count, skipped_not_english=non_english_count)


@lru_cache(1024)
def _excludes_english(languages: bytes) -> bool:
    return bool(languages.strip()) and not re.search(rb"\beng?\b", languages)


def _get_field_value(pattern: re.Pattern[bytes], header: bytes) -> str | None:
    match = pattern.search(header)
    return match[1].strip(b"<> \t").decode(errors="replace") if match else None


def _extract_html(
    header: bytes, content: memoryview, is_response: bool
) -> tuple[memoryview, str | None]:
    """Return the values of `Page.body` and `Page.charset`, or raise SkipRecordError."""
    http_header, body = _split_response(content) if is_response else (header, content)
    content_type_match = CONTENT_TYPE_PATTERN.search(http_header)
    content_type = content_type_match[1] if content_type_match else b""
    if not HTML_TYPE_PATTERN.search(content_type):
        media_types = content_type + b"".join(PAYLOAD_TYPE_PATTERN.findall(header))
        if media_types and not HTML_TYPE_PATTERN.search(media_types):
            raise SkipRecordError("not_html")
    if encoding_headers := ENCODING_HEADER_PATTERN.findall(http_header):
        body = _decode_body(body, re.findall(rb"[\w-]+", b" ".join(encoding_headers).lower()))
    charset = BYTE_ORDER_MARKS.get(bytes(body[:2]))
    if not charset and (charset_match := CHARSET_PATTERN.search(content_type)):
        charset = _get_codec_name(charset_match[1])
    if charset and charset.startswith(("utf-16", "iso2022")):
        # The prefilter and the tokeniser require an ASCII-compatible encoding.
        return memoryview(str(body, charset, "replace").encode()), "utf-8"
    return body, charset


def _split_response(content: memoryview) -> tuple[bytes, memoryview]:
    """Return the header and body of a 2xx HTTP response, or raise SkipRecordError.

    Interim responses before it, such as 100 Continue and 103 Early Hints, are skipped.
    """
    start = 0
    while status_match := STATUS_LINE_PATTERN.match(content, start):
        status_class = status_match[1]
        if status_class not in (b"1", b"2"):
            raise SkipRecordError("redirect" if status_class == b"3" else "error_page")
        blank_line = BLANK_LINE_PATTERN.search(content, status_match.end(), MAX_HEADER_BYTES)
        if not blank_line:
            raise SkipRecordError("damaged")
        if status_class == b"2":
            return bytes(content[start : blank_line.end()]), content[blank_line.end() :]
        start = blank_line.end()
    raise SkipRecordError("error_page" if start else "not_html")


@lru_cache(256)
def _get_codec_name(label: bytes) -> str | None:
    return map_encoding_to_html5(label.decode(), fallback_utf8=False)


def _decompress_gzip(data: memoryview) -> bytes:
    if data[:2] != GZIP_MAGIC:
        return bytes(data)
    return isal_zlib.decompressobj(31).decompress(data, MAX_RECORD_BYTES + 1)


def _decompress_deflate(data: memoryview) -> bytes:
    # Servers send `deflate` both with and without its zlib wrapper.
    is_wrapped = data[0] & 0x0F == 8
    return isal_zlib.decompressobj(15 if is_wrapped else -15).decompress(data, MAX_RECORD_BYTES + 1)


def _decompress_stream(reader_class: Callable[[io.BytesIO], WarcReader], data: memoryview) -> bytes:
    return reader_class(io.BytesIO(data)).read(MAX_RECORD_BYTES + 1)


DECOMPRESSORS: dict[bytes, Callable[[memoryview], bytes]] = {
    b"gzip": _decompress_gzip,
    b"x-gzip": _decompress_gzip,
    b"deflate": _decompress_deflate,
    b"br": partial(_decompress_stream, BrotliReader),
    b"zstd": partial(_decompress_stream, ZstdReader),
}


def _decode_body(body: memoryview, codings: list[bytes]) -> memoryview:
    """Reverse the transfer and content codings of `body`, or raise SkipRecordError.

    Crawlers often store a decoded body with its original headers, so a body that starts with
    markup is returned unchanged.
    """
    if b"chunked" in codings and not MARKUP_START_PATTERN.match(body):
        body = memoryview(ChunkedDataReader(io.BytesIO(body)).read())
    for coding in reversed(codings):
        if coding in DECOMPRESSORS and body and not MARKUP_START_PATTERN.match(body):
            try:
                body = memoryview(DECOMPRESSORS[coding](body))
            except OSError, INFLATE_ERROR:
                body = memoryview(b"")
            if not body:
                raise SkipRecordError("undecodable")
            if len(body) > MAX_RECORD_BYTES:
                raise SkipRecordError("oversized")
    return body
