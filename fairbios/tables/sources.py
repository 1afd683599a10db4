"""Resolves a path, directory, glob or URL to table files. Loads no Polars, for fast planning."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from fairbios.errors import FairbiosError
from fairbios.store.fingerprint import compute_checksum
from fairbios.store.listing import FileInfo, list_files
from fairbios.store.location import is_http_url, redact_url, resolve_filesystem
from fairbios.store.store import get_version_tag
from fairbios.tables.saved_datasets import SHARD_PATH_PATTERN, find_auxiliary_files

TABLE_FILENAME_PATTERN = re.compile(
    r"\.(parquet|arrow|feather|xlsx|csv|tsv|jsonl|ndjson|pkl|pickle)(\.(gz|zstd?|lz4))?$", re.I
)


class TableFile(NamedTuple):
    """The location, version and size in bytes of one table file."""

    url: str
    path: str
    """The location without any credentials that `url` contains."""
    version: str
    """A tag that changes whenever the content does."""
    size: int | None

    @property
    def name(self) -> str:
        """The file name. A shard's includes its directory, since every split has the same names."""
        shard_match = SHARD_PATH_PATTERN.search(self.path)
        return shard_match[0] if shard_match else self.path.rpartition("/")[2]


@contextmanager
def add_source_to_errors(source: object) -> Iterator[None]:
    """Re-raise any exception as a `FairbiosError` that names `source`, with URLs redacted."""
    try:
        yield
    except Exception as error:
        # Each file system has its own exception types, and many derive directly from Exception.
        cause = str(error.__cause__ if _wraps_http_error(error, source) else error) or repr(error)
        if isinstance(error, FileNotFoundError) and error.errno:
            cause = "there is no such file."
        elif isinstance(error, FileNotFoundError):
            cause = f"not found: {cause}"
        cause = re.sub(r"https?://[^\s'\"]+", lambda match: redact_url(match[0]), cause)
        raise FairbiosError(f"Cannot read {redact_url(source)}: {cause}") from error


def find_tables(source: str, ignored_prefixes: tuple[str, ...] = ()) -> list[TableFile]:
    """Return the table files at `source`, sorted by path.

    Args:
        source: A path, directory, glob or URL.
        ignored_prefixes: Path prefixes to skip when `source` is a directory or glob.

    Raises:
        FairbiosError: If `source` is unreadable or contains no table file.
    """
    if re.match(r"hf://(?!datasets/|buckets/|spaces/)", source):
        raise FairbiosError(
            "A Hugging Face dataset URL must start with hf://datasets/. "
            f"Use hf://datasets/{source.removeprefix('hf://')}."
        )
    filesystem, path = resolve_filesystem(source)
    # HfFileSystem ignores use_listings_cache=False, so a long-lived server would see stale files.
    filesystem.invalidate_cache()
    with add_source_to_errors(source):
        if is_http_url(source):
            info = filesystem.info(path)
            version = _compute_version(filesystem, path, info)
            return [TableFile(source, redact_url(source), version, info["size"])]
        if filesystem.exists(path) or not re.search(r"[*?\[]", path):
            info = filesystem.info(path)
            if info["type"] == "other":
                raise FairbiosError("the path is a pipe or a device. Save the table to a file.")
            if info["type"] != "directory":
                return [_make_table_file(filesystem, path, info)]
        listing = list_files(filesystem, path)
        # A prefix is not ignored if `source` itself is under it.
        ignored_prefixes = tuple(
            prefix for prefix in ignored_prefixes if not f"{listing.base}/".startswith(prefix)
        )
        auxiliary_paths = find_auxiliary_files(filesystem, listing.files)
        table_files = [
            _make_table_file(filesystem, file_path, info)
            for file_path, info in listing.files.items()
            if (file_path in listing.glob_matches or TABLE_FILENAME_PATTERN.search(file_path))
            and not file_path.startswith(ignored_prefixes)
            and file_path not in auxiliary_paths
        ]
        if not table_files:
            raise FairbiosError(
                "found no Parquet, Arrow, xlsx, CSV, TSV, JSON Lines or pickle file."
            )
        return table_files


def _make_table_file(filesystem: AbstractFileSystem, path: str, info: FileInfo) -> TableFile:
    url = path if isinstance(filesystem, LocalFileSystem) else filesystem.unstrip_protocol(path)
    return TableFile(url, path, _compute_version(filesystem, path, info), info["size"])


def _compute_version(filesystem: AbstractFileSystem, path: str, info: FileInfo) -> str:
    # The Hugging Face Hub reports a Git blob id instead of an ETag.
    version_tag = info.get("blob_id") or get_version_tag(info)
    if version_tag and not isinstance(filesystem, LocalFileSystem):
        return f"{info['size']}:{version_tag}"
    with filesystem.open(path) as file:
        return compute_checksum(file)


def _wraps_http_error(error: Exception, source: object) -> bool:
    """Return whether `error` is the FileNotFoundError that fsspec chains to any HTTP failure."""
    return is_http_url(str(source)) and isinstance(error, OSError) and bool(error.__cause__)
