"""Fits logistic regression on the rows of a dense matrix, block by block and without copying it."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from fairbios.models.arrays import Json, validate_matrix
from fairbios.models.linear.logistic import add_loss_terms, fit_logistic
from fairbios.models.linear.preconditioners import KroneckerPreconditioner
from fairbios.models.linear.problem import (
    DifferenceBlock,
    FeatureStatistics,
    LabelledBlocks,
    LogisticProblem,
)
from fairbios.models.training.fit_request import FitRequest
from fairbios.models.training.networks import LinearHead, gather_rows
from fairbios.models.training.splits import Split

# Small enough that a block stays in the CPU cache between `matmat` and `rmatmat`.
_CPU_BLOCK_ROWS = 2048
_GPU_BLOCK_ROWS = 65536
_MAX_SAMPLE_ROWS = 16384


@dataclass(frozen=True)
class _DenseBlock:
    """The `FeatureBlock` for `(vectors - centre) * scales`, which is never materialised."""

    vectors: Tensor
    centre: Tensor
    scales: Tensor

    @property
    def row_count(self) -> int:
        return len(self.vectors)

    # With few classes, BLAS is fastest when they are the contiguous rows of the product.
    def matmat(self, weights: Tensor) -> Tensor:
        return ((weights.T.contiguous() @ self.vectors.T).T - self.centre @ weights) * self.scales

    def rmatmat(self, residuals: Tensor) -> Tensor:
        residuals = residuals * self.scales
        return (residuals.T @ self.vectors).T - self.centre.outer(residuals.sum(0))


def sample_vectors(split: Split, device: torch.device) -> Tensor:
    """Return evenly spaced rows of `split` on `device`, enough to estimate their covariance."""
    stride = -(-len(split.row_indices) // _MAX_SAMPLE_ROWS)
    return gather_rows(validate_matrix(split.inputs), split.row_indices[::stride], device)


def fit_linear_head(
    request: FitRequest, penalty: float | None, normalize: bool, device: torch.device
) -> tuple[LinearHead, Json]:
    """Fit a linear head on the vectors in `request`.

    Args:
        request: The data and loss terms.
        penalty: The L2 strength, or None to select it as in `fit_logistic`.
        normalize: Whether the head scales each centred vector to unit length.
        device: The device to train on.

    Returns:
        The trained head and the training summary.
    """
    sample = sample_vectors(request.train, device)
    config = {"width": sample.shape[1], "outputs": request.output_count, "normalize": normalize}
    head = LinearHead(config)
    head.to(device).centre = sample.mean(0)
    sample = head.represent_batch(sample)
    mean = sample.mean(0)
    sample -= mean
    eigenvalues, eigenvectors = torch.linalg.eigh((sample.T @ sample / len(sample)).cpu().double())
    statistics = FeatureStatistics(mean, eigenvalues.clamp(min=0).to(mean))
    preconditioner = KroneckerPreconditioner(statistics, eigenvectors.to(mean))
    train_split = _sort_rows(request.train)
    train = _make_blocks(train_split, head)
    validation = _make_blocks(_sort_rows(request.validation), head) if request.validation else None
    problem = LogisticProblem(
        train, validation, statistics, preconditioner, request.output_count, request.terms
    )
    if request.counterfactual_indices is not None:
        row_indices = request.counterfactual_indices[train_split.row_indices]
        counterfactuals = _make_blocks(replace(train_split, row_indices=row_indices), head)
        problem = replace(
            problem,
            iter_differences=lambda: map(
                DifferenceBlock, train.iter_blocks(), counterfactuals.iter_blocks(), strict=True
            ),
        )
    solution = add_loss_terms(problem, fit_logistic(problem, penalty))
    head.load_state_dict({"weight": solution.weight, "bias": solution.bias, "centre": head.centre})
    return head, solution.summary


def _sort_rows(split: Split) -> Split:
    """Sort `split` by row index, so that consecutive rows can be sliced without a copy."""
    order = np.argsort(split.row_indices, kind="stable")
    weights = None if split.weights is None else split.weights[order]
    return Split(split.inputs, split.row_indices[order], split.targets[order], weights)


def _make_blocks(split: Split, head: LinearHead) -> LabelledBlocks:
    """Keep the blocks on the GPU if they fit. Otherwise read them from the inputs in each pass."""
    device, dimension = head.device, len(head.centre)
    matrix = validate_matrix(split.inputs, dimension)
    row_indices, row_count = split.row_indices, len(split.row_indices)
    if device.type == "cuda" and row_count * dimension * 8 < torch.cuda.mem_get_info(device)[0]:
        block_indices = np.split(row_indices, range(_GPU_BLOCK_ROWS, row_count, _GPU_BLOCK_ROWS))
        gpu_vectors = (gather_rows(matrix, indices, device) for indices in block_indices)
        blocks = [
            _DenseBlock(vectors, head.centre, head.compute_scales(vectors))
            for vectors in gpu_vectors
        ]
        return LabelledBlocks.from_split(blocks.__iter__, split, device)

    block_indices = np.split(row_indices, range(_CPU_BLOCK_ROWS, row_count, _CPU_BLOCK_ROWS))
    block_scales = [
        head.compute_scales(gather_rows(matrix, indices, device)) for indices in block_indices
    ]
    # torch warns about read-only arrays, such as memory maps.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        all_vectors = torch.from_numpy(matrix if min(matrix.strides) >= 0 else matrix.copy())
    buffer = all_vectors.new_empty(_CPU_BLOCK_ROWS, dimension)

    def iter_blocks() -> Iterator[_DenseBlock]:
        for indices, scales in zip(block_indices, block_scales, strict=True):
            if (np.diff(indices) == 1).all():
                vectors = all_vectors[indices[0] : indices[-1] + 1]
            else:
                vectors = torch.index_select(
                    all_vectors, 0, torch.from_numpy(indices), out=buffer[: len(indices)]
                )
            yield _DenseBlock(vectors.to(device, torch.float32), head.centre, scales)

    return LabelledBlocks.from_split(iter_blocks, split, device)
