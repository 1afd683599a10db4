"""The audit task. Its jobs are in `fairbios.jobs.audit`."""

from prefect import task

from fairbios.jobs.workers.batch import BatchResult, JobBatch
from fairbios.tasks.common import TASK_OPTIONS, run_batch


@task(name="audit", **TASK_OPTIONS)
def audit_models(batch: JobBatch) -> BatchResult:
    """Compute intrinsic bias and utility measures, such as SEAT or perplexity, for models."""
    return run_batch(batch, {"rows": "Result rows"})
