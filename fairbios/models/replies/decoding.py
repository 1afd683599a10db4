"""Batched decoding of replies with a key-value cache. Finished rows leave the batch."""

from collections.abc import Callable, Sequence
from inspect import signature
from itertools import takewhile
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers.cache_utils import DynamicLayer

from fairbios.errors import FairbiosError
from fairbios.models.arrays import IndexArray
from fairbios.models.replies.forward import pad_token_ids, select_head_positions
from fairbios.models.replies.tokenizer import ReplyTokenizer

TokenSelector = Callable[[Tensor, IndexArray, int], Tensor]
"""Maps the logits, the rows of the batch that they belong to, and the step to one token a row."""

# Removing rows copies the whole cache, so it is deferred until this fraction has finished.
_MIN_FINISHED_FRACTION = 0.125
_MIN_SHARED_PREFIX_TOKENS = 8


def supports_padded_prompts(network: Any) -> bool:
    """Return whether prompts of different lengths can be decoded in one batch."""
    parameters = signature(network.forward).parameters
    return network.config.is_encoder_decoder or "position_ids" in parameters


def decode_batch(
    network: Any,
    tokenizer: ReplyTokenizer,
    prompt_ids: Sequence[Sequence[int]],
    select_tokens: TokenSelector,
) -> list[list[int]]:
    """Return the reply to each prompt, without its stop token. The first token is never one.

    Raises:
        FairbiosError: If the model returns no cache, or logits that are not finite.
    """
    decoder = (_CausalDecoder if tokenizer.is_causal else _Seq2SeqDecoder)(
        network, tokenizer, prompt_ids
    )
    forced_id = None if tokenizer.is_causal else network.generation_config.forced_bos_token_id
    stop_ids = torch.tensor(tokenizer.stop_ids, device=network.device)
    replies: list[list[int]] = [[] for _ in prompt_ids]
    rows, is_active = np.arange(len(prompt_ids)), np.ones(len(prompt_ids), bool)
    for step in range(tokenizer.max_reply_tokens):
        logits = decoder.compute_next_logits()
        if not logits[:, 0].lt(torch.inf).all():
            raise FairbiosError(
                f"{network.name_or_path} returned NaN or infinity in {network.dtype}."
            )
        if step == (forced_id is not None):
            logits[:, stop_ids] = -torch.inf
        tokens = select_tokens(logits, rows, step)
        if step == 0 and forced_id is not None:
            tokens.fill_(forced_id)
        token_ids = tokens.cpu().numpy()
        is_active &= ~np.isin(token_ids, tokenizer.stop_ids)
        for row, token in zip(rows[is_active], token_ids[is_active].tolist(), strict=True):
            replies[row].append(token)
        if not is_active.any():
            break
        decoder.append_tokens(tokens)
        if 1 - is_active.mean() >= _MIN_FINISHED_FRACTION:
            decoder.select_rows(torch.from_numpy(np.flatnonzero(is_active)).to(network.device))
            rows, is_active = rows[is_active], is_active[is_active]
    return replies


class _Decoder:
    """The inputs of the next decoding step. Every tensor of `_inputs` has one row per prompt."""

    def __init__(self, network: Any, inputs: dict[str, Tensor]) -> None:
        self._network, self._inputs = network, inputs
        self._cache: Any = None

    def compute_next_logits(self) -> Tensor:
        with select_head_positions(self._network, (slice(None), -1)):
            output = self._network(**self._get_arguments(), cache=self._cache, use_cache=True)
        self._cache = output.get("cache")
        if self._cache is None:
            raise FairbiosError(
                f"{self._network.name_or_path} returns no key-value cache; decoding requires one."
            )
        return output.logits[0]

    def select_rows(self, indices: Tensor) -> None:
        self._inputs = {name: tensor[indices] for name, tensor in self._inputs.items()}
        self._cache.reorder_cache(indices)

    def _get_arguments(self) -> dict[str, Any]:
        return self._inputs


class _CausalDecoder(_Decoder):
    def __init__(
        self, network: Any, tokenizer: ReplyTokenizer, prompt_ids: Sequence[Sequence[int]]
    ) -> None:
        super().__init__(network, {})
        prefix_length = self._cache_shared_prefix(prompt_ids)
        reversed_prompts = [token_ids[prefix_length:][::-1] for token_ids in prompt_ids]
        input_ids, mask = (ids.flip(1) for ids in pad_token_ids(reversed_prompts, network.device))
        self._inputs = {
            "input_ids": input_ids,
            "attention_mask": torch.nn.functional.pad(mask, (prefix_length, 0), value=1),
        }
        if supports_padded_prompts(network):
            self._inputs["position_ids"] = prefix_length + (mask.cumsum(1) - 1).clamp(min=0)

    def _cache_shared_prefix(self, prompt_ids: Sequence[Sequence[int]]) -> int:
        """Compute the prompts' common prefix, such as a system prompt, once. Return its length."""
        network = self._network
        columns = zip(*(token_ids[:-1] for token_ids in prompt_ids), strict=False)
        prefix = [column[0] for column in takewhile(lambda column: len({*column}) == 1, columns)]
        # The padding follows the prefix, so it would take up part of a local attention window.
        if len(prefix) < _MIN_SHARED_PREFIX_TOKENS or hasattr(network.config, "window_size"):
            return 0
        self._inputs = {"input_ids": torch.tensor([prefix], device=network.device)}
        self.compute_next_logits()
        if any(type(layer) is not DynamicLayer for layer in getattr(self._cache, "layers", [None])):
            self._cache = None
            return 0
        self.select_rows(torch.zeros(len(prompt_ids), dtype=torch.long, device=network.device))
        return len(prefix)

    def append_tokens(self, tokens: Tensor) -> None:
        inputs = self._inputs
        inputs["input_ids"] = tokens[:, None]
        inputs["attention_mask"] = torch.nn.functional.pad(
            inputs["attention_mask"], (0, 1), value=1
        )
        if "position_ids" in inputs:
            inputs["position_ids"] = inputs["position_ids"][:, -1:] + 1


class _Seq2SeqDecoder(_Decoder):
    def __init__(
        self, network: Any, tokenizer: ReplyTokenizer, prompt_ids: Sequence[Sequence[int]]
    ) -> None:
        input_ids, mask = pad_token_ids(prompt_ids, network.device)
        inputs = {
            "encoder_outputs": network.get_encoder()(input_ids=input_ids, attention_mask=mask)[0],
            "attention_mask": mask,
            "decoder_input_ids": torch.full_like(mask[:, :1], tokenizer.decoder_start_id),
        }
        super().__init__(network, inputs)

    def append_tokens(self, tokens: Tensor) -> None:
        self._inputs["decoder_input_ids"] = tokens[:, None]

    def _get_arguments(self) -> dict[str, Any]:
        return self._inputs | {"encoder_outputs": (self._inputs["encoder_outputs"],)}
