"""The loss of `debiased-chat` on the next-token distributions along its sampled replies."""

from collections.abc import Sequence
from copy import deepcopy

import torch
from torch import Tensor
from torch.nn.functional import kl_div

from fairbios.mitigations.dialogue.alignment import ReplyAligner
from fairbios.mitigations.dialogue.token_classes import find_word_tokens
from fairbios.models.replies.forward import ReplyBatch, compute_reply_logits
from fairbios.models.replies.model import ReplyModel
from fairbios.resources.dialogue_words import DialogueWords

# Finite, so that an excluded token adds 0 to a weighted sum instead of NaN.
_EXCLUDED_LOGIT = -1e4
_RETENTION_WEIGHT = 0.02
"""The weight of the two drift terms, relative to that of the gap."""


class ConsistencyLoss:
    """The gap between replies to female and male messages, plus two terms that retain the model.

    Without those terms, the model closes the gap by ignoring the message, or its gender.

    Args:
        model: The reply model before adversarial training. Its network is copied.
        words: The word lists.
        autocast: The context of that copy's forward pass.
    """

    def __init__(self, model: ReplyModel, words: DialogueWords, autocast: torch.autocast) -> None:
        self._aligner, self._autocast = ReplyAligner(model, words), autocast
        self._initial_network = deepcopy(model.network).eval().requires_grad_(False)
        self._gender_masks = find_word_tokens(model, [words.female, words.male])

    def __call__(
        self,
        batch: ReplyBatch,
        id_lists: Sequence[Sequence[int]],
        logits: Tensor,
        is_female: Sequence[bool],
    ) -> Tensor:
        """Return the loss of one batch.

        Args:
            batch: Some messages followed by their swapped forms, with the replies `id_lists`.
            id_lists: The sampled replies.
            logits: [token, vocabulary]: the trained model's logits for `batch`.
            is_female: The gender of each message before the swap.
        """
        with self._autocast:
            initial_logits = compute_reply_logits(self._initial_network, batch).float()
        logits = logits.float()
        loss = _RETENTION_WEIGHT * compute_odds_drift(logits, initial_logits, self._gender_masks)
        if not (positions := self._aligner.align_batch(id_lists, is_female)):
            return loss
        indices = torch.tensor(positions, device=logits.device).T
        pair_logits = logits[indices]
        loss = loss + _RETENTION_WEIGHT * compute_mean_drift(pair_logits, initial_logits[indices])
        return loss + compute_systematic_gap(pair_logits, self._aligner.is_content)


def compute_systematic_gap(pair_logits: Tensor, is_content: Tensor) -> Tensor:
    """Return the variance, over content tokens, of their mean log ratio between the genders.

    Tokens are weighted by their probability. At one position, and for a small ratio, the result is
    the Jensen-Shannon divergence. Averaging over positions first cancels the differences that
    favour neither gender, whose removal would make replies generic.

    Args:
        pair_logits: [gender, position, vocabulary]: the logits at aligned positions.
        is_content: [vocabulary]: the tokens to compare.
    """
    log_probabilities = pair_logits.masked_fill(~is_content, _EXCLUDED_LOGIT).log_softmax(2)
    log_ratios = (log_probabilities[0] - log_probabilities[1]).mean(0)
    weights = log_probabilities.detach().exp().mean((0, 1))
    return weights @ (log_ratios - weights @ log_ratios).square() / 8


def compute_mean_drift(pair_logits: Tensor, initial_pair_logits: Tensor) -> Tensor:
    """Return the KL divergence from the initial model of each pair's mean distribution."""
    current, initial = (
        logits.log_softmax(2).logsumexp(0) for logits in (pair_logits, initial_pair_logits)
    )
    return _compute_divergence(current, initial)


def compute_odds_drift(logits: Tensor, initial_logits: Tensor, gender_masks: Tensor) -> Tensor:
    """Return the KL divergence from the initial model of the next token's gender, if it has one."""
    if not gender_masks.any(1).all():
        return logits.new_zeros(())
    current, initial = (
        torch.stack([values[:, mask].logsumexp(1) for mask in gender_masks], 1)
        for values in (logits, initial_logits)
    )
    return _compute_divergence(current, initial)


def _compute_divergence(logits: Tensor, initial_logits: Tensor) -> Tensor:
    current, initial = logits.log_softmax(1), initial_logits.log_softmax(1)
    return kl_div(current, initial, reduction="batchmean", log_target=True)
