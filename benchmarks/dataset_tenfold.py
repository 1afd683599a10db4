"""Runs the `dataset` benchmark on ten times the rows. It needs about 10 GB of temporary disk."""

from collections.abc import Iterator

from benchmarks.dataset import ROW_COUNT, measure_build
from benchmarks.harness import Result


def run_benchmark() -> Iterator[Result]:
    """Yield the large build's time, its ratio to the baseline's time, and its memory."""
    baseline, _ = measure_build(ROW_COUNT)
    usage, note = measure_build(10 * ROW_COUNT)
    name = f"{10 * ROW_COUNT:,} biographies to a dataset"
    yield Result(name, usage.seconds, "s", note=note)
    time_ratio = usage.seconds / baseline.seconds
    yield Result(f"{name}, against {ROW_COUNT:,}", time_ratio, "times", at_most=12)
    yield Result(f"{name}, all processes", usage.total_mb, "MB", at_most=24_000)
