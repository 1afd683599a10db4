"""Reduces the word or token vectors of each text to one vector."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from fairbios.models.arrays import FloatArray, IndexArray
from fairbios.models.words import RaggedArray


def average_embeddings(embeddings: FloatArray, index_lists: RaggedArray) -> FloatArray:
    """Return the mean of the rows of `embeddings` that each list indexes (zeros if empty)."""
    indices = torch.from_numpy(index_lists.values)
    offsets = torch.from_numpy(index_lists.offsets[:-1]).int()
    return embedding_bag(indices, torch.from_numpy(embeddings), offsets, mode="mean").numpy()


def pool_states(states: Tensor, offsets: IndexArray, mode: str, first_position: int = 0) -> Tensor:
    """Return one float32 vector per text.

    Args:
        states: The concatenated token states of all texts.
        offsets: Text `i` has the states `states[offsets[i]:offsets[i + 1]]`, at least one.
        mode: `cls`, `last`, `max`, `mean`, `mean_sqrt_length` (the sum over the square root of the
            token count) or `weighted_mean` (weighted by position, counted from 1).
        first_position: The index of each text's first state, if earlier ones were removed.
    """
    bounds = torch.from_numpy(offsets).to(states.device, non_blocking=True)
    if mode in ("cls", "last"):
        return states[bounds[:-1] if mode == "cls" else bounds[1:] - 1].float()
    # mps has no gradient of `segment_reduce`.
    if mode == "max" and states.device.type != "mps":
        return torch.segment_reduce(states.float(), "max", offsets=bounds)
    indices = torch.arange(len(states), device=states.device)
    if mode in ("mean", "max"):
        return embedding_bag(indices, states.float(), bounds[:-1], mode=mode)
    lengths = np.diff(offsets)
    if mode == "mean_sqrt_length":
        weights = np.repeat(lengths**-0.5, lengths)
    else:
        weights = np.arange(len(states)) - np.repeat(offsets[:-1], lengths) + first_position + 1.0
        weights /= np.repeat(np.add.reduceat(weights, offsets[:-1]), lengths)
    weighted_states = states.float() * torch.from_numpy(weights).float().to(states.device)[:, None]
    return embedding_bag(indices, weighted_states, bounds[:-1], mode="sum")
