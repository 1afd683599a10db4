"""Aggregates the result rows of several seeds into one row per estimate."""

from collections.abc import Mapping

import polars as pl
from scipy.special import stdtrit

from fairbios.measures.intervals import ALPHA
from fairbios.measures.rows import RANGE_CONTRAST_LABEL, RESULT_SCHEMA

KEY_COLUMNS = (
    "model",
    "mitigation",
    "metric",
    "subset",
    "attribute",
    "group",
    "round",
    "predicted",
)
PER_SEED_METRICS = ("accuracy", "gap_rms")

_SIGNED_METRIC_PATTERN = (
    r"^((pair_)?[tf]pr_gap|fnr_gap|probability_gap|gap_correlation)$|_change$|_vs_recommended$"
)
_CLASS_GAP_METRICS = ("tpr_gap", "fpr_gap")
_UNSIGNED_CHANGE_METRICS = ("probability_change",)
# A pair that never occurs in a seed has no result row, and counts as 0.
_ZERO_IF_ABSENT_METRICS = ("flip_pair",)


def aggregate_seeds(tables: Mapping[int, pl.DataFrame]) -> pl.DataFrame:
    """Return each estimate's mean over seeds, with an interval for row and seed variance.

    Every seed is evaluated on the same rows, so the sampling error does not average out: each side
    of the interval keeps its mean width. Student's t interval for the mean over seeds is added to
    it in quadrature.

    Args:
        tables: The result rows, by seed.

    Returns:
        The aggregated rows, followed by one `seed_*` row per seed for `PER_SEED_METRICS`. A single
        table is returned unchanged.
    """
    if len(tables) == 1:
        return next(iter(tables.values()))
    metric, value, low, high = pl.col("metric"), pl.col("value"), pl.col("low"), pl.col("high")
    is_zero_if_absent = metric.first().is_in(_ZERO_IF_ABSENT_METRICS)
    seed_count = pl.when(is_zero_if_absent).then(len(tables)).otherwise(value.count())
    mean = pl.when(seed_count > 0).then(value.sum() / seed_count)
    sum_of_squares = ((value - mean) ** 2).sum() + (seed_count - value.count()) * mean**2
    t_quantiles = {
        count: float(stdtrit(count - 1, 1 - ALPHA / 2)) for count in range(2, len(tables) + 1)
    }
    t_quantile = seed_count.replace_strict(t_quantiles, default=0.0, return_dtype=pl.Float64)
    squared_seed_margin = (
        t_quantile**2 * sum_of_squares / (seed_count * (seed_count.cast(pl.Int64) - 1)).clip(1)
    )

    is_signed = metric.first().str.contains(_SIGNED_METRIC_PATTERN) & ~metric.first().is_in(
        _UNSIGNED_CHANGE_METRICS
    )
    is_range = metric.first().is_in(_CLASS_GAP_METRICS) & pl.col("group").first().eq_missing(
        RANGE_CONTRAST_LABEL
    )
    min_value = pl.when(is_signed & ~is_range).then(-1.0).otherwise(0.0)
    # A plugin's metric need not be a rate, in which case its interval is not clipped.
    is_rate = (low.min() >= min_value) & (high.max() <= 1)
    lower_bound = mean - ((value - low).mean() ** 2 + squared_seed_margin).sqrt()
    upper_bound = mean + ((high - value).mean() ** 2 + squared_seed_margin).sqrt()
    means = (
        pl.concat(tables.values())
        .with_columns(pl.col(KEY_COLUMNS).name.prefix("by "))
        .group_by([f"by {name}" for name in KEY_COLUMNS], maintain_order=True)
        .agg(
            pl.col(*KEY_COLUMNS, "smallest_cell").first(),
            pl.col("weight").mean(),
            value=mean,
            low=pl.when(is_rate).then(lower_bound.clip(min_value)).otherwise(lower_bound),
            high=pl.when(is_rate).then(upper_bound.clip(None, 1)).otherwise(upper_bound),
            n=pl.col("n").mean().round().cast(pl.Int64),
            # Twice the median is a valid p-value under arbitrary dependence (Rüger 1978).
            p_value=(2 * pl.col("p_value").median()).clip(None, 1),
        )
    )
    per_seed_tables = (
        table.filter(metric.is_in(PER_SEED_METRICS)).with_columns(
            metric="seed_" + metric, subset=pl.lit(str(seed))
        )
        for seed, table in tables.items()
    )
    return pl.concat([means.select(RESULT_SCHEMA.names()), *per_seed_tables])
