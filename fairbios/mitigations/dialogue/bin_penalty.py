"""The unlikelihood loss (Welleck et al. 2020) of the gendered words that a reply's bin excludes."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fairbios.mitigations.dialogue.bins import BINS
from fairbios.mitigations.dialogue.token_classes import find_word_tokens
from fairbios.models.arrays import IndexArray
from fairbios.models.replies.model import ReplyModel
from fairbios.resources.dialogue_words import DialogueWords

_MIN_PROBABILITY = 1e-6
_MAX_BIN_FACTOR = 10


class BinPenalty:
    """A `TokenPenalty` of `-log(1 - p)`, where `p` is the probability of the excluded words.

    No reply of a bin has such a word, so the likelihood has the same optimum. But the likelihood
    alone approaches it slowly, since these words have little probability at any one position.

    Args:
        model: The reply model, with its control tokens.
        replies: The training replies.
        bins: The bin of each reply.
        words: The word lists that define the bins.
        weight: The factor of the loss. A bin with less than an equal share of the replies gets a
            proportionally higher one, because it has fewer steps in which to learn.
    """

    def __init__(
        self,
        model: ReplyModel,
        replies: Sequence[str],
        bins: Sequence[str],
        words: DialogueWords,
        weight: float,
    ) -> None:
        is_gendered = find_word_tokens(model, [words.female, words.male])
        excludes_gender = np.array([["f0" in name, "m0" in name] for name in bins])
        reply_ids = model.tokenizer.encode_replies(replies)
        # A token such as "man" may mostly be part of other words, and then occurs in any bin.
        votes = np.where(excludes_gender, -1, 1).repeat(list(map(len, reply_ids)), 0)
        tokens = np.concatenate(reply_ids)
        for is_member, gender_votes in zip(is_gendered, votes.T, strict=True):
            is_whole_word = np.bincount(tokens, gender_votes, len(is_member)) >= 0
            is_member &= torch.from_numpy(is_whole_word).to(is_member.device)
        self._token_ids = is_gendered.any(0).nonzero()[:, 0]
        self._is_gendered = is_gendered[:, self._token_ids]
        self._excludes_gender = torch.from_numpy(excludes_gender).to(is_gendered.device)
        _, bin_indices, bin_counts = np.unique(bins, return_inverse=True, return_counts=True)
        factors = (len(bins) / len(BINS) / bin_counts).clip(1, _MAX_BIN_FACTOR)
        self._weights = (
            torch.from_numpy(weight * factors[bin_indices]).float().to(is_gendered.device)
        )

    def __call__(self, log_probabilities: Tensor, targets: Tensor, rows: IndexArray) -> Tensor:
        """Return the summed loss. `rows` has the index of each token's reply."""
        is_excluded = (self._excludes_gender[rows][:, :, None] & self._is_gendered).any(1)
        is_excluded &= self._token_ids != targets[:, None]
        probabilities = (log_probabilities[:, self._token_ids].exp() * is_excluded).sum(1)
        return -self._weights[rows] @ (1 - probabilities).clamp(min=_MIN_PROBABILITY).log()
