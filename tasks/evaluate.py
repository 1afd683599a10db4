"""The evaluate task. Its jobs are in `fairbios.jobs.study.evaluate`."""

from prefect import task

from fairbios.jobs.workers.batch import BatchResult, JobBatch
from fairbios.tasks.common import TASK_OPTIONS, run_batch


@task(name="evaluate", **TASK_OPTIONS)
def evaluate_predictions(batch: JobBatch) -> BatchResult:
    """Compute accuracy, TPR gaps and flip rates, with intervals, from every arm's predictions."""
    return run_batch(batch, {"rows": "Result rows"})
