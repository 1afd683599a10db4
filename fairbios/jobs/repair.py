"""Plans the jobs that recreate a dataset's corrupt inputs from the stored scans and tables."""

from collections.abc import Container, Iterator
from itertools import product

from fairbios.jobs.extract import get_rewrite_settings, plan_extract_jobs
from fairbios.jobs.import_tables import ImportPartJob, ReadTableJob
from fairbios.jobs.job import Job
from fairbios.jobs.published_sources import SourceFile
from fairbios.jobs.scan import ScanJob
from fairbios.settings import Settings
from fairbios.store.integrity import inspect_outputs
from fairbios.store.manifest import Manifest, Output
from fairbios.store.store import Store


def plan_repair_jobs(
    settings: Settings, store: Store, dataset: Manifest, outputs: Container[Output]
) -> tuple[list[Job], list[Job]]:
    """Return the extract jobs and the import jobs that write any of the inputs `outputs` again.

    A corrupt manifest does not name its source, so the jobs are identified by their fingerprints.
    An output has no job if another release wrote it, or if `settings` lack its occupations.
    """
    scans, tables = (_read_valid_manifests(store, job) for job in (ScanJob, ReadTableJob))
    files = [SourceFile(scan.output, scan.settings["file"]) for scan in scans]
    content_hashes = {scan.output: scan.content_hash for scan in scans}
    extract_jobs: list[Job] = []
    import_jobs: list[Job] = []
    for variant in _iter_settings_variants(settings, dataset):
        extract_jobs += plan_extract_jobs(variant, files, content_hashes)
        rewrite_settings = get_rewrite_settings(variant)
        if "terms" in dataset.details:
            terms = dataset.details["terms"]
            rewrite_settings = {"keep_contacts": variant.keep_contacts, "terms": terms}
        import_jobs += (
            ImportPartJob(table.output, table.settings["name"], part_index, rewrite_settings)
            for table in tables
            for part_index in range(len(table.files))
        )
    return (
        [job for job in extract_jobs if job.output in outputs],
        [job for job in import_jobs if job.output in outputs],
    )


def _iter_settings_variants(settings: Settings, dataset: Manifest) -> Iterator[Settings]:
    """Yield `settings` with each combination of the rewrite settings of the dataset's inputs."""
    values = dataset.details["made_with"]
    levels = values["scrub_level"] or [settings.scrub_level]
    for level, keep_contacts in product(levels, values["keep_contacts"]):
        yield settings.model_copy(update={"scrub_level": level, "keep_contacts": keep_contacts})


def _read_valid_manifests(store: Store, job_class: type[Job]) -> list[Manifest]:
    results = inspect_outputs(store, store.list_outputs(job_class.output_directory))
    return [result for result in results if isinstance(result, Manifest)]
