"""Combines a command's sources with the published ones. Only `replace` drops a published source."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from fairbios.errors import FairbiosError
from fairbios.jobs.history import SourceRecord
from fairbios.jobs.import_tables import ReadTableJob
from fairbios.jobs.published_sources import PublishedDataset, SourceFile
from fairbios.jobs.scan import ScanPlan
from fairbios.settings import Settings
from fairbios.store.manifest import Output

MAX_DISPLAYED_FILES = 5


class ConcurrentPublishError(FairbiosError):
    """Another run has published inputs that a new version lacks."""


@dataclass(frozen=True)
class SourceUpdate:
    """The files that one build or import reads."""

    files: Sequence[SourceFile] = ()
    biographies: Sequence[Output] = ()
    """The outputs of extract or import for `files`, as far as they are known."""
    scan_plan: ScanPlan | None = None
    """None for an import."""
    failed_files: Sequence[str] = ()
    rewrite_settings: Mapping[str, Any] = field(default_factory=dict)
    """The `scrub_level` of biographies, or the identity `terms` of labelled texts."""

    @classmethod
    def from_read_jobs(cls, jobs: Sequence[ReadTableJob]) -> Self:
        """Return the update of an import that has not run yet."""
        return cls([SourceFile(j.output, j.file.name, j.file.version, j.file.url) for j in jobs])


def check_update(published: PublishedDataset, update: SourceUpdate, settings: Settings) -> None:
    """Reject an update before any of its files is read, as far as that can be decided.

    Raises:
        FairbiosError: The update would drop published files or rows.
    """
    if settings.replace:
        return
    if not (manifest := published.manifest):
        if published.version and (settings.add or not _has_recorded_sources(published, update)):
            raise FairbiosError(
                f"The manifest of {published.store.get_url(published.version)} is missing or "
                "corrupt, so --add cannot keep its sources. Name all sources, and pass --replace."
            )
        return
    if settings.add and update.scan_plan:
        _check_same_kind(published, is_labelled=False)
        if any(manifest.details["made_with"]["occupations"]) and not settings.occupations:
            raise FairbiosError(
                f"The dataset in {published.store.url} was built with --occupations, and the "
                "built-in occupations would drop its rows. Pass --occupations again."
            )
        return
    # An input without a manifest cannot be traced, but the run may write it again.
    omitted_files = _find_omitted_files(published, update, settings)
    traced_files = [file for file in omitted_files if file.is_crawl_file or file.is_table]
    if traced_files and not settings.add:
        raise _make_omission_error(published, traced_files)


def find_retained_files(
    published: PublishedDataset, update: SourceUpdate, settings: Settings
) -> dict[SourceFile, list[Output]]:
    """Return the published files that `add` keeps besides `update`, each with its inputs.

    Raises:
        FairbiosError: There are such files, and neither `add` nor `replace` is set.
    """
    omitted_files = {} if settings.replace else _find_omitted_files(published, update, settings)
    if omitted_files and not settings.add:
        raise _make_omission_error(published, omitted_files)
    return omitted_files


def check_unchanged_files(
    published: PublishedDataset,
    update: SourceUpdate,
    inputs_by_file: Mapping[SourceFile, list[Output]],
    invalid_inputs: Collection[Output],
) -> None:
    """Check that the stored rows of retained files can be published next to those of `update`.

    Raises:
        FairbiosError: Their rows are corrupt, of another kind, or rewritten with other settings.
    """
    if not (inputs_by_file and published.manifest):
        return
    url, details = published.store.url, published.manifest.details
    if corrupt_files := [
        file
        for file, inputs in inputs_by_file.items()
        if any(output in invalid_inputs for output in inputs)
    ]:
        raise FairbiosError(
            f"The stored rows of these published sources are missing or corrupt:\n"
            f"{_format_files(corrupt_files)}\n"
            "Build or import them again with --add, or drop them with --replace."
        )
    terms = update.rewrite_settings.get("terms")
    _check_same_kind(published, is_labelled=terms is not None)
    if terms is not None and list(map(list, terms)) != details["terms"]:
        raise FairbiosError(
            f"The labelled texts in {url} were grouped by other identity terms. "
            "To add to them, pass the same --terms and --group-column."
        )
    scrub_level = update.rewrite_settings.get("scrub_level")
    if other_levels := set(details["made_with"]["scrub_level"]) - {scrub_level}:
        raise FairbiosError(
            f"The dataset in {url} has rows with another scrub_level than {scrub_level!r}. "
            f"To add to them, pass --scrub-level {min(other_levels)}."
        )


def check_successor(published: PublishedDataset, version: Output) -> None:
    """Check that `version`, which was planned from `published`, may become the latest.

    Raises:
        ConcurrentPublishError: A version with other inputs has been published since.
    """
    store, current = published.store, published.reload()
    if current is published or not current.manifest:
        return
    if not set(current.manifest.inputs) <= set(store.read_manifest(version).inputs):
        raise ConcurrentPublishError(
            f"Another run has published a dataset in {store.url}. Run the command again."
        )


def list_missing_files(
    published: PublishedDataset, update: SourceUpdate, settings: Settings
) -> list[str]:
    """Return the crawl files that failed in this run or, with `add`, failed before and remain."""
    if not (settings.add and published.manifest):
        return list(update.failed_files)
    scanned_names = {file.name for file in update.files if file.is_crawl_file}
    return [*update.failed_files, *set(published.manifest.details["missing"]) - scanned_names]


def merge_source_records(
    published: PublishedDataset,
    update: SourceUpdate,
    retained_files: Collection[SourceFile],
    settings: Settings,
) -> tuple[SourceRecord, int]:
    """Return the next version's source record, and how many files its samples exclude."""
    manifest = published.manifest if settings.add else None
    previous = published.record if manifest else SourceRecord({}, {})
    names_by_source = update.scan_plan.file_names_by_source if update.scan_plan else {}
    counted_names = {file.name for file in (*update.files, *retained_files)}
    counted_names.update(update.failed_files)
    unsampled_counts = dict(previous.unsampled_counts)
    for source, names in sorted(names_by_source.items()):
        unsampled_counts[source] = len(names - counted_names)
        counted_names |= names
    # The record is optional, so the version may have a sample of sources that it does not list.
    unrecorded_count = manifest.details["unsampled"] if manifest else 0
    unrecorded_count -= sum(previous.unsampled_counts.values())
    if unrecorded_count > 0 and (new_sources := names_by_source.keys() - previous.unsampled_counts):
        published_names = published.list_crawl_file_names()
        for names in (names_by_source[source] for source in new_sources):
            if names & published_names:
                unrecorded_count -= len(names - published_names)
    table_urls = {f.key: f.location for f in update.files if f.is_table and f.location}
    record = SourceRecord(unsampled_counts, previous.table_urls | table_urls)
    return record, sum(unsampled_counts.values()) + max(unrecorded_count, 0)


