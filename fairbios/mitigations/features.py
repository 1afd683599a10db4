"""The statistics of a representation that vector mitigations use: group means and covariances.

Dense vectors are read in batches, and word indicators stay sparse.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fairbios.mitigations.conjugate_gradients import solve_positive_definite
from fairbios.models.arrays import FloatArray, IndexArray
from fairbios.models.projection import Projection

Float64Array = NDArray[np.float64]

ROW_BATCH_SIZE = 4096
# Within a class, the mean of a group with fewer rows is dominated by sampling noise.
MIN_GROUP_ROWS_PER_CLASS = 5
_HUTCHINSON_SAMPLE_COUNT = 32


class Covariance(ABC):
    """The covariance matrix of a representation, stored explicitly or as a linear operator."""

    @abstractmethod
    def apply_projection(self, projection: Projection) -> Covariance:
        """Return the covariance of the rows after `projection`."""

    @abstractmethod
    def solve(self, right_hand_side: Float64Array, ridge: float) -> Float64Array:
        """Return `inverse(covariance + ridge * identity) @ right_hand_side`."""

    @abstractmethod
    def compute_eigenvalue_sums(self) -> tuple[float, float]:
        """Return the sum of the eigenvalues, and the sum of their squares."""


@dataclass(frozen=True)
class Features(ABC):
    """A subset of the rows of a representation.

    Attributes:
        row_indices: The indices of the subset in the underlying matrix.
        dimension: The number of features.
    """

    row_indices: IndexArray
    dimension: int

    def select_rows(self, selection: NDArray[Any]) -> Self:
        """Return the rows in `selection`, which is a boolean mask or an index array."""
        return replace(self, row_indices=self.row_indices[selection])

    @abstractmethod
    def apply_projection(self, projection: Projection) -> Features:
        """Return the same rows with `projection` applied lazily."""

    @abstractmethod
    def sum_by_cell(self, cell_indices: IndexArray, cell_count: int) -> Float64Array:
        """Return the [cell, feature] sums of the rows, where `cell_indices` has each row's cell."""

    @abstractmethod
    def compute_covariance(self) -> Covariance:
        """Return the covariance of the rows."""

    def contrasts(
        self, groups: IndexArray, labels: IndexArray | None = None
    ) -> dict[int, Float64Array]:
        """Compute the differences between the group means, for each label.

        The differences have the same span as the cross-covariance with the one-hot groups.

        Args:
            groups: The group index of each row.
            labels: The class index of each row. If passed, a group is ignored in a class where it
                has fewer than `MIN_GROUP_ROWS_PER_CLASS` rows. By default all rows have label 0.

        Returns:
            For each label with at least two groups, a [feature, group - 1] matrix whose columns
            are the mean of each other group minus the mean of the first.
        """
        min_cell_size = 1 if labels is None else MIN_GROUP_ROWS_PER_CLASS
        labels = np.zeros_like(groups) if labels is None else labels
        shape = labels.max(initial=0) + 1, groups.max(initial=0) + 1
        cell_indices, cell_count = labels * shape[1] + groups, int(shape[0] * shape[1])
        cell_sizes = np.bincount(cell_indices, minlength=cell_count).reshape(shape)
        sums = self.sum_by_cell(cell_indices, cell_count).reshape(*shape, self.dimension)
        differences = {}
        for label, group_mask in enumerate(cell_sizes >= min_cell_size):
            means = sums[label, group_mask] / cell_sizes[label, group_mask, None]
            if len(means) > 1:
                differences[label] = (means[1:] - means[0]).T
        return differences


@dataclass(frozen=True)
class DenseFeatures(Features):
    """Dense vectors that are read on demand.

    Attributes:
        read_rows: Maps row indices to their vectors.
    """

    read_rows: Callable[[IndexArray], FloatArray]

    @classmethod
    def from_matrix(cls, matrix: FloatArray) -> Self:
        """Wrap all rows of `matrix`, without a copy."""
        return cls(np.arange(len(matrix)), matrix.shape[1], matrix.__getitem__)

    def iter_batches(self) -> Iterator[tuple[slice, FloatArray]]:
        """Yield each batch as a slice of `row_indices` and the vectors of those rows."""
        for start in range(0, len(self.row_indices), ROW_BATCH_SIZE):
            batch = slice(start, start + ROW_BATCH_SIZE)
            yield batch, self.read_rows(self.row_indices[batch])

    def to_matrix(self) -> FloatArray:
        """Return the rows as one float32 matrix."""
        matrix = np.empty((len(self.row_indices), self.dimension), np.float32)
        for batch, vectors in self.iter_batches():
            matrix[batch] = vectors
        return matrix

    def apply_projection(self, projection: Projection) -> Self:
        if not projection.rank:
            return self
        return replace(self, read_rows=lambda indices: projection.apply(self.read_rows(indices)))

    def sum_by_cell(self, cell_indices: IndexArray, cell_count: int) -> Float64Array:
        sums = np.zeros((cell_count, self.dimension))
        for batch, vectors in self.iter_batches():
            sums += _one_hot_encode_cells(cell_indices[batch], cell_count) @ vectors
        return sums

    def compute_covariance(self) -> Covariance:
        products, total = np.zeros((self.dimension, self.dimension)), np.zeros(self.dimension)
        # Subtracting an approximate mean avoids cancellation in the float32 products.
        approximate_mean = self.read_rows(self.row_indices[:256]).mean(0)
        for _, vectors in self.iter_batches():
            centred = vectors - approximate_mean
            products += centred.T @ centred
            total += centred.sum(0)
        mean = total / len(self.row_indices)
        return _DenseCovariance(products / len(self.row_indices) - np.outer(mean, mean))


