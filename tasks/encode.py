"""The encode task. Its jobs are in `fairbios.jobs.study.encode`."""

from prefect import task

from fairbios.jobs.workers.batch import BatchResult, JobBatch
from fairbios.tasks.common import TASK_OPTIONS, run_batch


@task(name="encode", **TASK_OPTIONS)
def encode_texts(batch: JobBatch) -> BatchResult:
    """List the texts that have no stored vector, or encode one shard of them."""
    return run_batch(
        batch,
        {
            "new": "New texts",
            "reused": "Reused vectors",
            "encoded": "Encoded texts",
            "truncated": "Truncated texts",
        },
    )
