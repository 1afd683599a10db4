"""`consistency`: counterfactual logit pairing (Garg et al. 2019)."""

from typing import TYPE_CHECKING

import numpy as np

from fairbios.mitigations.data import TrainingData
from fairbios.mitigations.loss import LossMitigation
from fairbios.mitigations.mitigation import Dial
from fairbios.models.arrays import IndexArray
from fairbios.models.model import Model
from fairbios.models.training.batch_outputs import BatchOutputs
from fairbios.models.training.loss_terms import LossTerm, concatenate_columns

if TYPE_CHECKING:
    from torch import Tensor


class Consistency(LossMitigation):
    """A mitigation that adds a `LogitPairingTerm`, if any training row has a counterfactual."""

    summary = "Training penalises any change in the scores when a text’s gender is swapped."
    dial = Dial("the weight of the penalty", default=1, grid=(0.03, 0.1, 0.3, 1))
    needs_counterfactuals = True

    def term(self, data: TrainingData, model: Model, seed: int) -> LossTerm | None:
        row_indices = np.arange(len(data.labels))
        counterfactual_indices = data.get_counterfactual_indices(row_indices)
        if (counterfactual_indices[data.train] < 0).all():
            return None
        # A row without a counterfactual is paired with itself, and so has no penalty.
        paired_indices = np.where(counterfactual_indices < 0, row_indices, counterfactual_indices)
        return LogitPairingTerm(self.strength, paired_indices)


class LogitPairingTerm(LossTerm):
    """The mean squared difference between the logits of a row and those of its counterfactual.

    The logits are centred first, because softmax is invariant to a constant offset.
    """

    checkpoint_key = "Pairing"
    counterfactual_indices: IndexArray

    def __init__(self, strength: float, counterfactual_indices: IndexArray) -> None:
        super().__init__(strength, counterfactual_indices)
        self.counterfactual_indices = counterfactual_indices

    def compute_sums(self, batch: BatchOutputs) -> Tensor:
        assert batch.logit_differences is not None
        variances = batch.logit_differences.var(1, correction=0, keepdim=True)
        return batch.one_hot_targets.T @ concatenate_columns(
            variances, variances.new_ones(variances.shape)
        )

    def compute_penalty(self, sums: Tensor) -> Tensor:
        variance_sum, row_count = sums.sum(0)
        return variance_sum / row_count
