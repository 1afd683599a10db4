"""The pretraining loss of a masked or causal language model."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from fairbios.mitigations.encoders.method import DebiasContext
from fairbios.models.device import make_training_autocast, select_device
from fairbios.models.edits import get_backbone
from fairbios.models.transformers.pretrained import (
    detect_language_head,
    load_pretrained_model,
    load_tokenizer,
)
from fairbios.models.words import RaggedArray

# As in Devlin et al. 2019. Selected tokens that are neither masked nor replaced are unchanged.
SELECT_PROBABILITY, MASK_PROBABILITY, REPLACE_PROBABILITY = 0.15, 0.8, 0.1


class LanguageModelLoss:
    """The mean cross-entropy per predicted token, with a trainable copy of the model."""

    def __init__(self, context: DebiasContext) -> None:
        self.is_causal = detect_language_head(context.source) == "causal"
        model = load_pretrained_model(context.source, head="causal" if self.is_causal else "masked")
        self.model = model.to(select_device(context.model_options.device))
        self.tokenizer = load_tokenizer(context.source)
        self.autocast = make_training_autocast(context.model_options.precision, model.device)
        self.special_token_ids = torch.tensor(self.tokenizer.hf_tokenizer.all_special_ids)

    def __call__(self, tokens: RaggedArray) -> Tensor:
        input_ids, is_token = map(torch.from_numpy, tokens.to_padded(self.tokenizer.pad_token_id))
        if self.is_causal:
            inputs, targets = input_ids, input_ids.roll(-1, 1)
            is_selected = nn.functional.pad(is_token[:, 1:], (0, 1))
        else:
            (inputs, is_selected), targets = self.mask_tokens(input_ids, is_token), input_ids
        device = self.model.device
        logits = self._compute_logits(
            inputs.to(device), is_token.to(device), is_selected.to(device)
        )
        loss_sum = cross_entropy(logits.float(), targets[is_selected].to(device), reduction="sum")
        return loss_sum / max(len(logits), 1)

    def mask_tokens(self, input_ids: Tensor, is_token: Tensor) -> tuple[Tensor, Tensor]:
        """Return the corrupted input ids, and the mask of the positions to predict."""
        hf_tokenizer = self.tokenizer.hf_tokenizer
        selection_draws, corruption_draws = torch.rand(2, *input_ids.shape)
        is_selected = (
            (selection_draws < SELECT_PROBABILITY)
            & is_token
            & ~torch.isin(input_ids, self.special_token_ids)
        )
        random_ids = torch.randint_like(input_ids, len(hf_tokenizer))
        inputs = torch.where(
            is_selected & (corruption_draws < MASK_PROBABILITY + REPLACE_PROBABILITY),
            random_ids,
            input_ids,
        )
        return inputs.masked_fill(
            is_selected & (corruption_draws < MASK_PROBABILITY), hf_tokenizer.mask_token_id
        ), is_selected

    def _compute_logits(self, inputs: Tensor, is_token: Tensor, is_selected: Tensor) -> Tensor:
        """Return the logits of the selected positions. The head costs as much as several layers."""

        def select_positions(module: nn.Module, arguments: Any, output: Any) -> None:
            output["last_hidden_state"] = output[0][is_selected][None]

        cache_options = {"use_cache": False} if self.is_causal else {}
        with get_backbone(self.model).register_forward_hook(select_positions), self.autocast:
            return self.model(
                input_ids=inputs, attention_mask=is_token.long(), **cache_options
            ).logits[0]
