"""Shared benchmark utilities: paths, timing, peak memory sampling and the result type."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import psutil

REPOSITORY_ROOT = Path(__file__).resolve().parents[1]
DATA_DIRECTORY = Path(
    os.environ.get("FAIRBIOS_TEST_DATA", REPOSITORY_ROOT.parent / "shared" / "data")
).resolve()
FAIRBIOS_EXECUTABLE = str(Path(sys.executable).with_name("fairbios"))
WEFE_PYTHON = os.environ.get("FAIRBIOS_WEFE_PYTHON") or str(Path(sys.prefix, "wefe/bin/python"))
SAMPLE_INTERVAL_SECONDS = 0.05
SAMPLES_PER_TREE_REFRESH = 5


@dataclass(frozen=True)
class Result:
    """A measured value. `at_most` and `at_least` are the bounds of its target, if it has one."""

    name: str
    value: float
    unit: str
    at_most: float | None = None
    at_least: float | None = None
    note: str = ""

    @property
    def misses_target(self) -> bool:
        """Whether `value` is outside the bounds."""
        is_too_high = self.at_most is not None and self.value > self.at_most
        return is_too_high or (self.at_least is not None and self.value < self.at_least)

    def __str__(self) -> str:
        bounds = (("at most", self.at_most), ("at least", self.at_least))
        target = " ".join(f"{label} {bound:g}" for label, bound in bounds if bound is not None)
        status = f" [{'MISSED' if self.misses_target else 'met'}: {target}]" if target else ""
        return f"{self.name}: {self.value:.4g} {self.unit}{status} {self.note}".rstrip()


def measure_seconds(function: Callable[[], object], repeats: int = 1) -> float:
    """Return the minimum wall time of `repeats` calls of `function`."""
    durations = []
    for _ in range(repeats):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return min(durations)


def time_call[T](function: Callable[[], T], repeats: int = 1) -> tuple[float, T]:
    """Return the minimum wall time of `repeats` calls of `function`, and its first result."""
    results: list[T] = []
    return measure_seconds(lambda: results.append(function()), repeats), results[0]


@dataclass(frozen=True)
class ResourceUsage:
    """The wall time and peak memory of a command."""

    seconds: float
    main_mb: float
    """Peak resident memory of the command's main process."""
    total_mb: float
    """Peak total resident memory of the main process and its descendants."""


def run_command(command: Sequence[str | Path], **popen_options: Any) -> ResourceUsage:
    """Run `command` to completion while sampling its memory.

    Raises:
        subprocess.CalledProcessError: The exit status is not 0.
    """
    samples, has_exited = [[0]], threading.Event()

    def sample_memory() -> None:
        for sample_index in count():
            with suppress(psutil.NoSuchProcess):
                # Listing the descendants is far slower than reading their memory.
                if sample_index % SAMPLES_PER_TREE_REFRESH == 0:
                    process_tree = [process, *process.children(recursive=True)]
                samples.append(list(map(_get_resident_bytes, process_tree)))
            if has_exited.wait(SAMPLE_INTERVAL_SECONDS):
                return

    start_time = time.perf_counter()
    with subprocess.Popen(command, **{"stdout": subprocess.DEVNULL} | popen_options) as popen:
        process = psutil.Process(popen.pid)
        threading.Thread(target=sample_memory, daemon=True).start()
    seconds = time.perf_counter() - start_time
    has_exited.set()
    if popen.returncode:
        raise subprocess.CalledProcessError(popen.returncode, command)
    main_bytes, total_bytes = max(sample[0] for sample in samples), max(map(sum, samples))
    return ResourceUsage(seconds, main_bytes / 1e6, total_bytes / 1e6)


def run_function(
    function: Callable[[], object],
    working_directory: Path,
    python: str = sys.executable,
    **popen_options: Any,
) -> ResourceUsage:
    """Call a module-level function in a new process of the interpreter `python`."""
    name = function.__name__
    code = (
        f"import sys; sys.path.append({str(REPOSITORY_ROOT)!r}); "
        f"from {function.__module__} import {name}; {name}()"
    )
    return run_command([python, "-c", code], cwd=working_directory, **popen_options)


def _get_resident_bytes(process: psutil.Process) -> int:
    with suppress(psutil.NoSuchProcess):
        return process.memory_info().rss
    return 0
