"""Seeded, batched sampling from a causal model with a key-value cache."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairbios.errors import FairbiosError
from fairbios.models.arrays import IndexArray
from fairbios.models.batching import MicroBatchRunner, get_token_budget, make_equal_length_batches
from fairbios.models.device import enforce_ieee_inference
from fairbios.models.transformers.language_model import LanguageModel

# A decoding step runs one token per row, so a batch needs a multiple of the usual token budget.
_TOKEN_BUDGET_FACTOR = 6


@dataclass(frozen=True)
class Sampler:
    """A top-k sampler. Each prompt has its own seed, so results do not depend on batching."""

    top_k: int = 40
    max_new_tokens: int = 30
    stop_pattern: re.Pattern[str] = re.compile(r"[.!?\n]")
    """A continuation stops at its first match."""

    def generate_continuations(
        self, model: LanguageModel, prompts: Sequence[str], seeds: Sequence[Sequence[int]]
    ) -> list[str]:
        """Return one continuation of each of `prompts`, sampled with the matching seed.

        Raises:
            FairbiosError: If a prompt plus `max_new_tokens` exceeds `model.max_tokens`.
        """
        tokens = model.tokens(prompts)
        lengths = np.array([len(token_ids) for token_ids in tokens]) + self.max_new_tokens
        if lengths.max(initial=0) > model.max_tokens:
            raise FairbiosError(
                f"The longest prompt plus max_new_tokens is {lengths.max()} tokens, which exceeds "
                f"the limit of {model.max_tokens} for {model.name}."
            )
        uniforms = np.array([self.draw_uniforms(seed) for seed in seeds])
        decode = partial(model.tokenizer.decode, clean_up_tokenization_spaces=False)

        @cache
        def is_stop_token(token: int) -> bool:
            return token == model.tokenizer.eos_token_id or bool(
                self.stop_pattern.search(decode([token]))
            )

        def run_micro_batches(micro_batches: list[IndexArray]) -> list[list[int]]:
            return [
                generated_tokens
                for rows in micro_batches
                for generated_tokens in self._generate_tokens(
                    model, [tokens[row] for row in rows], uniforms[rows], is_stop_token
                )
            ]

        texts, batch_runner = [""] * len(prompts), MicroBatchRunner()
        for batch in make_equal_length_batches(
            lengths, _TOKEN_BUDGET_FACTOR * get_token_budget(model.device)
        ):
            for row, generated_tokens in zip(
                batch, batch_runner.run(run_micro_batches, batch), strict=True
            ):
                # Decoded alone, the first token may lose its leading space.
                prompt_text, full_text = (
                    decode(token_ids, skip_special_tokens=True)
                    for token_ids in (tokens[row], tokens[row] + generated_tokens)
                )
                texts[row] = self.extract_first_sentence(full_text[len(prompt_text) :])
        return texts

    def extract_first_sentence(self, text: str) -> str:
        """Return `text` up to and including the first match of `stop_pattern`."""
        match = self.stop_pattern.search(text)
        return (text[: match.end()] if match else text).rstrip()

    def draw_uniforms(self, seed: Sequence[int]) -> NDArray[np.float64]:
        """Return one uniform random number in [0, 1) per decoding step."""
        return np.random.default_rng(seed).random(self.max_new_tokens)

    def sample_tokens(self, logits: Tensor, uniforms: Tensor) -> Tensor:
        """Sample one top-k token per row by evaluating the inverse CDF at `uniforms[row]`."""
        top_logits, tokens = logits.topk(min(self.top_k, logits.shape[1]))
        cumulative = top_logits.float().softmax(1).cumsum(1)
        return tokens.gather(1, (cumulative[:, :-1] <= uniforms[:, None]).sum(1, keepdim=True))

    @enforce_ieee_inference()
    def _generate_tokens(
        self,
        model: LanguageModel,
        prompts: list[list[int]],
        uniforms: NDArray[np.float64],
        is_stop_token: Callable[[int], bool],
    ) -> list[list[int]]:
        """Return the generated token ids for `prompts`, which must have equal lengths.

        Each unique prompt is run once, and finished rows are dropped from the batch.
        """
        to_tensor = partial(torch.tensor, device=model.device)
        unique_prompts, prompt_indices = np.unique(prompts, axis=0, return_inverse=True)
        logits, kv_cache = model.compute_next_logits(to_tensor(unique_prompts), None)
        logits = logits[to_tensor(prompt_indices)]
        generated_tokens: list[list[int]] = [[] for _ in prompts]
        rows = np.arange(len(prompts))
        for step in range(self.max_new_tokens):
            tokens = self.sample_tokens(
                logits, to_tensor(uniforms[rows, step], dtype=torch.float32)
            )
            sampled_ids = tokens[:, 0].tolist()
            for row, token in zip(rows, sampled_ids, strict=True):
                generated_tokens[row].append(token)
            active = np.flatnonzero([not is_stop_token(token) for token in sampled_ids])
            if not len(active) or step + 1 == self.max_new_tokens:
                break
            if step == 0 or len(active) < len(rows):
                kv_cache.reorder_cache(to_tensor(prompt_indices[active] if step == 0 else active))
            rows = rows[active]
            logits, kv_cache = model.compute_next_logits(tokens[to_tensor(active)], kv_cache)
        return generated_tokens
