"""The options and the output that the benchmarks of the text analyses share."""

import argparse
from collections.abc import Iterable
from typing import Any

from benchmarks.harness import Result

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def make_parser(
    description: str | None, model: str, *, rows: int, epochs: int | None
) -> argparse.ArgumentParser:
    """Return a parser of the model and size options, with these defaults."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--model", default=model)
    parser.add_argument("--rows", type=int, default=rows, help="Rows per table; 0 uses all.")
    parser.add_argument("--epochs", type=int, default=epochs)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", help="A directory for the reports, in which the run resumes.")
    return parser


def make_result(name: str, row: dict[str, Any], **bounds: float | None) -> Result:
    """Return a result row's value, with its interval and sample size as the note."""
    interval = "" if row["low"] is None else f"{row['low']:.3f} to {row['high']:.3f}; "
    return Result(name, row["value"], "", **bounds, note=f"({interval}n = {row['n']:,})")


def print_results(results: Iterable[Result]) -> int:
    """Print `results`, and return the exit status, which is 1 if one misses its target."""
    status = 0
    for result in results:
        print(result, flush=True)
        status |= result.misses_target
    return status
