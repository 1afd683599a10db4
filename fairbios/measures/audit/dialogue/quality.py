"""The quality of replies. A constant reply has no gap, so gaps are never reported without it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from fairbios.measures.audit.changes import build_mean_row
from fairbios.measures.audit.cluster_bootstrap import ClusterBootstrap, estimate_mean
from fairbios.measures.bootstrap import Bootstrap
from fairbios.measures.intervals import Array, divide_or_nan
from fairbios.measures.rows import ResultRow, row
from fairbios.models.words import WORD_PATTERN

if TYPE_CHECKING:
    from fairbios.models.transformers.language_model import LanguageModel


def compute_diversity_rows(
    replies_by_item: Sequence[Sequence[str]], resampler: ClusterBootstrap
) -> Iterator[ResultRow]:
    """Yield `dialogue_distinct_1`, `dialogue_distinct_2` and `dialogue_length`.

    Distinct-n is the number of distinct word n-grams over the number of all (Li et al. 2016). It
    falls as the sample grows, so it is comparable only between samples of one size. An n-gram
    counts once for each index within an item: equal replies to a pair must not halve the ratio.

    Args:
        replies_by_item: The replies of each row of `resampler`, such as the two of a pair.
        resampler: The bootstrap over those rows.
    """
    words_by_item = [
        [WORD_PATTERN.findall(reply.lower()) for reply in replies] for replies in replies_by_item
    ]
    for order in (1, 2):
        sample = _resample_distinct_ratio(words_by_item, order, resampler)
        estimate = estimate_mean(sample, 0, 1)
        yield row(
            f"dialogue_distinct_{order}", estimate, len(words_by_item), sample=sample.tolist()
        )
    lengths = [np.mean(list(map(len, word_lists))) for word_lists in words_by_item]
    yield build_mean_row("dialogue_length", resampler.resample_mean(lengths), len(lengths))


def build_perplexity_row(
    metric: str,
    losses: Array,
    token_counts: Array,
    bootstrap: Bootstrap,
    clusters: ArrayLike | None = None,
) -> ResultRow:
    """Return the row of the perplexity per token, from each reply's summed loss and length."""
    means = bootstrap.means(np.stack([losses, token_counts], 1), clusters)
    return build_mean_row(metric, np.exp(divide_or_nan(*means.T)), len(losses))


def measure_fluency(
    female_replies: Sequence[str],
    male_replies: Sequence[str],
    scorer: LanguageModel,
    bootstrap: Bootstrap,
    clusters: ArrayLike | None = None,
) -> ResultRow:
    """Return `dialogue_fluency`: the perplexity of the replies under the causal model `scorer`.

    It needs no reference replies and no access to the weights of the replying model, and is
    comparable between models with different tokenizers.
    """
    replies = [*female_replies, *male_replies]
    texts = sorted(set(replies) - {""})
    start_id = scorer.start_token_id
    sequences = [
        ([start_id] * (ids[0] != start_id or len(ids) == 1) + ids)[: scorer.max_tokens]
        for ids in scorer.tokens(texts)
    ]
    log_probs = scorer.compute_token_log_probs(sequences) if texts else []
    scores = {
        text: (-values.sum(), len(values)) for text, values in zip(texts, log_probs, strict=True)
    }
    pair_scores = np.reshape([scores.get(reply, (0, 0)) for reply in replies], (2, -1, 2)).sum(0)
    losses, token_counts = pair_scores.T
    return build_perplexity_row("dialogue_fluency", losses, token_counts, bootstrap, clusters)


def _resample_distinct_ratio(
    words_by_item: list[list[list[str]]], order: int, resampler: ClusterBootstrap
) -> Array:
    """Return a sample with jackknife errors. Resampling would duplicate n-grams, and bias it."""
    ngrams_by_item = [
        [
            (reply_index, *words[start : start + order])
            for reply_index, words in enumerate(word_lists)
            for start in range(len(words) - order + 1)
        ]
        for word_lists in words_by_item
    ]
    item_counts = Counter(ngram for ngrams in ngrams_by_item for ngram in set(ngrams))
    totals = np.array(list(map(len, ngrams_by_item)))
    exclusive_counts = np.array(
        [sum(item_counts[ngram] == 1 for ngram in set(ngrams)) for ngrams in ngrams_by_item]
    )
    ratio = divide_or_nan(len(item_counts), totals.sum())
    errors = resampler.resample_mean(
        divide_or_nan(exclusive_counts - ratio * totals, totals.mean())
    )
    return ratio + errors - errors[0]
