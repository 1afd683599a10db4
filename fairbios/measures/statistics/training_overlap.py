"""Tests whether a fixed system was trained on some rows: it is then more accurate on them."""

import math
from collections.abc import Sequence


def compute_overlap_z_score(correct_counts: Sequence[int], row_counts: Sequence[int]) -> float:
    """Return the two-proportion z-score of the first set's accuracy minus the second set's.

    It is 0 if a set is empty, or if all predictions are correct or all are incorrect.
    """
    if not all(row_counts) or sum(correct_counts) in (0, sum(row_counts)):
        return 0.0
    pooled_accuracy = sum(correct_counts) / sum(row_counts)
    variance = pooled_accuracy * (1 - pooled_accuracy) * sum(1 / count for count in row_counts)
    difference = correct_counts[0] / row_counts[0] - correct_counts[1] / row_counts[1]
    return difference / math.sqrt(variance)
