"""Measures the extractor's yield, gender agreement and speed on held-out opening paragraphs.

`python -m benchmarks.extraction FILE` writes the sample whose precision docs/methods.md reports.
"""

import json
import random
import sys
import time
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import polars as pl
import xxhash

from benchmarks.harness import DATA_DIRECTORY, Result
from fairbios.bios.extract import Bio, Extractor

SEED = 0
SAMPLE_SIZE = 300
IS_OUTSIDE_WIKIPEDIA = ~pl.col("source").str.starts_with("wikipedia")


def run_benchmark() -> Iterator[Result]:
    """Yield the extraction rate relative to biosbias, the gender agreement and the CPU times."""
    rows = _read_held_out_rows()
    outcomes = list(map(Extractor().read, rows["text"]))
    rows = rows.with_columns(
        is_extracted=pl.Series([isinstance(outcome, Bio) for outcome in outcomes]),
        inferred_gender=pl.Series([outcome.gender for outcome in outcomes], dtype=pl.String),
    )

    web_rows = rows.filter(IS_OUTSIDE_WIKIPEDIA)
    extracted_count, peer_count = web_rows["is_extracted"].sum(), web_rows["kept_by_biosbias"].sum()
    yield Result(
        "yield outside Wikipedia",
        extracted_count / peer_count,
        "x biosbias",
        at_least=3.5,
        note=f"{extracted_count} against {peer_count}, of {len(web_rows)} rows",
    )

    for name, subset in (("extracted rows", rows.filter("is_extracted")), ("any occupation", rows)):
        agrees = (subset["inferred_gender"] == subset["gender"]).drop_nulls()
        note = f"{agrees.sum()} of {len(agrees)}"
        percentage = 100 * agrees.sum() / len(agrees)
        yield Result(f"gender agreement, {name}", percentage, "%", at_least=99.5, note=note)

    for name, is_extracted in (("biography", True), ("rejection", False)):
        texts = rows.filter(is_extracted=is_extracted)["text"]
        microseconds = _measure_microseconds_per_text(texts)
        yield Result(f"CPU time per {name}", microseconds, "us", note=f"n={len(texts)}")


def write_sample(path: Path) -> None:
    """Write a sample of biographies from outside Wikipedia, with their paragraphs, as JSONL."""
    extractor = Extractor()
    bios = [
        {"paragraph": text, **asdict(outcome)}
        for text in _read_held_out_rows().filter(IS_OUTSIDE_WIKIPEDIA)["text"]
        if isinstance(outcome := extractor.read(text), Bio)
    ]
    sample = random.Random(SEED).sample(bios, SAMPLE_SIZE)
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in sample), "utf-8")


def _read_held_out_rows() -> pl.DataFrame:
    """Return the rows whose text has an odd hash. The rules are tuned only on the others."""
    rows = pl.read_parquet(DATA_DIRECTORY / "bios/openings.parquet")
    hashes = (xxhash.xxh64_intdigest(text.encode(), SEED) for text in rows["text"])
    return rows.filter([text_hash % 2 == 1 for text_hash in hashes])


def _measure_microseconds_per_text(texts: pl.Series) -> float:
    """Return the minimum of three passes, each with a new extractor and so an empty word cache."""
    durations = []
    for _ in range(3):
        extractor = Extractor()
        start_time = time.process_time()
        for text in texts:
            extractor.read(text)
        durations.append(time.process_time() - start_time)
    return min(durations) / len(texts) * 1e6


if __name__ == "__main__":
    write_sample(Path(sys.argv[1]))
