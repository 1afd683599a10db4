"""Keeps idle OpenMP threads from spinning, which stalls every computation on a shared machine.

By default an OpenMP thread spins for up to 20 ms at each barrier. If another process has taken the
core of the thread that it waits for, every operation of torch then lasts a scheduler time slice.
"""

import os
import sys
import threading
from functools import cache

# Each library reads its variable once, when it is loaded.
_OPENMP_DEFAULTS = {
    "GOMP_SPINCOUNT": "1000",  # GNU OpenMP: about 50 microseconds.
    "KMP_BLOCKTIME": "0",  # Intel's and LLVM's OpenMP.
}
# Above the size at which torch parallelises an elementwise operation.
_PARALLEL_ELEMENT_COUNT = 1 << 17

_was_torch_loaded_first = False


def set_spin_wait_defaults() -> None:
    """Set the environment variables that limit spinning, unless the user has set one."""
    global _was_torch_loaded_first
    if not {"OMP_WAIT_POLICY", *_OPENMP_DEFAULTS} & os.environ.keys():
        os.environ.update(_OPENMP_DEFAULTS)
        _was_torch_loaded_first = "torch" in sys.modules


@cache
def limit_loaded_spin_wait() -> None:
    """Limit the spinning of a torch that was loaded before `set_spin_wait_defaults` was called.

    GNU OpenMP has no function for this, but it spins only 100 times while it manages more threads
    than there are CPUs. So a daemon thread starts a second team of threads, which then sleeps.
    """
    if not (_was_torch_loaded_first and sys.platform == "linux"):
        return
    import torch

    has_started = threading.Event()

    def hold_thread_team() -> None:
        try:
            torch.ones(_PARALLEL_ELEMENT_COUNT, device="cpu")
        finally:
            has_started.set()
        threading.Event().wait()

    if torch.get_num_threads() > 1:
        threading.Thread(target=hold_thread_team, name="fairbios-openmp", daemon=True).start()
        has_started.wait()
