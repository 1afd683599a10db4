"""Self-attention kernels for packed batches, in which each token attends within its own text."""

from collections.abc import Callable
from itertools import groupby
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from fairbios.models.device import supports_bfloat16
from fairbios.models.words import RaggedArray

AttentionKernel = Callable[[Tensor], Any]
"""Maps [token, 3 (query, key, value), head, feature] to [token, head, feature]."""


def select_attention_kernel(
    tokens: RaggedArray, reference: Tensor, head_dimension: int
) -> AttentionKernel:
    """Return the fastest kernel for `tokens`, given the device and dtype of `reference`."""
    is_half_precision = (
        reference.is_cuda
        and reference.dtype != torch.float32
        and supports_bfloat16(reference.device)
    )
    if is_half_precision and head_dimension in range(8, 257, 8):
        return _make_flash_kernel(tokens, reference.device)
    return _make_length_grouped_kernel(tokens)


def _make_flash_kernel(tokens: RaggedArray, device: torch.device) -> AttentionKernel:
    # Imported lazily because it loads torch's compiler.
    from torch.nn.attention.varlen import varlen_attn

    offsets = torch.from_numpy(tokens.offsets).int().to(device, non_blocking=True)
    max_length = int(tokens.lengths.max())
    return lambda qkv: varlen_attn(
        qkv[:, 0], qkv[:, 1], qkv[:, 2], offsets, offsets, max_length, max_length
    )


def _make_length_grouped_kernel(tokens: RaggedArray) -> AttentionKernel:
    """Return a kernel that batches consecutive texts of equal length, which needs no mask."""
    runs = [(len(list(run)), length) for length, run in groupby(tokens.lengths.tolist())]
    run_token_counts = [text_count * length for text_count, length in runs]

    def apply_attention(qkv: Tensor) -> Tensor:
        contexts = []
        for run_shape, run_qkv in zip(runs, qkv.split(run_token_counts), strict=True):
            query, key, value = run_qkv.unflatten(0, run_shape).permute(2, 0, 3, 1, 4)
            context = scaled_dot_product_attention(query, key, value)
            contexts.append(context.transpose(1, 2).flatten(0, 1))
        return torch.cat(contexts) if len(contexts) > 1 else contexts[0].contiguous()

    return apply_attention
