"""A projection that removes a few directions, stored as two low-rank factors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fairbios.models.arrays import FloatArray


@dataclass(frozen=True)
class Projection:
    """The linear map from a row vector `x` to `x - (x @ reads) @ writes`.

    Its methods accept a NumPy array or a torch tensor, and return the same type.
    """

    reads: FloatArray
    """[feature, direction]: maps a vector to its coordinates along the removed directions."""
    writes: FloatArray
    """[direction, feature]: maps those coordinates to the component that is subtracted."""

    @classmethod
    def from_steps(cls, dimension: int, steps: Sequence[Projection] = ()) -> Self:
        """Compose `steps`, in order, into one projection of vectors with `dimension` features."""
        writes = np.vstack([np.empty((0, dimension), np.float32), *(step.writes for step in steps)])
        reads, rank = np.empty(writes.T.shape, np.float32), 0
        for step in steps:
            previous_steps = cls(reads[:, :rank], writes[:rank])
            reads[:, rank : rank + step.rank] = previous_steps.fold_into_weights(step.reads)
            rank += step.rank
        return cls(reads, writes.astype(np.float32, copy=False))

    @property
    def rank(self) -> int:
        """The number of removed directions."""
        return len(self.writes)

    def apply[Matrix: Any](self, vectors: Matrix) -> Matrix:
        """Return the projection of each row of `vectors`."""
        reads, writes = self._convert_factors(vectors)
        return vectors - (vectors @ reads) @ writes if self.rank else vectors

    def apply_to_columns[Matrix: Any](self, columns: Matrix) -> Matrix:
        """Return `self.apply(columns.T).T`, in the memory layout of `columns`."""
        return Projection(self.writes.T, self.reads.T).fold_into_weights(columns)

    def fold_into_weights[Matrix: Any](self, weights: Matrix) -> Matrix:
        """Return the matrix `w` such that `x @ w == self.apply(x) @ weights` for all `x`."""
        reads, writes = self._convert_factors(weights)
        return weights - reads @ (writes @ weights) if self.rank else weights

    def _convert_factors(self, operand: Any) -> tuple[Any, Any]:
        """Return `reads` and `writes`, as tensors like `operand` if that is a tensor."""
        if isinstance(operand, np.ndarray):
            return self.reads, self.writes
        import torch

        return torch.from_numpy(self.reads).to(operand), torch.from_numpy(self.writes).to(operand)
