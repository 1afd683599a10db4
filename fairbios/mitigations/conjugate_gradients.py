"""The breakdown-free block conjugate gradient method of Ji and Li 2017.

SciPy solves one right-hand side at a time. Here they share each product and the search space.
"""

from collections.abc import Callable

import numpy as np

from fairbios.models.arrays import FloatArray

_RELATIVE_TOLERANCE = 1e-3
_MAX_ITERATIONS = 200
# Of a Gram matrix with a unit diagonal. Below it, float32 cannot resolve a direction.
_MIN_EIGENVALUE = 1e-5


def solve_positive_definite(
    multiply: Callable[[FloatArray], FloatArray], diagonal: FloatArray, right_hand_side: FloatArray
) -> FloatArray:
    """Return `inverse(A) @ right_hand_side`, for a symmetric positive definite matrix `A`.

    Args:
        multiply: Returns `A @ columns`.
        diagonal: An approximation of the diagonal of `A`, as the preconditioner.
        right_hand_side: One column per system.
    """
    solution, residuals = np.zeros_like(right_hand_side), right_hand_side.copy()
    max_squared_norms = _RELATIVE_TOLERANCE**2 * _compute_squared_norms(residuals)
    directions = residuals / diagonal[:, None]
    for _ in range(_MAX_ITERATIONS):
        if (_compute_squared_norms(residuals) <= max_squared_norms).all():
            break
        products = multiply(directions)
        inverse_gram = _invert_gram_matrix(directions.T @ products)
        step_sizes = inverse_gram @ (directions.T @ residuals)
        solution += directions @ step_sizes
        residuals -= products @ step_sizes
        preconditioned = residuals / diagonal[:, None]
        preconditioned -= directions @ (inverse_gram @ (products.T @ preconditioned))
        directions = _orthonormalise(preconditioned)
    return solution


def _compute_squared_norms(columns: FloatArray) -> FloatArray:
    return np.einsum("ij,ij->j", columns, columns)


def _invert_gram_matrix(gram: FloatArray) -> FloatArray:
    whitening = _compute_whitening(gram)
    return whitening @ whitening.T


def _orthonormalise(columns: FloatArray) -> FloatArray:
    return columns @ _compute_whitening(columns.T @ columns)


def _compute_whitening(gram: FloatArray) -> FloatArray:
    """Return `W` such that `W.T @ gram @ W` is the identity, without dependent directions."""
    diagonal = gram.diagonal().astype(float)
    scales = np.where(diagonal > 0, diagonal, np.inf) ** -0.5
    eigenvalues, eigenvectors = np.linalg.eigh(gram * np.outer(scales, scales))
    is_kept = eigenvalues > _MIN_EIGENVALUE
    whitening = scales[:, None] * eigenvectors[:, is_kept] / np.sqrt(eigenvalues[is_kept])
    return whitening.astype(np.float32)
