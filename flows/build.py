"""The build flow: crawl files -> scan -> extract -> assemble -> dataset."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from prefect import flow

from fairbios.bios.assembly.removal_list import describe_matches
from fairbios.errors import FairbiosError
from fairbios.flows.execution.artifacts import publish_dataset_artifacts
from fairbios.flows.execution.context import CONFIRM_DOWNLOAD, RunContext, StageResult, logger
from fairbios.jobs.dataset_versions import plan_assemble_jobs, promote_version
from fairbios.jobs.extract import (
    ExtractJob,
    Scan,
    get_rewrite_settings,
    plan_extract_jobs,
    read_configured_removals,
)
from fairbios.jobs.published_sources import PublishedDataset, SourceFile
from fairbios.jobs.repair import plan_repair_jobs
from fairbios.jobs.scan import ScanPlan, plan_scan_jobs
from fairbios.jobs.source_update import (
    ConcurrentPublishError,
    SourceUpdate,
    check_successor,
    check_unchanged_files,
    check_update,
    find_retained_files,
    list_missing_files,
    merge_source_records,
)
from fairbios.settings import Settings
from fairbios.settings.execution import StageName
from fairbios.store.manifest import Manifest, Output
from fairbios.tasks.assemble import assemble_dataset
from fairbios.tasks.extract import extract_biographies
from fairbios.tasks.import_tables import import_rows
from fairbios.tasks.scan import scan_files


@flow(name="fairbios-build")
def build(settings: Settings, rerun_stage: StageName | None = None) -> str:
    """Scan the sources, extract biographies and publish a dataset.

    Args:
        settings: The same keys as a `--config` file.
        rerun_stage: A stage to run again although its outputs are valid.
    """
    with RunContext(settings, rerun_stage) as context:
        return str(run_build_stages(context))


def run_build_stages(context: RunContext, is_scheduled: bool = False) -> Output:
    """Run scan, extract and assemble, and return the dataset version.

    Args:
        context: The run context.
        is_scheduled: Keep the stored scans of published sources that can no longer be read,
            instead of failing.
    """
    settings, published = context.settings, PublishedDataset(context.store)
    plan, extract_jobs = plan_build(context, published, is_scheduled)
    pending_jobs = context.select_pending(plan.jobs)
    if confirm_download := CONFIRM_DOWNLOAD.get():
        confirm_download(pending_jobs)
    context.record_request("dataset", "build", sources=plan.sources)

    candidates = context.run_stage(
        scan_files, plan.jobs, max_concurrency=plan.max_concurrency, allow_failures=True
    )
    if is_scheduled and candidates.failures:
        candidates = _ignore_published_failures(candidates, published)
    _check_scan_failures(candidates, settings.allow_partial)

    if pending_jobs:
        content_hashes = context.validation_cache.get_content_hashes(candidates.outputs)
        extract_jobs = plan_extract_jobs(settings, plan.jobs, content_hashes)
    biographies = context.run_stage(extract_biographies, extract_jobs)

    update = SourceUpdate(
        _describe_extracted_files(extract_jobs),
        biographies.outputs,
        plan,
        [failure.label for failure in candidates.failures],
        get_rewrite_settings(settings),
    )
    return publish_update(context, published, update)


def plan_build(
    context: RunContext, published: PublishedDataset, is_scheduled: bool = False
) -> tuple[ScanPlan, list[ExtractJob]]:
    """Return the scan plan, and the extract jobs of the files that are already scanned.

    Raises:
        FairbiosError: A setting is invalid, or the build would drop a published source.
    """
    settings = context.settings
    plan = plan_scan_jobs(
        settings,
        optional_sources=published.record.unsampled_counts if is_scheduled else (),
        allow_empty=settings.add and published.manifest is not None,
    )
    extract_jobs = _plan_stored_extractions(context, plan.jobs)
    files = [SourceFile(job.output, (name := job.label), location=name) for job in plan.jobs]
    check_update(published, SourceUpdate(files, [j.output for j in extract_jobs], plan), settings)
    return plan, extract_jobs


def publish_update(
    context: RunContext, published: PublishedDataset, update: SourceUpdate
) -> Output:
    """Publish `update` with the published sources that `add` keeps, and return the version.

    If another run publishes first, the update is checked and applied to that run's version.

    Raises:
        FairbiosError: The version would drop a published source, and `replace` is not set.
    """
    settings = context.settings
    while True:
        published = published.reload()
        if settings.add and published.manifest:
            repair_inputs(context, published.manifest)
        retained_files = find_retained_files(published, update, settings)
        biographies = [
            *update.biographies,
            *_collect_retained_inputs(context, published, update, retained_files),
        ]
        missing_files = list_missing_files(published, update, settings)
        record, unsampled_count = merge_source_records(published, update, retained_files, settings)
        with suppress(ConcurrentPublishError):
            version = run_assemble_stage(
                context, biographies, missing_files, unsampled_count, published
            )
            context.record_sources(record)
            return version


def repair_inputs(context: RunContext, dataset: Manifest) -> set[Output]:
    """Recreate the corrupt inputs of `dataset` from the store, and return those that remain."""
    if corrupt_inputs := context.validation_cache.find_invalid(dataset.inputs):
        extract_jobs, import_jobs = plan_repair_jobs(
            context.settings, context.store, dataset, corrupt_inputs
        )
        for task, jobs in ((extract_biographies, extract_jobs), (import_rows, import_jobs)):
            corrupt_inputs -= set(context.run_stage(task, jobs).outputs)
    return corrupt_inputs


def run_assemble_stage(
    context: RunContext,
    biographies: list[Output],
    failed_files: Sequence[str] = (),
    unsampled_count: int = 0,
    published: PublishedDataset | None = None,
) -> Output:
    """Assemble a dataset version, and make it the store's latest.

    Args:
        context: The run context.
        biographies: The outputs of extract or import.
        failed_files: The source files that the dataset lacks, for its card.
        unsampled_count: How many source files `max_files` excluded, for its card.
        published: The dataset from which `biographies` were planned. By default, the latest.

    Raises:
        ConcurrentPublishError: Another run has published other inputs since `published`.
    """
    store = context.store
    check_version = partial(check_successor, published or PublishedDataset(store))
    for job in plan_assemble_jobs(
        context.settings, store, biographies, failed_files, unsampled_count
    ):
        context.run_stage(assemble_dataset, [job])
    if deleted_outputs := promote_version(
        store, job.output, None if context.settings.replace else check_version
    ):
        logger.info(
            "Deleted %d outputs that contained rows on the removal list.", len(deleted_outputs)
        )
    if entries := read_configured_removals(context.settings):
        counts = store.read_manifest(job.output).counts
        logger.info("%s", describe_matches(job.removals, entries, counts))
    publish_dataset_artifacts(store, job.output)
    return job.output


def _collect_retained_inputs(
    context: RunContext,
    published: PublishedDataset,
    update: SourceUpdate,
    inputs_by_file: dict[SourceFile, list[Output]],
) -> list[Output]:
    """Return the rows of retained files. A build extracts stored scans with its own settings."""
    if not inputs_by_file:
        return []
    scans = [file for file in inputs_by_file if file.is_crawl_file and update.scan_plan]
    extract_jobs = _plan_stored_extractions(context, scans)
    extracted_scans = {job.candidates for job in extract_jobs}
    unchanged_files = {
        file: inputs
        for file, inputs in inputs_by_file.items()
        if file.output not in extracted_scans
    }
    unchanged_inputs = [output for inputs in unchanged_files.values() for output in inputs]
    invalid_inputs = context.validation_cache.find_invalid(unchanged_inputs)
    check_unchanged_files(published, update, unchanged_files, invalid_inputs)
    logger.info("Published source files kept: %s.", f"{len(inputs_by_file):,}")
    return [*unchanged_inputs, *context.run_stage(extract_biographies, extract_jobs).outputs]


def _plan_stored_extractions(context: RunContext, scans: Sequence[Scan]) -> list[ExtractJob]:
    """Return the extract jobs of those `scans` whose output is valid."""
    cache, outputs = context.validation_cache, [scan.output for scan in scans]
    invalid_outputs = cache.find_invalid(outputs)
    content_hashes = cache.get_content_hashes([o for o in outputs if o not in invalid_outputs])
    return plan_extract_jobs(context.settings, scans, content_hashes)


def _describe_extracted_files(jobs: Sequence[ExtractJob]) -> list[SourceFile]:
    return [SourceFile(job.candidates, job.label, job.content_hash, job.label) for job in jobs]


def _ignore_published_failures(candidates: StageResult, published: PublishedDataset) -> StageResult:
    """Return `candidates` without the failures of files whose earlier scan is published."""
    published_names = published.list_crawl_file_names()
    failures = []
    for failure in candidates.failures:
        if failure.label in published_names:
            logger.warning("Keeping the published rows of %s", failure)
        else:
            failures.append(failure)
    return StageResult(candidates.outputs, failures)


def _check_scan_failures(candidates: StageResult, allow_partial: bool) -> None:
    if not candidates.failures:
        return
    message = candidates.describe_failures("scan")
    if not candidates.outputs:
        raise FairbiosError(message)
    if not allow_partial:
        raise FairbiosError(
            f"{message}\nRun the command again to retry these, or add --allow-partial to "
            "publish a dataset without them."
        )
    logger.warning(message)
