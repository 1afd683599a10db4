"""Measures the time and memory to import 400,000 biographies, and to read each file format."""

import pickle
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import polars as pl

from benchmarks.harness import FAIRBIOS_EXECUTABLE, Result, measure_seconds, run_command
from benchmarks.inputs import generate_biographies
from fairbios.bios.exchange.importing import read_import_table

ROW_COUNT = 400_000


def run_benchmark() -> Iterator[Result]:
    """Yield each format's read time, then the usage of `fairbios import` and of its rerun."""
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        for path in _write_formats(generate_biographies(ROW_COUNT), directory):
            seconds = measure_seconds(partial(read_import_table, str(path)))
            yield Result(f"read and validate {path.name}", seconds, "s")
        store_path = directory / "store"
        command = [FAIRBIOS_EXECUTABLE, "import", directory / "bios.csv", "--out", store_path]
        usage = run_command(command)
        yield Result(f"import {ROW_COUNT:,} rows of CSV", usage.seconds, "s", at_most=120)
        yield Result("import, memory of all processes", usage.total_mb, "MB", at_most=3000)
        yield Result("import, rerun", run_command(command).seconds, "s")


def _write_formats(table: pl.DataFrame, directory: Path) -> Iterator[Path]:
    """Write `table` as Parquet, CSV, JSONL and a biosbias pickle, and yield each path."""
    writers = {"parquet": table.write_parquet, "csv": table.write_csv, "jsonl": table.write_ndjson}
    for suffix, write_table in writers.items():
        write_table(path := directory / f"bios.{suffix}")
        yield path
    records = table.select(
        raw="text",
        name=pl.lit(["", "", ""]),
        raw_title="occupation",
        gender="gender",
        start_pos=0,
        title="occupation",
        URI=pl.lit(""),
        path=pl.lit(""),
        bio="text",
    )
    (path := directory / "BIOS.pkl").write_bytes(pickle.dumps(records.to_dicts()))
    yield path
