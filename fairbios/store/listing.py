"""Lists the files in a directory, or those that a glob matches."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from fsspec import AbstractFileSystem

# Hidden files and directories, macOS metadata, and Office lock files.
IGNORED_PATH_PATTERN = re.compile(r"/(\.|~\$|__MACOSX/)")

FileInfo = dict[str, Any]


class FileListing(NamedTuple):
    """The result of `list_files`."""

    base: str
    """The directory, or the prefix of the glob before its first wildcard."""
    files: dict[str, FileInfo]
    """File metadata, keyed and sorted by path."""
    glob_matches: frozenset[str]
    """The paths that the glob matches directly. The other files are in matched directories."""


def list_files(fs: AbstractFileSystem, path: str) -> FileListing:
    """List the files under `path`, a file, directory or glob, recursively.

    Symlinks are followed. Paths that match `IGNORED_PATH_PATTERN` below the base are skipped.
    """
    if fs.exists(path):
        base, entries, matches = path, [fs.info(path)], {}
    else:
        matches = fs.glob(path, detail=True)
        base, entries = re.split(r"/[^/]*[*?\[]", path)[0], list(matches.values())
    files = {
        info["name"]: info
        for info in _walk_entries(fs, entries, set())
        if not IGNORED_PATH_PATTERN.search(info["name"].removeprefix(base.rstrip("/")))
    }
    return FileListing(base, dict(sorted(files.items())), frozenset(matches))


def _walk_entries(
    fs: AbstractFileSystem, entries: Iterable[FileInfo], visited_directories: set[Path]
) -> Iterator[FileInfo]:
    for entry in entries:
        # A directory listing describes a symlink itself, not its target.
        is_link = entry.get("islink") and fs.exists(entry["name"])
        info = fs.info(entry["name"]) if is_link else entry
        if info["type"] != "directory":
            yield info
        elif (directory := Path(info["name"]).resolve()) not in visited_directories:
            visited_directories.add(directory)
            yield from _walk_entries(
                fs, fs.find(info["name"], detail=True).values(), visited_directories
            )
