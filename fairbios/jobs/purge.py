"""Applies the removal list to everything that a store holds, apart from its dataset versions."""

import logging
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from fairbios.bios.assembly.removal_list import (
    RemovalList,
    RemovedSubject,
    add_subjects,
    read_removals,
)
from fairbios.bios.assembly.versions import DATASET_DIRECTORY
from fairbios.jobs.deletion import delete_versions
from fairbios.jobs.removal_guard import iter_tables, purge_output
from fairbios.store.concurrency import map_requests
from fairbios.store.lineage import OUTPUT_DIRECTORIES, SOURCE_DIRECTORIES
from fairbios.store.manifest import Output
from fairbios.store.store import CorruptOutputError, Store

if TYPE_CHECKING:
    import polars as pl

PURGE_RECORD = "history/purged"

logger = logging.getLogger(__name__)


def purge_store(store: Store, *, force: bool = False) -> RemovalList:
    """Purge listed people from the scans, tables and biographies, and delete unchecked files.

    An interrupted purge is repeated by the next call. Jobs apply the list to their own outputs, so
    a purge is needed only after the list has changed.

    Args:
        store: The store to purge.
        force: Read the outputs even if the list is unchanged since the last purge.

    Returns:
        The list that was applied.
    """
    removals = read_removals(store)
    # The row of a listed id may have been published only after the last purge.
    if removals.get_values("id") - {subject.entry.value for subject in removals.subjects}:
        from fairbios.jobs.removal_versions import find_published_subjects

        removals = add_subjects(store, removals, find_published_subjects(store, removals))
    while removals.entries and (force or _read_purged_revision(store) != removals.purge_revision):
        force = False
        store.remove_path(f"{PURGE_RECORD}.json")
        outputs = [
            output
            for directory in SOURCE_DIRECTORIES
            for output in store.list_output_directories(directory)
        ]
        logger.info("Applying the removal list to %s stored outputs.", f"{len(outputs):,}")
        if removals.has_urls:
            # Recorded first, because the rows that identify these people are about to be deleted.
            removals = add_subjects(store, removals, _find_subjects(store, outputs, removals))
        list(map_requests(store, partial(purge_output, store, removals=removals), outputs))
        _delete_unchecked_outputs(store)
        store.delete_abandoned_staging_files()
        store.write_record(PURGE_RECORD, {"revision": removals.purge_revision})
        removals = read_removals(store)
    return removals


def _read_purged_revision(store: Store) -> str | None:
    return store.read_record_or_empty(PURGE_RECORD).get("revision")


def _find_subjects(
    store: Store, outputs: list[Output], removals: RemovalList
) -> Iterator[RemovedSubject]:
    from fairbios.bios.assembly.removal_filter import find_subjects_by_url
    from fairbios.bios.assembly.removal_matcher import get_matcher
    from fairbios.jobs.removal_versions import find_published_subjects

    def read_matching_rows(output: Output) -> list[pl.DataFrame]:
        prefilter_urls = get_matcher(removals).prefilter_urls
        return [rows.filter(prefilter_urls(rows)) for rows in iter_tables(store, output)]

    yield from find_published_subjects(store, removals)
    # Only the reads are concurrent, as the extractor is not thread-safe.
    for tables in map_requests(store, read_matching_rows, outputs):
        for rows in tables:
            yield from find_subjects_by_url(removals, rows)


def _delete_unchecked_outputs(store: Store) -> None:
    """Delete the outputs that cannot be traced to a version, as a killed run may leave them."""
    versions = set(store.list_outputs(DATASET_DIRECTORY))
    orphans = []
    for directory in OUTPUT_DIRECTORIES[OUTPUT_DIRECTORIES.index(DATASET_DIRECTORY) + 1 :]:
        for output in store.list_output_directories(directory):
            try:
                inputs = set(store.read_manifest(output).inputs)
            except CorruptOutputError:
                store.delete_output(output)
                continue
            if any(parent.directory == DATASET_DIRECTORY for parent in inputs - versions):
                orphans.append(output)
    delete_versions(store, orphans)
