"""Gradients of loss terms: exact for a linear model, and a running estimate for a network."""

from collections.abc import Sequence
from itertools import chain
from typing import Protocol

import torch
from torch import Tensor, nn

from fairbios.models.training.batch_outputs import BatchOutputs
from fairbios.models.training.splits import TrainingSplits

# The effective window of the exponential moving sums, in rows per class.
_WINDOW_ROWS = 512
_CHUNK_ROWS = 8192


class DifferentiableTerm(Protocol):
    """The part of `LossTerm` that defines `strength * compute_penalty(compute_sums(batch))`."""

    strength: float

    def compute_sums(self, batch: BatchOutputs) -> Tensor: ...

    def compute_penalty(self, sums: Tensor) -> Tensor: ...


def _differentiate_term(term: DifferentiableTerm, sums: Tensor) -> tuple[float, Tensor]:
    """Return the value of `term` at `sums`, and its gradient with respect to `sums`."""
    with torch.enable_grad():
        float64_sums = sums.detach().cpu().double().requires_grad_()
        value = term.strength * term.compute_penalty(float64_sums)
        return float(value.detach()), torch.autograd.grad(value, float64_sums)[0].to(sums)


def compute_exact_gradients(
    terms: Sequence[DifferentiableTerm], outputs: BatchOutputs
) -> tuple[float, Tensor, Tensor | None]:
    """Differentiate the sum of `terms` on the `outputs` of all training rows, chunk by chunk.

    Returns:
        The sum, its gradient with respect to `outputs.logits`, and its gradient with respect to
        `outputs.logit_differences` (None if those are None).
    """
    row_count = len(outputs.row_indices)
    chunks = [slice(start, start + _CHUNK_ROWS) for start in range(0, row_count, _CHUNK_ROWS)]
    variables = [outputs.logits]
    if outputs.logit_differences is not None:
        variables.append(outputs.logit_differences)

    with torch.enable_grad():
        leaves = [[v[chunk].detach().requires_grad_() for v in variables] for chunk in chunks]
        batches = [
            BatchOutputs(outputs.row_indices[chunk], outputs.targets[chunk], *chunk_leaves)
            for chunk, chunk_leaves in zip(chunks, leaves, strict=True)
        ]
        sums = [torch.stack([*map(term.compute_sums, batches)]).sum(0) for term in terms]
    values, sum_gradients = zip(*map(_differentiate_term, terms, sums, strict=True), strict=True)
    chunk_gradients = torch.autograd.grad(
        sums, list(chain.from_iterable(leaves)), sum_gradients, materialize_grads=True
    )
    gradients = [
        torch.cat(chunk_gradients[index :: len(variables)]) for index in range(len(variables))
    ]
    return sum(values), gradients[0], None if outputs.logit_differences is None else gradients[1]


class RunningTermLoss(nn.Module):
    """A surrogate mini-batch loss whose gradient estimates that of the term on all training rows.

    Evaluating the term on one batch would not work: most of its sums cover no rows, and the rest
    are noisy.
    """

    # The buffer names are stored `state_dict` keys in checkpoints.
    sizes: Tensor
    """The number of training rows in each class."""
    held: Tensor
    """The exponential moving count of rows in each class."""
    sums: Tensor
    """The exponential moving sum of `term.compute_sums`."""

    def __init__(self, term: DifferentiableTerm, splits: TrainingSplits) -> None:
        super().__init__()
        self.term = term
        targets = torch.from_numpy(splits.train.targets)
        zeros = torch.zeros(1, splits.output_count)
        dummy_batch = BatchOutputs(splits.train.row_indices[:1], targets[:1], zeros, zeros)
        self.register_buffer("sizes", targets.bincount()[:, None].float())
        self.register_buffer("held", torch.zeros_like(self.sizes))
        self.register_buffer("sums", torch.zeros_like(term.compute_sums(dummy_batch)))

    def forward(self, batch: BatchOutputs) -> Tensor:
        """Update the moving sums, and return the term linearised around their estimate."""
        batch_sums = self.term.compute_sums(batch)
        class_counts = batch.one_hot_targets.sum(0)[:, None]
        decay = (1 - 1 / self.sizes.clamp(max=_WINDOW_ROWS)) ** class_counts
        self.held = decay * self.held + class_counts
        self.sums = decay * self.sums + batch_sums.detach()
        estimated_sums = self.sums * self.sizes / self.held.clamp(min=1)
        _, sum_gradient = _differentiate_term(self.term, estimated_sums)
        return (sum_gradient * batch_sums).sum() * self.sizes.sum() / len(batch.row_indices)
