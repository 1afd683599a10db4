"""The fit task. Its jobs are in `fairbios.jobs.study`."""

from prefect import task

from fairbios.jobs.workers.batch import BatchResult, JobBatch
from fairbios.tasks.common import TASK_OPTIONS, run_batch


@task(name="fit", **TASK_OPTIONS)
def fit_classifiers(batch: JobBatch) -> BatchResult:
    """Train classifiers and probes, select among candidate arms, and store their predictions."""
    return run_batch(
        batch,
        {"train": "Training rows", "validation": "Validation rows", "evaluated": "Evaluated rows"},
    )
