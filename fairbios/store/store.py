"""Reads and writes the outputs and records of a store."""

import os
import re
import tempfile
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from fsspec.implementations.local import LocalFileSystem

from fairbios.errors import FairbiosError
from fairbios.store.fingerprint import compute_checksum
from fairbios.store.location import resolve_filesystem
from fairbios.store.locks import hold_lock, is_locked
from fairbios.store.manifest import (
    MANIFEST_FILE,
    PARSE_ERRORS,
    Manifest,
    Output,
    dump_record,
    load_record,
)
from fairbios.store.record_fields import check_field_types

STAGING_DIRECTORY = ".drafts"
CHECKPOINT_DIRECTORY = "checkpoints"


class CorruptOutputError(FairbiosError):
    """A stored file is missing, or does not match its manifest."""


@dataclass
class StagedOutput:
    """An output that is being written. Every file directly in `directory` is published."""

    directory: Path
    counts: Counter[str] = field(default_factory=Counter)
    details: dict[str, Any] = field(default_factory=dict)
    extra_inputs: list[Output] = field(default_factory=list)
    """Inputs that are not part of the fingerprint. Pruning and removal traverse them too."""
    subdirectories: list[str] = field(default_factory=list)
    """The subdirectories of `directory` whose files are published too."""


def get_version_tag(info: dict[str, Any]) -> str | None:
    """Return the ETag or mtime in fsspec's file `info`, or None if it has neither."""
    version_tag = info.get("ETag") or info.get("mtime")
    return None if version_tag is None else str(version_tag)


