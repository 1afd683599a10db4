"""`fairbios prune`: deletes the outputs that no dataset, study or audit depends on."""

from collections import Counter

import click


@click.command("prune")
@click.argument("out", metavar="DIR")
@click.option(
    "--older-than",
    metavar="HOURS",
    type=click.FloatRange(min=0),
    default=24,
    show_default=True,
    help="Retain newer outputs, which a run may still be using.",
)
@click.option(
    "--study",
    "studies",
    metavar="NAME",
    multiple=True,
    help="Delete the study with this name or id, at any age. Repeatable.",
)
@click.option(
    "--audit",
    "audits",
    metavar="ID",
    multiple=True,
    help="Delete the audit with this id, at any age. Repeatable.",
)
@click.option("--old-studies", is_flag=True, help="Delete earlier studies that have no name.")
@click.option("--old-audits", is_flag=True, help="Delete earlier audits.")
@click.option(
    "--old-versions", is_flag=True, help="Delete earlier dataset versions that no study uses."
)
@click.option(
    "--unused-models", is_flag=True, help="Delete debiased models that no study or audit uses."
)
@click.option("--dry-run", is_flag=True, help="Report what would be deleted, without deleting it.")
def command(
    out: str,
    older_than: float,
    studies: tuple[str, ...],
    audits: tuple[str, ...],
    dry_run: bool,
    **flags: bool,
) -> None:
    """Delete outputs that no dataset, study or audit uses.

    Dataset versions, studies, audits and debiased models are retained unless an option selects
    them. `fairbios status` lists the ids. The latest scan of every crawl file is always retained.
    """
    from rich.filesize import decimal

    from fairbios.jobs.history import read_last_requests
    from fairbios.jobs.pruning import prune_outputs
    from fairbios.store.prune import find_unreferenced_outputs
    from fairbios.store.store import Store
    from fairbios.store.studies import find_audit, find_study, get_short_id

    store = Store(out)
    read_last_requests(store)
    selected_outputs = [output for name in studies for output in find_study(store, name).outputs]
    selected_outputs += [find_audit(store, audit_id) for audit_id in audits]
    size_by_output = find_unreferenced_outputs(
        store, older_than * 3600, selected_outputs=selected_outputs, **flags
    )
    if not dry_run:
        prune_outputs(store, size_by_output)
    for directory, count in Counter(output.directory for output in size_by_output).items():
        click.echo(f"{directory:<12} {count:,}")
    for output in size_by_output:
        if kind := {"results": "study", "audit-report": "audit"}.get(output.directory):
            click.echo(f"{'Would delete' if dry_run else 'Deleted'} {kind} {get_short_id(output)}.")
    click.echo(f"{'Would free' if dry_run else 'Freed'} {decimal(sum(size_by_output.values()))}.")
    if older_than and (selected_outputs or any(flags.values())):
        click.echo(
            f"Other outputs from the last {older_than:g} hours are retained. If no run is in "
            "progress, pass --older-than 0 to include them.",
            err=True,
        )
