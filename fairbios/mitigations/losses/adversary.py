"""The adversaries of `adversarial`: ridge regression for linear models, and an MLP for networks.

Both are conditioned on the row's class. Otherwise an adversary could predict the group from the
class alone, and the model could raise its loss only by unlearning the task.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, layer_norm, one_hot

from fairbios.mitigations.data import UNKNOWN_GROUP
from fairbios.models.arrays import IndexArray
from fairbios.models.training.batch_outputs import BatchOutputs
from fairbios.models.training.loss_terms import LossTerm
from fairbios.models.training.splits import TrainingSplits

_HIDDEN_SIZE = 128
# Without regularisation, the adversary could exploit arbitrarily small differences.
_RIDGE_PENALTY_PER_ROW = 0.01


class AdversaryTerm(LossTerm):
    """A penalty on how well the group can be predicted within each class.

    For a linear model, the adversary is a ridge regression from the probabilities to the group. It
    is solved exactly in each pass, so the penalty's gradient is the optimal adversary's, reversed.
    The penalty is `-log(1 - R^2)`, because R^2 saturates where the group is nearly determined.

    For a network, the adversary is a `Discriminator`.
    """

    checkpoint_key = "Adversary"
    # A fine-tuning learning rate is too low for a randomly initialised adversary.
    learning_rate = 3e-3
    # The validation loss favours early epochs, before the adversary has had any effect.
    allows_early_stopping = False

    def __init__(self, strength: float, groups: IndexArray, group_count: int) -> None:
        super().__init__(strength, groups)
        self.groups = groups
        self.group_count = group_count

    def compute_sums(self, batch: BatchOutputs) -> Tensor:
        """Return, for each class, the Gram matrix of `[1, probabilities, one-hot group]`."""
        probabilities, class_count = batch.logits.softmax(1), batch.logits.shape[1]
        groups = torch.from_numpy(self.groups[batch.row_indices])
        groups = groups.to(probabilities.device, torch.int64)
        membership = one_hot(groups - UNKNOWN_GROUP, self.group_count + 1)[:, 1:].to(probabilities)
        has_group = membership.sum(1, keepdim=True)
        values = torch.cat([has_group, has_group * probabilities, membership], 1)
        class_sizes = batch.targets.bincount(minlength=class_count).tolist()
        class_blocks = values[batch.targets.argsort(stable=True)].split(class_sizes)
        return torch.stack([block.T @ block for block in class_blocks])

    def compute_penalty(self, sums: Tensor) -> Tensor:
        class_count, row_counts = len(sums), sums[:, :1, :1].clamp(min=1)
        scatter = sums[:, 1:, 1:] - sums[:, 1:, :1] * sums[:, :1, 1:] / row_counts
        input_scatter = scatter[:, :class_count, :class_count]
        cross_scatter = scatter[:, :class_count, class_count:]
        ridge = _RIDGE_PENALTY_PER_ROW * row_counts * torch.eye(class_count)
        coefficients = torch.linalg.solve(input_scatter + ridge, cross_scatter)
        # The clamp is for a class with only one group, whose variance is 0.
        group_scatter = scatter.diagonal(dim1=1, dim2=2)[:, class_count:].sum(1).clamp(min=0.1)
        r_squared = (coefficients * cross_scatter).sum((1, 2)) / group_scatter
        total_penalty = -(row_counts.flatten() * torch.log1p(-r_squared)).sum()
        return total_penalty / sums[:, 0, 0].sum().clamp(min=1)

    def build_batch_loss(self, splits: TrainingSplits, dimension: int) -> nn.Module:
        return Discriminator(self, dimension, splits.output_count)


class Discriminator(nn.Module):
    """An MLP that predicts the group after a gradient reversal, with one output head per class."""

    def __init__(self, term: AdversaryTerm, dimension: int, class_count: int) -> None:
        super().__init__()
        self.term = term
        self.layers = nn.Sequential(
            nn.Linear(dimension, _HIDDEN_SIZE),
            nn.ReLU(),
            nn.Linear(_HIDDEN_SIZE, class_count * term.group_count),
            nn.Unflatten(1, (class_count, term.group_count)),
        )

    def forward(self, batch: BatchOutputs) -> Tensor:
        """Return the mean cross-entropy of the groups. A row of unknown group contributes 0."""
        assert batch.representation is not None
        detached = batch.representation.detach()
        # Gradient reversal: the same values, with the gradient multiplied by -strength.
        hidden = detached - self.term.strength * (batch.representation - detached)
        # Without normalisation, the network could raise this loss without bound by scaling up.
        logits_by_class = self.layers(layer_norm(hidden, hidden.shape[1:]))
        logits = (logits_by_class * batch.one_hot_targets[:, :, None]).sum(1)
        groups = torch.from_numpy(self.term.groups[batch.row_indices])
        groups = groups.to(logits.device, torch.int64)
        total_loss = cross_entropy(logits, groups, ignore_index=UNKNOWN_GROUP, reduction="sum")
        return total_loss / len(logits)
