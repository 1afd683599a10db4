"""Resolve sources to crawl files: paths, directories, globs, URLs, listings and crawl ids."""

import hashlib
import io
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import urljoin

from fairbios.crawl.discovery import list_crawl_files
from fairbios.crawl.download.crawl_file import CrawlFile
from fairbios.crawl.download.object_store import ObjectClient
from fairbios.crawl.download.stream import open_url
from fairbios.errors import FairbiosError
from fairbios.settings.crawl import COMMON_CRAWL, CrawlSettings
from fairbios.store.compression import CORRUPTION_ERRORS, open_decompressed
from fairbios.store.location import is_http_url, redact_url, resolve_filesystem
from fairbios.store.retry import RetryPolicy
from fairbios.store.store import get_version_tag

COMMON_CRAWL_INDEX_URL = "https://index.commoncrawl.org/collinfo.json"
CRAWL_ID_PATTERN = re.compile(r"CC-MAIN-\d{4}(?:-\d{2,4})?", re.IGNORECASE)
LISTING_FILENAME_PATTERN = re.compile(r"\.paths(?:\.gz)?$", re.IGNORECASE)
MAX_LISTING_BYTES = 256 << 20
MAX_LISTING_ENTRIES = 1_000_000
LISTING_ENTRY_PATTERN = re.compile(r"[^\x00-\x1f]{1,4096}")


def make_retry_policy(settings: CrawlSettings) -> RetryPolicy:
    """Return the retry policy that `settings` configures."""
    return RetryPolicy(settings.retry_for, settings.retry_wait, settings.stall_timeout)


def list_crawls(settings: CrawlSettings) -> list[str]:
    """Return the crawl ids in the index, newest first.

    Raises:
        FairbiosError: If the index cannot be read or is not in the format of collinfo.json.
    """
    default_url = (
        _join_base_url("collinfo.json", settings)
        if _uses_mirror(settings)
        else COMMON_CRAWL_INDEX_URL
    )
    url = settings.index_url or default_url
    try:
        crawl_ids = [crawl["id"] for crawl in json.loads(_read_text(url, settings))]
        if crawl_ids and all(map(CRAWL_ID_PATTERN.fullmatch, crawl_ids)):
            return crawl_ids
    except ValueError, TypeError, KeyError:
        pass
    raise FairbiosError(
        f"{redact_url(url)} is not a list of crawls in the format of collinfo.json."
    )


def pin_sources(settings: CrawlSettings) -> tuple[str, ...]:
    """Return the distinct sources in a form independent of the date and the working directory.

    `latest` becomes a crawl id, and a relative path becomes absolute.

    Raises:
        FairbiosError: If `settings.sources` is empty.
    """
    if not settings.sources:
        raise FairbiosError("Name at least one source: a file, directory, glob, URL or crawl id.")
    return tuple(dict.fromkeys(_pin_source(source, settings) for source in settings.sources))


def find_files(sources: Iterable[str], settings: CrawlSettings) -> list[CrawlFile]:
    """Return the distinct files of the pinned `sources`, sorted by name.

    Raises:
        FairbiosError: If a source has no files, a listing is invalid, or two URLs differ only in
            their credentials.
    """
    return deduplicate_files(file for source in sources for file in expand_source(source, settings))


def deduplicate_files(listed_files: Iterable[CrawlFile]) -> list[CrawlFile]:
    """Return one of `listed_files` for each name, sorted by name.

    Raises:
        FairbiosError: If two URLs differ only in their credentials.
    """
    files: dict[str, CrawlFile] = {}
    for file in listed_files:
        if files.setdefault(file.name, file).url != file.url and not file.crawl:
            raise FairbiosError(f"Two URLs of {file.name} differ only in what may be a credential.")
    return [files[name] for name in sorted(files)]


def sample_crawl_files(files: list[CrawlFile], size: int, seed: int) -> list[CrawlFile]:
    """Return up to `size` files of each crawl, in their input order.

    A file's rank depends only on its name and `seed`, so a sample contains every smaller one.
    """

    def compute_rank(file: CrawlFile) -> bytes:
        return hashlib.sha256(f"{seed} {file.name}".encode(errors="replace")).digest()

    files_by_crawl = defaultdict(list)
    for file in files:
        files_by_crawl[file.crawl].append(file)
    sampled_files = {
        file
        for crawl_files in files_by_crawl.values()
        for file in sorted(crawl_files, key=compute_rank)[:size]
    }
    return [file for file in files if file in sampled_files]


def get_file_size(file: CrawlFile, settings: CrawlSettings) -> int | None:
    """Return the size in bytes, requesting it if necessary, or None if it is not reported."""
    return _fetch_file_metadata(file.url, settings).size if file.size is None else file.size


def _pin_source(source: str, settings: CrawlSettings) -> str:
    if "://" in source and not source.startswith("file://"):
        return source
    if source.lower() == "latest":
        return list_crawls(settings)[0]
    if CRAWL_ID_PATTERN.fullmatch(source) and not Path(source).exists():
        return source.upper()
    return resolve_filesystem(source)[1]


