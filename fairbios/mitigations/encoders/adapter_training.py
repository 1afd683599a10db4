"""The second stage of `cd3`: contrastive training of an adapter on frozen sentence vectors."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from fairbios.mitigations.encoders.method import CheckpointFactory, DebiasContext
from fairbios.mitigations.encoders.training import TrainingPlan, run_training_plan
from fairbios.models.arrays import FloatArray, IndexArray, Json
from fairbios.models.device import select_device
from fairbios.models.edits import Adapter, EditStep, ResidualAdapter
from fairbios.models.training.loop import use_seed

# The gradient vanishes at exactly zero. This norm changes a vector by at most 0.01%.
_INITIAL_NORM = 0.01
_ISOTROPIC_DRIFT_WEIGHT = 0.3
_MIN_VARIANCE = 1e-12
_EPOCHS = 50


def compute_contrastive_loss(first: Tensor, second: Tensor, temperature: float) -> Tensor:
    """Return the InfoNCE loss, with `second[i]` as the positive for `first[i]`.

    The other rows of `second` are the negatives.
    """
    logits = normalize(first) @ normalize(second).T / temperature
    return -logits.log_softmax(1).diagonal().mean()


class ReluAdapterModule(nn.Linear):
    """The authors' adapter, with random initial weights and only the contrastive loss."""

    def __init__(self, dimension: int, seed: int) -> None:
        with use_seed(torch.device("cpu"), seed):
            super().__init__(dimension, dimension)

    def to_edit_step(self) -> Adapter:
        """Return the current weights as an edit step."""
        return Adapter(self.weight, self.bias)

    def compute_loss(self, pair_vectors: Tensor, options: Json) -> Tensor:
        """Return the loss of `pair_vectors`, which has the shape [2, pair, feature]."""
        first, second = self.to_edit_step().apply_to_sentences(pair_vectors)
        return compute_contrastive_loss(first, second, options["temperature"])


class ResidualAdapterModule(nn.Module):
    """The adapter `h - DᵀD h`, which starts at the identity, with a penalty on drift from `h`.

    The weights are tied so that it can only shrink directions. With a free up-projection, it
    cancels the pairs' differences against other features, and adds bias to other kinds of text.

    Args:
        vectors: All training vectors, for their mean and variance.
        rank: The number of rows of `D`.
        seed: The seed of the initial down-projection.
    """

    mean: Tensor

    def __init__(self, vectors: FloatArray, rank: int, seed: int) -> None:
        super().__init__()
        dimension = vectors.shape[1]
        variances, mean = torch.var_mean(normalize(torch.from_numpy(vectors)), 0)
        self.register_buffer("mean", mean)
        self._total_variance = max(float(variances.sum()), _MIN_VARIANCE)
        with use_seed(torch.device("cpu"), seed):
            self.down = nn.Parameter(_INITIAL_NORM * normalize(torch.randn(rank, dimension)))

    def to_edit_step(self) -> ResidualAdapter:
        """Return the current weights as an edit step that maps the mean vector to itself."""
        # The mean is most of a transformer's vector, and the language-model head depends on it.
        direction = normalize(self.mean, dim=0)
        down = self.down - (self.down @ direction).outer(direction)
        return ResidualAdapter(down, -down.T.contiguous())

    def compute_loss(self, pair_vectors: Tensor, options: Json) -> Tensor:
        """Return the loss of `pair_vectors`, which has the shape [2, pair, feature]."""
        adapter = self.to_edit_step()
        # Uncentred vectors are all similar, so the negatives would dominate the gradient.
        inputs = normalize(pair_vectors, dim=-1) - self.mean
        outputs = adapter.apply_to_sentences(inputs)
        contrastive_loss = compute_contrastive_loss(outputs[0], outputs[1], options["temperature"])
        sentence_drift = (outputs - inputs).square().sum(-1).mean() / self._total_variance
        # Token states also vary in directions that pooled vectors do not. This term is the drift
        # of isotropic inputs: the squared Frobenius norm of `up @ down`, per dimension.
        squared_norm = ((adapter.up.T @ adapter.up) * (adapter.down @ adapter.down.T)).sum()
        drift = sentence_drift + _ISOTROPIC_DRIFT_WEIGHT * squared_norm / len(self.mean)
        return contrastive_loss + options["drift_weight"] * drift


def train_adapter(
    context: DebiasContext,
    checkpoints: CheckpointFactory,
    vectors: FloatArray,
    pairs: IndexArray,
    group_count: int,
) -> tuple[EditStep, Json]:
    """Train the adapter that the `adapter` option names.

    Args:
        context: The context of the run, with the adapter's defaults applied.
        checkpoints: The checkpoint factory of the run.
        vectors: The frozen encoder's vectors, with the shape [text, feature].
        pairs: The two row indices into `vectors` of each counterfactual pair.
        group_count: The number of groups. Their means span one dimension fewer.

    Returns:
        The trained adapter on the CPU, and the training summary.
    """
    options, seed = context.options, context.settings.seed
    module = (
        ReluAdapterModule(vectors.shape[1], seed)
        if options["adapter"] == "relu"
        else ResidualAdapterModule(vectors, group_count - 1, seed)
    )
    device = select_device(context.model_options.device)
    module.to(device)

    def compute_loss(rows: IndexArray) -> Tensor:
        return module.compute_loss(torch.from_numpy(vectors[pairs[rows].T]).to(device), options)

    plan = TrainingPlan.from_options(
        context, np.ones(len(pairs), int), _EPOCHS, options["batch_size"]
    )
    training_summary = run_training_plan(context, checkpoints, plan, module, compute_loss)
    return module.cpu().requires_grad_(False).to_edit_step(), training_summary
