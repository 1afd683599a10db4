"""Hidden states of a causal model for many texts, with each common prefix computed once.

Sorted texts are stored as prefix trees in depth-first order. A token's depth is its position id,
and it attends only to its ancestors.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fairbios.models.words import RaggedArray

_MIN_LONG_PREFIX_TOKENS = 48
_TREE_TO_PREFIX_RATIO = 6


class PrefixTrees(NamedTuple):
    """Prefix trees in depth-first order, and the mapping from texts to their nodes."""

    tokens: RaggedArray
    """One row per tree."""
    depths: RaggedArray
    node_indices: RaggedArray
    """For each text, the indices of its tokens in `tokens.values`."""


def build_prefix_trees(
    texts: Iterable[tuple[int, ...]], max_tree_tokens: int, max_extended_tokens: int = 0
) -> PrefixTrees:
    """Build trees from sorted `texts`, of at most `max_tree_tokens` tokens each.

    A new tree repeats the common prefix, so after a long one, such as a prompt, a tree may grow to
    `max_extended_tokens`. A text that is longer than the limit forms a tree of its own.
    """
    tokens: list[int] = []
    depths: list[int] = []
    tree_starts: list[int] = []
    paths: list[list[int]] = [[]]
    for text in texts:
        path = paths[-1]
        pairs = enumerate(zip(text, path, strict=False))
        prefix_length = next(
            (index for index, (token, node) in pairs if token != tokens[node]), None
        )
        prefix_length = min(len(text), len(path)) if prefix_length is None else prefix_length
        limit = max_tree_tokens
        if prefix_length >= _MIN_LONG_PREFIX_TOKENS:
            limit = max(limit, min(_TREE_TO_PREFIX_RATIO * prefix_length, max_extended_tokens))
        if not tree_starts or len(tokens) - tree_starts[-1] + len(text) - prefix_length > limit:
            tree_starts.append(len(tokens))
            prefix_length = 0
        paths.append(
            [*path[:prefix_length], *range(len(tokens), len(tokens) + len(text) - prefix_length)]
        )
        tokens += text[prefix_length:]
        depths += range(prefix_length, len(text))
    offsets = np.array([*tree_starts, len(tokens)])
    arrays = (RaggedArray(np.array(values, np.int32), offsets) for values in (tokens, depths))
    return PrefixTrees(next(arrays), next(arrays), RaggedArray.from_lists(paths[1:]))


def compute_tree_states(backbone: Any, tokens: RaggedArray, depths: RaggedArray) -> Tensor:
    """Return the last-layer hidden states of all tree nodes, concatenated."""
    # Padding has depth 0, so it is a root that nothing else attends to.
    input_ids, is_token, position_ids = (
        torch.from_numpy(array).to(backbone.device)
        for array in (*tokens.to_padded(0), depths.to_padded(0)[0])
    )
    indices = torch.arange(position_ids.shape[1], device=backbone.device)
    is_later = indices[:, None] > indices
    # A token's subtree ends at the first later token that is no deeper.
    is_after_subtree = ((position_ids[:, :, None] <= position_ids[:, None, :]) & is_later).cumsum(
        1
    ) > 0
    mask = torch.zeros_like(is_after_subtree, dtype=backbone.dtype)
    mask.masked_fill_(is_after_subtree | is_later.T, torch.finfo(backbone.dtype).min)
    arguments = {"attention_mask": mask[:, None], "position_ids": position_ids, "use_cache": False}
    return backbone(input_ids=input_ids, **arguments)[0][is_token]
