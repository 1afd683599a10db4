"""Keeps removed people out of what a job publishes, also if `remove` runs at the same time.

A job checks before it publishes and again afterwards. `remove` changes the list before it reads the
store, so either it finds the output, or the second check finds the change.
"""

import io
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairbios.bios.assembly.removal_list import (
    RemovalList,
    add_subjects,
    has_removals,
    read_removals,
)
from fairbios.errors import FairbiosError
from fairbios.store.fingerprint import compute_checksum
from fairbios.store.lineage import SOURCE_DIRECTORIES
from fairbios.store.manifest import CONTENT_HASH_KEY, MANIFEST_FILE, Output
from fairbios.store.rewrite import open_for_rewrite, replace_file, write_details
from fairbios.store.store import CorruptOutputError, StagedOutput, Store

if TYPE_CHECKING:
    import polars as pl


class DeletedInputError(FairbiosError):
    """`remove` deleted an input of a running job."""


def check_inputs_exist(store: Store, inputs: Iterable[Output]) -> None:
    """Raise `DeletedInputError` if `remove` has deleted one of `inputs`."""
    derived_inputs = {output for output in inputs if output.directory not in SOURCE_DIRECTORIES}
    if not (derived_inputs and has_removals(store)):
        return
    for output in sorted(derived_inputs):
        if not store.fs.exists(store.get_path(output, MANIFEST_FILE)):
            raise DeletedInputError(
                f"{output} was deleted during this run, as `fairbios remove` does if it holds a "
                "removed person. Run the command again."
            )


def purge_staged_output(
    store: Store, staged: StagedOutput, settings: dict[str, Any]
) -> RemovalList:
    """Apply the removal list to the tables of an output for `SOURCE_DIRECTORIES`.

    Returns:
        The list that was applied.
    """
    if not (removals := read_removals(store)).entries:
        return removals
    import polars as pl

    from fairbios.bios.assembly.removal_filter import find_subjects_by_url

    paths = sorted(staged.directory.glob("*.parquet"))
    content_hash = "".join(map(_compute_file_checksum, paths))
    if removals.has_urls:
        tables = (pl.read_parquet(path, glob=False) for path in paths)
        subjects = [subject for rows in tables for subject in find_subjects_by_url(removals, rows)]
        removals = add_subjects(store, removals, subjects)
    for path in paths:
        if data := _purge_table(
            removals, pl.read_parquet(path, glob=False), settings, staged.counts
        ):
            path.write_bytes(data)
            staged.details[CONTENT_HASH_KEY] = content_hash
    staged.details = _redact_findings(removals, staged.details)
    return removals


def purge_published_output(store: Store, output: Output, applied_removals: RemovalList) -> None:
    """Purge `output` until the removal list is the one that was last applied to it."""
    while (removals := read_removals(store)) != applied_removals:
        from fairbios.bios.assembly.removal_filter import find_subjects_by_url

        subjects = [
            subject
            for rows in iter_tables(store, output)
            for subject in find_subjects_by_url(removals, rows)
        ]
        applied_removals = add_subjects(store, removals, subjects)
        purge_output(store, output, applied_removals)


def purge_output(store: Store, output: Output, removals: RemovalList) -> None:
    """Apply `removals` to an output in `SOURCE_DIRECTORIES`, and delete its corrupt files."""
    from fairbios.bios.dataset import read_output_table

    try:
        with open_for_rewrite(store, output) as manifest:
            for name in manifest.files:
                counts = Counter(manifest.counts)
                try:
                    rows = read_output_table(store, manifest, name)
                except CorruptOutputError:
                    # The manifest stays, because it links a dataset to its source file.
                    store.remove_path(output, name)
                    continue
                if data := _purge_table(removals, rows, manifest.settings, counts):
                    manifest = replace_file(store, manifest, name, data, dict(counts))
            if (details := _redact_findings(removals, manifest.details)) != manifest.details:
                write_details(store, manifest, details)
    except CorruptOutputError, FileNotFoundError:
        store.delete_output(output)


def iter_tables(store: Store, output: Output) -> Iterator[pl.DataFrame]:
    """Yield the readable tables of an output in `SOURCE_DIRECTORIES`."""
    from fairbios.bios.dataset import read_output_table

    with suppress(CorruptOutputError):
        manifest = store.read_manifest(output)
        for name in manifest.files:
            with suppress(CorruptOutputError):
                yield read_output_table(store, manifest, name)


def _purge_table(
    removals: RemovalList, rows: pl.DataFrame, settings: dict[str, Any], counts: Counter[str]
) -> bytes | None:
    """Return the purged `rows` as Parquet, or None if they are unchanged, and update `counts`."""
    from fairbios.bios.assembly.removal_filter import filter_rows

    filtered = filter_rows(removals, rows, settings.get("scrub_level", "standard"))
    if not filtered.is_changed:
        return None
    counts.update(filtered.counts)
    if "bios" in counts:
        counts["bios"] = filtered.rows.height
    buffer = io.BytesIO()
    filtered.rows.write_parquet(buffer)
    return buffer.getvalue()


def _redact_findings(removals: RemovalList, details: dict[str, Any]) -> dict[str, Any]:
    """Redact the messages of an import, which quote cells of the table."""
    from fairbios.bios.assembly.removal_matcher import get_matcher

    if "findings" not in details:
        return details
    findings = [
        get_matcher(removals).redact_row({"message": message}, ())[0].get("message", message)
        for message in details["findings"]
    ]
    return details | {"findings": findings}


def _compute_file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return compute_checksum(file)
