"""Measures the effect and the time of the `auto` mitigation on real biographies.

FAIRBIOS_BENCH_STORE may name a store of three-occupations.parquet that already holds its vectors.
That store is copied, not modified. Otherwise the texts are encoded first, which takes minutes.
"""

import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import polars as pl

import fairbios
from benchmarks.harness import DATA_DIRECTORY, FAIRBIOS_EXECUTABLE, Result, run_command

BIOS_DIRECTORY = DATA_DIRECTORY / "bios"
KNOWN_GROUP_ARM = "equal-opportunity-known"
KNOWN_GROUP_BUDGET = 0.015


def run_benchmark() -> Iterator[Result]:
    """Yield the results for 28 occupations, and then those for three."""
    with tempfile.TemporaryDirectory() as directory:
        yield from _measure_28_occupations(Path(directory, "28"))
        yield from _measure_three_occupations(Path(directory, "3"))


def _measure_28_occupations(store_path: Path) -> Iterator[Result]:
    _import_biographies("28-occupations.parquet", store_path)
    seconds = _run_study(store_path, "--mitigation", "auto")
    yield Result("28 occupations, test split, auto", seconds, "s", at_most=75)

    budget_flags = "--accuracy-budget", str(KNOWN_GROUP_BUDGET)
    _run_study(store_path, "--mitigation", KNOWN_GROUP_ARM, "--no-probe", *budget_flags)
    metrics = _read_metrics(store_path, KNOWN_GROUP_ARM)
    name = f"28 occupations, test split, {KNOWN_GROUP_ARM}"
    note = _format_noise_floor(metrics)
    yield Result(f"{name}, RMS TPR gap", metrics["gap_rms"], "", at_most=0.07, note=note)
    accuracy_loss = -100 * metrics["accuracy_change"]
    yield Result(
        f"{name}, accuracy loss", accuracy_loss, "points", at_most=100 * KNOWN_GROUP_BUDGET
    )

    _run_study(store_path, "--mitigation", "auto", "--no-probe", "--folds", "3")
    yield from _measure_auto(store_path, "28 occupations, 3 folds", min_reduction_percent=75)


def _measure_three_occupations(store_path: Path) -> Iterator[Result]:
    encoder_flags = "--folds", "4", "--model", "all-MiniLM-L6-v2"
    if encoded_store_path := os.environ.get("FAIRBIOS_BENCH_STORE"):
        shutil.copytree(encoded_store_path, store_path)
    else:
        _import_biographies("three-occupations.parquet", store_path)
        _run_study(store_path, *encoder_flags, "--mitigation", "scrub", "--no-probe")
    shutil.rmtree(store_path / "predictions", ignore_errors=True)
    seconds = _run_study(store_path, *encoder_flags)
    yield Result("default grid, MiniLM, 4 folds, vectors stored", seconds, "s", at_most=120)

    for model, flags in {"bow": ("--folds", "4"), "MiniLM": encoder_flags}.items():
        _run_study(store_path, *flags, "--mitigation", "auto", "--seeds", "5", "--no-probe")
        name = f"3 occupations, {model}, mean of 5 seeds"
        yield from _measure_auto(store_path, name, min_reduction_percent=80)


def _measure_auto(store_path: Path, name: str, min_reduction_percent: float) -> Iterator[Result]:
    """Yield the gap reduction, accuracy loss and flip rate of `auto` in the latest study."""
    metrics, baseline_metrics = (_read_metrics(store_path, arm) for arm in ("auto", "none"))
    yield Result(
        f"{name}, RMS TPR gap reduction",
        100 * (1 - metrics["gap_rms"] / baseline_metrics["gap_rms"]),
        "%",
        at_least=min_reduction_percent,
        note=_format_noise_floor(metrics),
    )
    yield Result(f"{name}, accuracy loss", -100 * metrics["accuracy_change"], "points", at_most=2)
    yield Result(f"{name}, flip rate", 100 * metrics["flip_rate"], "%", at_most=1)


def _import_biographies(filename: str, store_path: Path) -> None:
    run_command([FAIRBIOS_EXECUTABLE, "import", BIOS_DIRECTORY / filename, "--out", store_path])


def _run_study(store_path: Path, *flags: str) -> float:
    """Run a study, and return its wall time in seconds."""
    return run_command([FAIRBIOS_EXECUTABLE, "study", store_path, *flags]).seconds


def _read_metrics(store_path: Path, arm: str) -> dict[str, float]:
    """Return the latest study's metrics of `arm` over all classes, by name."""
    results = fairbios.load_results(store_path).filter(pl.col("subset").is_null(), mitigation=arm)
    return dict(results.select("metric", "value").iter_rows())


def _format_noise_floor(metrics: dict[str, float]) -> str:
    return f"(gap {metrics['gap_rms']:.3f}, noise floor {metrics['gap_rms_noise']:.3f})"
