"""Runs a stage on a Dask cluster."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from fairbios.errors import FairbiosError, require_extra
from fairbios.flows.execution.batching import Executor
from fairbios.jobs.workers.pool import WorkerPoolKey, shutdown_pool

logger = logging.getLogger("fairbios")


@contextmanager
def open_dask_executor(address: str, max_concurrency: int) -> Iterator[Executor]:
    """Yield an executor that runs one batch for each Dask thread, up to `max_concurrency`.

    Raises:
        FairbiosError: The scheduler at `address` is unreachable.
    """
    require_extra("dask", "prefect_dask", "Running on Dask")
    from prefect_dask import DaskTaskRunner

    task_runner = DaskTaskRunner(address=address)
    # At INFO it would log the cluster's address and dashboard for every stage.
    task_runner.logger.setLevel(logging.WARNING)
    with task_runner:
        try:
            thread_counts: dict[str, int] = task_runner.client.nthreads()
        except (OSError, ValueError) as error:
            raise FairbiosError(f"Cannot reach the Dask scheduler {address}: {error}") from error
        if not thread_counts:
            logger.warning("Waiting for a worker to join %s.", address)

        def get_max_concurrency() -> int:
            nonlocal thread_counts
            previous_counts, thread_counts = thread_counts, task_runner.client.nthreads()
            for worker in sorted(previous_counts.keys() - thread_counts.keys()):
                logger.warning("The Dask worker %s was lost. Its tasks are rescheduled.", worker)
            return max(1, min(max_concurrency, sum(thread_counts.values())))

        pool_key = WorkerPoolKey(thread_count=None)
        try:
            yield Executor(task_runner.submit, pool_key, get_max_concurrency)
        finally:
            task_runner.client.run(shutdown_pool, pool_key, on_error="ignore")
