"""The extract task. Its jobs are in `fairbios.jobs.extract`."""

from prefect import task

from fairbios.jobs.workers.batch import BatchResult, JobBatch
from fairbios.tasks.common import TASK_OPTIONS, run_batch


@task(name="extract", **TASK_OPTIONS)
def extract_biographies(batch: JobBatch) -> BatchResult:
    """Extract the name, occupation and gender of each candidate; mask, scrub and swap its text."""
    return run_batch(
        batch, {"candidates": "Candidates", "bios": "Biographies"}, requires_heartbeat=True
    )
