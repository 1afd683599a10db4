"""Differentiable sampling of replies with the straight-through Gumbel-softmax estimator."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fairbios.models.arrays import IndexArray
from fairbios.models.batching import make_equal_length_batches
from fairbios.models.replies.decoding import decode_batch, supports_padded_prompts
from fairbios.models.replies.forward import compute_reply_logits, pad_token_ids
from fairbios.models.replies.model import ReplyModel

_MIN_TEMPERATURE, _DECAY_FACTOR, _DECAY_STEP_COUNT = 0.3, 1.1, 200


class SampledReplies(NamedTuple):
    """Sampled replies with their end tokens: as lists, and padded on the right."""

    id_lists: list[list[int]]
    token_ids: Tensor
    mask: Tensor
    logits: Tensor
    """[token, vocabulary]: the logits of each token in `mask`. They have gradients."""
    relaxed_tokens: Tensor
    """The Gumbel-softmax of `logits`."""

    def embed_tokens(self, table: Tensor) -> Tensor:
        """Return `table[token_ids]`, with the gradient of `relaxed_tokens @ table`."""
        relaxed_vectors = self.relaxed_tokens @ table[: self.relaxed_tokens.shape[1]]
        residuals = relaxed_vectors - relaxed_vectors.detach()
        return table[self.token_ids].index_put((self.mask.bool(),), residuals, accumulate=True)


def get_temperature(step: int) -> float:
    """Return the paper's temperature: 1, divided by 1.1 every 200 steps, down to 0.3."""
    return max(_DECAY_FACTOR ** -(step // _DECAY_STEP_COUNT), _MIN_TEMPERATURE)


def sample_replies(
    model: ReplyModel,
    prompt_ids: Sequence[Sequence[int]],
    noise_indices: IndexArray,
    temperature: float,
    autocast: torch.autocast,
) -> SampledReplies:
    """Sample one reply per prompt, without dropout.

    Decoding runs without gradients. One teacher-forced pass over its result then gives the same
    logits with gradients, at a fraction of the cost of backpropagating through every step.

    Args:
        model: The reply model.
        prompt_ids: The output of `model.encode_prompts`.
        noise_indices: Prompts with equal indices, from 0, get the same Gumbel noise. Their replies
            then differ only where their distributions do.
        temperature: The temperature of the softmax. It affects only the gradient.
        autocast: The context of the network's forward passes.
    """
    network, tokenizer = model.network, model.tokenizer
    noise_by_step: list[Tensor] = []
    reply_ids: list[list[int]] = [[] for _ in prompt_ids]

    def decode_rows(batch_rows: IndexArray) -> None:
        def select_tokens(logits: Tensor, rows: IndexArray, step: int) -> Tensor:
            if step == len(noise_by_step):
                shape = (int(noise_indices.max()) + 1, logits.shape[1])
                uniforms = torch.rand(shape, device=logits.device).clamp_(min=1e-20)
                noise_by_step.append(uniforms.log_().neg_().log_().neg_())
            return (logits + noise_by_step[step][noise_indices[batch_rows[rows]]]).argmax(1)

        prompts = [prompt_ids[row] for row in batch_rows]
        replies = decode_batch(network, tokenizer, prompts, select_tokens)
        for row, ids in zip(batch_rows, replies, strict=True):
            reply_ids[row] = [*ids, tokenizer.end_id][: tokenizer.max_reply_tokens]

    lengths = np.array(list(map(len, prompt_ids)))
    batches = [np.arange(len(lengths))]
    if not supports_padded_prompts(network):
        batches = make_equal_length_batches(lengths, int(lengths.sum()))
    was_training = network.training
    try:
        network.eval()
        with torch.no_grad(), autocast:
            for batch_rows in batches:
                decode_rows(batch_rows)
        # A separate context: autocast would reuse weights that it cast without gradients.
        with autocast:
            logits = compute_reply_logits(network, model.collate(prompt_ids, reply_ids))
    finally:
        network.train(was_training)
    token_ids, mask = pad_token_ids(reply_ids, network.device)
    rows, steps = mask.nonzero(as_tuple=True)
    noise = torch.stack(noise_by_step)[steps, torch.from_numpy(noise_indices).to(rows)[rows]]
    relaxed_tokens = ((logits + noise) / temperature).softmax(1)
    return SampledReplies(reply_ids, token_ids, mask, logits, relaxed_tokens)
