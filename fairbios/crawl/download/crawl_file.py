"""The location, version and size of a crawl file."""

import re
from typing import NamedTuple

from fairbios.store.fingerprint import compute_fingerprint
from fairbios.store.location import SECRET_FIELD_PATTERN, parse_query, redact_url

COMMON_CRAWL_PATH_PATTERN = re.compile(r"(?<![^/])crawl-data/(CC-MAIN-[\d-]+)/.+")


class CrawlFile(NamedTuple):
    """A WARC, WET or ARC file to scan.

    Attributes:
        url: Local path or URL.
        version_tag: Value that changes when the content does. None for remote files that are
            treated as immutable: those of a listing and those of Common Crawl.
        size: Size in bytes, if known.
    """

    url: str
    version_tag: str | None = None
    size: int | None = None

    @property
    def is_remote(self) -> bool:
        """Whether `url` is a URL rather than a local path."""
        return "://" in self.url

    @property
    def name(self) -> str:
        """An identifier without credentials, identical on every mirror of Common Crawl."""
        if match := COMMON_CRAWL_PATH_PATTERN.search(self.url):
            return match[0].partition("?")[0]
        public_fields = [
            field for field in parse_query(self.url) if not SECRET_FIELD_PATTERN.search(field[0])
        ]
        # A filename may contain undecodable bytes, which Python represents as surrogates.
        name = redact_url(self.url).encode(errors="backslashreplace").decode()
        return f"{name}?{compute_fingerprint(public_fields)[:12]}" if public_fields else name

    @property
    def crawl(self) -> str | None:
        """The Common Crawl id in `url`, such as CC-MAIN-2025-13, or None."""
        match = COMMON_CRAWL_PATH_PATTERN.search(self.url)
        return match[1] if match else None
