"""A starting point for logistic regression on word indicators, from a few epochs of AdaGrad.

Far from the solution, mini-batch steps are worth many full-batch passes: two epochs replace about
half of those of L-BFGS. The result is still that of L-BFGS, because the problem is convex.
"""

import numpy as np
import torch
from torch import Tensor

from fairbios.models.linear.problem import LogisticProblem, convert_to_probabilities

# With fewer rows, a step's update of all weights costs more than it saves.
_MIN_ROW_COUNT = 10_000
_BATCH_COUNT = 32
_EPOCH_COUNT = 2
_LEARNING_RATE = 0.25


def estimate_weights(problem: LogisticProblem, bias: Tensor, penalty: float) -> Tensor:
    """Return approximate [feature, class] weights, or zeros if `problem` is small or dense.

    Args:
        problem: The training rows. Its loss terms are ignored.
        bias: The fixed bias of the uncentred features.
        penalty: The L2 strength.
    """
    train, take_rows, row_count = problem.train, problem.take_rows, len(problem.train.targets)
    weights = bias.new_zeros(len(problem.feature_statistics.mean), len(bias))
    if take_rows is None or row_count < _MIN_ROW_COUNT:
        return weights
    # Interleaved, because the rows may be sorted by class.
    row_slices = [slice(offset, None, _BATCH_COUNT) for offset in range(_BATCH_COUNT)]
    batches = [(take_rows(np.arange(row_count)[rows]), rows) for rows in row_slices]
    squared_gradients = torch.ones_like(weights)
    step_count = _BATCH_COUNT * _EPOCH_COUNT
    for step, (block, rows) in enumerate(batches * _EPOCH_COUNT):
        probabilities = convert_to_probabilities(block.matmat(weights).add_(bias).log_softmax(1))
        gradient = block.rmatmat(train.convert_to_residuals(probabilities, rows))
        gradient.add_(weights, alpha=penalty / _BATCH_COUNT)
        scales = squared_gradients.addcmul_(gradient, gradient).sqrt()
        weights.addcdiv_(gradient, scales, value=-_LEARNING_RATE * (1 - step / step_count))
    return weights.sub_(weights.mean(1, keepdim=True))