@dataclass(frozen=True)
class SparseWordFeatures(Features):
    """The word indicators of `bow`.

    Attributes:
        indicator_matrix: A SciPy CSR array of all rows.
        projection: The projection of the rows. It is applied lazily, to preserve sparsity.
    """

    indicator_matrix: Any
    projection: Projection

    def apply_projection(self, projection: Projection) -> Self:
        return replace(
            self, projection=Projection.from_steps(self.dimension, [self.projection, projection])
        )

    def sum_by_cell(self, cell_indices: IndexArray, cell_count: int) -> Float64Array:
        one_hot_cells = _one_hot_encode_cells(cell_indices, cell_count)
        sums = (one_hot_cells @ self.indicator_matrix[self.row_indices]).toarray()
        return self.projection.apply(sums.astype(float))

    def compute_covariance(self) -> Covariance:
        indicators = self.indicator_matrix[self.row_indices]
        mean = np.bincount(indicators.indices, minlength=self.dimension) / len(self.row_indices)
        return _ImplicitCovariance(indicators, mean, self.projection)


@dataclass(frozen=True)
class _DenseCovariance(Covariance):
    matrix: Float64Array

    def apply_projection(self, projection: Projection) -> Covariance:
        return _DenseCovariance(projection.apply(projection.apply(self.matrix).T))

    def solve(self, right_hand_side: Float64Array, ridge: float) -> Float64Array:
        regularised = self.matrix + ridge * np.eye(len(right_hand_side))
        return np.linalg.solve(regularised, right_hand_side).astype(float)

    def compute_eigenvalue_sums(self) -> tuple[float, float]:
        return float(self.matrix.trace()), float(np.square(self.matrix).sum())


@dataclass(frozen=True)
class _ImplicitCovariance(Covariance):
    """The covariance of a sparse matrix that has too many columns to materialise it."""

    indicators: Any
    mean: Float64Array
    projection: Projection

    def multiply_columns(self, columns: Any) -> Any:
        """Return `covariance @ columns`."""
        scores = self.indicators @ self.projection.fold_into_weights(columns.astype(np.float32))
        scores -= scores.mean(0, dtype=float).astype(np.float32)
        return self.projection.apply_to_columns(self.indicators.T @ scores / len(scores))

    def apply_projection(self, projection: Projection) -> Covariance:
        if self.projection.rank:
            projection = Projection.from_steps(len(self.mean), [self.projection, projection])
        return replace(self, projection=projection)

    def solve(self, right_hand_side: Float64Array, ridge: float) -> Float64Array:
        """Solve by conjugate gradients, with a diagonal preconditioner."""
        ridge = float(ridge)
        solution = solve_positive_definite(
            lambda columns: self.multiply_columns(columns) + ridge * columns,
            (self.mean * (1 - self.mean) + ridge).astype(np.float32),
            np.ascontiguousarray(right_hand_side, np.float32),
        )
        return solution.astype(float)

    def compute_eigenvalue_sums(self) -> tuple[float, float]:
        """Return Hutchinson's estimates of the two sums, from random sign vectors."""
        sample_count = _HUTCHINSON_SAMPLE_COUNT
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(self.mean), sample_count))
        product = self.multiply_columns(signs)
        trace = (signs * product).sum() / sample_count
        return float(trace), float(np.square(product).sum() / sample_count)


def compute_orthonormal_basis(columns: Float64Array, tolerance: float) -> Float64Array:
    """Return the left singular vectors of `columns` whose singular values exceed `tolerance`."""
    basis, singular_values, _ = np.linalg.svd(columns, full_matrices=False)
    return basis[:, singular_values > tolerance]


def _one_hot_encode_cells(cell_indices: IndexArray, cell_count: int) -> Any:
    """Return a sparse [cell, row] indicator matrix."""
    from scipy.sparse import csr_array

    row_count = len(cell_indices)
    coordinates = cell_indices, np.arange(row_count)
    return csr_array((np.ones(row_count, np.float32), coordinates), shape=(cell_count, row_count))
