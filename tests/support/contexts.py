"""Run contexts that need no worker process."""

from fairbios.errors import FairbiosError
from fairbios.flows.execution.context import RunContext
from fairbios.jobs.history import record_failures
from fairbios.jobs.job import JobFailure


class InlineContext(RunContext):
    """Runs jobs one at a time in the test's process."""

    def execute_jobs(self, task, jobs, max_concurrency, after):
        failures = []
        for job in jobs:
            assert job.stage == task.name
            try:
                job.run(self.store, force=job.stage in self.settings.force)
            except FairbiosError as error:
                failures.append(JobFailure(job.output, job.label, str(error)))
        record_failures(self.store, task.name, failures)
        return failures


class PendingJobsError(Exception):
    """A stage of an `UpToDateContext` has jobs to run."""


class UpToDateContext(RunContext):
    """Asserts that every output already exists."""

    def execute_jobs(self, task, jobs, max_concurrency, after):
        raise PendingJobsError(jobs)


def run_commands_inline(monkeypatch):
    """Make commands and flows run their jobs in the test's process."""
    monkeypatch.setattr(RunContext, "execute_jobs", InlineContext.execute_jobs)
