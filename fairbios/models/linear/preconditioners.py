"""Approximations of the Hessian of logistic regression, for dense and for binary features."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from fairbios.models.linear.problem import FeatureStatistics
from fairbios.models.projection import Projection

_MIN_BIAS_CURVATURE = 1e-3


@dataclass(frozen=True)
class KroneckerPreconditioner:
    """The `Preconditioner` (class curvature) x (feature covariance), for dense features.

    It makes the number of passes independent of feature correlation and class imbalance.
    """

    refresh_threshold: ClassVar[float] = 0.0
    statistics: FeatureStatistics
    eigenvectors: Tensor
    """Those of the feature covariance, one per column."""

    def measure_curvature(
        self, probabilities: Tensor, weighted_probabilities: Tensor, targets: Tensor
    ) -> Tensor:
        """Return the [class, class] Hessian of the cross-entropy with respect to the bias."""
        return weighted_probabilities.sum(0).diag() - weighted_probabilities.T @ probabilities

    def invert(self, curvature: Tensor, penalty: float) -> Callable[[Tensor], Tensor]:
        class_eigenvalues, class_eigenvectors = (
            tensor.to(curvature) for tensor in torch.linalg.eigh(curvature.cpu())
        )
        class_eigenvalues = class_eigenvalues.clamp(min=0)
        weight_scale = self.statistics.eigenvalues.outer(class_eigenvalues) + penalty
        # Damping: adding a constant to all biases has no effect, so that curvature is zero.
        bias_scale = class_eigenvalues + 1e-4 * class_eigenvalues.max() + _MIN_BIAS_CURVATURE

        def precondition(vector: Tensor) -> Tensor:
            rotated = vector @ class_eigenvectors
            rotated[:-1] = self.eigenvectors @ (self.eigenvectors.T @ rotated[:-1] / weight_scale)
            rotated[-1] /= bias_scale
            return rotated @ class_eigenvectors.T

        return precondition


@dataclass(frozen=True)
class IndicatorPreconditioner:
    """The `Preconditioner` of binary features, with one curvature for each word and class.

    A word's curvature is concentrated in the few classes that its texts may have, which no
    Kronecker product can express. Words are treated as independent within each class.
    """

    refresh_threshold: ClassVar[float] = 0.01
    statistics: FeatureStatistics
    sum_by_word: Callable[[Tensor], Tensor]
    """Multiplies by the transpose of the unscaled training indicators, which are one block."""
    scales: Tensor
    projection: Projection

    def measure_curvature(
        self, probabilities: Tensor, weighted_probabilities: Tensor, targets: Tensor
    ) -> Tensor:
        """Return the [word + 1, class] diagonal of the Hessian for unscaled, uncentred features.

        `p * (1 - p)` is replaced by half the absolute residual. That has the same expectation for
        a calibrated model, and does not vanish on misclassified rows, where steps would overshoot.
        """
        row_weights = weighted_probabilities.sum(1, keepdim=True)
        variances = weighted_probabilities.scatter_add(1, targets, -row_weights).abs_().div_(2)
        return torch.cat([self.sum_by_word(variances), variances.sum(0, keepdim=True)])

    def invert(self, curvature: Tensor, penalty: float) -> Callable[[Tensor], Tensor]:
        bias_curvature = curvature[-1] + _MIN_BIAS_CURVATURE
        frequencies = (curvature[:-1] / bias_curvature).clamp_(max=1)
        weight_curvature = (1 - frequencies).mul_(curvature[:-1]).mul_(self.scales.square())
        inverse_curvature = weight_curvature.add_(penalty).reciprocal_()
        # Centring on each class's own mean decouples its weights from its bias.
        offsets = self.projection.apply_to_columns(frequencies) * self.scales
        offsets = offsets.sub_(self.statistics.mean[:, None])

        shift_scales = torch.cat([inverse_curvature, 1 / bias_curvature[None]]).amin(1, True)

        def precondition(vector: Tensor) -> Tensor:
            # Softmax ignores a shift of all classes, so the solver must not drift along one.
            shifts = vector.mean(1, keepdim=True)
            result = vector - shifts
            weights = result[:-1].addcmul_(offsets, result[-1].clone(), value=-1)
            weights *= inverse_curvature
            result[-1] = result[-1] / bias_curvature - (offsets * weights).sum(0)
            return result.add_(shifts * shift_scales - result.mean(1, keepdim=True))

        return precondition
