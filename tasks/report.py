"""The report task. Its jobs are in `fairbios.jobs.report`."""

from prefect import task

from fairbios.jobs.workers.batch import BatchResult, JobBatch
from fairbios.tasks.common import TASK_OPTIONS, run_batch


@task(name="report", **TASK_OPTIONS)
def write_report(batch: JobBatch) -> BatchResult:
    """Render result rows as an HTML report, with its figures, tables and references."""
    return run_batch(batch, {})
