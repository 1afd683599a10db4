"""`leace`: the least-squares change to the vectors that makes the group means equal.

Belrose et al. 2023 whiten, project and unwhiten. For a covariance S and differences D between the
means, that is `x - x S^-1 D (D' S^-1 D)^-1 D'`, which needs one linear solve and no matrix root.
"""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from fairbios.mitigations.features import Features, compute_orthonormal_basis
from fairbios.mitigations.mitigation import VectorMitigation
from fairbios.models.arrays import IndexArray
from fairbios.models.projection import Projection

# Relative to the scale of the rows. In float32, a smaller difference or variance is rounding error.
_RANK_TOLERANCE = 1e-6
_MIN_RIDGE_PENALTY = 1e-6


class Leace(VectorMitigation):
    """Least-squares concept erasure over all rows."""

    summary = "The vectors get the smallest change that makes the groups’ means equal (LEACE)."
    within_class: ClassVar[bool] = False

    def projections(
        self, features: Features, groups: IndexArray, labels: IndexArray
    ) -> Iterator[Projection]:
        contrasts = features.contrasts(groups, labels if self.within_class else None)
        if not contrasts:
            return
        covariance = features.compute_covariance()
        trace, squared_norm = covariance.compute_eigenvalue_sums()
        differences = compute_orthonormal_basis(
            np.hstack(list(contrasts.values())), _RANK_TOLERANCE * trace**0.5
        )
        if trace > 0 and differences.size:
            ridge = _compute_ridge_penalty(trace, squared_norm, len(groups), features.dimension)
            solution = covariance.solve(differences, ridge)
            reads = solution @ np.linalg.inv(differences.T @ solution)
            yield Projection(reads.astype(np.float32), differences.T.astype(np.float32))


class LeaceWithinClass(Leace):
    """LEACE of the differences between the group means within each class."""

    summary = (
        "The vectors get the smallest change that makes the groups’ means equal in each class."
    )
    within_class = True


def _compute_ridge_penalty(
    trace: float, squared_norm: float, row_count: int, dimension: int
) -> float:
    """Return the ridge penalty that equals the optimal linear shrinkage of Bodnar et al. 2014.

    `trace` and `squared_norm` are the trace and the squared Frobenius norm of the covariance.
    """
    noise = trace**2 / row_count
    signal = max(squared_norm - trace**2 / dimension - noise, _MIN_RIDGE_PENALTY * noise)
    return max(noise / signal, _MIN_RIDGE_PENALTY) * trace / dimension
