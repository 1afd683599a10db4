"""The definition of a collapsed true positive rate (TPR), which a small gap can conceal."""

import numpy as np

from fairbios.measures.intervals import Array, divide_or_nan

COLLAPSE_RATIO = 0.5
# In a small cell, sampling noise alone can halve the TPR.
_MIN_LOST_HITS = 5


def has_collapsed_cell(hits: Array, baseline_hits: Array, totals: Array) -> bool:
    """Return whether a TPR is below `COLLAPSE_RATIO` times the lowest baseline TPR of its class.

    The reference is the lowest TPR, because closing a gap may lower a group to that level.

    Args:
        hits: The [group, class] true positive counts of the classifier to check.
        baseline_hits: The same counts for the baseline.
        totals: The [group, class] row counts.
    """
    lowest_rates = np.fmin.reduce(divide_or_nan(baseline_hits, totals), 0, initial=np.nan)
    is_low = divide_or_nan(hits, totals) < COLLAPSE_RATIO * lowest_rates
    return bool((is_low & (baseline_hits - hits >= _MIN_LOST_HITS)).any())
