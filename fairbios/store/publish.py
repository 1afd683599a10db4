"""Publishes a staged output. No file changes while a manifest lists it."""

import errno
import uuid
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from fairbios.store.fingerprint import compute_checksum
from fairbios.store.integrity import OutputProblem, inspect_outputs
from fairbios.store.manifest import MANIFEST_FILE, Manifest, Output, StoredFile
from fairbios.store.store import StagedOutput, Store, get_version_tag


def publish_output(
    store: Store,
    staged: StagedOutput,
    output: Output,
    *,
    stage: str,
    stage_version: int,
    inputs: list[Output],
    settings: dict[str, Any],
    force: bool = False,
) -> Manifest:
    """Move the files in `staged.directory` to `output`, and write their manifest.

    Args:
        store: The destination store.
        staged: The files, counts and details to publish.
        output: The destination path.
        stage: The stage's name, for the manifest.
        stage_version: The job's version, for the manifest.
        inputs: The outputs that the job read.
        settings: The job's fingerprinted settings.
        force: Replace a valid output. Otherwise one that a concurrent run published is kept.

    Returns:
        The manifest that `output` has afterwards.
    """
    make_manifest = partial(
        Manifest,
        output=output,
        stage=stage,
        stage_version=stage_version,
        inputs=list(dict.fromkeys([*inputs, *staged.extra_inputs])),
        settings=settings,
        counts=dict(sorted(staged.counts.items())),
        details=staged.details,
        created=datetime.now(UTC).isoformat(timespec="milliseconds"),
    )
    checksums = {}
    directories = (staged.directory / name for name in ("", *staged.subdirectories))
    paths = (path for directory in directories for path in directory.iterdir())
    for path in sorted(filter(Path.is_file, paths)):
        with path.open("rb") as file:
            checksums[path.relative_to(staged.directory).as_posix()] = compute_checksum(file)

    existing = next(inspect_outputs(store, [output]))
    if isinstance(existing, Manifest):
        if not force:
            return existing
        if _has_same_files(store, existing, checksums):
            return _write_manifest(store, make_manifest(files=existing.files))
    if store.is_local:
        return _rename_directory(store, staged, output, checksums, make_manifest, force)
    # Without a manifest nothing is deleted, as a concurrent run may be uploading the same files.
    if existing is not OutputProblem.MISSING:
        store.delete_output(output)
    for name in checksums:
        store.fs.put_file(str(staged.directory / name), store.get_path(output, name))
    files = _describe_files(store, store.get_path(output), checksums)
    return _write_manifest(store, make_manifest(files=files))


def _has_same_files(store: Store, manifest: Manifest, checksums: dict[str, str]) -> bool:
    """Compare with the stored bytes, which may be corrupt although size and mtime match."""
    if checksums != {name: file.checksum for name, file in manifest.files.items()}:
        return False
    for name, checksum in checksums.items():
        with store.fs.open(store.get_path(manifest.output, name)) as file:
            if compute_checksum(file) != checksum:
                return False
    return True


def _rename_directory(
    store: Store,
    staged: StagedOutput,
    output: Output,
    checksums: dict[str, str],
    make_manifest: Callable[..., Manifest],
    force: bool,
) -> Manifest:
    """Complete the output in the staging directory, and swap it in with renames."""
    source = staged.directory / uuid.uuid4().hex
    source.mkdir()
    for name in staged.subdirectories:
        (source / name).mkdir()
    for name in checksums:
        (staged.directory / name).rename(source / name)
    manifest = make_manifest(files=_describe_files(store, str(source), checksums))
    (source / MANIFEST_FILE).write_bytes(manifest.to_json())
    target = Path(store.get_path(output))
    target.parent.mkdir(parents=True, exist_ok=True)
    while True:
        try:
            source.rename(target)
            return manifest
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOTDIR):
                raise
        if not force and isinstance(existing := next(inspect_outputs(store, [output])), Manifest):
            return existing
        # The previous output is deleted with the staging directory.
        with suppress(FileNotFoundError):
            target.rename(staged.directory / uuid.uuid4().hex)


def _describe_files(
    store: Store, directory: str, checksums: dict[str, str]
) -> dict[str, StoredFile]:
    files = {}
    for name, checksum in checksums.items():
        info = store.fs.info(f"{directory}/{name}")
        files[name] = StoredFile(info["size"], checksum, get_version_tag(info))
    return files


def _write_manifest(store: Store, manifest: Manifest) -> Manifest:
    store.write_atomically(f"{manifest.output}/{MANIFEST_FILE}", manifest.to_json())
    return manifest
