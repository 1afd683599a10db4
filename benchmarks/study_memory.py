"""Measures the peak memory of a 400,000-row study with a frozen 768-dimensional encoder.

The encoder is a table of random word vectors, because a transformer would take hours on a CPU. The
rows are real biographies, repeated with a serial number and assigned to 28 synthetic classes.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import DATA_DIRECTORY, FAIRBIOS_EXECUTABLE, Result, run_command
from benchmarks.inputs import CLASS_COUNT, DIMENSION, write_word_vectors

ROW_COUNT = 400_000
VOCABULARY_SIZE = 3000


def run_benchmark() -> Iterator[Result]:
    """Yield the peak memory of all the study's processes."""
    with tempfile.TemporaryDirectory() as directory:
        table_path, vectors_path, store_path = (
            Path(directory, name) for name in ("bios.parquet", "words.bin", "out")
        )
        _write_inputs(table_path, vectors_path)
        run_command([FAIRBIOS_EXECUTABLE, "import", table_path, "--out", store_path])
        flags = ["--model", "word-vectors", "--word-vectors", vectors_path, "--mitigation", "scrub"]
        usage = run_command([FAIRBIOS_EXECUTABLE, "study", store_path, *flags])
    note = f"(random word vectors, none and scrub, all processes; {usage.seconds:.0f} s)"
    yield Result(f"study of {ROW_COUNT:,} rows", usage.total_mb / 1000, "GB", at_most=6, note=note)


def _write_inputs(table_path: Path, vectors_path: Path) -> None:
    real_rows = pl.read_parquet(DATA_DIRECTORY / "bios" / "three-occupations.parquet")
    rng = np.random.default_rng(0)
    bios = real_rows[np.arange(ROW_COUNT) % real_rows.height].with_row_index()
    bios = bios.with_columns(label=rng.integers(CLASS_COUNT, size=ROW_COUNT))
    bios.select(
        text=pl.format("{} Trade{} {}.", "text", "label", "index"),
        occupation=pl.format("trade{}", "label"),
        gender="gender",
        split=rng.choice(["train", "dev", "test"], ROW_COUNT, p=[0.65, 0.1, 0.25]),
    ).write_parquet(table_path)

    tokens = real_rows["text"].str.to_lowercase().str.extract_all(r"\w+").explode().drop_nulls()
    frequent_words = tokens.value_counts().sort("count", "text").tail(VOCABULARY_SIZE)["text"]
    words = [*frequent_words, *(f"trade{label}" for label in range(CLASS_COUNT))]
    vectors = rng.standard_normal((len(words), DIMENSION), np.float32)
    write_word_vectors(vectors_path, words, vectors)
