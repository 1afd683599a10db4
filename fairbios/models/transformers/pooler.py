"""Tokenizes and pools texts for a transformer as its `SentenceConfig` specifies."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairbios.errors import FairbiosError
from fairbios.models.arrays import IndexArray
from fairbios.models.pooling import pool_states
from fairbios.models.sentence_modules.config import SentenceConfig
from fairbios.models.transformers.pretrained import Tokenizer
from fairbios.models.words import RaggedArray


class SentencePooler:
    """The steps before and after a transformer's forward pass.

    Args:
        tokenizer: The model's tokenizer.
        config: The prompt, casing and pooling.
        max_tokens: The requested token limit, or None for the model's own.
        max_positions: The maximum sequence length of the architecture.

    Raises:
        FairbiosError: If the limit leaves no token for the text.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        config: SentenceConfig,
        max_tokens: int | None,
        max_positions: int | None,
    ) -> None:
        self._tokenizer, self._config = tokenizer, config
        self._max_tokens = tokenizer.resolve_max_tokens(
            max_tokens or config.max_tokens, max_positions
        )
        self._skipped_count = 0
        if config.prompt:
            token_ids = self.tokenize([""])[0].values
            if len(token_ids) >= self._max_tokens:
                raise FairbiosError(
                    f"The prompt {config.prompt!r} leaves no token for a text at "
                    f"max_tokens={self._max_tokens}."
                )
            if not config.pools_prompt:
                has_end_token = int(token_ids[-1]) in tokenizer.hf_tokenizer.all_special_ids
                self._skipped_count = len(token_ids) - has_end_token

    def tokenize(self, texts: list[str]) -> tuple[RaggedArray, NDArray[np.bool_]]:
        """Return the token ids of each text after the prompt, and whether it was truncated."""
        if prompt := self._config.prompt:
            texts = [prompt + text for text in texts]
        return self._tokenizer(texts, self._max_tokens, lower_case=self._config.lower_case)

    def pool(self, states: Tensor, offsets: IndexArray) -> Tensor:
        """Return one float32 vector per text, with the arguments of `pool_states`."""
        if self._skipped_count:
            lengths = np.diff(offsets)
            positions = np.arange(len(states)) - np.repeat(offsets[:-1], lengths)
            # A text that adds no token to the prompt keeps its last one.
            skipped_counts = np.minimum(self._skipped_count, lengths - 1)
            indices = np.flatnonzero(positions >= np.repeat(skipped_counts, lengths))
            states = states[torch.from_numpy(indices)]
            offsets = offsets - np.concatenate([[0], skipped_counts.cumsum()])
        modes = self._config.pooling_modes
        return torch.cat(
            [pool_states(states, offsets, mode, self._skipped_count) for mode in modes], 1
        )
