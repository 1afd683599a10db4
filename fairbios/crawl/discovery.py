"""List the crawl files that match a path, a directory or a glob."""

import logging
import re
from functools import cache, partial

from fsspec import AbstractFileSystem

from fairbios.crawl.download.object_store import ObjectClient
from fairbios.errors import FairbiosError, ServerOutageError
from fairbios.store.listing import FileInfo, list_files
from fairbios.store.location import redact_url
from fairbios.store.retry import RetryPolicy

CRAWL_FILENAME_PATTERN = re.compile(r"\.(?:warc|wet|arc)(?:\.(?:gz|zstd?|lz4))?$", re.IGNORECASE)
AMBIGUOUS_FILENAME_PATTERN = re.compile(
    r"\.(?:warc|wet|arc)\b(?!.*\.(?:wat|paths|cdx))", re.IGNORECASE
)


def list_crawl_files(source: str, retry_policy: RetryPolicy) -> dict[str, FileInfo]:
    """Return the filesystem metadata of each crawl file in `source`, keyed by path or URL.

    Raises:
        FairbiosError: If `source` does not exist or contains no crawl file.
        ServerOutageError: If S3 requests still fail when `retry_policy` is exhausted.
    """
    client = ObjectClient(source, retry_policy)
    try:
        return client.call_operation(partial(_list_source, client.filesystem, client.path, source))
    except ServerOutageError as error:
        raise ServerOutageError(f"Cannot list {redact_url(source)}: {error}") from None


def _list_source(filesystem: AbstractFileSystem, path: str, source: str) -> dict[str, FileInfo]:
    exists = filesystem.exists(path)
    if exists and not filesystem.isdir(path):
        return {source: filesystem.info(path)}
    listing = list_files(filesystem, path)
    # A glob with a suffix, such as *.paths.gz or *.txt, overrides the filter on file extensions.
    is_explicit_glob = not exists and not path.endswith(("*", "/"))
    files = {}
    for file_path, info in listing.files.items():
        filename = file_path.rpartition("/")[2]
        if is_explicit_glob or CRAWL_FILENAME_PATTERN.search(filename):
            files[filesystem.unstrip_protocol(file_path) if "://" in source else file_path] = info
        elif AMBIGUOUS_FILENAME_PATTERN.search(filename):
            _warn_ignored_file(file_path)
    if not files:
        if exists or listing.glob_matches:
            raise FairbiosError(f"{redact_url(source)} contains no WARC, WET or ARC file.")
        raise FairbiosError(f"{redact_url(source)} does not exist.")
    return files


@cache  # One warning per path
def _warn_ignored_file(path: str) -> None:
    logging.getLogger("fairbios").warning(
        "Ignoring %s: unrecognised file extension. Pass it as a source to scan it.", path
    )
