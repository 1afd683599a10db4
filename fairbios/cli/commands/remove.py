"""`fairbios remove`: permanently removes people from a store."""

from typing import TYPE_CHECKING, Any

import click

from fairbios.cli.launch import run_flow
from fairbios.cli.options.common import execution_options

if TYPE_CHECKING:
    from fairbios.bios.assembly.removal_list import RemovalEntry
    from fairbios.store.store import Store

MAX_UNCONFIRMED_ROWS = 10


@click.command("remove")
@click.argument("out", metavar="DIR")
@click.option(
    "--name", "names", metavar="NAME", multiple=True, help="Remove everyone with this name."
)
@click.option("--url", "urls", metavar="URL", multiple=True, help="Remove everyone on this page.")
@click.option(
    "--domain",
    "domains",
    metavar="HOST",
    multiple=True,
    help="Remove everyone on this domain and its subdomains.",
)
@click.option(
    "--id",
    "row_ids",
    metavar="ID",
    multiple=True,
    help="Remove the person in the row with this id.",
)
@click.option(
    "--list",
    "list_paths",
    metavar="FILE",
    multiple=True,
    help="A file of names, URLs, domains and ids: one per line, or a table.",
)
@click.option(
    "--yes",
    "-y",
    "is_confirmed",
    is_flag=True,
    help=f"Let a one-word name or a suffix like co.uk remove over {MAX_UNCONFIRMED_ROWS} rows.",
)
@execution_options
def command(
    names: tuple[str, ...],
    urls: tuple[str, ...],
    domains: tuple[str, ...],
    row_ids: tuple[str, ...],
    list_paths: tuple[str, ...],
    is_confirmed: bool,
    **flags: Any,
) -> None:
    """Remove people from the store and from all later builds.

    Their rows are deleted from the stored scans and tables, and their names are redacted in other
    rows. The dataset is republished. Older versions that contain them are deleted, with the
    vectors, predictions, results and reports derived from those versions. With no entries, the
    command completes an interrupted removal.
    """
    from fairbios.bios.assembly.removal_file import read_removal_file
    from fairbios.bios.assembly.removal_list import (
        REMOVALS_DIRECTORY,
        add_removals,
        describe_matches,
        has_removals,
        parse_removal_entry,
        read_removals,
    )
    from fairbios.errors import FairbiosError
    from fairbios.jobs.purge import purge_store
    from fairbios.settings import Settings
    from fairbios.store.store import Store
    from fairbios.store.studies import list_studies

    settings = Settings.load(**flags)
    store = Store(settings.out)
    values_by_kind = {"name": names, "url": urls, "domain": domains, "id": row_ids}
    entries = [
        parse_removal_entry(kind, value)
        for kind, values in values_by_kind.items()
        for value in values
    ]
    entries += [entry for path in list_paths for entry in read_removal_file(path)]
    if not store.fs.exists(store.root):
        raise FairbiosError(
            f"There is no store at {store.url}. To create one with a removal list, pass "
            "--removal-list to `fairbios build` or `fairbios import`."
        )
    if not entries and not has_removals(store):
        raise click.UsageError("Pass at least one of --name, --url, --domain, --id or --list.")
    if not is_confirmed:
        _check_broad_entries(store, set(entries) - read_removals(store).entries)
    added_count = add_removals(store, entries)
    click.echo(f"New entries in {store.get_url(REMOVALS_DIRECTORY)}: {added_count:,}.", err=True)
    if (latest_dataset := store.get_latest("dataset")) is None:
        purge_store(store, force=True)
        click.echo("There is no dataset yet. Every build will apply the list.", err=True)
        return
    previous_removed_count = store.read_manifest(latest_dataset).counts["removed"]
    had_report, studies = store.get_latest("report") is not None, list_studies(store)
    dataset = store.read_manifest(run_flow("remove", settings))
    removed_count = dataset.counts["removed"] - previous_removed_count
    if entries:
        click.echo(describe_matches(read_removals(store), entries, dataset.counts), err=True)
    click.echo(
        f"Rows removed, including duplicates and people set apart: {max(removed_count, 0):,}. "
        f"Rows left: {dataset.counts['rows']:,}.",
        err=True,
    )
    if had_report and store.get_latest("report") is None:
        click.echo("The study and its report were deleted too. Run the study again.", err=True)
    remaining_results = store.list_outputs("results")
    for study in studies:
        if study.results.output not in remaining_results:
            click.echo(f"Deleted study {' '.join([study.id, *map(repr, study.names)])}.", err=True)
    click.echo(store.get_url(dataset.output))


def _check_broad_entries(store: Store, entries: set[RemovalEntry]) -> None:
    """Reject a probable typing error, because undoing a removal requires the sources."""
    from fairbios.errors import FairbiosError
    from fairbios.jobs.removal_versions import count_matching_rows

    broad_entries = sorted(entry for entry in entries if entry.is_broad)
    if not (broad_entries and (version := store.get_latest("dataset"))):
        return
    row_counts = count_matching_rows(store, store.read_manifest(version), broad_entries)
    for entry, row_count in row_counts.items():
        if row_count > MAX_UNCONFIRMED_ROWS:
            raise FairbiosError(
                f"The {entry.kind} {entry.value!r} matches {row_count:,} rows, so nothing was "
                f"removed. Pass a more specific {entry.kind}, or --yes to remove all of them."
            )
