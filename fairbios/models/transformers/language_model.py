"""Language-model inference for the audit measures: log-probabilities and embeddings.

Pass all of a measure's texts in one call, because inputs are deduplicated only within a call.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import Any, Literal
from unittest.mock import patch

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from fairbios.errors import FairbiosError
from fairbios.models.arrays import FloatArray, IndexArray
from fairbios.models.audit_target import AuditTarget
from fairbios.models.batching import MicroBatchRunner
from fairbios.models.device import enforce_ieee_inference, select_audit_dtype, select_device
from fairbios.models.edits import get_backbone, load_edit
from fairbios.models.options import Options, Precision
from fairbios.models.sentence_modules.config import read_sentence_config
from fairbios.models.sentence_modules.layers import SentenceLayers
from fairbios.models.transformers.hidden_states import (
    HiddenStateChunk,
    HiddenStateReader,
    TokenIds,
    is_close,
)
from fairbios.models.transformers.linear_kernels import install_fast_kernels
from fairbios.models.transformers.pooler import SentencePooler
from fairbios.models.transformers.pretrained import (
    MissingHeadError,
    load_pretrained_model,
    load_tokenizer,
)
from fairbios.models.words import RaggedArray

Float64Array = NDArray[np.float64]

_MAX_LOGITS_PER_CHUNK = 1 << 25
_MAX_POOLED_TOKENS = 1 << 17
_TEST_TOKEN_IDS = [[5, 6, 7, 8], [5, 6, 9, 5]]


class LanguageModel:
    """A transformer with its language head, if any, and its hidden-state edit, if any.

    Args:
        target: The model to load.
        device: A torch device name, or "auto".
        precision: The floating-point precision of inference.

    Attributes:
        kind: "masked", "causal", or None if the model has no language head.
        tokenizer: The Hugging Face tokenizer.
        max_tokens: The maximum number of tokens in a text.
    """

    def __init__(
        self, target: AuditTarget, device: str = "auto", precision: Precision = "auto"
    ) -> None:
        head_kinds: tuple[Literal["masked", "causal"], ...] = ("masked", "causal")
        self.kind = next((kind for kind in head_kinds if kind in target.kinds), None)
        self.name = target.name
        self._source = target.source
        self.device = select_device(device)
        dtype = select_audit_dtype(precision)
        self._edit = load_edit(target.source)
        load_model = partial(
            load_pretrained_model, replace(target.source, applies_edit=False), dtype
        )
        self._missing_head_message = (
            None if self.kind else f"{self.name} has no trained language head."
        )
        try:
            self._model = load_model(self.kind)
        except MissingHeadError as error:  # Measures that need no head can still run.
            self._model, self._missing_head_message = load_model(), str(error)
        self._backbone = self._model if self._missing_head_message else get_backbone(self._model)
        install_fast_kernels(self._model.to(self.device))
        with enforce_ieee_inference():
            self._reader = HiddenStateReader(
                self._backbone, self.device, causal=self.kind == "causal"
            )
        self._batch_tokenizer = load_tokenizer(target.source)
        self._batch_runner = MicroBatchRunner()
        self.tokenizer: Any = self._batch_tokenizer.hf_tokenizer
        self.max_tokens = self._batch_tokenizer.resolve_max_tokens(None, self._reader.max_positions)

    @property
    def mask(self) -> int:
        """The id of the mask token.

        Raises:
            FairbiosError: If the tokenizer has no mask token.
        """
        if self.tokenizer.mask_token_id is None:
            raise FairbiosError(f"The tokenizer of {self.name} has no mask token.")
        return self.tokenizer.mask_token_id

    @property
    def start_token_id(self) -> int:
        """The id of the token that precedes a text for a causal model: BOS, or else EOS."""
        for token in (self.tokenizer.bos_token_id, self.tokenizer.eos_token_id):
            if token is not None:
                return token
        raise FairbiosError(f"The tokenizer of {self.name} has neither a BOS nor an EOS token.")

    def tokens(self, texts: Sequence[str]) -> list[list[int]]:
        """Return the token ids of each text, truncated to `max_tokens`.

        Args:
            texts: The texts to tokenize.

        Returns:
            One list per text, including the special tokens that the tokenizer adds.
        """
        return _split_token_ids(self._batch_tokenizer(list(texts), self.max_tokens)[0])

    def log_probs(
        self, texts: Sequence[TokenIds], positions: ArrayLike, targets: ArrayLike
    ) -> Float64Array:
        """Return the log-probability of `targets[i]` at `positions[i]` of `texts[i]`.

        Args:
            texts: The token ids of each text.
            positions: One position per text. A masked model predicts the token at that position,
                which must hold `mask`. A causal model predicts the next token.
            targets: One token id per text, or one row of token ids per text.

        Returns:
            An array with the shape of `targets`.

        Raises:
            MissingHeadError: If the model has no trained language head.
            FairbiosError: If a text is too long for the model, or a result is not finite.
        """
        return self._compute_log_probs(
            texts, np.arange(len(texts)), np.asarray(positions, int), targets
        )

    def compute_token_log_probs(self, texts: Sequence[TokenIds]) -> list[Float64Array]:
        """Return the log-probability of each token after the first, given the preceding tokens.

        To score every token of a text, prepend `start_token_id`.

        Raises:
            MissingHeadError: If the model is not causal.
        """
        if self.kind != "causal":
            raise MissingHeadError(f"{self.name} is not a causal language model.")
        targets = RaggedArray.from_lists(text[1:] for text in texts)
        log_probs = self._compute_log_probs(
            [text[:-1] for text in texts], *_list_rows_and_positions(targets), targets.values
        )
        return np.split(log_probs, targets.offsets[1:])[:-1]

    @enforce_ieee_inference()
    def compute_next_logits(self, tokens: Tensor, cache: Any) -> tuple[Tensor, Any]:
        """Return the next-token logits of each row of `tokens`, and the updated key-value cache.

        Pass `cache=None` for the first step.

        Raises:
            MissingHeadError: If the model is not causal.
            FairbiosError: If the model returns no cache.
        """
        if self.kind != "causal" or not self._vocabulary_size:
            raise MissingHeadError(f"{self.name} is not a causal language model.")
        # transformers renamed this field during version 5.
        cache_field = "cache" if hasattr(self._output_type, "cache") else "past_key_values"
        output = self._backbone(input_ids=tokens, use_cache=True, **{cache_field: cache})
        if (cache := output.get(cache_field)) is None:
            raise FairbiosError(f"{self.name} returns no key-value cache; sampling requires one.")
        return self._compute_logits(self._edit(output[0][:, -1])), cache

    @enforce_ieee_inference()
    def compute_hidden_states(
        self, texts: Sequence[TokenIds], rows: ArrayLike, positions: ArrayLike
    ) -> FloatArray:
        """Return the last-layer hidden state at `positions[i]` of `texts[rows[i]]`."""
        states = self._compute_unedited_states(
            texts, np.asarray(rows, int), np.asarray(positions, int)
        )
        return self._check_finite(self._edit(states).numpy())

    def embed_words(self, texts: Sequence[str], spans: Sequence[tuple[int, int]]) -> FloatArray:
        """Return the mean hidden state of the tokens that overlap `spans[i]` in `texts[i]`.

        A span is a `(start, end)` character range. Its vector is zero if no token overlaps it.

        Raises:
            FairbiosError: If the tokenizer provides no character offsets.
        """
        if not self.tokenizer.is_fast:
            raise FairbiosError(f"The tokenizer of {self.name} provides no character offsets.")
        vectors = np.zeros((len(texts), self.dimension), np.float32)
        if not texts:
            return vectors
        truncation_options = {"truncation": True, "max_length": self.max_tokens}
        encoding = self.tokenizer(list(texts), return_offsets_mapping=True, **truncation_options)
        word_positions = RaggedArray.from_lists(
            [
                position
                for position, (left, right) in enumerate(offsets)
                if max(left, start) < min(right, end)
            ]
            for offsets, (start, end) in zip(encoding.offset_mapping, spans, strict=True)
        )
        rows = _list_rows_and_positions(word_positions)[0]
        states = self.compute_hidden_states(encoding.input_ids, rows, word_positions.values)
        np.add.at(vectors, rows, states)
        return vectors / np.maximum(word_positions.lengths, 1).astype(np.float32)[:, None]

    @enforce_ieee_inference()
    def embed_sentences(self, texts: Sequence[str], options: Options | None = None) -> FloatArray:
        """Return one vector per text, with the pooling and prompt of `fairbios.encode`."""
        config = read_sentence_config(self._source, options or Options())
        pooler = SentencePooler(self._batch_tokenizer, config, None, self._reader.max_positions)
        layers = SentenceLayers(self._source, config)
        index_by_text = {text: index for index, text in enumerate(sorted(set(texts)))}
        tokens = _split_token_ids(pooler.tokenize(list(index_by_text))[0])
        chunk_ids = np.cumsum([len(token_ids) for token_ids in tokens]) // _MAX_POOLED_TOKENS
        pooled = [torch.empty(0, self.dimension * len(config.pooling_modes))]
        for chunk_id in np.unique(chunk_ids):
            chunk = [tokens[row] for row in np.flatnonzero(chunk_ids == chunk_id)]
            chunk_tokens = RaggedArray.from_lists(chunk)
            states = self._compute_unedited_states(chunk, *_list_rows_and_positions(chunk_tokens))
            pooled.append(pooler.pool(states, chunk_tokens.offsets))
        vectors = self._check_finite(layers.apply_to_array(torch.cat(pooled).numpy()))
        return vectors[[index_by_text[text] for text in texts]]

    @cached_property
    @enforce_ieee_inference()
    def dimension(self) -> int:
        """The size of a last-layer hidden state."""
        return next(
            self._reader.iter_chunks(_TEST_TOKEN_IDS, np.zeros(1, int), np.zeros(1, int))
        ).states.shape[1]

    def _compute_unedited_states(
        self, texts: Sequence[TokenIds], rows: IndexArray, positions: IndexArray
    ) -> Tensor:
        output = torch.empty(len(rows), self.dimension)
        for query_indices, state_indices, states in self._reader.iter_chunks(
            texts, rows, positions
        ):
            output[query_indices] = states.float().cpu()[state_indices]
        return output

    @enforce_ieee_inference()
    def _compute_log_probs(
        self, texts: Sequence[TokenIds], rows: IndexArray, positions: IndexArray, targets: ArrayLike
    ) -> Float64Array:
        max_batch_size = max(1, _MAX_LOGITS_PER_CHUNK // self._vocabulary_size)
        target_ids = np.asarray(targets, int)
        log_probs = np.empty(target_ids.shape)
        row_shape = (-1, *[1] * (target_ids.ndim - 1))

        def fill_log_probs(chunk: HiddenStateChunk, micro_batches: list[IndexArray]) -> None:
            for indices in micro_batches:
                first, last = indices[0], indices[-1]
                in_batch = (first <= chunk.state_indices) & (chunk.state_indices <= last)
                query_indices = chunk.query_indices[in_batch]
                logits = self._compute_logits(self._edit(chunk.states[first : last + 1])).float()
                logit_rows = (chunk.state_indices[in_batch] - first).reshape(row_shape)
                # In-place log-softmax: allocating a second matrix costs more than the arithmetic.
                logits.sub_(logits.amax(1, True))
                target_logits = logits[logit_rows, target_ids[query_indices]]
                log_normalisers = logits.exp_().sum(1).log()[logit_rows]
                log_probs[query_indices] = (target_logits - log_normalisers).cpu().numpy()

        for chunk in self._reader.iter_chunks(texts, rows, positions):
            state_count = len(chunk.states)
            batch_count = math.ceil(state_count / max_batch_size)
            for batch in np.array_split(np.arange(state_count), batch_count):
                self._batch_runner.run(partial(fill_log_probs, chunk), batch)
        return self._check_finite(log_probs)

    def _compute_logits(self, states: Tensor) -> Tensor:
        """Apply the head to `states` by running the model with its backbone patched out.

        Heads differ too much between architectures to be called directly.
        """
        output = self._output_type(last_hidden_state=states[None])
        dummy_input_ids = torch.zeros(1, len(states), dtype=torch.long, device=self.device)
        with patch.object(self._backbone, "forward", return_value=output):
            return self._model(input_ids=dummy_input_ids).logits[0]

    @cached_property
    def _output_type(self) -> Any:
        return type(self._backbone(input_ids=torch.tensor(_TEST_TOKEN_IDS, device=self.device)))

    @cached_property
    def _vocabulary_size(self) -> int:
        """The number of logits, from a test pass that also validates `_compute_logits`."""
        if self._missing_head_message:
            raise MissingHeadError(self._missing_head_message)
        test_tokens = torch.tensor(_TEST_TOKEN_IDS, device=self.device)
        expected = self._model(input_ids=test_tokens).logits
        if self.kind == "causal" and not is_close(expected[0, :2], expected[1, :2]):
            raise MissingHeadError(
                f"{self.name} is not a causal model: it attends to later tokens."
            )
        actual = self._compute_logits(self._backbone(input_ids=test_tokens)[0].flatten(0, 1))
        if not is_close(actual, expected.flatten(0, 1)):
            raise FairbiosError(
                f"The head of {self.name} does not score each position independently."
            )
        return expected.shape[-1]

    def _check_finite(self, values: NDArray[Any]) -> NDArray[Any]:
        if not np.isfinite(values).all():
            raise FairbiosError(f"{self.name} returned NaN or infinity in {self._model.dtype}.")
        return values


load_language_model = lru_cache(maxsize=1)(LanguageModel)


def _split_token_ids(tokens: RaggedArray) -> list[list[int]]:
    return [token_ids.tolist() for token_ids in np.split(tokens.values, tokens.offsets[1:])[:-1]]


def _list_rows_and_positions(ragged_array: RaggedArray) -> tuple[IndexArray, IndexArray]:
    """Return the row index and the position within its row of every value."""
    rows = np.repeat(np.arange(len(ragged_array)), ragged_array.lengths)
    return rows, np.arange(len(rows)) - ragged_array.offsets[rows]
