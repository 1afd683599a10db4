"""Times `bow` studies of 28 occupations: the default grid, and its arms that a peer can run.

`python -m benchmarks.study_grid --rows 5000` runs on a sample.
"""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import polars as pl

import fairbios
from benchmarks.harness import (
    DATA_DIRECTORY,
    FAIRBIOS_EXECUTABLE,
    Result,
    run_command,
    run_function,
)
from benchmarks.peers import read_json
from benchmarks.study_grid_peer import run_peer_grid

BIOS_PATH = DATA_DIRECTORY / "bios" / "28-occupations.parquet"
TOLERANCE = 0.05
PEER_ARMS = (
    *("scrub", "swap", "substitute", "reweight"),
    *(f"equal-opportunity={TOLERANCE}", f"equal-opportunity-known={TOLERANCE}"),
)
PEER_COLUMNS = ("split", "occupation", "gender", "text", "swapped", "scrubbed")


def run_benchmark(row_count: int | None = None) -> Iterator[Result]:
    """Yield the default study's time and memory, then the speed-up and accuracy against the peer.

    Args:
        row_count: The size of a random sample of the biographies. By default, all are used.
    """
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        sample_path, default_store, peer_store = (
            directory / name for name in ("sample.parquet", "default", "peer")
        )
        table = pl.read_parquet(BIOS_PATH)
        if row_count and row_count < table.height:
            table = table.sample(row_count, seed=0)
        table.write_parquet(sample_path)
        run_command([FAIRBIOS_EXECUTABLE, "import", sample_path, "--out", default_store])
        shutil.copytree(default_store, peer_store)
        rows = fairbios.load_dataset(default_store).select(PEER_COLUMNS)
        rows.write_parquet(directory / "bios.parquet")

        usage = run_command([FAIRBIOS_EXECUTABLE, "study", default_store])
        name = f"default study of {rows.height:,} rows"
        yield Result(name, usage.seconds, "s", at_most=180)
        yield Result(f"{name}, all processes", usage.total_mb / 1000, "GB", at_most=3)

        flags = [flag for arm in PEER_ARMS for flag in ("--mitigation", arm)]
        usage = run_command([FAIRBIOS_EXECUTABLE, "study", peer_store, "--no-probe", *flags])
        peer_usage = run_function(run_peer_grid, directory)
        yield Result(
            f"{len(PEER_ARMS) + 1} arms, against scikit-learn and fairlearn",
            peer_usage.seconds / usage.seconds,
            "times faster",
            at_least=3,
            note=f"({usage.seconds:.0f} s and {usage.total_mb:,.0f} MB, against "
            f"{peer_usage.seconds:.0f} s and {peer_usage.total_mb:,.0f} MB)",
        )
        results = fairbios.load_results(peer_store).filter(pl.col("subset").is_null())
        peer_metrics = read_json(directory / "metrics.json")
    for arm in ("none", *PEER_ARMS):
        for metric in ("accuracy", "gap_rms"):
            value = results.filter(mitigation=arm, metric=metric)["value"].item()
            note = f"(the peer has {peer_metrics[arm.partition('=')[0]][metric]:.4f})"
            yield Result(f"{arm}, {metric}", value, "", note=note)


def main() -> int:
    """Print the results for the row count on the command line, and return the exit status."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, help="The sample size. By default, all rows.")
    has_missed = False
    for result in run_benchmark(parser.parse_args().rows):
        print(result, flush=True)
        has_missed |= result.misses_target
    return int(has_missed)


if __name__ == "__main__":
    sys.exit(main())
