"""Times a build of 100,000 tiny crawl files over loopback HTTP, and its no-op rerun."""

import tempfile
from collections.abc import Iterator

import fairbios
from benchmarks.harness import FAIRBIOS_EXECUTABLE, Result, run_command
from tests.support.mock_crawl_server import MockCrawlServer
from tests.support.warc_files import make_wet_file

CRAWL_ID = "CC-MAIN-2025-13"
MAX_RERUN_SECONDS_BY_FILE_COUNT = {10: 2, 100_000: 30}


def run_benchmark() -> Iterator[Result]:
    """Yield the build time, coordinator memory and rerun time for each file count."""
    for file_count, max_rerun_seconds in MAX_RERUN_SECONDS_BY_FILE_COUNT.items():
        with MockCrawlServer() as server, tempfile.TemporaryDirectory() as store_path:
            server.add_crawl(
                CRAWL_ID, (make_wet_file(index, person_count=1) for index in range(file_count))
            )
            command = [FAIRBIOS_EXECUTABLE, "build", CRAWL_ID]
            command += ["--base-url", server.url, "--out", store_path]
            build_usage, rerun_usage = run_command(command), run_command(command)
            row_count = fairbios.load_dataset(store_path).height
            fetch_count = len(server.get_fetched_paths())
            if not row_count == fetch_count == file_count:
                raise AssertionError(
                    f"Expected one fetch and one row per file, but {file_count=}, "
                    f"{fetch_count=} and {row_count=}."
                )
        name = f"{file_count:,} files"
        yield Result(f"{name}, build", build_usage.seconds, "s")
        yield Result(f"{name}, coordinator memory", build_usage.main_mb, "MB", at_most=1000)
        yield Result(f"{name}, rerun", rerun_usage.seconds, "s", at_most=max_rerun_seconds)
