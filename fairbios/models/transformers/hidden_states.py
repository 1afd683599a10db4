"""Last-layer hidden states at requested positions, by the fastest exact method for the model."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fairbios.errors import FairbiosError
from fairbios.models.arrays import IndexArray
from fairbios.models.batching import (
    MicroBatchRunner,
    get_token_budget,
    make_batches,
    make_equal_length_batches,
)
from fairbios.models.transformers.packed import PackedEncoder, supports_packing
from fairbios.models.transformers.padded import compute_padded_states
from fairbios.models.transformers.prefix_trees import build_prefix_trees, compute_tree_states
from fairbios.models.transformers.pretrained import get_max_positions
from fairbios.models.words import RaggedArray

TokenIds = Sequence[int]

# Bounds the number of hidden states in memory.
_MAX_CHUNK_TOKENS = 65536
# In a larger tree, attention over unrelated branches costs more than prefix sharing saves.
_MAX_TREE_TOKENS = 192
_MAX_EXTENDED_TREE_TOKENS = 8192
_TEST_TOKEN_IDS = [(5, 6, 7, 8), (5, 6, 9), (5, 9, 7, 8), (7, 5)]


class HiddenStateChunk(NamedTuple):
    """The results of some queries: query `query_indices[i]` has `states[state_indices[i]]`."""

    query_indices: IndexArray
    state_indices: IndexArray
    states: Tensor


class HiddenStateReader:
    """A forward-pass runner that deduplicates texts and, for causal models, common prefixes."""

    def __init__(self, backbone: Any, device: torch.device, *, causal: bool) -> None:
        self.max_positions = get_max_positions(backbone)
        self._token_budget = get_token_budget(device)
        self._batch_runner = MicroBatchRunner()
        self._backbone = backbone
        self._packed_encoder = (
            PackedEncoder(backbone, device, backbone.dtype)
            if supports_packing(backbone.config)
            else None
        )
        sliding_window = getattr(backbone.config, "sliding_window", None)
        # GPT-Neo and Llama 4 have local attention under these names.
        windows = (
            getattr(backbone.config, name, None) for name in ("window_size", "attention_chunk_size")
        )
        limits = (_MAX_EXTENDED_TREE_TOKENS, self.max_positions, sliding_window, *windows)
        self._max_extended_tokens = min(filter(None, limits))
        self._max_tree_tokens = min(_MAX_TREE_TOKENS, self._max_extended_tokens)
        self._uses_prefix_trees = causal and self._supports_prefix_trees()

    def iter_chunks(
        self, texts: Sequence[TokenIds], rows: IndexArray, positions: IndexArray
    ) -> Iterator[HiddenStateChunk]:
        """Yield the hidden state at `positions[i]` of `texts[rows[i]]` for each query `i`.

        Raises:
            FairbiosError: If a queried text is longer than `max_positions`.
            IndexError: If a position is out of range for its text.
        """
        token_tuples = [tuple(text) for text in texts]
        unique_texts = sorted({token_tuples[row] for row in np.unique(rows)})
        index_by_text = {text: index for index, text in enumerate(unique_texts)}
        rows = np.array([index_by_text.get(text, -1) for text in token_tuples], int)[rows]
        lengths = np.array([len(text) for text in unique_texts], int)
        if self.max_positions and lengths.max(initial=0) > self.max_positions:
            raise FairbiosError(
                f"A text has {lengths.max()} tokens, which exceeds the model's limit of "
                f"{self.max_positions} positions."
            )
        if ((positions < 0) | (positions >= lengths[rows])).any():
            raise IndexError("positions contains an index that is out of range for its text")
        chunk_ids = (lengths.cumsum() - lengths) // _MAX_CHUNK_TOKENS
        for chunk_id in np.unique(chunk_ids):
            start, end = np.searchsorted(chunk_ids, [chunk_id, chunk_id + 1])
            query_indices = np.flatnonzero((start <= rows) & (rows < end))
            yield HiddenStateChunk(
                query_indices,
                *self._compute_chunk(
                    unique_texts[start:end], rows[query_indices] - start, positions[query_indices]
                ),
            )

    def _compute_chunk(
        self, texts: list[tuple[int, ...]], rows: IndexArray, positions: IndexArray
    ) -> tuple[IndexArray, Tensor]:
        """Return each query's index into the computed states, and those states."""
        depths = None
        if self._uses_prefix_trees:
            tokens, depths, node_indices = build_prefix_trees(
                texts, self._max_tree_tokens, self._max_extended_tokens
            )
            token_indices = node_indices.values[node_indices.offsets[rows] + positions].astype(
                np.int64
            )
        else:
            tokens = RaggedArray.from_lists(texts)
            token_indices = tokens.offsets[rows] + positions
        flat_indices = RaggedArray(np.arange(len(tokens.values), dtype=np.int32), tokens.offsets)
        is_requested = np.zeros(len(tokens.values), bool)
        is_requested[token_indices] = True

        def run_micro_batches(micro_batches: list[IndexArray]) -> Tensor:
            output_indices = (
                np.flatnonzero(is_requested[flat_indices.take(batch_rows).values])
                for batch_rows in micro_batches
            )
            return torch.cat(
                list(
                    map(
                        partial(self._run_forward, tokens, depths),
                        micro_batches,
                        output_indices,
                        strict=True,
                    )
                )
            )

        batches = self._make_batches(tokens.lengths)
        states = torch.cat([self._batch_runner.run(run_micro_batches, batch) for batch in batches])
        order = flat_indices.take(np.concatenate(batches)).values
        state_indices = np.empty(len(order), int)
        state_indices[order] = is_requested[order].cumsum() - 1
        return state_indices[token_indices], states

    def _make_batches(self, lengths: IndexArray) -> list[IndexArray]:
        if self._packed_encoder:
            return make_batches(lengths, self._token_budget, padded=False)
        # Padding alters some architectures' states, so only the verified tree path is padded.
        padded_lengths = (
            np.maximum(lengths, self._max_tree_tokens) if self._uses_prefix_trees else lengths
        )
        return make_equal_length_batches(padded_lengths, self._token_budget)

    def _run_forward(
        self,
        tokens: RaggedArray,
        depths: RaggedArray | None,
        batch_rows: IndexArray,
        output_indices: IndexArray,
    ) -> Tensor:
        batch_tokens = tokens.take(batch_rows)
        if self._packed_encoder:
            return self._packed_encoder(batch_tokens, output_indices)
        if depths:
            batch_depths = depths.take(batch_rows)
            # A long text without branches is faster with the model's own causal mask.
            has_branches = (
                batch_depths.values[batch_depths.offsets[1:] - 1] + 1 < batch_depths.lengths
            ).any()
            if has_branches or batch_tokens.lengths.max() <= self._max_tree_tokens:
                return compute_tree_states(self._backbone, batch_tokens, batch_depths)[
                    output_indices
                ]
        return compute_padded_states(self._backbone, 0, batch_tokens)[output_indices]

    def _supports_prefix_trees(self) -> bool:
        """Return whether prefix-tree attention reproduces the padded forward pass.

        False for recurrent models and for models that derive `position_ids` from `attention_mask`.
        """
        expected = torch.cat(
            [
                compute_padded_states(self._backbone, 0, RaggedArray.from_lists([text]))
                for text in _TEST_TOKEN_IDS
            ]
        )
        tokens, depths, node_indices = build_prefix_trees(_TEST_TOKEN_IDS, 7)
        try:
            actual = compute_tree_states(self._backbone, tokens, depths)[node_indices.values]
        except TypeError, ValueError, RuntimeError, IndexError:
            return False
        return is_close(actual, expected)


def is_close(actual: Tensor, expected: Tensor) -> bool:
    """Return whether `actual` and `expected` have the same shape and differ only by rounding."""
    tolerance = max(1e-4, 4 * torch.finfo(expected.dtype).eps)
    if actual.shape != expected.shape:
        return False
    return bool((actual - expected).float().norm() <= tolerance * expected.float().norm())
