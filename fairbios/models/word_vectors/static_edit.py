"""Removal of a bias subspace from static word vectors, in input space or a kernel's space."""

from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from fairbios.models.arrays import FloatArray

KernelName = Literal["linear", "rbf", "polynomial"]
Matrix = NDArray[Any]


def normalise_rows(vectors: Matrix) -> Matrix:
    """Return the rows scaled to unit length. Zero rows stay zero.

    The result is float64 because GPT-2's vectors are nearly parallel.
    """
    rows = vectors.astype(np.float64)
    norms = np.sqrt(np.vecdot(rows, rows))[..., None]
    rows /= np.where(norms > 0, norms, 1)
    return rows


def compute_squared_distances(first: Matrix, second: Matrix) -> Matrix:
    """Return the squared Euclidean distances between the rows of `first` and of `second`."""
    squared_norm_sums = (first**2).sum(1)[:, None] + (second**2).sum(1)
    return np.maximum(squared_norm_sums - 2 * first @ second.T, 0)


@dataclass(frozen=True)
class Kernel:
    """A linear, RBF or cubic polynomial kernel function."""

    name: KernelName = "linear"
    gamma: float = 1.0

    def __call__(self, first: Matrix, second: Matrix) -> Matrix:
        if self.name == "rbf":
            return np.exp(-self.gamma * compute_squared_distances(first, second))
        products = first @ second.T
        return products if self.name == "linear" else (self.gamma * products + 1) ** 3


@dataclass(frozen=True, eq=False)
class StaticEdit:
    """An edit that normalises vectors and subtracts their component in a bias subspace."""

    kernel: Kernel
    anchors: Matrix
    coefficients: Matrix
    """[anchor, component]: each basis vector, as a linear combination of the anchors' features."""
    directions: Matrix
    """[component, dimension]: the input-space displacement per unit of each coordinate."""
    rescale: bool
    """Whether the result is renormalised to unit length."""

    def compute_bias_coordinates(self, unit_vectors: Matrix) -> Matrix:
        """Return each unit vector's coordinates in the bias subspace."""
        return self.kernel(unit_vectors, self.anchors) @ self.coefficients

    def __call__(self, vectors: Matrix) -> FloatArray:
        unit_vectors = normalise_rows(vectors)
        # For one component, `dot` is several times as fast as `@`.
        unit_vectors -= np.dot(
            self.compute_bias_coordinates(unit_vectors) * vectors.any(1, keepdims=True),
            self.directions,
        )
        return (normalise_rows(unit_vectors) if self.rescale else unit_vectors).astype(np.float32)

    def compute_corrected_kernel(self, first: Matrix, second: Matrix) -> Matrix:
        """Return the kernel matrix of two sets of unit vectors, minus its bias component."""
        return (
            self.kernel(first, second)
            - self.compute_bias_coordinates(first) @ self.compute_bias_coordinates(second).T
        )

    def to_tensors(self) -> dict[str, Matrix]:
        """Return the edit as arrays, under the keys that are stored in edit.safetensors."""
        arrays = {name: getattr(self, name) for name in ("anchors", "coefficients", "directions")}
        arrays |= {f"gamma.{self.kernel.name}": [self.kernel.gamma], "rescale": [self.rescale]}
        return {name: np.ascontiguousarray(array) for name, array in arrays.items()}

    @classmethod
    def from_tensors(cls, tensors: dict[str, Any]) -> Self:
        """Return the edit that `to_tensors` serialised."""
        key: Any = next(key for key in tensors if key.startswith("gamma."))
        kernel = Kernel(key.removeprefix("gamma."), float(tensors[key][0]))
        arrays = tensors["anchors"], tensors["coefficients"], tensors["directions"]
        return cls(kernel, *arrays, bool(tensors["rescale"][0]))
