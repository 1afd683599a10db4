"""The import flow: tables -> import -> assemble -> dataset."""

from dataclasses import replace

from prefect import flow

from fairbios.flows.build import publish_update
from fairbios.flows.execution.context import RunContext
from fairbios.jobs.import_plan import plan_part_jobs, plan_read_jobs
from fairbios.jobs.published_sources import PublishedDataset
from fairbios.jobs.source_update import SourceUpdate, check_update
from fairbios.settings import Settings
from fairbios.settings.execution import StageName
from fairbios.store.manifest import Output
from fairbios.tasks.import_tables import import_rows


@flow(name="fairbios-import")
def import_tables(settings: Settings, rerun_stage: StageName | None = None) -> str:
    """Publish a dataset from tables of biographies or labelled texts.

    Args:
        settings: The same keys as a `--config` file.
        rerun_stage: A stage to run again although its outputs are valid.
    """
    with RunContext(settings, rerun_stage) as context:
        return str(run_import_stages(context))


def run_import_stages(context: RunContext) -> Output:
    """Run import and assemble, and return the dataset version."""
    settings, store = context.settings, context.store
    published = PublishedDataset(store)
    read_jobs = plan_read_jobs(settings, store, settings.add and published.has_filename_splits())
    update = SourceUpdate.from_read_jobs(read_jobs)
    check_update(published, update, settings)
    context.record_request("dataset", "import_tables")

    tables = context.run_stage(import_rows, read_jobs, later_job_count=len(read_jobs))
    part_jobs = plan_part_jobs(settings, store, tables.outputs)
    parts = context.run_stage(import_rows, part_jobs)
    update = replace(
        update, biographies=parts.outputs, rewrite_settings=part_jobs[0].rewrite_settings
    )
    return publish_update(context, published, update)
