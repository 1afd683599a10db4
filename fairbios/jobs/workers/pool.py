"""The pool of worker processes that all tasks in this process share."""

import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from fairbios.errors import FatalRunError
from fairbios.jobs.workers.worker import Worker


@dataclass(frozen=True)
class WorkerPoolKey:
    """Identifies interchangeable workers. Runs that share a Dask cluster have different keys."""

    thread_count: int | None
    token: str = field(default_factory=lambda: uuid.uuid4().hex)


class WorkerPool:
    """Starts workers on demand, and keeps idle ones for the next batch with the same key."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._keys: dict[Worker, WorkerPoolKey] = {}
        self._idle_workers: list[Worker] = []
        self._closed_keys: set[WorkerPoolKey] = set()

    @contextmanager
    def acquire_worker(self, key: WorkerPoolKey) -> Iterator[Worker]:
        """Yield an idle or new worker for `key`. Idle workers of other keys are closed."""
        with self._lock:
            if key in self._closed_keys:
                raise FatalRunError("the run was stopped")
            self._close_workers([idle for idle in self._idle_workers if self._keys[idle] != key])
            worker = self._idle_workers.pop() if self._idle_workers else Worker(key.thread_count)
            self._keys[worker] = key
        try:
            yield worker
        finally:
            with self._lock:
                if worker in self._keys:
                    self._idle_workers.append(worker)

    def shutdown(self, key: WorkerPoolKey) -> None:
        """Kill the workers of `key`, even during a job, and start no more."""
        with self._lock:
            self._closed_keys.add(key)
            self._close_workers([worker for worker in self._keys if self._keys[worker] == key])

    def _close_workers(self, workers: list[Worker]) -> None:
        self._idle_workers = [worker for worker in self._idle_workers if worker not in workers]
        for worker in workers:
            del self._keys[worker]
            worker.close()


WORKER_POOL = WorkerPool()


def shutdown_pool(key: WorkerPoolKey) -> None:
    """Shut down this process's workers of `key`. Unlike the pool's method, it can be pickled."""
    WORKER_POOL.shutdown(key)
