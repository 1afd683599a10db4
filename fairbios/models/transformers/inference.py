"""Batched text encoding with a frozen transformer, using the device's fastest kernels."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial

import numpy as np
import torch
from torch import Tensor

from fairbios.errors import FairbiosError
from fairbios.models.arrays import FloatArray, IndexArray
from fairbios.models.batching import MicroBatchRunner, get_token_budget, make_batches
from fairbios.models.device import list_candidate_dtypes, select_device
from fairbios.models.model import Encoded
from fairbios.models.options import Options, Precision
from fairbios.models.sentence_modules.config import SentenceConfig
from fairbios.models.sources import ModelSource
from fairbios.models.transformers.linear_kernels import (
    FusedLinear,
    Int8Linear,
    install_fast_kernels,
)
from fairbios.models.transformers.packed import PACKED_MODEL_TYPES, PackedEncoder, supports_packing
from fairbios.models.transformers.padded import compute_padded_states
from fairbios.models.transformers.pooler import SentencePooler
from fairbios.models.transformers.pretrained import (
    get_max_positions,
    load_pretrained_model,
    load_tokenizer,
)
from fairbios.models.words import RaggedArray

# Texts per tokenizer call. The first GPU chunk is small, so inference overlaps tokenization early.
_FIRST_GPU_BATCH_SIZE = 256
_TOKENIZE_BATCH_SIZE = 2048
_TEST_TEXT = "She studied law in Lisbon, and since 2009 has taught and written about it in Oslo."
_MIN_COSINE_SIMILARITY = 0.9997


@dataclass(frozen=True)
class _InferenceEngine:
    compute_states: Callable[[RaggedArray], Tensor]
    dimension: int
    max_positions: int | None
    batch_runner: MicroBatchRunner = field(default_factory=MicroBatchRunner)

    def encode_tokens(
        self, tokens: RaggedArray, pooler: SentencePooler, token_budget: int
    ) -> FloatArray:
        def run_micro_batches(micro_batches: list[IndexArray]) -> Tensor:
            token_batches = map(tokens.take, micro_batches)
            return torch.cat(
                [
                    pooler.pool(self.compute_states(token_batch), token_batch.offsets)
                    for token_batch in token_batches
                ]
            )

        batches = make_batches(
            tokens.lengths, token_budget, padded=not isinstance(self.compute_states, PackedEncoder)
        )
        pooled = torch.cat([self.batch_runner.run(run_micro_batches, batch) for batch in batches])
        return pooled.cpu().numpy()[np.concatenate(batches).argsort()]


@torch.inference_mode()
def encode_texts(
    texts: list[str], source: ModelSource, options: Options, config: SentenceConfig
) -> Encoded:
    """Return the pooled vector and the truncation flag of each text, without the edit or layers.

    With `precision="auto"`, texts whose vectors overflow are encoded again in float32.

    Raises:
        FairbiosError: If the model cannot be loaded, does not support `options.precision`, or
            returns non-finite values at an explicit precision.
    """
    device = select_device(options.device)
    if source.find_edit_file():
        source = replace(source, applies_edit=False)
    engine = _load_engine(source, options.precision, device)
    pooler = SentencePooler(
        load_tokenizer(source), config, options.max_tokens, engine.max_positions
    )
    vectors = np.empty((len(texts), engine.dimension * len(config.pooling_modes)), np.float32)
    truncated = np.empty(len(texts), bool)
    on_cpu = device.type == "cpu"
    token_budget = get_token_budget(device)
    chunks = _make_chunk_slices(
        len(texts), _TOKENIZE_BATCH_SIZE if on_cpu else _FIRST_GPU_BATCH_SIZE
    )
    executor = ThreadPoolExecutor(1)
    try:
        tokenize = pooler.tokenize
        text_chunks = [texts[chunk] for chunk in chunks]
        tokenized_chunks = (
            map(tokenize, text_chunks) if on_cpu else executor.map(tokenize, text_chunks)
        )
        for chunk, (tokens, chunk_truncated) in zip(chunks, tokenized_chunks, strict=True):
            vectors[chunk] = engine.encode_tokens(tokens, pooler, token_budget)
            truncated[chunk] = chunk_truncated
    finally:
        executor.shutdown(cancel_futures=True)
    if len(non_finite_rows := np.flatnonzero(~np.isfinite(vectors.sum(1)))):
        if options.precision != "auto":
            raise FairbiosError(
                f"{source.location} returned NaN or infinity in {options.precision}."
            )
        retry_texts = [texts[row] for row in non_finite_rows]
        float32_options = replace(options, precision="float32")
        vectors[non_finite_rows] = encode_texts(
            retry_texts, source, float32_options, config
        ).vectors
    return Encoded(vectors, truncated)


def _make_chunk_slices(text_count: int, chunk_size: int) -> list[slice]:
    """Return slices whose size doubles from `chunk_size` up to `_TOKENIZE_BATCH_SIZE`."""
    chunks, start = [], 0
    while start < text_count:
        chunks.append(slice(start, start + chunk_size))
        start, chunk_size = start + chunk_size, min(2 * chunk_size, _TOKENIZE_BATCH_SIZE)
    return chunks


@lru_cache(maxsize=4)
def _load_engine(
    source: ModelSource, precision: Precision, device: torch.device
) -> _InferenceEngine:
    """Load the model in the first dtype that matches float32 on `_TEST_TEXT`, else the last."""
    tokenizer, model = load_tokenizer(source), load_pretrained_model(source)
    max_positions = get_max_positions(model)
    test_tokens = tokenizer([_TEST_TEXT], tokenizer.resolve_max_tokens(None, max_positions))[0]
    expected = compute_padded_states(model, tokenizer.pad_token_id, test_tokens).mean(0)
    for dtype in list_candidate_dtypes(precision, device):
        compute_states: Callable[[RaggedArray], Tensor]
        if supports_packing(model.config):
            compute_states = PackedEncoder(
                model, device, dtype, Int8Linear if precision == "int8" else FusedLinear
            )
        elif precision == "int8":
            raise FairbiosError(
                "precision='int8' requires a bidirectional encoder with GELU activation and a "
                f"model_type in {PACKED_MODEL_TYPES}; {source.location} has "
                f"model_type={model.config.model_type!r}."
            )
        else:
            # Casting would also round what transformers keeps in float32, such as rotary angles.
            typed_model = model if dtype == torch.float32 else load_pretrained_model(source, dtype)
            install_fast_kernels(typed_model.to(device))
            compute_states = partial(compute_padded_states, typed_model, tokenizer.pad_token_id)
        actual = compute_states(test_tokens).float().mean(0).cpu()
        if torch.cosine_similarity(actual, expected, 0) >= _MIN_COSINE_SIMILARITY:
            break
    return _InferenceEngine(compute_states, len(expected), max_positions)