class Store:
    """A collection of outputs and records. An output exists only once its manifest does.

    Args:
        url: A local directory or an fsspec URL.
    """

    def __init__(self, url: str | os.PathLike[str]) -> None:
        self.fs, self.root = resolve_filesystem(url)
        self.is_local = isinstance(self.fs, LocalFileSystem)
        self.url: str = self.root if self.is_local else os.fspath(url).rstrip("/")

    def get_path(self, *parts: str | Output) -> str:
        """Return the path of `parts` on the store's file system."""
        return "/".join([self.root, *map(str, parts)])

    def get_url(self, *parts: str | Output) -> str:
        """Return the user-facing URL or local path of `parts`."""
        return "/".join([self.url, *map(str, parts)])

    def read_manifest(self, output: Output) -> Manifest:
        """Return the manifest of `output`, without validating its files.

        Raises:
            CorruptOutputError: The manifest is missing or cannot be parsed.
        """
        try:
            return Manifest.from_json(self.fs.cat_file(self.get_path(output, MANIFEST_FILE)))
        except (FileNotFoundError, *PARSE_ERRORS) as error:
            raise self._make_corrupt_output_error(output, MANIFEST_FILE) from error

    def list_outputs(self, directory: str) -> list[Output]:
        """Return the sorted outputs in `directory` that have a manifest, valid or not."""
        paths = (path.split("/") for path in self.fs.find(self.get_path(directory), maxdepth=2))
        return sorted(Output(directory, parts[-2]) for parts in paths if parts[-1] == MANIFEST_FILE)

    def list_output_directories(self, directory: str) -> list[Output]:
        """Return the sorted outputs in `directory` that have any file, even without a manifest."""
        paths = (path.split("/") for path in self.fs.find(self.get_path(directory), maxdepth=2))
        outputs = {Output(*parts[-3:-1]) for parts in paths if parts[-3] == directory}
        # Callers delete these, so a user's own directories must not be among them.
        return sorted(output for output in outputs if re.fullmatch("[0-9a-f]{20}", output[1]))

    @contextmanager
    def open_file(self, manifest: Manifest, name: str) -> Iterator[Path]:
        """Yield a local path to the file `name` of an output, after verifying its checksum.

        Raises:
            CorruptOutputError: The file is missing, or does not match `manifest`.
        """
        with self._open_local_copy(manifest.output, name) as path:
            with path.open("rb") as file:
                checksum = compute_checksum(file)
            if checksum not in manifest.get_valid_checksums(name):
                # A removal may have rewritten the file since the caller read `manifest`.
                current = self.read_manifest(manifest.output)
                is_same_output = current.content_hash == manifest.content_hash
                if not (is_same_output and checksum in current.get_valid_checksums(name)):
                    # The size and mtime may be unchanged, but the next run must recompute it.
                    self._clear_version_tag(current, name)
                    raise self._make_corrupt_output_error(manifest.output, name)
            yield path

    @contextmanager
    def stage_output(self) -> Iterator[StagedOutput]:
        """Yield a staged output in a temporary directory that is deleted on exit."""
        # Stage on the store's file system, so that publishing is a rename.
        parent = self.get_path(STAGING_DIRECTORY) if self.is_local else None
        if parent:
            Path(parent).mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=parent) as directory, hold_lock(directory):
            yield StagedOutput(Path(directory))

    def delete_abandoned_staging_files(self) -> None:
        """Delete what killed processes left in `STAGING_DIRECTORY`. Running jobs lock theirs."""
        for path in Path(self.get_path(STAGING_DIRECTORY)).glob("*") if self.is_local else ():
            with suppress(FileNotFoundError):
                # An empty path may be about to be locked.
                has_content = any(path.iterdir()) if path.is_dir() else path.stat().st_size
                if has_content and not is_locked(path):
                    self.remove_path(STAGING_DIRECTORY, path.name)

    def delete_output(self, output: Output) -> None:
        """Delete `output`, if it exists."""
        # Delete the manifest first, so that a partly deleted output is never valid.
        with suppress(FileNotFoundError, NotADirectoryError):
            self.fs.rm_file(self.get_path(output, MANIFEST_FILE))
        self.remove_path(output)

    def remove_path(self, *parts: str | Output) -> None:
        """Delete a file or directory, if it exists."""
        with suppress(FileNotFoundError):
            self.fs.rm(self.get_path(*parts), recursive=True)

    def write_if_changed(self, name: str, data: bytes) -> None:
        """Replace the file `name` atomically, unless it already contains `data`."""
        if self.read_bytes(name) != data:
            self.write_atomically(name, data)

    def write_atomically(self, name: str, data: bytes) -> None:
        """Replace the file `name` with `data` atomically."""
        if not self.is_local:
            self.fs.pipe_file(self.get_path(name), data)
            return
        temporary_path = Path(self.get_path(STAGING_DIRECTORY, uuid.uuid4().hex))
        temporary_path.parent.mkdir(parents=True, exist_ok=True)
        try:
            temporary_path.touch()
            with hold_lock(temporary_path):
                temporary_path.write_bytes(data)
                target = Path(self.get_path(name))
                target.parent.mkdir(parents=True, exist_ok=True)
                temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)

    def read_bytes(self, name: str) -> bytes | None:
        """Return the contents of the file `name`, or None if it does not exist."""
        try:
            return self.fs.cat_file(self.get_path(name))
        except FileNotFoundError, NotADirectoryError:
            return None

    def write_record(self, name: str, fields: dict[str, Any]) -> None:
        """Write `fields` and the format version to `NAME.json`, outside the outputs."""
        self.write_if_changed(f"{name}.json", dump_record(fields))

    def read_record(self, name: str, /, **field_types: Any) -> dict[str, Any] | None:
        """Return the fields of `NAME.json`, or None if it does not exist.

        Args:
            name: The record's path in the store, without its suffix.
            **field_types: The required fields, with their types as in `check_field_types`.

        Raises:
            FairbiosError: The record is corrupt, or has a newer format version.
        """
        if (data := self.read_bytes(f"{name}.json")) is None:
            return None
        try:
            fields = load_record(data)
            check_field_types(fields, field_types)
        except PARSE_ERRORS as error:
            raise self._make_corrupt_record_error(name, error) from error
        return fields

    def read_record_or_empty(self, name: str, /, **field_types: Any) -> dict[str, Any]:
        """Return a record that the next run rewrites, or `{}` if it is missing or corrupt."""
        with suppress(FairbiosError):
            return self.read_record(name, **field_types) or {}
        return {}

    def set_latest(self, output: Output) -> None:
        """Record `output` as the latest in its directory, which readers use by default."""
        # "newest" is a stored key.
        self.write_record(output.directory, {"newest": str(output)})

    def get_latest(self, directory: str) -> Output | None:
        """Return the output that `set_latest` last recorded for `directory`, or None."""
        if (record := self.read_record(directory, newest=Output)) is None:
            return None
        if (output := Output.parse(record["newest"])).directory != directory:
            raise self._make_corrupt_record_error(directory, f"{output} is not in {directory}/")
        return output

    def _clear_version_tag(self, current: Manifest, name: str) -> None:
        files = current.files | {name: current.files[name]._replace(version_tag=None)}
        with suppress(OSError):
            self.write_atomically(
                f"{current.output}/{MANIFEST_FILE}", replace(current, files=files).to_json()
            )

    @contextmanager
    def _open_local_copy(self, output: Output, name: str) -> Iterator[Path]:
        if not self.fs.exists(self.get_path(output, name)):
            raise self._make_corrupt_output_error(output, name)
        if self.is_local:
            yield Path(self.get_path(output, name))
            return
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, Path(name).name)
            self.fs.get_file(self.get_path(output, name), str(path))
            yield path

    def _make_corrupt_record_error(self, name: str, cause: object) -> FairbiosError:
        return FairbiosError(
            f"{self.get_url(name)}.json is corrupt: {cause}. "
            "Restore it, or rerun the command that wrote it."
        )

    def _make_corrupt_output_error(self, output: Output, name: str) -> CorruptOutputError:
        return CorruptOutputError(
            f"{self.get_url(output, name)} is missing or corrupt. "
            "Rerun the command that created it."
        )
