"""Compute the change in a metric between two models, with an interval that is paired by item.

A measure's bootstrap draws the same items for every model. Two models' errors on those items are
correlated, so the paired change is far more precise than either value. Where the items depend on
the model, a row lists them under `items`.
"""

from collections.abc import Iterable
from math import isnan
from typing import TYPE_CHECKING, Any

import numpy as np

from fairbios.measures.audit.cluster_bootstrap import estimate_fraction, estimate_mean
from fairbios.measures.intervals import Array, Estimate
from fairbios.measures.rows import ResultRow, build_result_table, row
from fairbios.store.fingerprint import compute_fingerprint

if TYPE_CHECKING:
    import polars as pl

    from fairbios.measures.audit.results import MeasureResult

BootstrapSamples = dict[str, list[float | None]]
"""By row key, the observed value followed by its bootstrap draws. None means undefined."""


def build_fraction_row(
    metric: str, sample: Array, item_count: int, scale: float = 1, **extra_fields: Any
) -> ResultRow:
    """Return the result row of a fraction, including its bootstrap sample for pairing.

    Args:
        metric: The metric name.
        sample: The observed fraction followed by its bootstrap draws.
        item_count: The number of items.
        scale: The factor applied to all values, such as 100 for a percentage.
        **extra_fields: Other fields of the row.
    """
    estimate = Estimate(*scale * np.array(estimate_fraction(sample, item_count)))
    return row(metric, estimate, item_count, sample=(scale * sample).tolist(), **extra_fields)


def build_mean_row(metric: str, sample: Array, item_count: int, **extra_fields: Any) -> ResultRow:
    """Return the result row of a mean, including its bootstrap `sample` for pairing."""
    return row(metric, estimate_mean(sample), item_count, sample=sample.tolist(), **extra_fields)


def extract_bootstrap_samples(rows: Iterable[ResultRow]) -> BootstrapSamples:
    """Return the `sample` of each row that has one, rounded for storage."""
    return {
        _get_row_key(result_row): [
            None if isnan(value) else round(value, 6) for value in result_row["sample"]
        ]
        for result_row in rows
        if "sample" in result_row
    }


def compute_item_digests(rows: Iterable[ResultRow]) -> dict[str, str]:
    """Return a digest of the `items` of each row that has them, by row key."""
    return {
        _get_row_key(result_row): compute_fingerprint(result_row["items"])
        for result_row in rows
        if "items" in result_row
    }


def compute_change_rows(before: MeasureResult, after: MeasureResult) -> pl.DataFrame:
    """Return `METRIC_change` rows for two results of one measure with the same settings.

    For a metric with an `unbiased` value, the change is in the distance from that value, so
    negative is better. For other metrics it is in the value itself. Rows computed on different
    items cannot be paired, and are omitted.
    """
    from fairbios.measures.audit.results import add_label_columns

    item_counts = {
        _get_row_key(before_row): before_row["n"]
        for before_row in before.rows.iter_rows(named=True)
    }
    change_rows = []
    for after_row in after.rows.iter_rows(named=True):
        key, metric, item_count = _get_row_key(after_row), after_row["metric"], after_row["n"]
        samples = [result.samples.get(key, []) for result in (before, after)]
        has_same_digest = before.item_digests.get(key) == after.item_digests.get(key)
        has_same_items = has_same_digest and item_counts.get(key) == item_count
        if not (has_same_items and len(samples[0]) == len(samples[1]) > 1):
            continue
        before_sample, after_sample = np.array(samples, float)
        if (unbiased := after.metrics[metric].unbiased) is not None:
            before_sample = abs(before_sample - unbiased)
            after_sample = abs(after_sample - unbiased)
        estimate = estimate_mean(after_sample - before_sample)
        labels = {"subset": after_row["subset"], "attribute": after_row["attribute"]}
        change_rows.append(row(f"{metric}_change", estimate, item_count, **labels))
    return add_label_columns(build_result_table(change_rows), after.model, after.measure)


def _get_row_key(result_row: ResultRow) -> str:
    return "/".join(result_row.get(name) or "" for name in ("metric", "subset", "attribute"))
