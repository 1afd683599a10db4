"""`inlp`: iterative null-space projection (Ravfogel et al. 2020).

Each round fits a linear classifier of the groups, and projects out its weight directions. A ridge
classifier needs only the group means and a covariance, so the rows are read once for all rounds.
"""

from collections import deque
from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from fairbios.mitigations.features import (
    Covariance,
    Features,
    Float64Array,
    compute_orthonormal_basis,
)
from fairbios.mitigations.mitigation import Dial, VectorMitigation
from fairbios.models.arrays import IndexArray
from fairbios.models.projection import Projection

# Relative to the total variance of the features, which makes the method scale-invariant.
_RIDGE_PENALTY = 0.01
# Relative to the total standard deviation. Smaller differences between means count as 0.
_CONVERGENCE_TOLERANCE = 1e-4


class Inlp(VectorMitigation):
    """INLP over all rows."""

    summary = "The directions from which linear classifiers predict the group are removed (INLP)."
    dial = Dial("the number of rounds", default=4, grid=(1, 2, 4, 10), min_value=1, is_integer=True)
    within_class: ClassVar[bool] = False

    def projections(
        self, features: Features, groups: IndexArray, labels: IndexArray
    ) -> Iterator[Projection]:
        contrasts = features.contrasts(groups, labels if self.within_class else None)
        # The classes are processed round-robin, in descending order of size.
        queue: deque[tuple[Float64Array, Covariance, float]] = deque()
        for label in sorted(contrasts, key=lambda label: -np.sum(labels == label)):
            subset = features.select_rows(labels == label) if self.within_class else features
            covariance = subset.compute_covariance()
            # The second term keeps the scale positive if the within-group variance is 0.
            variance = max(
                covariance.compute_eigenvalue_sums()[0],
                _CONVERGENCE_TOLERANCE * np.square(contrasts[label]).sum(),
            )
            queue.append((contrasts[label], covariance, variance))

        basis = np.empty((0, features.dimension), np.float32)
        while queue:
            differences, covariance, variance = statistics = queue.popleft()
            projection = Projection(basis.T, basis)
            residual_differences = compute_orthonormal_basis(
                projection.fold_into_weights(differences), _CONVERGENCE_TOLERANCE * variance**0.5
            )
            if variance > 0 and residual_differences.size:
                weights = covariance.apply_projection(projection).solve(
                    residual_differences, _RIDGE_PENALTY * variance
                )
                weight_basis = compute_orthonormal_basis(projection.fold_into_weights(weights), 0)
                directions = weight_basis.T.astype(np.float32)
                basis = np.vstack([basis, directions])
                queue.append(statistics)
                yield Projection(directions.T, directions)


class InlpWithinClass(Inlp):
    """INLP in which each round uses the rows of one class."""

    summary = "The directions that predict the group within a class are removed (INLP)."
    dial = Dial(
        "the number of rounds", default=30, grid=(3, 10, 30, 100), min_value=1, is_integer=True
    )
    within_class = True
