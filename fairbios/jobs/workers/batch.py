"""A batch: the jobs of one task run, which one worker runs in order."""

import traceback
from collections import Counter
from dataclasses import dataclass, field

from fairbios.errors import FairbiosError, FatalRunError
from fairbios.jobs.job import Job, JobFailure
from fairbios.jobs.workers.pool import WORKER_POOL, WorkerPoolKey
from fairbios.jobs.workers.worker import ExecutionOptions, WorkerFailureError


@dataclass
class BatchResult:
    """The summed manifest counts of a batch's completed jobs, and its failures."""

    completed_count: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    failures: list[JobFailure] = field(default_factory=list)
    is_retryable: bool = False
    """Whether a worker died or hung."""
    is_fatal: bool = False
    """Whether the whole run must stop."""


class BatchError(Exception):
    """Fails a task run, and carries its `BatchResult` to the flow."""

    @property
    def result(self) -> BatchResult:
        return self.args[0]

    def __str__(self) -> str:
        return "; ".join(map(str, self.result.failures))


class JobBatch:
    """Jobs of one stage. Not a dataclass, because Prefect would traverse all its fields."""

    def __init__(self, jobs: list[Job], pool_key: WorkerPoolKey, options: ExecutionOptions) -> None:
        self.jobs = jobs
        self._pool_key = pool_key
        self._options = options
        self._pending_jobs = jobs
        self._attempt_count = 0
        self._result = BatchResult()

    @property
    def name(self) -> str:
        """The task run's name, such as `scan: part-1.warc.gz and 19 more`."""
        suffix = f" and {len(self.jobs) - 1:,} more" if len(self.jobs) > 1 else ""
        return f"{self.jobs[0].stage}: {self.jobs[0].label}{suffix}"

    def run(self, requires_heartbeat: bool) -> BatchResult:
        """Run the jobs. A repeated call runs only those whose worker died or hung.

        Args:
            requires_heartbeat: Count only heartbeats as progress, and not CPU time.

        Returns:
            The result of all calls so far. A failed job does not stop the others, unless its
            error is fatal.
        """
        result, jobs, self._pending_jobs = self._result, self._pending_jobs, []
        self._attempt_count += 1
        retried_outputs = {job.output for job in jobs}
        result.failures = [f for f in result.failures if f.output not in retried_outputs]
        with WORKER_POOL.acquire_worker(self._pool_key) as worker:
            for job in jobs:
                try:
                    result.counts.update(worker.run(job, self._options, requires_heartbeat))
                    result.completed_count += 1
                except Exception as error:
                    cause = _describe_error(error)
                    if isinstance(error, WorkerFailureError):
                        self._pending_jobs.append(job)
                        cause += f" (attempt {self._attempt_count})"
                    result.failures.append(JobFailure(job.output, job.label, cause))
                    if isinstance(error, FatalRunError):
                        result.is_fatal = True
                        break
        result.is_retryable = bool(self._pending_jobs) and not result.is_fatal
        return result


def _describe_error(error: Exception) -> str:
    if isinstance(error, FairbiosError):
        return str(error)
    # An unexpected exception: loky attaches the worker's traceback as its cause.
    return str(error.__cause__ or "".join(traceback.format_exception(error)))
