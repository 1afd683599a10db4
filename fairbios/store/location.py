"""Resolves paths and URLs to file systems, and detects and redacts credentials in URLs."""

import os
import re
from urllib.parse import parse_qsl

import fsspec
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from fairbios.errors import FairbiosError, require_extra

# Query fields that contain a credential, or whose value changes with one.
SECRET_FIELD_PATTERN = re.compile(
    r"x-amz-|x-goog-|sig|token|key|secret|pass|auth|jwt|cred|expires", re.I
)


def resolve_filesystem(url: str | os.PathLike[str]) -> tuple[AbstractFileSystem, str]:
    """Return the file system of a local path or URL, and the path within it.

    Raises:
        FairbiosError: The URL is invalid, or the package for its protocol is not installed.
    """
    url = os.fspath(url)
    if "://" not in url:  # fsspec would parse "a::b" as a chain of file systems.
        return LocalFileSystem(), LocalFileSystem._strip_protocol(url)
    if url.startswith("s3://"):
        require_extra("s3", "s3fs", f"Opening {redact_url(url)}")
    try:
        # A cached listing would hide what other workers have written since.
        return fsspec.url_to_fs(url, use_listings_cache=False)
    except (ImportError, ValueError, RecursionError) as error:
        raise FairbiosError(f"Cannot open {redact_url(url)}: {error}") from error


def is_http_url(url: str) -> bool:
    """Return whether the scheme of `url` is HTTP or HTTPS."""
    return url.startswith(("http://", "https://"))


def contains_secret(url: str) -> bool:
    """Return whether `url` has a credential in its userinfo or query."""
    userinfo_pattern = r"://[^/]*@" if is_http_url(url) else r"://[^/]*:[^/]*@"
    return bool(re.search(userinfo_pattern, url)) or any(
        map(SECRET_FIELD_PATTERN.search, dict(parse_query(url)))
    )


def parse_query(url: str) -> list[tuple[str, str]]:
    """Return the query fields of an HTTP URL, or an empty list for any other string."""
    return parse_qsl(url.partition("?")[2], keep_blank_values=True) if is_http_url(url) else []


def redact_url(source: object) -> str:
    """Return `str(source)` without userinfo and HTTP query, for messages and stored records."""
    text = re.sub(r"://[^/]*@", "://", str(source))
    return text.partition("?")[0] if is_http_url(text) else text
