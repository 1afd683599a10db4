"""Replaces files of a published output, which stays valid if the process dies at any step.

Publishing it again could lose it in a crash, and a scan is recreated only by a download. So the
manifest first accepts both contents of the file, and then only the new one.
"""

import io
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from fairbios.store.fingerprint import compute_checksum
from fairbios.store.locks import hold_lock
from fairbios.store.manifest import (
    CONTENT_HASH_KEY,
    MANIFEST_FILE,
    REPLACEMENT_KEY,
    Manifest,
    Output,
    StoredFile,
)
from fairbios.store.store import Store, get_version_tag


@contextmanager
def open_for_rewrite(store: Store, output: Output) -> Iterator[Manifest]:
    """Lock a local `output`, resolve an interrupted `replace_file`, and yield the manifest.

    Raises:
        CorruptOutputError: The manifest, or the file that was being replaced, is corrupt.
    """
    with hold_lock(store.get_path(output)) if store.is_local else nullcontext():
        manifest = store.read_manifest(output)
        if replacement := manifest.details.get(REPLACEMENT_KEY):
            with store.open_file(manifest, replacement["name"]) as path, path.open("rb") as file:
                is_replaced = compute_checksum(file) == replacement["checksum"]
            manifest = _commit(store, manifest) if is_replaced else _clear(store, manifest)
        yield manifest


def replace_file(
    store: Store, manifest: Manifest, name: str, data: bytes, counts: dict[str, int]
) -> Manifest:
    """Replace the file `name` with `data` and the manifest's counts with `counts`, atomically.

    The output keeps its `content_hash`, so the fingerprints of its dependents do not change.

    Returns:
        The new manifest.
    """
    replacement = {"name": name, "checksum": compute_checksum(io.BytesIO(data)), "counts": counts}
    manifest = write_details(
        store,
        manifest,
        manifest.details | {CONTENT_HASH_KEY: manifest.content_hash, REPLACEMENT_KEY: replacement},
    )
    store.write_atomically(f"{manifest.output}/{name}", data)
    return _commit(store, manifest)


def write_details(store: Store, manifest: Manifest, details: dict[str, Any]) -> Manifest:
    """Store `manifest` with `details`, and return the result."""
    manifest = replace(manifest, details=details)
    store.write_atomically(f"{manifest.output}/{MANIFEST_FILE}", manifest.to_json())
    return manifest


def _commit(store: Store, manifest: Manifest) -> Manifest:
    replacement = manifest.details[REPLACEMENT_KEY]
    info = store.fs.info(store.get_path(manifest.output, replacement["name"]))
    file = StoredFile(info["size"], replacement["checksum"], get_version_tag(info))
    files = manifest.files | {replacement["name"]: file}
    return _clear(store, replace(manifest, files=files, counts=replacement["counts"]))


def _clear(store: Store, manifest: Manifest) -> Manifest:
    details = {key: value for key, value in manifest.details.items() if key != REPLACEMENT_KEY}
    return write_details(store, manifest, details)
