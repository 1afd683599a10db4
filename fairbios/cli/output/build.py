"""The dry run, download confirmation and summary of the commands that build a dataset."""

import sys
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from collections.abc import Callable

    from fairbios.jobs.job import Job
    from fairbios.settings import Settings
    from fairbios.store.manifest import Manifest, Output

PARTIAL_EXIT_STATUS = 3
LOW_YIELD_HINT = (
    "A crawl yields only a few biographies per file. For a quick study, use `fairbios import "
    "hf://datasets/LabHC/bias_in_bios`; to sample the crawl, use --max-files."
)


def show_dry_run(settings: Settings) -> None:
    """Print the number and estimated size of the files that a build would scan."""
    from fairbios.crawl.size_estimate import estimate_bytes
    from fairbios.flows.build import plan_build
    from fairbios.flows.execution.context import RunContext
    from fairbios.jobs.published_sources import PublishedDataset

    context = RunContext(settings)
    plan, _ = plan_build(context, PublishedDataset(context.store))
    scans, unsampled_count = plan.jobs, plan.unsampled_count
    pending_jobs = context.select_pending(scans)
    files = [job.source for job in pending_jobs]
    sample_note = f", a sample of {len(scans) + unsampled_count:,}" if unsampled_count else ""
    click.echo(f"Files: {len(scans):,}{sample_note}")
    click.echo(f"Already done: {len(scans) - len(pending_jobs):,}")
    click.echo(f"To scan: {len(pending_jobs):,}, {estimate_bytes(files, settings)}")
    if any(file.crawl for file in files):
        click.echo(LOW_YIELD_HINT)


def make_download_guard(
    settings: Settings, is_confirmed: bool
) -> Callable[[Sequence[Job]], None] | None:
    """Return a callback that prompts before a large download, or None if `is_confirmed`."""
    return None if is_confirmed else partial(_confirm_download, settings)


def show_dataset(out: str, result: Output) -> Manifest:
    """Print a summary of the dataset that `result` is or derives from, and return its manifest."""
    from fairbios.store.store import Store

    store = Store(out)
    outputs = [result] if result.directory == "dataset" else store.read_manifest(result).inputs
    dataset = store.read_manifest(
        next(output for output in outputs if output.directory == "dataset")
    )
    counts = dataset.counts
    if corrupt_count := counts.get("skipped_damaged"):
        click.echo(f"Corrupt records skipped: {corrupt_count:,}.", err=True)
    table_note = f" and {counts['imported']:,} imported rows" if counts.get("imported") else ""
    click.echo(
        f"The dataset has {counts['rows']:,} biographies, "
        f"from {counts.get('pages', 0):,} pages{table_note}. "
        f"Dataset card: {store.get_url(dataset.output, 'README.md')}",
        err=True,
    )
    return dataset


def exit_if_partial(dataset: Manifest) -> None:
    """Exit with `PARTIAL_EXIT_STATUS` if any source file is missing from `dataset`."""
    if missing_files := dataset.details["missing"]:
        click.echo(f"The dataset is partial. Files missing: {len(missing_files):,}.", err=True)
        sys.exit(PARTIAL_EXIT_STATUS)


def _confirm_download(settings: Settings, jobs: Sequence[Job]) -> None:
    from fairbios.jobs.download_size import describe_large_download

    if not (description := describe_large_download(settings, jobs)):
        return
    click.echo(f"{description} {LOW_YIELD_HINT}", err=True)
    if not sys.stdin.isatty():
        raise click.ClickException("The download requires confirmation. Pass --yes to start it.")
    click.confirm("Start?", abort=True, err=True)
