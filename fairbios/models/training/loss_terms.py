"""Regularisation terms that are added to the cross-entropy of a network or a linear model.

A term is a function of sums over the training rows. A linear model computes those sums exactly in
each pass. A network processes one mini-batch per step, so it keeps running estimates of them.
"""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar

from numpy.typing import NDArray

from fairbios.models.arrays import IndexArray
from fairbios.models.training.batch_outputs import BatchOutputs
from fairbios.models.training.splits import TrainingSplits

if TYPE_CHECKING:
    from torch import Tensor, nn


def concatenate_columns(*columns: Tensor) -> Tensor:
    """Return `torch.cat(columns, 1)`, for modules that must be importable without torch."""
    import torch

    return torch.cat(columns, 1)


class LossTerm(ABC):
    """The term `strength * compute_penalty(sums)`, which is added to the mean cross-entropy.

    Args:
        strength: The coefficient of the penalty.
        *digest_arrays: The data that determines the term. A checkpoint is resumed only if it was
            written with the same arrays, `strength` and `checkpoint_key`.
    """

    checkpoint_key: ClassVar[str]
    """The term's name in checkpoint digests. Defaults to the class name, and is not inherited.

    Set it when renaming a class, so that existing checkpoints still resume.
    """
    learning_rate: ClassVar[float | None] = None
    """The learning rate of the module from `build_batch_loss`. Defaults to that of the network."""
    allows_early_stopping: ClassVar[bool] = True
    """Whether validation loss may select a network's epoch. Otherwise the last epoch is kept."""
    counterfactual_indices: IndexArray | None = None
    """For each input row, the row that `BatchOutputs.logit_differences` compares it with."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "checkpoint_key" not in vars(cls):
            cls.checkpoint_key = cls.__name__

    def __init__(self, strength: float, *digest_arrays: NDArray[Any]) -> None:
        self.strength = strength
        self.digest_arrays = digest_arrays

    @abstractmethod
    def compute_sums(self, batch: BatchOutputs) -> Tensor:
        """Return sums over the rows of `batch`, indexed by class on the first axis.

        They must be additive: the sums of two batches add up to those of their union.
        """

    @abstractmethod
    def compute_penalty(self, sums: Tensor) -> Tensor:
        """Return the scalar penalty, from the sums over all training rows."""

    def build_batch_loss(self, splits: TrainingSplits, dimension: int) -> nn.Module:
        """Return a module that maps `BatchOutputs` to this term's mini-batch loss.

        Args:
            splits: The data of the fit.
            dimension: The dimension of the network's representation.
        """
        from fairbios.models.training.term_gradients import RunningTermLoss

        return RunningTermLoss(self, splits)