def expand_source(source: str, settings: CrawlSettings) -> Iterator[CrawlFile]:
    """Yield the files of one pinned `source`, or raise FairbiosError if it cannot be listed."""
    if CRAWL_ID_PATTERN.fullmatch(source):
        source = _join_base_url(f"crawl-data/{source}/{settings.crawl_format}.paths.gz", settings)
    if not is_http_url(source):
        listing = list_crawl_files(source, make_retry_policy(settings))
        files = [_make_crawl_file(url, info) for url, info in listing.items()]
    elif LISTING_FILENAME_PATTERN.search(redact_url(source)):
        yield from _read_listing(source, settings)
        return
    else:
        files = [_fetch_file_metadata(source, settings)]
    for file in files:
        if LISTING_FILENAME_PATTERN.search(file.url):
            yield from _read_listing(file.url, settings)
        else:
            yield file


def _make_crawl_file(url: str, info: dict[str, Any]) -> CrawlFile:
    file = CrawlFile(url, f"{info['size']}:{get_version_tag(info)}", info["size"])
    # Common Crawl's files are immutable, so each has one fingerprint on all remote mirrors.
    return file._replace(version_tag=None) if file.crawl and "://" in url else file


def _fetch_file_metadata(url: str, settings: CrawlSettings) -> CrawlFile:
    if not is_http_url(url):
        client = ObjectClient(url, make_retry_policy(settings))
        try:
            info = client.call_operation(partial(client.filesystem.info, client.path))
            return _make_crawl_file(url, info)
        except OSError:
            # Defer the error to this file's scan job, so that the other files are still scanned.
            return CrawlFile(url)
    # Imported here, so that local sources do not load httpx.
    from fairbios.crawl.download.http import fetch_size_and_version

    try:
        size, version_tag = fetch_size_and_version(url, make_retry_policy(settings))
    except FairbiosError as error:
        raise FairbiosError(f"{redact_url(url)}: {error}") from None
    return _make_crawl_file(url, {"size": size, "ETag": version_tag})


def _read_listing(listing_url: str, settings: CrawlSettings) -> Iterator[CrawlFile]:
    lines = map(str.strip, io.StringIO(_read_text(listing_url, settings), newline=None))
    entries = list(
        islice((line for line in lines if line and line[0] != "#"), MAX_LISTING_ENTRIES + 1)
    )
    if not entries:
        raise FairbiosError(f"The listing {redact_url(listing_url)} is empty.")
    if len(entries) > MAX_LISTING_ENTRIES:
        raise FairbiosError(
            f"The listing {redact_url(listing_url)} exceeds the limit of "
            f"{MAX_LISTING_ENTRIES:,} entries."
        )
    for entry in entries:
        try:
            url = _resolve_listing_entry(listing_url, entry, settings)
        except ValueError:
            raise FairbiosError(
                f"The listing {redact_url(listing_url)} contains {redact_url(entry)[:60]!r}, "
                "which is not a path or URL."
            ) from None
        yield CrawlFile(url) if "://" in url else _fetch_file_metadata(url, settings)


def _resolve_listing_entry(listing_url: str, entry: str, settings: CrawlSettings) -> str:
    if not LISTING_ENTRY_PATTERN.fullmatch(entry):
        raise ValueError
    if "://" in entry:
        return entry
    if entry.startswith("crawl-data/") or (_uses_mirror(settings) and not entry.startswith("/")):
        return _join_base_url(entry, settings)
    if is_http_url(listing_url):
        return urljoin(listing_url, entry)
    directory = listing_url.rpartition("/")[0]
    if "://" in listing_url:
        return f"{directory}/{entry}"
    return resolve_filesystem(Path(directory, entry))[1]


def _uses_mirror(settings: CrawlSettings) -> bool:
    return settings.base_url.rstrip("/") not in (COMMON_CRAWL.rstrip("/"), "s3://commoncrawl")


def _join_base_url(path: str, settings: CrawlSettings) -> str:
    base_url = settings.base_url
    if "://" not in base_url:
        base_url = resolve_filesystem(base_url)[1]
    return f"{base_url.rstrip('/')}/{path.lstrip('/')}"


def _read_text(url: str, settings: CrawlSettings) -> str:
    try:
        with open_url(url, make_retry_policy(settings)) as file:
            data = open_decompressed(file).read(MAX_LISTING_BYTES + 1)
        if len(data) > MAX_LISTING_BYTES:
            raise FairbiosError(f"its size exceeds the limit of {MAX_LISTING_BYTES >> 20} MiB")
        return data.decode("utf-8-sig")
    except (FairbiosError, EOFError, UnicodeDecodeError, *CORRUPTION_ERRORS) as error:
        raise FairbiosError(f"Cannot read {redact_url(url)}: {error}") from None
