"""The run context: the settings, the store and the scheduler of one flow run."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar
from typing import Any, NamedTuple, Self
from uuid import UUID

from fairbios.errors import FairbiosError, FatalRunError
from fairbios.flows.execution.batching import Executor, run_batches
from fairbios.flows.execution.dask import open_dask_executor
from fairbios.flows.execution.gpu import GPU_STAGES, GpuDeployment
from fairbios.flows.execution.local import LocalWorkers
from fairbios.flows.execution.progress import StageProgress
from fairbios.jobs import history
from fairbios.jobs.job import Job, JobFailure
from fairbios.jobs.workers.worker import ExecutionOptions
from fairbios.settings import Settings
from fairbios.settings.execution import StageName
from fairbios.store.manifest import Output
from fairbios.store.store import Store
from fairbios.store.validation_cache import ValidationCache
from fairbios.tasks.common import StageTask

MAX_DISPLAYED_FAILURES = 20

logger = logging.getLogger("fairbios")
# On a Prefect worker no command sets a level, and the run's log would lack these messages.
logger.setLevel(logger.level or logging.INFO)

CONFIRM_DOWNLOAD: ContextVar[Callable[[Sequence[Any]], None] | None] = ContextVar(
    "confirm_download", default=None
)
"""A command's prompt. It receives the pending scan jobs, and raises to cancel the run."""


class StageResult(NamedTuple):
    """The outputs of a stage's successful jobs, in job order, and its failures."""

    outputs: list[Output]
    failures: list[JobFailure]

    def describe_failures(self, stage: str) -> str:
        """Return an error message that lists the failed jobs with their causes."""
        failure_count = len(self.failures)
        job_count = failure_count + len(self.outputs)
        if job_count == 1:
            return str(self.failures[0])
        lines = [f"{stage} failed for {failure_count:,} of {job_count:,} jobs."]
        lines += [f"  {failure}" for failure in self.failures[:MAX_DISPLAYED_FAILURES]]
        if failure_count > MAX_DISPLAYED_FAILURES:
            lines.append(f"  and {failure_count - MAX_DISPLAYED_FAILURES:,} more")
        return "\n".join(lines)


class RunContext:
    """Runs a flow's stages. Exiting the context stops its worker processes.

    Args:
        settings: The run's settings.
        rerun_stage: A stage to add to `settings.force`.
    """

    is_read_only = False

    def __init__(self, settings: Settings, rerun_stage: StageName | None = None) -> None:
        if rerun_stage:
            settings = settings.model_copy(update={"force": (*settings.force, rerun_stage)})
        self.settings = settings
        self.store = Store(settings.out)
        self.validation_cache = ValidationCache(self.store)
        self.gpu_deployment = GpuDeployment(settings, self.store)
        self._local_workers = LocalWorkers(settings, self.store)
        self._task_run_ids: dict[Output, UUID] = {}
        self._has_run_jobs = False
        self._progress: StageProgress | None = None
        self._later_job_count = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._local_workers.close()
        self._close_progress(is_complete=not error_type)
        if not error_type and not self._has_run_jobs:
            logger.info("Nothing to do: every output is up to date.")

    def run_stage(
        self,
        task: StageTask,
        jobs: Sequence[Job],
        *,
        max_concurrency: int | None = None,
        after: Sequence[Output] = (),
        allow_failures: bool = False,
        later_job_count: int = 0,
    ) -> StageResult:
        """Run the jobs that have no valid manifest, or all of them if their stage is forced.

        Args:
            task: The stage's Prefect task.
            jobs: Jobs of that stage, all with the same output directory.
            max_concurrency: The maximum number of concurrent jobs, also across a cluster.
            after: Outputs that the jobs need besides their inputs, for Prefect's run graph.
            allow_failures: Return the failures instead of raising.
            later_job_count: An estimate of the jobs that the next calls will pass for this stage.
                If it is not 0, those calls continue the same progress bar.

        Raises:
            FairbiosError: A job failed. The other jobs' outputs are kept.
            FatalRunError: The run cannot continue, for example on a full disk.
        """
        if self._progress and self._progress.stage != task.name:
            self._close_progress()
        self._later_job_count = later_job_count
        failures = []
        if pending_jobs := self.select_pending(jobs):
            self._has_run_jobs = True
            failures = self.execute_jobs(task, pending_jobs, max_concurrency, after)
            self.validation_cache.refresh(
                [job.output for job in jobs], [job.output for job in pending_jobs]
            )
        if not later_job_count:
            self._close_progress()
        failed_outputs = {failure.output for failure in failures}
        result = StageResult([j.output for j in jobs if j.output not in failed_outputs], failures)
        if failures and not allow_failures:
            raise FairbiosError(result.describe_failures(jobs[0].stage))
        return result

    def select_pending[J: Job](self, jobs: Sequence[J]) -> list[J]:
        """Return the distinct jobs of one stage that `run_stage` would run."""
        distinct_jobs = list({job.output: job for job in jobs}.values())
        if not jobs or jobs[0].stage in self.settings.force:
            return distinct_jobs
        missing_outputs = self.validation_cache.find_invalid([job.output for job in distinct_jobs])
        return [job for job in distinct_jobs if job.output in missing_outputs]

    def record_request(self, goal: history.Goal, flow_name: str, **overrides: Any) -> None:
        """Store the settings, with `overrides` applied, for `fairbios status`."""
        history.record_request(self.store, goal, flow_name, self.settings, overrides)

    def record_sources(self, record: history.SourceRecord) -> None:
        """Store the sources of the published dataset, for later commands and schedules."""
        history.record_sources(self.store, record)

    def execute_jobs(
        self, task: StageTask, jobs: list[Job], max_concurrency: int | None, after: Sequence[Output]
    ) -> list[JobFailure]:
        """Run pending jobs as batches of `task`, and return their failures."""
        settings, stage = self.settings, jobs[0].stage
        if settings.gpu_deployment and stage in GPU_STAGES:
            return self.gpu_deployment.run_jobs(jobs)
        options = ExecutionOptions(self.store.url, settings.hang_timeout, stage in settings.force)
        failures: list[JobFailure] = []
        progress = self._progress = self._progress or StageProgress(task.name)
        with progress.show_round(len(jobs) + self._later_job_count):
            for group, executor_context in self._assign_executors(jobs, max_concurrency):
                with executor_context as executor:
                    batches = run_batches(task, group, executor, options, self._task_run_ids, after)
                    for job_count, result in batches:
                        failures += result.failures
                        if result.failures:
                            self._record_failures(stage, failures)
                        if result.is_fatal:
                            raise FatalRunError(f"Stopped; finished work is kept. {failures[-1]}")
                        progress.record_batch(job_count, len(result.failures))
        self._record_failures(stage, failures)
        return failures

    def _assign_executors(
        self, jobs: list[Job], max_concurrency: int | None
    ) -> Iterator[tuple[list[Job], AbstractContextManager[Executor]]]:
        limit = min(filter(None, (len(jobs), max_concurrency, self.settings.workers)))
        if self.settings.dask_address:
            yield jobs, open_dask_executor(self.settings.dask_address, limit)
            return
        for group_limit, group in self._local_workers.group_jobs(jobs, limit).items():
            yield group, self._local_workers.open_executor(group, group_limit)

    def _close_progress(self, is_complete: bool = True) -> None:
        progress, self._progress = self._progress, None
        if progress:
            progress.close(is_complete)

    def _record_failures(self, stage: str, failures: list[JobFailure]) -> None:
        # On a full disk this write fails too, and the job's error is the one to report.
        with suppress(OSError):
            history.record_failures(self.store, stage, failures)
