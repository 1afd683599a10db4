"""Runs a stage on this machine: how many worker processes it gets, and when they are reused."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from importlib.metadata import version
from itertools import accumulate
from typing import Any

from loky import cpu_count
from prefect.context import FlowRunContext
from prefect.states import Failed
from prefect.task_runners import ThreadPoolTaskRunner

from fairbios.flows.execution.batching import Executor
from fairbios.jobs.job import Job
from fairbios.jobs.workers.pool import WorkerPoolKey, shutdown_pool
from fairbios.settings import Settings
from fairbios.store.store import Store

# The limit for a stage's workers together. With the flow's process, a study then fits in 6 GB.
MAX_MEMORY_BYTES = 5_000_000_000
# Start at most one worker for this much estimated work, to amortise process startup.
MIN_SECONDS_PER_WORKER = 1.0
MIN_SECONDS_PER_MODEL_WORKER = 8.0
PUBLISH_SECONDS = 0.02


class DirectTaskRunner(ThreadPoolExecutor):
    """Calls a task's function outside Prefect's engine, under the task's own retry policy."""

    def submit(self, task: Any, parameters: dict[str, Any], **_: Any) -> Future[Any]:  # type: ignore[override]
        def call_with_retries() -> Any:
            for _ in range(task.retries):
                try:
                    return task.fn(**parameters)
                except Exception as error:
                    if not task.retry_condition_fn(task, None, Failed(data=error)):
                        raise
            return task.fn(**parameters)

        return super().submit(call_with_retries)


class LocalWorkers:
    """The local worker processes of one run."""

    def __init__(self, settings: Settings, store: Store) -> None:
        self._settings, self._store = settings, store
        self._pool_key: WorkerPoolKey | None = None
        self._model_stages: set[str] = set()
        """The stages whose models the current workers may hold in memory."""
        self._process_count = 0

    def group_jobs(self, jobs: list[Job], max_concurrency: int) -> dict[int, list[Job]]:
        """Group jobs by their concurrency limit: one for each GPU, or what fits in memory."""
        limit = min(max_concurrency, self._settings.workers or cpu_count())
        # Counting GPUs imports torch, so it is done only where the count matters.
        has_gpu_jobs = limit > 1 and sum(job.uses_gpu for job in jobs) > 1
        gpu_count = count_gpus(self._settings.device) if has_gpu_jobs else 0
        groups = defaultdict(list)
        for job in jobs:
            job_limit = limit
            if job.uses_gpu and gpu_count:
                job_limit = gpu_count
            elif memory_bytes := job.estimate_memory_bytes(self._store):
                job_limit = max(1, int(MAX_MEMORY_BYTES // memory_bytes))
            groups[min(limit, job_limit)].append(job)
        return groups

    @contextmanager
    def open_executor(self, jobs: list[Job], max_concurrency: int) -> Iterator[Executor]:
        """Yield an executor for `jobs`. Its threads only wait for the worker processes."""
        is_lightweight = jobs[0].is_lightweight
        min_seconds = MIN_SECONDS_PER_WORKER if is_lightweight else MIN_SECONDS_PER_MODEL_WORKER
        worker_count = min(max_concurrency, len(jobs))
        seconds = self._estimate_seconds(jobs, min_seconds * worker_count)
        if math.isfinite(seconds):
            worker_count = min(worker_count, math.ceil(seconds / min_seconds))
        pool_key = self._select_pool(jobs[0], worker_count, seconds)
        runner_class: Any = ThreadPoolTaskRunner if FlowRunContext.get() else DirectTaskRunner
        with runner_class(max_workers=worker_count) as task_runner:
            try:
                yield Executor(task_runner.submit, pool_key, lambda: worker_count)
            except BaseException:
                # The task runner joins its threads on exit, and they wait for the workers.
                self.close()
                raise

    def close(self) -> None:
        """Kill the workers, even during a job."""
        if self._pool_key:
            shutdown_pool(self._pool_key)
        self._pool_key, self._model_stages, self._process_count = None, set(), 0

    def _select_pool(self, job: Job, worker_count: int, seconds: float) -> WorkerPoolKey:
        """Reuse the workers unless their thread count is wrong or they hold unneeded memory."""
        thread_count = max(1, cpu_count() // worker_count)
        key = self._pool_key
        if (
            key is None
            or (key.thread_count != thread_count and seconds > MIN_SECONDS_PER_WORKER)
            or (worker_count > 1 and self._model_stages - {job.stage})
            or (1 < worker_count < self._process_count and self._model_stages)
        ):
            self.close()
            key = self._pool_key = WorkerPoolKey(thread_count)
        self._process_count = max(self._process_count, worker_count)
        if not job.is_lightweight:
            self._model_stages.add(job.stage)
        return key

    def _estimate_seconds(self, jobs: list[Job], max_seconds: float) -> float:
        """Return the total, or infinity once it exceeds `max_seconds`: estimates read manifests."""
        total = 0.0
        for total in accumulate(j.estimate_seconds(self._store) + PUBLISH_SECONDS for j in jobs):
            if total > max_seconds:
                return math.inf
        return total


def select_model_concurrency(settings: Settings, pending_jobs: Sequence[Job]) -> int | None:
    """Return one worker per GPU, or one for all cores. None leaves the limit to `settings`."""
    if settings.workers or settings.dask_address or settings.gpu_deployment:
        return None
    gpu_job_count = sum(job.uses_gpu for job in pending_jobs)
    return max(1, count_gpus(settings.device)) if gpu_job_count > 1 else 1


def count_gpus(device: str) -> int:
    """Return how many GPUs the `device` setting makes available on this machine."""
    if device != "auto":
        return int(device != "cpu")
    if version("torch").endswith("+cpu"):
        return 0
    from fairbios.models.device import count_gpus as count_cuda_devices

    return count_cuda_devices()
