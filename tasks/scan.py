"""The scan task. Its jobs are in `fairbios.jobs.scan`."""

from prefect import task

from fairbios.jobs.workers.batch import BatchResult, JobBatch
from fairbios.tasks.common import TASK_OPTIONS, run_batch


@task(name="scan", **TASK_OPTIONS)
def scan_files(batch: JobBatch) -> BatchResult:
    """Read WARC, WET or ARC files, and store the paragraphs that could be biographies."""
    return run_batch(batch, {"pages": "Pages", "candidates": "Candidates"}, requires_heartbeat=True)
