"""The inverse Hessian approximation of L-BFGS, in the compact form of Byrd et al. 1994.

It gives the direction of the two-loop recursion with a few matrix-vector products, in place of
several vector operations for each stored pair.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor


class InverseHessian:
    """The latest `history_size` steps and gradient changes of parameters shaped like `theta`."""

    def __init__(self, theta: Tensor, history_size: int) -> None:
        self._steps = theta.new_empty(history_size, *theta.shape)
        self._gradient_changes = torch.empty_like(self._steps)
        self._products = np.zeros((history_size, history_size))
        """Entry [i, j] is `steps[i] @ gradient_changes[j]`, if pair i is not newer than pair j."""
        self._penalty = 0.0
        self._slots: list[int] = []
        """The indices of the stored pairs, oldest first."""

    def update(self, step: Tensor, gradient_change: Tensor) -> None:
        """Store a pair in place of the oldest one, unless its curvature is not positive."""
        if compute_dot(step, gradient_change) <= 0:
            return
        slot = self._slots.pop(0) if len(self._slots) == len(self._steps) else len(self._slots)
        self._slots.append(slot)
        self._steps[slot], self._gradient_changes[slot] = step, gradient_change
        self._products[self._slots, slot] = self._project(self._steps, gradient_change)

    def set_penalty(self, penalty: float) -> None:
        """Correct the stored pairs for a new L2 penalty, which omits the last row of `theta`."""
        steps, changes = self._steps[: len(self._slots)], self._gradient_changes[: len(self._slots)]
        changes[:, :-1].add_(steps[:, :-1], alpha=penalty - self._penalty)
        self._penalty = penalty
        products = steps.flatten(1) @ changes.flatten(1).T
        self._products[: len(steps), : len(steps)] = products.numpy(force=True)

    def multiply(self, gradient: Tensor, precondition: Callable[[Tensor], Tensor]) -> Tensor:
        """Return the product with `gradient`. `precondition` is the initial approximation."""
        if not self._slots:
            return precondition(gradient)
        products = np.triu(self._products[np.ix_(self._slots, self._slots)])
        alphas = np.linalg.solve(products, self._project(self._steps, gradient))
        latest_change = self._gradient_changes[self._slots[-1]]
        scale = products[-1, -1] / compute_dot(latest_change, precondition(latest_change))
        vector = precondition(self._add_rows(gradient.clone(), self._gradient_changes, -alphas))
        residuals = products.diagonal() * alphas
        residuals -= scale * self._project(self._gradient_changes, vector)
        return self._add_rows(vector, self._steps, np.linalg.solve(products.T, residuals), scale)

    def _project(self, history: Tensor, vector: Tensor) -> np.ndarray:
        """Return the dot product of `vector` with each stored row of `history`, oldest first."""
        products = history[: len(self._slots)].flatten(1) @ vector.flatten()
        return products.numpy(force=True)[self._slots].astype(float)

    def _add_rows(
        self, vector: Tensor, history: Tensor, coefficients: np.ndarray, scale: float = 1.0
    ) -> Tensor:
        """Return `scale * vector + coefficients @ history`, which may overwrite `vector`."""
        slot_coefficients = vector.new_tensor(coefficients[np.argsort(self._slots)])
        rows = history[: len(self._slots)].flatten(1)
        return vector.flatten().addmv_(rows.T, slot_coefficients, beta=scale).view(vector.shape)


def compute_dot(left: Tensor, right: Tensor) -> float:
    """Return the sum of the elementwise products."""
    return float(left.flatten() @ right.flatten())
