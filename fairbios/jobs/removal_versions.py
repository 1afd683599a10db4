"""Matches stored dataset versions against the removal list."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

import polars as pl

from fairbios.bios.assembly.removal_filter import describe_subjects, filter_rows
from fairbios.bios.assembly.removal_list import RemovalEntry, RemovalList, RemovedSubject
from fairbios.bios.assembly.removal_matcher import get_matcher
from fairbios.bios.assembly.versions import list_version_outputs
from fairbios.bios.dataset import read_output_table
from fairbios.bios.schema import COPIES_FILE, SET_APART_FILE, SPLITS, get_split_filename
from fairbios.store.manifest import Manifest, Output
from fairbios.store.store import CorruptOutputError, Store


def find_affected_versions(store: Store, removals: RemovalList) -> list[Output]:
    """Return the versions that contain or mention a listed person, or are too corrupt to check."""
    if not removals.entries:
        return []
    versions = list_version_outputs(store)
    return [version for version in versions if _may_match_version(store, removals, version)]


def find_published_subjects(store: Store, removals: RemovalList) -> Iterator[RemovedSubject]:
    """Yield the subjects of the published rows that have a listed id, or a copy at a listed URL."""
    for version in list_version_outputs(store):
        with suppress(CorruptOutputError):
            manifest = store.read_manifest(version)
            copies = read_output_table(store, manifest, COPIES_FILE, ["id", "url"])
            if not (entries_by_id := _match_copies(removals, copies)):
                continue
            for rows in _iter_row_batches(store, manifest):
                for row in rows.filter(pl.col("id").is_in(list(entries_by_id))).to_dicts():
                    yield from describe_subjects(row, entries_by_id[row["id"]])


def count_matching_rows(
    store: Store, version: Manifest, entries: Iterable[RemovalEntry]
) -> dict[RemovalEntry, int]:
    """Return how many rows of `version` each of the names and domains `entries` would remove."""
    salts = dict.fromkeys(entries, "")
    removals = RemovalList(frozenset(salts), salts=salts)
    counts: Counter[str] = Counter()
    for rows in _iter_row_batches(store, version):
        counts.update(filter_rows(removals, rows).counts)
    return {entry: counts[removals.get_count_name("removed", entry)] for entry in salts}


def _may_match_version(store: Store, removals: RemovalList, version: Output) -> bool:
    try:
        manifest = store.read_manifest(version)
        if manifest.settings.get("purged") == removals.purge_revision:
            return False
        copies = read_output_table(store, manifest, COPIES_FILE, ["id", "url"])
        matcher = get_matcher(removals)
        urls = copies.filter(matcher.prefilter_rows(copies)).select("url")
        return (
            bool(_match_copies(removals, copies))
            or any(matcher.redact_row(row, ())[1] for row in urls.iter_rows(named=True))
            or any(
                filter_rows(removals, rows).is_changed
                for rows in _iter_row_batches(store, manifest)
            )
        )
    except CorruptOutputError:
        return True


def _match_copies(removals: RemovalList, copies: pl.DataFrame) -> dict[str, set[RemovalEntry]]:
    """Return, by row id, the entries that list the id or the URL of a copy."""
    matcher = get_matcher(removals)
    entries_by_id: defaultdict[str, set[RemovalEntry]] = defaultdict(set)
    for row_id, url in copies.filter(matcher.prefilter_urls(copies)).iter_rows():
        if entries := matcher.match_url(url):
            entries_by_id[row_id] |= entries
    for row_id in removals.get_values("id").intersection(copies["id"]):
        entries_by_id[row_id].add(RemovalEntry("id", row_id))
    return entries_by_id


def _iter_row_batches(store: Store, manifest: Manifest) -> Iterator[pl.DataFrame]:
    for filename in (*map(get_split_filename, SPLITS), SET_APART_FILE):
        with store.open_file(manifest, filename) as path:
            yield from pl.scan_parquet(path, glob=False).collect_batches()
