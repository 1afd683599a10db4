"""The model outputs from which a loss term is computed. Does not import torch."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from fairbios.models.arrays import IndexArray

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class BatchOutputs:
    """A model's outputs for a batch of training rows, with their targets."""

    row_indices: IndexArray
    """Indices into the inputs."""
    targets: Tensor
    logits: Tensor
    logit_differences: Tensor | None = None
    """Each row's logits minus those of its counterfactual, if a term uses counterfactuals."""
    representation: Tensor | None = None
    """The last hidden layer of a network. None for a linear model."""

    @cached_property
    def one_hot_targets(self) -> Tensor:
        """The [row, class] one-hot targets. `one_hot_targets.T @ values` sums values by class."""
        class_indices = self.targets.new_tensor(range(self.logits.shape[1]))
        return (self.targets[:, None] == class_indices).to(self.logits)

    @property
    def true_class_probabilities(self) -> Tensor:
        """The probability of each row's true class, as a column vector."""
        return (self.logits.softmax(1) * self.one_hot_targets).sum(1, keepdim=True)
