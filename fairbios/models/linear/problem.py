"""The inputs and the result of logistic regression, independent of the feature storage."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Protocol, Self

import torch
from torch import Tensor

from fairbios.models.arrays import IndexArray, Json
from fairbios.models.training.loss_terms import LossTerm
from fairbios.models.training.splits import Split


class FeatureBlock(Protocol):
    """A block `X` of rows of the feature matrix, as a linear operator."""

    @property
    def row_count(self) -> int:
        """The number of rows of `X`."""

    def matmat(self, weights: Tensor) -> Tensor:
        """Return `X @ weights`."""

    def rmatmat(self, residuals: Tensor) -> Tensor:
        """Return `X.T @ residuals`."""


@dataclass(frozen=True)
class DifferenceBlock:
    """The `FeatureBlock` for `first - second`."""

    first: FeatureBlock
    second: FeatureBlock

    @property
    def row_count(self) -> int:
        return self.first.row_count

    def matmat(self, weights: Tensor) -> Tensor:
        return self.first.matmat(weights) - self.second.matmat(weights)

    def rmatmat(self, residuals: Tensor) -> Tensor:
        return self.first.rmatmat(residuals) - self.second.rmatmat(residuals)


@dataclass(frozen=True)
class LabelledBlocks:
    """The feature blocks of one split, with the targets and weights of their rows."""

    iter_blocks: Callable[[], Iterator[FeatureBlock]]
    row_indices: IndexArray
    targets: Tensor
    weights: Tensor | None
    """A column vector with a mean of 1."""

    @classmethod
    def from_split(
        cls, iter_blocks: Callable[[], Iterator[FeatureBlock]], split: Split, device: torch.device
    ) -> Self:
        """Combine `iter_blocks` with the targets and weights of `split`, copied to `device`."""
        weights = (
            None if split.weights is None else torch.tensor(split.weights, device=device)[:, None]
        )
        targets = torch.from_numpy(split.targets).to(device)
        return cls(iter_blocks, split.row_indices, targets, weights)

    def apply_weights(self, values: Tensor, row_slice: slice) -> Tensor:
        """Multiply each row of `values` by the weight of the corresponding row in `row_slice`."""
        return values if self.weights is None else values * self.weights[row_slice]

    def convert_to_residuals(self, probabilities: Tensor, row_slice: slice) -> Tensor:
        """Return the weighted loss's gradient in the logits. This overwrites `probabilities`."""
        targets = self.targets[row_slice, None]
        probabilities.scatter_add_(1, targets, probabilities.new_full(targets.shape, -1))
        return self.apply_weights(probabilities, row_slice)


def convert_to_probabilities(log_probabilities: Tensor) -> Tensor:
    """Exponentiate in place, without denormal numbers, which are many times slower in products."""
    return log_probabilities.clamp_(min=-30).exp_()


@dataclass(frozen=True)
class FeatureStatistics:
    """The mean of the features, and the eigenvalues of their covariance."""

    mean: Tensor
    eigenvalues: Tensor


class Preconditioner(Protocol):
    """An approximation of the Hessian of the penalised cross-entropy that is cheap to invert."""

    refresh_threshold: ClassVar[float]
    """The relative decrease of the loss above which a step's curvature is measured again."""

    def measure_curvature(
        self, probabilities: Tensor, weighted_probabilities: Tensor, targets: Tensor
    ) -> Tensor:
        """Return one block's curvature, which is additive over blocks. `targets` is a column."""

    def invert(self, curvature: Tensor, penalty: float) -> Callable[[Tensor], Tensor]:
        """Return a function that multiplies by the inverse approximation, into a new tensor."""


@dataclass(frozen=True)
class LogisticProblem:
    """The data and loss terms of one logistic regression."""

    train: LabelledBlocks
    validation: LabelledBlocks | None
    feature_statistics: FeatureStatistics
    preconditioner: Preconditioner
    output_count: int
    terms: Sequence[LossTerm] = ()
    iter_differences: Callable[[], Iterable[FeatureBlock]] | None = None
    """Yields the features of the training rows minus those of their counterfactuals."""
    take_rows: Callable[[IndexArray], FeatureBlock] | None = None
    """Returns the features of some training rows, if mini-batches should warm-start the solver."""


@dataclass(frozen=True)
class LogisticSolution:
    """The fitted parameters and the training summary."""

    weight: Tensor
    """[feature, class]"""
    bias: Tensor
    summary: Json
    path: Mapping[int, Tensor] = field(default_factory=dict)
    """The solver's parameters for each penalty that it tried, by the exponent of that penalty."""
