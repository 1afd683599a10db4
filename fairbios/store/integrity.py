"""Validates outputs against their manifests, without reading unchanged files."""

import io
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import StrEnum
from typing import Any

from fairbios.store.fingerprint import compute_checksum
from fairbios.store.manifest import MANIFEST_FILE, PARSE_ERRORS, Manifest, Output
from fairbios.store.store import Store, get_version_tag

MANIFEST_BATCH_SIZE = 1000
MIN_OUTPUTS_FOR_LISTING = 20

Listing = dict[str, dict[str, Any]]
FileInfoGetter = Callable[[str], dict[str, Any]]


class OutputProblem(StrEnum):
    """The reason why an output is not valid."""

    MISSING = "missing"
    CORRUPT = "corrupt"


def inspect_outputs(store: Store, outputs: Sequence[Output]) -> Iterator[Manifest | OutputProblem]:
    """Yield, for each of `outputs` in order, its manifest if it is valid, or else its problem."""
    get_info: FileInfoGetter
    manifests: Iterable[bytes | None]
    if store.is_local:
        # Through fsspec, the 100,000 files of a crawl would take twice as long.
        get_info = _get_local_info
        manifests = (_read_local_file(store.get_path(output, MANIFEST_FILE)) for output in outputs)
    elif len(outputs) < MIN_OUTPUTS_FOR_LISTING:
        get_info = store.fs.info
        manifests = (store.read_bytes(f"{output}/{MANIFEST_FILE}") for output in outputs)
    else:
        listing = _list_directories(store, {output.directory for output in outputs})
        get_info, manifests = listing.__getitem__, _read_listed_manifests(store, outputs, listing)
    for data in manifests:
        yield (
            OutputProblem.MISSING
            if data is None
            else _validate_manifest(store, data, get_info) or OutputProblem.CORRUPT
        )


def is_valid_output(store: Store, output: Output) -> bool:
    """Return whether `output` has a manifest that matches its files."""
    return isinstance(next(inspect_outputs(store, [output])), Manifest)


def _get_local_info(path: str) -> dict[str, Any]:
    status = os.stat(path)  # noqa: PTH116
    return {"size": status.st_size, "mtime": status.st_mtime}


def _read_local_file(path: str) -> bytes | None:
    try:
        with io.FileIO(path) as file:
            return file.readall()
    except FileNotFoundError, NotADirectoryError:
        return None


def _list_directories(store: Store, directories: set[str]) -> Listing:
    """List `directories` recursively. An object store returns 1,000 entries per request."""
    return {
        path: {"size": info["size"], "ETag": get_version_tag(info)}
        for directory in directories
        for path, info in store.fs.find(store.get_path(directory), detail=True).items()
    }


def _read_listed_manifests(
    store: Store, outputs: Sequence[Output], listing: Listing
) -> Iterator[bytes | None]:
    for start in range(0, len(outputs), MANIFEST_BATCH_SIZE):
        batch = [
            store.get_path(output, MANIFEST_FILE)
            for output in outputs[start : start + MANIFEST_BATCH_SIZE]
        ]
        listed_paths = [path for path in batch if path in listing]
        sizes = [listing[path]["size"] for path in listed_paths]
        contents = (
            store.fs.cat_ranges(listed_paths, 0, sizes, on_error="raise") if listed_paths else []
        )
        yield from map(dict(zip(listed_paths, contents, strict=True)).get, batch)


def _validate_manifest(store: Store, data: bytes, get_info: FileInfoGetter) -> Manifest | None:
    """Return the manifest that `data` encodes, or None if it or any of its files is corrupt."""
    try:
        manifest = Manifest.from_json(data)
        for name, expected in manifest.files.items():
            path = store.get_path(manifest.output, name)
            info = get_info(path)
            checksums = manifest.get_valid_checksums(name)
            has_same_size = info["size"] == expected.size
            if not has_same_size and len(checksums) == 1:
                return None
            version_tag = expected.version_tag if has_same_size else None
            if version_tag is None or get_version_tag(info) != version_tag:
                with store.fs.open(path) as file:
                    if compute_checksum(file) not in checksums:
                        return None
    except (FileNotFoundError, *PARSE_ERRORS):
        return None
    return manifest
