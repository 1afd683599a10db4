"""The import task. Its jobs are in `fairbios.jobs.import_tables`."""

from prefect import task

from fairbios.jobs.workers.batch import BatchResult, JobBatch
from fairbios.tasks.common import TASK_OPTIONS, run_batch


@task(name="import", **TASK_OPTIONS)
def import_rows(batch: JobBatch) -> BatchResult:
    """Validate a table and split it into parts, or scrub and swap the rows of a part."""
    return run_batch(batch, {"imported": "Rows read", "bios": "Rows imported"})
