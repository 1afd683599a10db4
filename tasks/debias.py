"""The debias task. Its jobs are in `fairbios.jobs.debias`."""

from prefect import task

from fairbios.jobs.workers.batch import BatchResult, JobBatch
from fairbios.tasks.common import TASK_OPTIONS, run_batch


@task(name="debias", **TASK_OPTIONS)
def debias_model(batch: JobBatch) -> BatchResult:
    """Apply a debiasing method to a transformer or to word vectors, and store the new model."""
    return run_batch(batch, {})
