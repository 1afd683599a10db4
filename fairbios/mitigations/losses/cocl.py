"""`cocl`: the covariance constrained loss of Romanov et al. 2019."""

from typing import TYPE_CHECKING

from fairbios.mitigations.data import TrainingData
from fairbios.mitigations.loss import LossMitigation
from fairbios.mitigations.losses.name_vectors import NameVectors, build_name_vectors
from fairbios.mitigations.mitigation import Dial
from fairbios.models.model import Model
from fairbios.models.training.batch_outputs import BatchOutputs
from fairbios.models.training.loss_terms import LossTerm, concatenate_columns

if TYPE_CHECKING:
    from torch import Tensor

# Added under the square root, to make the norm differentiable at 0. A smaller value stalls L-BFGS.
_EPSILON = 1e-6


class Cocl(LossMitigation):
    """A mitigation that adds a `NameCovarianceTerm`."""

    summary = (
        "Training penalises covariance between a person’s name vector and the probability of "
        "their true occupation. It uses no gender or race labels."
    )
    dial = Dial("the weight of the penalty", default=2, grid=(2, 6, 20))
    needs_names = True

    def term(self, data: TrainingData, model: Model, seed: int) -> LossTerm:
        return NameCovarianceTerm(self.strength, build_name_vectors(data, model))


class NameCovarianceTerm(LossTerm):
    """The mean over classes of `|cov(probability of the true class, name vector)|`."""

    checkpoint_key = "Covariance"

    def __init__(self, strength: float, name_vectors: NameVectors) -> None:
        super().__init__(strength, name_vectors.embeddings, name_vectors.word_indices)
        self.name_vectors = name_vectors

    def compute_sums(self, batch: BatchOutputs) -> Tensor:
        """Return, for each class, the sums of `[1, p, v, p * v]` over the rows with a name vector.

        `p` is the probability of the true class, and `v` is the name vector.
        """
        probabilities = batch.true_class_probabilities
        mask = probabilities.new_tensor(self.name_vectors.has_vector[batch.row_indices, None])
        weights = concatenate_columns(mask, mask * probabilities)
        vector_sums = (
            self.name_vectors.sum_by_class(batch, row_weights)
            for row_weights in (mask, weights[:, 1:])
        )
        return concatenate_columns(batch.one_hot_targets.T @ weights, *vector_sums)

    def compute_penalty(self, sums: Tensor) -> Tensor:
        sums = sums[sums[:, 0] >= 2]
        means = sums[:, 1:] / sums[:, :1]
        mean_vectors, mean_products = means[:, 1:].tensor_split(2, dim=1)
        covariances = mean_products - means[:, :1] * mean_vectors
        return (covariances.square().sum(1) + _EPSILON).sqrt().sum() / max(len(sums), 1)
