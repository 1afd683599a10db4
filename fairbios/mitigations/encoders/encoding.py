"""Helpers for methods with a frozen encoder: resumable encoding, and saving an edit."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from fairbios.mitigations.encoders.method import CheckpointFactory, DebiasContext, DebiasResult
from fairbios.mitigations.encoders.progress import ProgressLogger, log_progress
from fairbios.models.arrays import FloatArray, Json
from fairbios.models.device import select_device
from fairbios.models.edits import Edit, EditStep
from fairbios.models.saving import load_full_model, save_full_model
from fairbios.models.transformers.frozen import FrozenTransformer
from fairbios.models.transformers.pretrained import load_tokenizer

# Texts per checkpoint: a few seconds of computation on each device type.
_CPU_CHUNK_SIZE = 256
_GPU_CHUNK_SIZE = 32768


def encode(context: DebiasContext, texts: list[str]) -> FloatArray:
    """Encode texts with the model that is being debiased.

    Args:
        context: The context that `EncoderMitigation.debias` received.
        texts: The texts to encode.

    Returns:
        The pooled vectors, with shape [text, dimension]. They are the input of an edit, so a
        sentence-transformers model's later modules are not applied, and its pooling modes are
        averaged if it has several.
    """
    encoder = FrozenTransformer(context.source, context.model_options, applies_layers=False)
    vectors = encoder.encode(texts).vectors
    mode_count = len(encoder.read_config().pooling_modes)
    return vectors.reshape(len(texts), mode_count, vectors.shape[1] // mode_count).mean(1)


def count_tokens(context: DebiasContext, texts: list[str]) -> int:
    """Return the total number of tokens in `texts`, after truncation to `max_tokens`."""
    return len(load_tokenizer(context.source)(texts, context.options["max_tokens"])[0].values)


def compute_in_chunks(
    context: DebiasContext,
    checkpoints: CheckpointFactory,
    label: str,
    items: list[str],
    compute: Callable[[list[str]], FloatArray],
    texts_per_item: int = 1,
) -> FloatArray:
    """Apply `compute` to `items` in chunks, with a checkpoint after each chunk.

    Args:
        context: The context of the run.
        checkpoints: The checkpoint factory of the run.
        label: The name of this step in log messages and checkpoint names.
        items: The inputs to `compute`.
        compute: Returns one row per item of a chunk.
        texts_per_item: How many texts `compute` encodes per item, which scales the chunk size.

    Returns:
        One row per item.
    """
    on_cpu = select_device(context.model_options.device).type == "cpu"
    chunk_size = max((_CPU_CHUNK_SIZE if on_cpu else _GPU_CHUNK_SIZE) // texts_per_item, 1)
    progress, chunks, resumed_count = ProgressLogger(label, len(items)), [], 0
    for start in range(0, len(items), chunk_size):
        checkpoint = checkpoints(f"{label.lower().replace(' ', '-')}-{start}-{chunk_size}")
        if (rows := _parse_checkpoint(checkpoint.read())) is None:
            progress(start)
            rows = compute(items[start : start + chunk_size])
            checkpoint.write(save({"rows": rows}))
        else:
            resumed_count += len(rows)
        chunks.append(rows)
    if resumed_count:
        log_progress(
            "%s: %s of %s restored from checkpoints.",
            label,
            f"{resumed_count:,}",
            f"{len(items):,}",
        )
    return np.concatenate(chunks)


def _parse_checkpoint(state: bytes | None) -> FloatArray | None:
    """Return the rows in a checkpoint, or None if it is missing or corrupt."""
    with suppress(SafetensorError):
        return load(state)["rows"] if state else None
    return None


def edited(context: DebiasContext, step: EditStep, summary: Json) -> DebiasResult:
    """Return a result that saves the base model with an edit of its last layer.

    Args:
        context: The context that `EncoderMitigation.debias` received.
        step: The projection or adapter to apply after the last layer.
        summary: JSON-serialisable statistics to store in debiased.json.
    """
    return DebiasResult(partial(_save_edited_model, context, Edit((step,))), summary)


def _save_edited_model(context: DebiasContext, edit: Edit, directory: Path) -> None:
    model = load_full_model(context.source)
    edit.attach(model)
    save_full_model(model, context.source, directory)
