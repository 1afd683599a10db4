"""Supervised mini-batch training of MLP heads, `gru` and fine-tuned transformers."""

import hashlib
import json

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from fairbios.models.arrays import IndexArray, Json, ModelInputs, validate_texts
from fairbios.models.device import select_device
from fairbios.models.model import Model
from fairbios.models.training.batch_outputs import BatchOutputs
from fairbios.models.training.fit_request import FitRequest
from fairbios.models.training.loop import (
    TrainingHyperparameters,
    TrainingObjective,
    train_module,
    use_seed,
)
from fairbios.models.training.networks import BatchSource, Network
from fairbios.models.training.splits import Split


def train_network(
    model: Model, config: Json, request: FitRequest, defaults: TrainingHyperparameters
) -> tuple[Network, Json]:
    """Build a network and train it on cross-entropy plus `request.terms`.

    The epoch with the lowest validation cross-entropy is kept, unless a term disallows early
    stopping.

    Args:
        model: Builds the network. Its options override `defaults`.
        config: The argument of `model.build_network`.
        request: The data, seed, checkpoint and loss terms.
        defaults: The model's default hyperparameters.

    Returns:
        The trained network and the training summary.
    """
    hyperparameters = defaults.apply_options(model.options, len(request.train.row_indices))
    device = select_device(model.options.device)
    with use_seed(device, request.seed):
        network = model.build_network(config).to(device)
        loss = _SupervisedLoss(network, request)
    stops_early = request.validation and all(term.allows_early_stopping for term in request.terms)
    objective = TrainingObjective(
        module=loss if request.terms else network,
        compute_loss=loss.compute_batch_loss,
        lengths=loss.train_source.lengths,
        compute_validation_loss=loss.compute_validation_loss if stops_early else None,
        learning_rates_by_prefix={
            f"terms.{index}.": term.learning_rate
            for index, term in enumerate(request.terms)
            if term.learning_rate
        },
    )
    run_digest = _compute_run_digest(model, request, hyperparameters) if request.checkpoint else ""
    summary = train_module(objective, hyperparameters, request.seed, request.checkpoint, run_digest)
    return network, summary


class _SupervisedLoss(nn.Module):
    """A network together with its loss terms and prepared inputs."""

    def __init__(self, network: Network, request: FitRequest) -> None:
        super().__init__()
        # The attribute names `network` and `terms` are stored `state_dict` keys in checkpoints.
        self.network = network
        self.request = request
        dimension = network.representation_dimension
        term_losses = [term.build_batch_loss(request, dimension) for term in request.terms]
        self.terms = nn.ModuleList(term_losses).to(network.device)
        train, validation = request.train, request.validation
        self.train_source = network.prepare_inputs(train.inputs, train.row_indices)
        self.validation_source = (
            network.prepare_inputs(validation.inputs, validation.row_indices)
            if validation
            else None
        )
        counterfactual_indices = request.counterfactual_indices
        self.counterfactual_source = (
            None
            if counterfactual_indices is None
            else network.prepare_inputs(train.inputs, counterfactual_indices[train.row_indices])
        )

    def compute_batch_loss(self, batch_indices: IndexArray) -> Tensor:
        """Return the mean loss of the examples at `batch_indices` in the training split."""
        train = self.request.train
        representation = self.network.represent_batch(self.train_source.get_batch(batch_indices))
        logits = self.network.apply_output_layer(representation).float()
        loss = _compute_cross_entropy(logits, train, batch_indices)
        if not self.terms:
            return loss
        targets = torch.from_numpy(train.targets[batch_indices]).to(logits.device)
        logit_differences = (
            self._compute_logit_differences(self.counterfactual_source, batch_indices)
            if self.counterfactual_source
            else None
        )
        outputs = BatchOutputs(
            train.row_indices[batch_indices], targets, logits, logit_differences, representation
        )
        return loss + sum(term(outputs) for term in self.terms)

    def compute_validation_loss(self) -> float:
        """Return the mean cross-entropy of the validation split, without the terms."""
        validation = self.request.validation
        assert validation and self.validation_source
        logits = self.network.compute_logits(self.validation_source)
        return float(_compute_cross_entropy(logits, validation, np.arange(len(logits))))

    def _compute_logit_differences(
        self, counterfactual_source: BatchSource, batch_indices: IndexArray
    ) -> Tensor:
        # Dropout is disabled, as it would give even identical texts different logits.
        self.network.eval()
        for layer in self.network.modules():
            if isinstance(layer, nn.RNNBase):
                layer.train()  # cuDNN has no backward pass for an RNN in eval mode.
        logits = self.network(self.train_source.get_batch(batch_indices))
        differences = logits - self.network(counterfactual_source.get_batch(batch_indices))
        self.network.train()
        return differences.float()


def _compute_cross_entropy(logits: Tensor, split: Split, batch_indices: IndexArray) -> Tensor:
    targets = torch.from_numpy(split.targets[batch_indices]).to(logits.device)
    if split.weights is None:
        return cross_entropy(logits, targets)
    weights = torch.from_numpy(split.weights[batch_indices]).to(logits)
    return (weights * cross_entropy(logits, targets, reduction="none")).mean()


def _compute_run_digest(
    model: Model, request: FitRequest, hyperparameters: TrainingHyperparameters
) -> str:
    """Hash everything that determines the result. Checkpoints store this digest."""
    settings = [model.identity, hyperparameters.to_record(), request.seed]
    digest = hashlib.sha256(json.dumps(settings).encode())

    def hash_inputs(inputs: ModelInputs, row_indices: IndexArray) -> None:
        if isinstance(inputs, np.ndarray) and inputs.ndim == 2:
            for row_index in row_indices:
                digest.update(inputs[row_index].tobytes())
        else:
            for text in validate_texts(inputs, row_indices):
                digest.update(json.dumps(text).encode())

    for split in filter(None, (request.train, request.validation)):
        digest.update(split.targets.tobytes())
        hash_inputs(split.inputs, split.row_indices)
        if split.weights is not None:
            digest.update(split.weights.tobytes())
    for term in request.terms:
        digest.update(f"{term.checkpoint_key} {term.strength}".encode())
        for array in term.digest_arrays:
            digest.update(array.tobytes())
    if request.counterfactual_indices is not None:
        hash_inputs(request.train.inputs, request.counterfactual_indices[request.train.row_indices])
    return digest.hexdigest()
