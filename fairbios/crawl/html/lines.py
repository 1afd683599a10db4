"""Read a page as lines of text, starting at any line.

HTML is tokenised according to the standard, but no tree is built: as in Common Crawl's WET files,
a line ends at each block-level tag. Only the lines around a prefilter match are decoded. Every
pattern is possessive, so the running time is linear.

Resiliparse's `extract_plain_text` must parse the entire page. On the 1,213 real pages of the test
data, applying it only to pages that pass the prefilter makes a scan 2.4 times as slow in CPU time
(Resiliparse 2.1).
"""

import html
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Protocol

import pcre2

BLOCK_TAG_NAMES = (
    b"div|li|p|ul|br|h[1-6r]|t[dhr]|address|article|aside|blockquote|body|button|caption|center"
    b"|d[dlt]|details|dialog|fieldset|figcaption|figure|footer|form|head|header|html|legend|main"
    b"|menu|nav|ol|option|pre|section|select|summary|table|tbody|tfoot|thead|title"
)
# Elements whose content is neither parsed as markup nor rendered as text.
RAW_TEXT_TAG_NAMES = (b"script", b"style", b"textarea", b"iframe", b"noembed", b"noframes")

ATTRIBUTES_REGEX = rb"""[^>=]*+(?:=\s*+(?:"[^"]*+"?|'[^']*+'?|[^\s>]*+)[^>=]*+)*+"""
TAG_NAME_END_REGEX = rb"(?=[\s/>])"
BLOCK_TAG_START_REGEX = rb"/?(?i:%s)%s" % (BLOCK_TAG_NAMES, TAG_NAME_END_REGEX)
RAW_TEXT_ELEMENT_REGEX = b"|".join(
    rb"(?i:%s)%s%s(?<!/)>[^<]*+(?:<(?!/(?i:%s)%s)[^<]*+)*+"
    % (name, TAG_NAME_END_REGEX, ATTRIBUTES_REGEX, name, TAG_NAME_END_REGEX)
    for name in RAW_TEXT_TAG_NAMES
)
COMMENT_REGEX = rb"!--(?:-?>|[^-]*+(?:-(?!-!?>)[^-]*+)*+(?:--!?>)?)"
# The bytes after "<" in a tag, comment or raw text element, each of which may be unterminated.
MARKUP_REGEX = rb"(?:%s|/?[a-zA-Z][^\s/>]*+%s>?|%s|[!?/][^>]*+>?)" % (
    RAW_TEXT_ELEMENT_REGEX,
    ATTRIBUTES_REGEX,
    COMMENT_REGEX,
)
LINE_REGEX = rb"[^<]*+(?:<(?!%s)%s?+[^<]*+)*+" % (BLOCK_TAG_START_REGEX, MARKUP_REGEX)

MARKUP_PATTERN = re.compile(b"<" + MARKUP_REGEX)
# These patterns traverse entire pages, where PCRE2's JIT is six times as fast as `re`. `match`
# disables the JIT, so they are anchored with \G and run with `search`.
ANCHORED_MARKUP_PATTERN = pcre2.compile(rb"\G<%s?" % MARKUP_REGEX)
NEXT_LINE_PATTERN = pcre2.compile(
    rb"\G(?:\s*+<%s)*+(%s)(?:<%s)?" % (MARKUP_REGEX, LINE_REGEX, MARKUP_REGEX)
)
# The match spans from the end of the last block tag to the end of the last markup (group 1).
MARKUP_SEQUENCE_PATTERN = pcre2.compile(
    rb"\G(?:[^<]*+(<(?:%s%s>\K|%s|)))*+" % (BLOCK_TAG_START_REGEX, ATTRIBUTES_REGEX, MARKUP_REGEX)
)

ISO_2022_ESCAPE = 0x1B
SPACE_CHARACTERS = " \t\n\r\v\f\xa0\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200C))
)

# A line's text, and the byte offset of the next line.
Line = tuple[str, int]


class LineReader(Protocol):
    """Random access to the lines of one page by byte offset."""

    def filter_text_offsets(self, offsets: Iterable[int]) -> Iterable[int]:
        """Return those of the ascending `offsets` that directly follow text rather than markup."""

    def find_line_start(self, min_offset: int, offset: int) -> int:
        """Return the start of the line that contains `offset`.

        `min_offset` must be the start of that line or of an earlier one.
        """

    def read(self, start: int) -> Iterator[Line]:
        """Yield each non-blank line from the offset `start` on."""


class TextLineReader:
    """A `LineReader` for UTF-8 plain text."""

    def __init__(self, body: memoryview) -> None:
        self._body = bytes(body)

    def filter_text_offsets(self, offsets: Iterable[int]) -> Iterable[int]:
        return offsets

    def find_line_start(self, min_offset: int, offset: int) -> int:
        return max(min_offset, self._body.rfind(b"\n", min_offset, offset) + 1)

    def read(self, start: int) -> Iterator[Line]:
        body = self._body
        while start < len(body):
            end = body.find(b"\n", start) + 1 or len(body)
            if text := body[start:end].decode(errors="replace").strip(SPACE_CHARACTERS):
                yield text, end
            start = end


class HtmlLineReader:
    """A `LineReader` for HTML in an ASCII-compatible charset.

    Args:
        body: The page.
        detect_charset: Returns the codec. It reads the entire page, so it is called at most once,
            and only if a line is not plain ASCII.
    """

    def __init__(self, body: bytes, detect_charset: Callable[[], str]) -> None:
        self._body = body
        self._detect_charset = detect_charset
        self._last_line_start = 0

    def filter_text_offsets(self, offsets: Iterable[int]) -> Iterator[int]:
        search_start = markup_end = 0
        for offset in offsets:
            if offset <= markup_end:
                continue
            match = MARKUP_SEQUENCE_PATTERN.search(self._body, search_start, offset)
            if match.start() > search_start:
                self._last_line_start = match.start()
            # The search stops at `offset`, so markup that extends that far contains it.
            if match.end() < offset:
                search_start = offset
                yield offset
            elif match.end() > search_start:
                search_start = match.start(1)
                markup_end = ANCHORED_MARKUP_PATTERN.search(self._body, search_start).end()

    def find_line_start(self, min_offset: int, offset: int) -> int:
        if min_offset <= self._last_line_start <= offset:
            min_offset = self._last_line_start
        return MARKUP_SEQUENCE_PATTERN.search(self._body, min_offset, offset).start()

    def read(self, start: int) -> Iterator[Line]:
        while start < len(self._body) and (match := NEXT_LINE_PATTERN.search(self._body, start)):
            start = match.end()
            line = MARKUP_PATTERN.sub(b"", match[1])
            is_plain = line.isascii() and ISO_2022_ESCAPE not in line
            text = line.decode("ascii" if is_plain else self._charset, "replace")
            if text := html.unescape(text).strip(SPACE_CHARACTERS):
                yield text, start

    @cached_property
    def _charset(self) -> str:
        return self._detect_charset()
