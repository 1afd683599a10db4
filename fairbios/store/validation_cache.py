"""Caches which outputs are valid: in memory for one run, and in a ledger file for large stages.

With a ledger, a rerun does not have to open each output. An entry applies as long as the names,
sizes and version tags of the output's files, including the manifest, are unchanged. Manifests
remain the source of truth, and are read for every output without an entry.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from xxhash import xxh3_128_hexdigest

from fairbios.store.integrity import inspect_outputs
from fairbios.store.manifest import Manifest, Output
from fairbios.store.store import Store, get_version_tag

MIN_OUTPUTS_FOR_LEDGER = 1000
LEDGER_ENTRIES_KEY = "whole"
"""The stored key of a ledger's mapping from metadata hashes to content hashes."""

FileMetadata = tuple[str, int, object]
"""A file's path, size and version tag."""


class ValidationCache:
    """A per-run cache of output validity, so that each output is inspected once."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._content_hashes: dict[Output, str | None] = {}
        """None marks a missing or corrupt output."""

    def find_invalid(self, outputs: Sequence[Output]) -> set[Output]:
        """Return those of one directory's `outputs` that are missing or corrupt."""
        self._inspect(outputs)
        return {output for output in outputs if self._content_hashes[output] is None}

    def get_content_hashes(self, outputs: Sequence[Output]) -> dict[Output, str]:
        """Return `Manifest.content_hash` for each of one directory's valid `outputs`."""
        self._inspect(outputs)
        return {
            output: self._content_hashes[output] or self._store.read_manifest(output).content_hash
            for output in outputs
        }

    def refresh(self, outputs: Sequence[Output], written_outputs: Sequence[Output]) -> None:
        """Invalidate entries after a stage wrote some of its `outputs`, and update the ledger."""
        # A GPU deployment's run also writes the outputs of later stages.
        self._content_hashes = {
            output: content_hash
            for output, content_hash in self._content_hashes.items()
            if content_hash is not None
        }
        for output in written_outputs:
            self._content_hashes.pop(output, None)
        update_ledger(self._store, list(dict.fromkeys(outputs)))

    def _inspect(self, outputs: Sequence[Output]) -> None:
        uncached = [output for output in outputs if output not in self._content_hashes]
        content_hashes = read_content_hashes(self._store, uncached)
        self._content_hashes.update(zip(uncached, content_hashes, strict=True))


def read_content_hashes(store: Store, outputs: Sequence[Output]) -> list[str | None]:
    """Return `Manifest.content_hash` for each of one directory's `outputs`, or None if invalid."""
    if len(outputs) < MIN_OUTPUTS_FOR_LEDGER:
        return list(_inspect_content_hashes(store, outputs))
    return [content_hash for _, content_hash in _compute_entries(store, outputs)]


def update_ledger(store: Store, outputs: Sequence[Output]) -> None:
    """Write the ledger for one directory's `outputs`, if they reach `MIN_OUTPUTS_FOR_LEDGER`."""
    if len(outputs) < MIN_OUTPUTS_FOR_LEDGER:
        return
    entries = {
        metadata_hash: content_hash
        for metadata_hash, content_hash in _compute_entries(store, outputs)
        if metadata_hash and content_hash is not None
    }
    # The ledger is only a cache. The jobs report a full disk.
    with suppress(OSError):
        store.write_record(_get_ledger_name(outputs), {LEDGER_ENTRIES_KEY: entries})


def _get_ledger_name(outputs: Sequence[Output]) -> str:
    return f"history/whole-{outputs[0].directory}"


def _compute_entries(
    store: Store, outputs: Sequence[Output]
) -> Iterator[tuple[str | None, str | None]]:
    """Yield each output's metadata hash and content hash, from the ledger where possible."""
    record = store.read_record_or_empty(_get_ledger_name(outputs), **{LEDGER_ENTRIES_KEY: dict})
    ledger = record.get(LEDGER_ENTRIES_KEY, {})
    # Hash the metadata first, so that a file that changes during inspection matches no entry.
    keys = list(map(_hash_file_metadata, _list_file_metadata(store, outputs)))
    uncached = [output for output, key in zip(outputs, keys, strict=True) if key not in ledger]
    content_hashes = _inspect_content_hashes(store, uncached)
    for key in keys:
        yield key, ledger[key] if key in ledger else next(content_hashes)


def _inspect_content_hashes(store: Store, outputs: Sequence[Output]) -> Iterator[str | None]:
    for result in inspect_outputs(store, outputs):
        yield result.content_hash if isinstance(result, Manifest) else None


def _hash_file_metadata(files: list[FileMetadata]) -> str | None:
    if not files or any(version_tag is None for _, _, version_tag in files):
        return None
    return xxh3_128_hexdigest(ascii(sorted(files)).encode())


def _list_file_metadata(store: Store, outputs: Sequence[Output]) -> Iterable[list[FileMetadata]]:
    if store.is_local:
        return (_list_local_file_metadata(store, output) for output in outputs)
    by_output: dict[str, list[FileMetadata]] = defaultdict(list)
    for path, info in store.fs.find(store.get_path(outputs[0].directory), detail=True).items():
        by_output[path.rpartition("/")[0]].append((path, info["size"], get_version_tag(info)))
    return (by_output.pop(store.get_path(output), []) for output in outputs)


def _list_local_file_metadata(store: Store, output: Output) -> list[FileMetadata]:
    try:
        with os.scandir(store.get_path(output)) as files:
            return [(file.path, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    except FileNotFoundError, NotADirectoryError:
        return []
