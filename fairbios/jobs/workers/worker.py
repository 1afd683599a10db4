"""A child process that runs jobs, so that a crash or a hang fails only the current job.

Prefect's process pool stays broken after one child is killed, cannot interrupt native code, and
imports Prefect in every worker.
"""

import multiprocessing
import os
import sys
import tempfile
import threading
import weakref
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from loky import ProcessPoolExecutor
from loky.backend import resource_tracker
from loky.process_executor import BrokenProcessPool

from fairbios.errors import FairbiosError, FatalRunError, ServerOutageError
from fairbios.jobs.job import Job
from fairbios.jobs.workers.process import initialize_process, run_job

MAX_CONSECUTIVE_OUTAGES = 5
IDLE_TIMEOUT_SECONDS = 120
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS")
# An idle worker's background threads use about a tenth of this.
MIN_CPU_FRACTION = 0.002
MIN_CPU_SECONDS = 0.05
_TRACKER_LOCK = threading.Lock()


class WorkerFailureError(FairbiosError):
    """The worker process died or hung, so the job may succeed in a new one."""


class ExecutionOptions(NamedTuple):
    """The store URL, hang timeout in seconds, and force flag of one stage."""

    store_url: str
    hang_timeout: float
    force: bool


class Worker:
    """One child process with `thread_count` BLAS threads. It restarts after a failure."""

    def __init__(self, thread_count: int | None) -> None:
        self._thread_count = thread_count
        self._executor: ProcessPoolExecutor | None = None
        self._is_closed = False
        self._outage_count = 0
        # The process writes its id to this file, and updates the file's mtime on a heartbeat.
        descriptor, name = tempfile.mkstemp(prefix="fairbios-heartbeat-")
        os.close(descriptor)
        self._heartbeat_path = Path(name)
        self._remove_heartbeat_file = weakref.finalize(self, Path(name).unlink, missing_ok=True)

    def run(self, job: Job, options: ExecutionOptions, requires_heartbeat: bool) -> dict[str, int]:
        """Run `job` in the child process.

        Args:
            job: The job to run.
            options: The store, timeout and force flag.
            requires_heartbeat: Count only heartbeats as progress, and not CPU time.

        Returns:
            The counts in the output's manifest.

        Raises:
            WorkerFailureError: The process died, or made no progress for `hang_timeout`.
            FatalRunError: The worker is closed, or too many jobs in a row met a server outage.
        """
        outage_count, self._outage_count = self._outage_count, 0
        try:
            # `submit` raises too, if the process died while it was idle.
            future = self._get_executor().submit(run_job, job, options.store_url, options.force)
            self._wait_until_done(future, options.hang_timeout, requires_heartbeat)
            return future.result()
        except BrokenProcessPool:
            self._kill_process()
            raise WorkerFailureError("the worker process died, possibly out of memory") from None
        except ServerOutageError as error:
            self._outage_count = outage_count + 1
            if self._outage_count >= MAX_CONSECUTIVE_OUTAGES:
                raise FatalRunError(
                    f"{error}. {self._outage_count} consecutive files failed this way."
                ) from None
            raise

    def close(self) -> None:
        """Kill the process, even during a job, and reject further jobs."""
        self._is_closed = True
        self._kill_process()
        self._remove_heartbeat_file()

    def _wait_until_done(
        self, future: Future[Any], timeout: float, requires_heartbeat: bool
    ) -> None:
        # Polls are counted, not clock time, so that a suspended run is not taken for a hung one.
        idle_seconds, heartbeat_time, cpu_seconds = 0, 0.0, 0.0
        min_cpu_seconds = max(MIN_CPU_SECONDS, MIN_CPU_FRACTION * timeout)
        while wait([future], timeout=1).not_done:
            idle_seconds += 1
            # A temporary-file cleaner may delete the file; the process then writes it again.
            with suppress(OSError, ValueError, psutil.Error):
                if (mtime := self._heartbeat_path.stat().st_mtime) != heartbeat_time:
                    idle_seconds, heartbeat_time = 0, mtime
                if not requires_heartbeat:
                    total_seconds = _measure_cpu_seconds(int(self._heartbeat_path.read_text()))
                    if abs(total_seconds - cpu_seconds) >= min_cpu_seconds:
                        idle_seconds, cpu_seconds = 0, total_seconds
            if idle_seconds >= timeout:
                self._kill_process()
                raise WorkerFailureError(
                    f"the worker process made no progress for hang_timeout={timeout:g} seconds"
                )

    def _get_executor(self) -> ProcessPoolExecutor:
        if self._is_closed:
            raise FatalRunError("the run was stopped")
        if self._executor is None:
            # Dask's workers are daemon processes, which may not have children. Ours cannot be
            # orphaned, as they exit with their parent.
            multiprocessing.current_process().daemon = False
            # loky would mistake a loaded model for a memory leak, and restart the process.
            environment = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e18"}
            if self._thread_count:
                default = str(self._thread_count)
                environment |= {name: os.environ.get(name, default) for name in THREAD_VARIABLES}
            _start_resource_tracker()
            self._executor = ProcessPoolExecutor(
                max_workers=1,
                timeout=IDLE_TIMEOUT_SECONDS,
                env=environment,
                initializer=initialize_process,
                initargs=(os.getpid(), self._heartbeat_path),
            )
        return self._executor

    def _kill_process(self) -> None:
        executor, self._executor = self._executor, None
        if executor:
            executor.shutdown(kill_workers=True)


def _start_resource_tracker() -> None:
    """Start the process that unlinks loky's semaphores, without its warning that it has done so."""
    with _TRACKER_LOCK:
        # The tracker takes its -W options from here.
        sys.warnoptions.append("ignore:resource_tracker")
        try:
            resource_tracker.ensure_running()
        finally:
            sys.warnoptions.pop()


def _measure_cpu_seconds(process_id: int) -> float:
    process = psutil.Process(process_id)
    return sum(sum(member.cpu_times()[:2]) for member in [process, *process.children(True)])
