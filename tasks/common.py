"""The retry policy and the logging that all tasks share."""

from collections.abc import Mapping
from typing import Any

from prefect import Task, get_run_logger
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.context import TaskRunContext

from fairbios.jobs.workers.batch import BatchError, BatchResult, JobBatch

StageTask = Task[[JobBatch], BatchResult]


def is_worker_failure(task: Any, task_run: Any, state: State[Any]) -> bool:
    """Return whether a worker died or hung. Any other error would only occur again."""
    return isinstance(state.data, BatchError) and state.data.result.is_retryable


TASK_OPTIONS: dict[str, Any] = {
    "task_run_name": "{batch.name}",
    "retries": 2,
    "retry_condition_fn": is_worker_failure,
    # Manifests replace Prefect's cache, which does not notice deleted or changed files.
    "cache_policy": NO_CACHE,
    "persist_result": False,
}


def run_batch(
    batch: JobBatch, count_labels: Mapping[str, str], *, requires_heartbeat: bool = False
) -> BatchResult:
    """Run a batch in a worker process, and write its counts to the task run's log.

    Args:
        batch: The jobs to run.
        count_labels: The manifest counts to log, each with its label.
        requires_heartbeat: Whether a job is hung after `hang_timeout` seconds without a
            heartbeat. By default it is hung after that long without using the CPU.

    Raises:
        BatchError: A job failed.
    """
    result = batch.run(requires_heartbeat)
    if TaskRunContext.get():
        counts = "".join(
            f" {label}: {result.counts[name]:,}."
            for name, label in count_labels.items()
            if name in result.counts
        )
        get_run_logger().info(
            "Completed jobs: %d of %d.%s", result.completed_count, len(batch.jobs), counts
        )
    if result.failures:
        raise BatchError(result)
    return result
