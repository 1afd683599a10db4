"""Find the offsets in a page's raw bytes at which "NAME is a(n)" may occur.

The filter has false positives but no false negatives: wherever markup, an entity or a non-ASCII
byte could hide a letter or a space, it reports the offset and the parser decides.
"""

import re
from functools import cache

from pyperscan import BlockDatabase, Pattern, Scan

from fairbios.crawl.candidates import NON_NAME_WORDS

IS_REGEX = rb"[^a-zA-Z]is"
SPACE_REGEX = rb"[\x00-\x20]"
AMBIGUOUS_BYTE_REGEX = rb"[<&\x80-\xff]"
ARTICLE_REGEX = rb"(?:%s|an?[\x00-\x20<&\x80-\xff])" % AMBIGUOUS_BYTE_REGEX
ASCII_SPACES = b" \t\n\r\x0b\x0c"
# The first byte of each non-ASCII space, in every encoding that HTML allows.
SPACE_LEAD_BYTES = b"\x81\x9a\xa0\xa1\xc2\xca\xe2\xe3\xff"

# "i<n;" is common in scripts, so "<" must be followed by a valid tag name.
I_BEFORE_TAG_REGEX = rb"[^a-zA-Z]i<(?:[/!?]|[a-zA-Z][a-zA-Z0-9:_-]{0,40}[\s/>])"

UTF8_SPACE_REGEX = rb"(?:\s|\xc2\xa0|\xe2[\x80\x81][\x80-\x8b\x9f\xa8\xa9\xaf]|\xe3\x80\x80)"
TEXT_PATTERNS = (IS_REGEX + rb"%s+an?[\x00-\x20\xc2-\xe3]" % UTF8_SPACE_REGEX,)
# One pattern for each byte after "is" gives Hyperscan longer literals, and doubles its speed.
# A few more literals make it select an engine that is five times slower: benchmark any change.
HTML_PATTERNS = (
    *(IS_REGEX + rb"\x%02x%s*%s" % (byte, SPACE_REGEX, ARTICLE_REGEX) for byte in ASCII_SPACES),
    *(IS_REGEX + rb"\x%02x" % byte for byte in b"<&" + SPACE_LEAD_BYTES),
    # A tag or an entity inside "is"
    I_BEFORE_TAG_REGEX,
    rb"[^a-zA-Z]i&#",
    rb"&#0*105[^0-9]",
    # A hexadecimal entity for "i", or "i" after a space entity that has no semicolon
    rb"&#[xX](?:0*69[^0-9a-fA-F]|[0-9a-fA-F]*[a-fA-F]i)",
    rb"&nbspi",
)

# Rejects most matches without parsing: the word before "is" is complete and is not a name.
NON_NAME_PATTERN = re.compile(
    rb"[ \n>](?:(?<!>)[a-z]++|(?:(?<!>)|(?<=<p>)|(?<=<li>))(?:%s)) is(?: an?| )?[^is]\Z"
    % "|".join(NON_NAME_WORDS).encode()
)
LOOKBEHIND_BYTES = 24
MAX_TAG_START_BYTES = 44


@cache
def _compile_database(patterns: tuple[bytes, ...]) -> BlockDatabase:
    return BlockDatabase(*(Pattern(pattern, tag=pattern) for pattern in patterns))


class BytePrefilter:
    """A Hyperscan scanner for HTML or plain text. Its scratch space is not thread-safe."""

    def __init__(self, *, is_html: bool) -> None:
        self._matches: list[tuple[int, bytes]] = []
        database = _compile_database(HTML_PATTERNS if is_html else TEXT_PATTERNS)
        self._scanner = database.build(self._matches, _collect_match)

    def find_match_offsets(self, body: memoryview) -> list[int]:
        """Return ascending offsets, each after the "i" of an "is" with no markup in between."""
        self._scanner.scan(body)
        if not self._matches:
            return []
        offsets = []
        for end, pattern in self._matches:
            if pattern == I_BEFORE_TAG_REGEX:
                start = max(0, end - MAX_TAG_START_BYTES)
                offsets.append(start + bytes(body[start:end]).rindex(b"<"))
            elif not NON_NAME_PATTERN.search(body, end - LOOKBEHIND_BYTES, end):
                offsets.append(end - 1)
        self._matches.clear()
        return sorted(offsets)


def _collect_match(matches: list[tuple[int, bytes]], pattern: bytes, start: int, end: int) -> Scan:
    matches.append((end, pattern))
    return Scan.Continue
