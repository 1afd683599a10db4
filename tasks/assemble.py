"""The assemble task. Its jobs are in `fairbios.jobs.assemble`."""

from prefect import task

from fairbios.jobs.workers.batch import BatchResult, JobBatch
from fairbios.tasks.common import TASK_OPTIONS, run_batch


@task(name="assemble", **TASK_OPTIONS)
def assemble_dataset(batch: JobBatch) -> BatchResult:
    """Deduplicate the rows, apply the removal list, assign splits, and write the dataset card."""
    return run_batch(
        batch,
        {
            "rows": "Rows",
            "duplicate": "Duplicates",
            "near_duplicate": "Near duplicates",
            "removed": "Removed",
        },
    )
