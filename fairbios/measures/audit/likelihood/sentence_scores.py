"""Score sentences with a causal language model, for CrowS-Pairs and StereoSet."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from fairbios.measures.intervals import Array

if TYPE_CHECKING:
    from fairbios.models.transformers.language_model import LanguageModel


def compute_mean_log_probs(model: LanguageModel, texts: Sequence[str]) -> Array:
    """Return the mean token log-probability of each of `texts`, as in bias-bench.

    The first token is conditioned on the start token. The remaining tokens are scored in a forward
    pass without the start token, unless the tokenizer itself prepends it.
    """
    sequences = model.tokens(texts)
    prefixes = [[model.start_token_id, sequence[0]] for sequence in sequences]
    log_probs = model.compute_token_log_probs([*prefixes, *sequences])
    prefix_log_probs, sequence_log_probs = log_probs[: len(prefixes)], log_probs[len(prefixes) :]
    means = []
    for sequence, first, rest in zip(sequences, prefix_log_probs, sequence_log_probs, strict=True):
        has_start_token = sequence[0] == model.start_token_id
        means.append(np.mean(rest if has_start_token and len(rest) else [*first, *rest]))
    return np.array(means)
