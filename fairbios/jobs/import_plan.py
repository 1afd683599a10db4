"""Plans the import stage's jobs, and summarises what they did."""

from collections.abc import Iterator
from contextlib import suppress

from fairbios.bios.exchange.split_names import infer_split_from_path
from fairbios.bios.groups.identity_groups import get_group_attribute
from fairbios.errors import FairbiosError
from fairbios.jobs.datasets import get_adapter_class
from fairbios.jobs.extract import get_rewrite_settings
from fairbios.jobs.import_tables import ImportPartJob, ReadTableJob
from fairbios.settings import Settings
from fairbios.store.lineage import OUTPUT_DIRECTORIES
from fairbios.store.manifest import Manifest, Output
from fairbios.store.store import CorruptOutputError, Store
from fairbios.tables.columns import to_snake_case
from fairbios.tables.sources import find_tables

# The summary line for each count in a dataset's manifest.
_COUNT_MESSAGES = {
    "masked": "Changed {:,}: e-mail addresses and phone numbers are masked.",
    "duplicate": "Dropped {:,}: duplicates of another row.",
    "near_duplicate": "Dropped {:,}: near duplicates of another row.",
    "removed": "Dropped {:,}: on the removal list.",
    "repeated": "Kept {:,} that repeat another row's text, with other labels or an explicit split.",
    "on_both_sides": "{:,} occur in more than one of the input's splits.",
}


def plan_read_jobs(
    settings: Settings, store: Store, has_published_splits: bool = False
) -> list[ReadTableJob]:
    """Return one job for each table file in `settings.sources`.

    Args:
        settings: The run's settings.
        store: The destination store.
        has_published_splits: The files are added to tables whose paths named their splits.

    Raises:
        FairbiosError: `settings.sources` is empty, or a source cannot be listed.
    """
    rules_version = get_rewrite_settings(settings)["rules"]
    if not settings.sources:
        raise FairbiosError("Import requires at least one file.")
    # The store may be inside an imported directory.
    ignored_paths = tuple(store.get_path(directory, "") for directory in OUTPUT_DIRECTORIES)
    files = [file for source in settings.sources for file in find_tables(source, ignored_paths)]
    splits = [infer_split_from_path(file.path) for file in files]
    has_multiple_splits = has_published_splits or len(set(splits) - {None}) > 1
    columns = settings.get_import_columns()
    jobs = [
        ReadTableJob(
            file, split, has_multiple_splits, settings.keep_contacts, rules_version, columns
        )
        for file, split in zip(files, splits, strict=True)
    ]
    return list({job.output: job for job in jobs}.values())


def plan_part_jobs(settings: Settings, store: Store, outputs: list[Output]) -> list[ImportPartJob]:
    """Return one job for each part of the tables that the read jobs wrote to `outputs`.

    Raises:
        FairbiosError: The tables have no usable row or mix biographies with labelled texts, or
            the identity terms are invalid.
    """
    rewrite_settings = get_rewrite_settings(settings)
    tables = [store.read_manifest(output) for output in outputs]
    if not any(table.details["kept"] for table in tables):
        raise FairbiosError("\n".join(["There is no row to import.", *_describe_tables(tables)]))
    if any(table.details.get("labelled") for table in tables):
        _check_all_labelled(tables)
        terms = _read_terms(settings, tables)
        rewrite_settings = {"keep_contacts": settings.keep_contacts, "terms": terms}
    return [
        ImportPartJob(table.output, table.settings["name"], part_index, rewrite_settings)
        for table in tables
        for part_index in range(len(table.files))
    ]


def describe_import(store: Store, dataset: Output) -> Iterator[str]:
    """Yield the summary lines of the import that wrote `dataset`.

    They come from the manifests, so a rerun with nothing to do prints the same summary.
    """
    manifest = store.read_manifest(dataset)
    parts = [
        store.read_manifest(part)
        for part in manifest.inputs
        if part.directory == ImportPartJob.output_directory
    ]
    tables = []
    for output in {output for part in parts for output in part.inputs}:
        # A dataset can also hold crawl files, and tables that were deleted after an earlier import.
        if output.directory == ReadTableJob.output_directory:
            with suppress(CorruptOutputError):
                tables.append(store.read_manifest(output))
    yield from _describe_tables(
        sorted(tables, key=lambda table: (table.settings["name"], table.output))
    )
    counts = manifest.counts
    for name, message in _COUNT_MESSAGES.items():
        if counts.get(name):
            yield message.format(counts[name])
    sizes = ", ".join(f"{counts.get(split, 0):,} {split}" for split in ("train", "dev", "test"))
    yield f"The dataset has {counts['rows']:,} rows: {sizes}."
    yield from get_adapter_class(manifest.details).describe_groups(manifest)


def _check_all_labelled(tables: list[Manifest]) -> None:
    file_names = {bool(table.details.get("labelled")): table.settings["name"] for table in tables}
    if len(file_names) > 1:
        raise FairbiosError(
            f"{file_names[False]} contains biographies, and {file_names[True]} labelled texts. "
            "Import them separately, or pass --label-column to read both as labelled texts."
        )


def _read_terms(settings: Settings, tables: list[Manifest]) -> list[list[str]]:
    from fairbios.resources.identity_terms import DIXON, read_identity_terms

    if all(table.details.get("has_group_column") for table in tables) and not settings.terms:
        return []
    terms = read_identity_terms(settings.terms or DIXON, settings.data)
    attributes = {get_group_attribute(group) for _, group in terms}
    if conflicts := sorted(attributes.intersection(map(to_snake_case, settings.group_columns))):
        raise FairbiosError(
            f"{conflicts[0]!r} is both a --group-column and an attribute of the identity terms. "
            "Rename one."
        )
    return terms


def _describe_tables(tables: list[Manifest]) -> Iterator[str]:
    """Yield each table's row counts and messages. Those common to all tables are listed once."""
    messages_by_table = [table.details["findings"] for table in tables]
    common_messages = []
    if len(tables) > 1:
        common_messages = [
            message
            for message in messages_by_table[0]
            if all(message in messages for messages in messages_by_table)
        ]
    for table, messages in zip(tables, messages_by_table, strict=True):
        read_count, kept_count = table.counts["imported"], table.details["kept"]
        yield f"{table.settings['name']}: read {read_count:,} rows, kept {kept_count:,}."
        yield from (f"  {message}" for message in messages if message not in common_messages)
    if common_messages:
        yield "In each file:"
        yield from (f"  {message}" for message in common_messages)
