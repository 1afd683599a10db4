"""The code that runs inside a worker process."""

import fcntl
import gc
import itertools
import os
import signal
import sys
import tempfile
import threading
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from fairbios.errors import translate_io_errors
from fairbios.heartbeat import HEARTBEAT
from fairbios.jobs.job import Job
from fairbios.models.result_cache import DEFAULT_MAX_BYTES, RESULT_CACHE
from fairbios.store.fingerprint import compute_fingerprint
from fairbios.store.integrity import is_valid_output
from fairbios.store.store import Store

# Importing torch or spaCy allocates millions of permanent objects, which need no collection.
GC_THRESHOLD = 200_000


def initialize_process(parent_id: int, heartbeat_path: Path) -> None:
    """Start a thread that reports heartbeats to `heartbeat_path`, and exits with the parent."""
    # The parent handles Ctrl-C.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.set_threshold(GC_THRESHOLD)
    RESULT_CACHE.reset(DEFAULT_MAX_BYTES)
    heartbeat_path.write_text(str(os.getpid()))

    def report_heartbeats() -> None:
        while os.getppid() == parent_id:
            if HEARTBEAT.is_set() or not heartbeat_path.exists():
                HEARTBEAT.clear()
                with suppress(OSError):
                    heartbeat_path.write_text(str(os.getpid()))
            time.sleep(0.5)
        heartbeat_path.unlink(missing_ok=True)
        os._exit(1)

    threading.Thread(target=report_heartbeats, daemon=True).start()


@translate_io_errors()
def run_job(job: Job, store_url: str, force: bool) -> dict[str, int]:
    """Run `job` and return its manifest's counts, or no counts if its output already exists."""
    store = Store(store_url)
    # Another run, or a lost task, may have written the output since it was planned.
    if not force and is_valid_output(store, job.output):
        return {}
    if job.uses_gpu:
        os.environ["FAIRBIOS_WORKER"] = str(claim_worker_index())
    # spaCy imports torch if it can, which costs each worker 2 s and 200 MB.
    blocked: dict[str, Any] = dict.fromkeys(set(job.get_blocked_imports()) - sys.modules.keys())
    sys.modules.update(blocked)
    try:
        return job.run(store, force=force).counts
    finally:
        for name in blocked:
            del sys.modules[name]


@cache
def claim_worker_index() -> int:
    """Return the lowest index that no other worker on this host holds. It selects the GPU.

    File locks make it unique across Dask workers and runs. The kernel releases them at exit.
    """
    # Workers that see different GPUs do not compete for them.
    devices = compute_fingerprint(os.environ.get("CUDA_VISIBLE_DEVICES"))
    directory = Path(tempfile.gettempdir(), f"fairbios-workers-{os.getuid()}-{devices}")
    directory.mkdir(mode=0o700, exist_ok=True)
    return next(index for index in itertools.count() if _try_lock(directory / f"{index}.lock"))


def _try_lock(path: Path) -> bool:
    descriptor = os.open(path, os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return False
    return True
