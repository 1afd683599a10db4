"""Formats result rows as Markdown tables."""

from collections.abc import Iterable, Sequence

import polars as pl

FRACTION_FORMAT = "{:.3f}"
PERCENT_FORMAT = "{:.1%}"
SCORE_FORMAT = "{:.2f}"
UNDEFINED = "undefined"


def format_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table."""
    lines = [f"| {' | '.join(cells)} |" for cells in (headings, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(headings), *lines[1:]])


def format_estimate(estimate: Sequence[float | None], number_format: str) -> str:
    """Return the value, lower bound and upper bound in `estimate` as `value (low to high)`."""
    value, low, high = (
        UNDEFINED if number is None else number_format.format(number).replace("-", "−")
        for number in estimate
    )
    return value if estimate[0] is None else f"{value} ({low.rstrip('%')} to {high.rstrip('%')})"


def format_metric(
    results: pl.DataFrame,
    metric: str,
    number_format: str = FRACTION_FORMAT,
    subset: str | None = None,
) -> str:
    """Return the estimate of `metric` and `subset` in one arm's `results`, or "" if it has none."""
    rows = results.filter(pl.col("subset").eq_missing(subset), metric=metric)
    if rows.is_empty():
        return ""
    (estimate,) = rows.select("value", "low", "high").rows()
    return format_estimate(estimate, number_format)


def split_arms(results: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """Return each arm's result rows, in the study's order."""
    return {arm: rows for (arm,), rows in results.partition_by("mitigation", as_dict=True).items()}
