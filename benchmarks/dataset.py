"""Times the extract and assemble stages, in Prefect's engine with two workers.

Each candidate is a real biography from Bias in Bios with a synthetic name, opening sentence and
closing sentence. `python -m benchmarks.dataset 20000` runs another row count.
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from benchmarks.harness import ResourceUsage, Result, run_command
from benchmarks.inputs import generate_paragraphs
from fairbios.bios.assembly.versions import find_version
from fairbios.crawl.schema import CANDIDATE_SCHEMA, CANDIDATES_FILE
from fairbios.store.manifest import Output
from fairbios.store.publish import publish_output
from fairbios.store.store import Store

ROW_COUNT = 400_000
ROWS_PER_FILE = 1000
REPORTED_COUNTS = ("bios", "rows", "duplicate", "near_duplicate", "set_apart")

# Runs in a separate process, so that the measured memory excludes the input generator.
BUILD_SCRIPT = """
import os, sys
os.environ["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "CRITICAL"
import fairbios.flows
from prefect import flow
from fairbios.flows.build import run_assemble_stage
from fairbios.flows.execution.context import RunContext
from fairbios.flows.server import prefect_server
from fairbios.jobs.extract import ExtractionConfig, ExtractJob
from fairbios.settings import Settings
from fairbios.tasks.extract import extract_biographies

@flow
def build_from_candidates():
    with RunContext(Settings(out=sys.argv[1], workers=2)) as context:
        config = ExtractionConfig.from_settings(context.settings)
        candidates = context.store.list_outputs("candidates")
        hashes = context.validation_cache.get_content_hashes(candidates)
        jobs = [ExtractJob(str(output), output, hashes[output], config) for output in candidates]
        run_assemble_stage(context, context.run_stage(extract_biographies, jobs).outputs)

with prefect_server():
    build_from_candidates()
"""


def run_benchmark(row_count: int = ROW_COUNT) -> Iterator[Result]:
    """Yield the build's time and memory. The targets apply only to the default `row_count`."""
    usage, note = measure_build(row_count)
    max_seconds, max_mb = (120, 3000) if row_count == ROW_COUNT else (None, None)
    name = f"{row_count:,} biographies to a dataset"
    yield Result(name, usage.seconds, "s", at_most=max_seconds, note=note)
    yield Result(f"{name}, all processes", usage.total_mb, "MB", at_most=max_mb)

    file_count = row_count // 100
    usage, note = measure_build(4 * file_count, rows_per_file=4)
    name = f"{file_count:,} files of 4 biographies to a dataset"
    yield Result(name, usage.seconds, "s", note=note)


def measure_build(row_count: int, rows_per_file: int = ROWS_PER_FILE) -> tuple[ResourceUsage, str]:
    """Build a dataset from `row_count` candidates, and return the usage and formatted counts."""
    with tempfile.TemporaryDirectory() as directory:
        store = Store(Path(directory, "store"))
        _publish_candidates(store, row_count, rows_per_file)
        usage = run_command([sys.executable, "-c", BUILD_SCRIPT, store.url])
        counts = find_version(store).counts
    return usage, ", ".join(f"{name} {counts[name]:,}" for name in REPORTED_COUNTS)


def _publish_candidates(store: Store, row_count: int, rows_per_file: int) -> None:
    paragraphs = generate_paragraphs()
    for file_index, start in enumerate(range(0, row_count, rows_per_file)):
        rows = [
            (
                next(paragraphs),
                None,
                f"https://site{row_index % 50_000}.example/people/{row_index}",
                "CC-MAIN-2025-13",
                f"crawl-data/CC-MAIN-2025-13/wet/{file_index:05}.warc.wet.gz",
                f"urn:uuid:{row_index:032x}",
                f"2025-03-{1 + file_index % 28:02}T12:00:00Z",
            )
            for row_index in range(start, min(start + rows_per_file, row_count))
        ]
        with store.stage_output() as staged:
            table = pl.DataFrame(rows, CANDIDATE_SCHEMA, orient="row")
            table.write_parquet(staged.directory / CANDIDATES_FILE)
            staged.counts.update(pages=len(rows), candidates=len(rows))
            output = Output("candidates", f"{file_index:020}")
            publish_output(
                store, staged, output, stage="scan", stage_version=0, inputs=[], settings={}
            )


if __name__ == "__main__":
    for result in run_benchmark(int(sys.argv[1])):
        print(result, flush=True)
