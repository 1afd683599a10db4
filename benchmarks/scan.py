"""Compares a single-core scan with decompression alone and with warcio, and measures its memory."""

import gzip
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

from isal import igzip

import fairbios
from benchmarks.harness import DATA_DIRECTORY, FAIRBIOS_EXECUTABLE, Result, measure_seconds
from benchmarks.peers import scan_with_warcio

LARGE_FILE_BYTES = 1_000_000_000
TRIAL_COUNT = 3
# Runs one scan job, and prints the process's peak resident memory in KiB.
SCAN_JOB_SCRIPT = """
import sys
from fairbios.crawl.download.crawl_file import CrawlFile
from fairbios.jobs.scan import ScanJob
from fairbios.store.retry import RetryPolicy
from fairbios.store.store import Store
ScanJob(CrawlFile(sys.argv[1]), RetryPolicy()).run(Store(sys.argv[2]))
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def run_benchmark() -> Iterator[Result]:
    """Yield the scan's speed and memory for each input, then the time of `fairbios --help`."""
    with tempfile.TemporaryDirectory() as directory:
        small_path, large_path = Path(directory, "small.gz"), Path(directory, "large.gz")
        for name, data in read_crawl_inputs().items():
            small_path.write_bytes(data)
            write_repeated_bytes(large_path, data, LARGE_FILE_BYTES)
            seconds = measure_seconds(partial(fairbios.scan, small_path), repeats=5)
            peer_seconds = measure_seconds(partial(scan_with_warcio, small_path), repeats=2)
            yield Result(f"{name}, one copy, speed-up", peer_seconds / seconds, "x")
            yield _compare_with_decompression(name, large_path)
            peak_kib = subprocess.check_output(
                [sys.executable, "-c", SCAN_JOB_SCRIPT, large_path, f"{directory}/out"]
            )
            yield Result(f"{name}, worker memory", int(peak_kib) * 1.024e-3, "MB", at_most=300)
    run_help = partial(
        subprocess.run, [FAIRBIOS_EXECUTABLE, "--help"], check=True, capture_output=True
    )
    yield Result("fairbios --help", measure_seconds(run_help, repeats=5), "s", at_most=0.3)


def read_crawl_inputs() -> dict[str, bytes]:
    """Return the gzipped content of each crawl input, by name."""
    directory = DATA_DIRECTORY / "crawl/pages"
    return {
        "WARC": b"".join(path.read_bytes() for path in sorted(directory.glob("*.warc.gz"))),
        "WET": (directory / "pages.warc.wet.gz").read_bytes(),
        "real WET": _read_real_wet(),
    }


def write_repeated_bytes(path: Path, data: bytes, min_bytes: int) -> None:
    """Write copies of `data` to `path` until it has at least `min_bytes` bytes."""
    with path.open("wb") as file:
        for _ in range(-(-min_bytes // len(data))):
            file.write(data)


def _compare_with_decompression(name: str, path: Path) -> Result:
    scan_durations, ratios = [], []
    # Interleaved, so that both run under the same machine load.
    for _ in range(TRIAL_COUNT):
        scan_durations.append(measure_seconds(partial(fairbios.scan, path)))
        ratios.append(scan_durations[-1] / measure_seconds(partial(_decompress_file, path)))
    note = f"{path.stat().st_size / 1e6 / min(scan_durations):.0f} MB/s"
    return Result(f"{name}, 1 GB", median(ratios), "x ISA-L", at_most=1.35, note=note)


def _read_real_wet() -> bytes:
    """Return the real WET records, except the truncated one, gzipped singly as in Common Crawl."""
    records = [
        record
        for path in sorted(DATA_DIRECTORY.glob("crawl/real/*.wet"))
        for record in re.split(rb"(?=WARC/1\.0\r\n)", path.read_bytes())
    ]
    return b"".join(gzip.compress(record, 6) for record in records if record.endswith(b"\r\n\r\n"))


def _decompress_file(path: Path) -> None:
    with igzip.open(path) as file:
        while file.read(1 << 20):
            pass