def _find_omitted_files(
    published: PublishedDataset, update: SourceUpdate, settings: Settings
) -> dict[SourceFile, list[Output]]:
    """Return the published files that no file of `update` supersedes, each with its inputs."""
    inputs_by_file = published.trace_files(
        {*update.biographies, *(file.output for file in update.files)}
    )
    if not inputs_by_file:
        return {}
    keys = {file.key for file in update.files if file.content}
    locations = {file.location for file in update.files}
    omitted_files = {}
    for file, inputs in inputs_by_file.items():
        is_modified = file.location in locations
        if file.key in keys or (is_modified and not settings.add):
            continue
        # Rows with an explicit split are not deduplicated, so keeping both would repeat them.
        if is_modified and file.is_table:
            raise FairbiosError(
                f"{file.label} has changed since it was published, and --add "
                "drops no row. Rename it to keep the published rows too, or name all sources "
                "without --add to update them."
            )
        omitted_files[file] = inputs
    return omitted_files


def _has_recorded_sources(published: PublishedDataset, update: SourceUpdate) -> bool:
    """Return whether the store has a source record, and `update` names all of its sources."""
    recorded_sources = {*published.record.unsampled_counts, *published.record.table_urls.values()}
    crawl_sources = update.scan_plan.sources if update.scan_plan else ()
    named_sources = {*crawl_sources, *(file.location for file in update.files)}
    return bool(recorded_sources) and recorded_sources <= named_sources


def _check_same_kind(published: PublishedDataset, is_labelled: bool) -> None:
    if published.manifest and ("terms" in published.manifest.details) != is_labelled:
        kinds = "biographies", "labelled texts"
        raise FairbiosError(
            f"The dataset in {published.store.url} contains {kinds[not is_labelled]}, so "
            f"{kinds[is_labelled]} cannot be added to it. Use another --out."
        )


def _make_omission_error(
    published: PublishedDataset, files: Collection[SourceFile]
) -> FairbiosError:
    return FairbiosError(
        f"This command would drop {len(files):,} of the source files of the dataset in "
        f"{published.store.url}:\n{_format_files(files)}\n"
        "Pass --add to keep them, or --replace to publish a dataset without them."
    )


def _format_files(files: Collection[SourceFile]) -> str:
    names = sorted(file.label for file in files)
    lines = [f"  {name}" for name in names[:MAX_DISPLAYED_FILES]]
    if len(names) > MAX_DISPLAYED_FILES:
        lines.append(f"  and {len(names) - MAX_DISPLAYED_FILES:,} more")
    return "\n".join(lines)
