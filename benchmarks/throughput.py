"""Measures the parallel efficiency of `fairbios build` on 10 GB, relative to a single-core scan.

The build's time includes start-up and the later stages.
"""

import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from loky import cpu_count

import fairbios
from benchmarks.harness import FAIRBIOS_EXECUTABLE, Result, measure_seconds, run_command
from benchmarks.scan import read_crawl_inputs, write_repeated_bytes
from fairbios.store.store import Store

TOTAL_BYTES = 10_000_000_000
BYTES_PER_FILE = 100_000_000


def run_benchmark() -> Iterator[Result]:
    """Yield each input's efficiency up to the last scan, and up to the command's exit."""
    for name, data in read_crawl_inputs().items():
        with tempfile.TemporaryDirectory() as directory:
            first_path = Path(directory, "0.warc.gz")
            write_repeated_bytes(first_path, data, BYTES_PER_FILE)
            file_count = -(-TOTAL_BYTES // first_path.stat().st_size)
            for index in range(1, file_count):
                Path(directory, f"{index}.warc.gz").hardlink_to(first_path)
            scan_file = partial(fairbios.scan, first_path)
            seconds_per_file = measure_seconds(scan_file, repeats=5)
            start_time = datetime.now(UTC)
            store_path = f"{directory}/out"
            usage = run_command([FAIRBIOS_EXECUTABLE, "build", directory, "--out", store_path])
            # Measured again, because a baseline taken under load would inflate the efficiency.
            seconds_per_file = min(seconds_per_file, measure_seconds(scan_file, repeats=5))
            store = Store(store_path)
            last_scan_time = max(
                store.read_manifest(output).created for output in store.list_outputs("candidates")
            )
        ideal_seconds = file_count * seconds_per_file / cpu_count()
        scan_seconds = (datetime.fromisoformat(last_scan_time) - start_time).total_seconds()
        for end_event, seconds, target in (
            ("the last scan", scan_seconds, None),
            ("exit", usage.seconds, 85),
        ):
            yield Result(
                f"{name}, 10 GB on {cpu_count()} cores, from start to {end_event}",
                100 * ideal_seconds / seconds,
                "% of cores x one core's rate",
                at_least=target,
                note=f"{seconds:.1f} s",
            )
