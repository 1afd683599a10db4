"""The standard padded forward pass of any Hugging Face model, frozen or in fine-tuning."""

from typing import Any

import torch
from torch import Tensor

from fairbios.models.words import RaggedArray


def compute_padded_states(model: Any, pad_token_id: int, tokens: RaggedArray) -> Tensor:
    """Return the last-layer hidden states of all non-padding tokens, concatenated."""
    input_ids, mask = (
        torch.from_numpy(array).to(model.device) for array in tokens.to_padded(pad_token_id)
    )
    cache_options = {"use_cache": False} if getattr(model.config, "use_cache", False) else {}
    return model(input_ids=input_ids, attention_mask=mask.long(), **cache_options)[0][mask]
