"""Applies the rule of a saved `equal-opportunity` arm that has dual values instead of offsets.

Such a rule is that of Xian & Zhao 2024: a row gets the class with the highest probability after a
correction by one dual value for each calibrated (group, class) probability.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairbios.mitigations.decision_rules import DecisionRule, Scores
from fairbios.models.arrays import FloatArray, IndexArray

# The key of the dual values in saved arms.
DUAL_VALUES_KEY = "prices"
_MIN_PROBABILITY = 1e-20
# Keeps denormal numbers, which are many times slower, out of the products of probabilities.
_MIN_LOGIT = -60


def apply_dual_values(rule: DecisionRule, scores: Scores) -> IndexArray:
    """Return the class index of each row of `scores`."""
    cell_probabilities = _apply_calibration(scores, rule.arrays["calibration"])
    corrections = np.einsum("igc,gc->ic", cell_probabilities, rule.arrays[DUAL_VALUES_KEY])
    return (scores.probabilities - corrections).argmax(1)


def _apply_calibration(scores: Scores, calibration: NDArray[Any]) -> FloatArray:
    """Return the calibrated [row, group, class] probabilities.

    Args:
        scores: The scores to calibrate. A cell with a probability of 0 keeps it.
        calibration: The weights of the log class probability, the log cell probability and the
            negative log of its sum over the groups, followed by one bias per cell.
    """
    cells = scores.cell_probabilities
    factors = scores.probabilities[:, None], cells, cells.sum(1, keepdims=True)
    weights, biases = np.split(calibration.astype(np.float32), [len(factors)])
    logits = np.where(cells > 0, biases.reshape(cells.shape[1:]), -np.inf)
    for sign, weight, factor in zip((1, 1, -1), weights, factors, strict=True):
        logits += sign * weight * np.log(np.maximum(factor, _MIN_PROBABILITY))
    logits -= logits.max((1, 2), keepdims=True)
    exponentials = np.where(logits > _MIN_LOGIT, np.exp(np.maximum(logits, _MIN_LOGIT)), 0)
    return exponentials / exponentials.sum((1, 2), keepdims=True)
