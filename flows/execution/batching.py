"""Splits a stage's jobs into batches, and keeps a bounded number of them in flight."""

import math
import queue
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple
from uuid import UUID

from prefect.client.schemas.objects import TaskRunResult

from fairbios.jobs.job import Job, JobFailure
from fairbios.jobs.workers.batch import BatchError, BatchResult, JobBatch
from fairbios.jobs.workers.pool import WorkerPoolKey
from fairbios.jobs.workers.worker import ExecutionOptions
from fairbios.store.manifest import Output
from fairbios.tasks.common import StageTask

# Prefect's server and the flow's memory both degrade beyond a few thousand task runs.
TARGET_BATCH_COUNT = 800
DEFAULT_BATCH_SIZE = 20
POLL_SECONDS = 5


class Executor(NamedTuple):
    """Where a stage's batches run."""

    submit: Callable[..., Any]
    """Has the signature of Prefect's `TaskRunner.submit`, and returns a future."""
    pool_key: WorkerPoolKey
    get_max_concurrency: Callable[[], int]
    """A function, because a cluster grows and shrinks."""


def run_batches(
    task: StageTask,
    jobs: list[Job],
    executor: Executor,
    options: ExecutionOptions,
    task_run_ids: dict[Output, UUID],
    after: Sequence[Output],
) -> Iterator[tuple[int, BatchResult]]:
    """Submit `jobs` in batches, and yield each batch's job count and result as it finishes.

    Args:
        task: The Prefect task that runs a batch.
        jobs: The pending jobs of one stage.
        executor: Where to submit them.
        options: The store, timeout and force flag.
        task_run_ids: The task run that wrote each output. It gives the edges of Prefect's run
            graph, and is updated in place.
        after: Upstream outputs of every batch, besides its jobs' inputs.
    """
    batches = split_into_batches(jobs, executor.get_max_concurrency)
    running: dict[Any, list[Job]] = {}
    finished: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def submit_batch(batch_jobs: list[Job]) -> None:
        inputs = {*after, *(output for job in batch_jobs for output in job.get_inputs())}
        upstream = {TaskRunResult(id=task_run_ids[o]) for o in inputs if o in task_run_ids}
        batch = JobBatch(batch_jobs, executor.pool_key, options)
        future = executor.submit(task, {"batch": batch}, dependencies={"batch": upstream})
        if task_run_id := getattr(future, "task_run_id", None):
            task_run_ids.update((job.output, task_run_id) for job in batch_jobs)
        running[future] = batch_jobs
        future.add_done_callback(finished.put)

    while True:
        # No batch waits in the executor's queue, so the limit also holds across a cluster.
        while (
            finished.empty()
            and len(running) < executor.get_max_concurrency()
            and (batch_jobs := next(batches, None))
        ):
            submit_batch(batch_jobs)
        if not running:
            return
        with suppress(queue.Empty):
            future = finished.get(timeout=POLL_SECONDS)
            batch_jobs = running.pop(future)
            yield len(batch_jobs), _get_result(future, batch_jobs)


def split_into_batches(jobs: list[Job], get_concurrency: Callable[[], int]) -> Iterator[list[Job]]:
    """Yield batches. The first are small for an early time estimate, the last for load balance."""
    max_size = max(DEFAULT_BATCH_SIZE, math.ceil(len(jobs) / TARGET_BATCH_COUNT))
    start = 0
    while start < len(jobs):
        size = max(1, min(max_size, min(start, len(jobs) - start) // (2 * get_concurrency())))
        yield jobs[start : start + size]
        start += size


def _get_result(future: Any, jobs: list[Job]) -> BatchResult:
    try:
        return future.result()
    except BatchError as error:
        return error.result
    except Exception as error:
        cause = f"the task run was lost: {error!r}"
        return BatchResult(failures=[JobFailure(job.output, job.label, cause) for job in jobs])
