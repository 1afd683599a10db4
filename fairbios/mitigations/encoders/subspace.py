"""The bias subspace: the principal components of within-group differences."""

from collections.abc import Sequence

import numpy as np

from fairbios.errors import FairbiosError
from fairbios.models.word_vectors.static_edit import Matrix


def centre_by_group(rows: Matrix, group_sizes: Sequence[int]) -> Matrix:
    """Subtract from each row the mean of its group. Groups are consecutive runs of rows."""
    means = (
        np.add.reduceat(rows, np.cumsum([0, *group_sizes[:-1]])) / np.array(group_sizes)[:, None]
    )
    return rows - np.repeat(means, group_sizes, axis=0)


def compute_top_eigenpairs(
    scatter: Matrix, component_count: int
) -> tuple[Matrix, Matrix, list[float]]:
    """Return the top eigenvalues, their eigenvectors as columns, and their variance ratios.

    Raises:
        FairbiosError: If the rank of `scatter` is less than `component_count`.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(scatter)
    eigenvalues, eigenvectors = eigenvalues[::-1], eigenvectors[:, ::-1][:, :component_count]
    rank = int((eigenvalues > max(1e-9 * eigenvalues[0], 1e-12)).sum())
    if rank < component_count:
        raise FairbiosError(
            f"The within-group differences have rank {rank}, which is less than "
            f"components={component_count}. Lower --components, or provide more words or sentences."
        )
    # An eigenvector's sign is arbitrary, and differs between LAPACK implementations.
    signs = np.sign(eigenvectors[np.abs(eigenvectors).argmax(0), np.arange(component_count)])
    return (
        eigenvalues[:component_count],
        eigenvectors * signs,
        (eigenvalues[:component_count] / eigenvalues.sum()).tolist(),
    )


def compute_bias_subspace(
    rows: Matrix, group_sizes: Sequence[int], component_count: int
) -> tuple[Matrix, list[float]]:
    """Return the within-group principal components as orthonormal rows, and variance ratios."""
    differences = centre_by_group(rows, group_sizes)
    _, eigenvectors, variance_ratios = compute_top_eigenpairs(
        differences.T @ differences, component_count
    )
    return eigenvectors.T, variance_ratios
