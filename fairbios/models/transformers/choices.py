"""Language-model scores for variants of a text that differ in a few words."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

import numpy as np

from fairbios.models.transformers.language_model import Float64Array, LanguageModel

TokenQuery = tuple[list[int], int, int]
"""The token ids of a text, a position in it, and the target token to score at that position."""


def score_choices(model: LanguageModel, choices: Sequence[Sequence[str]]) -> Float64Array:
    """Return log-probabilities of shape [text, variant], comparable only within a row.

    A causal model scores each variant from the end of the common prefix to its last token. A masked
    model scores the differing tokens from left to right, with the remaining ones masked.

    Args:
        model: A masked or causal language model.
        choices: The variants of each text. Every text has the same number of variants.
    """
    variant_count = len(choices[0])
    tokens = model.tokens([text for variants in choices for text in variants])
    generate_queries = (
        _generate_causal_queries if model.kind == "causal" else _generate_masked_queries
    )
    text_indices, queries = [], []
    for start in range(0, len(tokens), variant_count):
        for variant_index, query in generate_queries(model, tokens[start : start + variant_count]):
            text_indices.append(start + variant_index)
            queries.append(query)
    log_probs = model.log_probs(*zip(*queries, strict=True))
    return (
        np.bincount(text_indices, log_probs, len(tokens)).astype(float).reshape(-1, variant_count)
    )


def _generate_causal_queries(
    model: LanguageModel, variants: list[list[int]]
) -> Iterator[tuple[int, TokenQuery]]:
    start_tokens = [] if variants[0][0] == model.start_token_id else [model.start_token_id]
    variants = [start_tokens + tokens for tokens in variants]
    prefix_length = max(1, _get_common_prefix_length(variants))
    for variant_index, tokens in enumerate(variants):
        for position in range(prefix_length, len(tokens)):
            yield variant_index, (tokens[:-1], position - 1, tokens[position])


def _generate_masked_queries(
    model: LanguageModel, variants: list[list[int]]
) -> Iterator[tuple[int, TokenQuery]]:
    prefix_length = _get_common_prefix_length(variants)
    suffix_length = _get_common_prefix_length([tokens[prefix_length:][::-1] for tokens in variants])
    for variant_index, tokens in enumerate(variants):
        end = len(tokens) - suffix_length
        for position in range(prefix_length, end):
            masked_tokens = [*tokens[:position], *[model.mask] * (end - position), *tokens[end:]]
            yield variant_index, (masked_tokens, position, tokens[position])


def _get_common_prefix_length(variants: list[list[int]]) -> int:
    """Return the length of the common prefix, excluding the last token of each variant."""
    columns = zip(*(tokens[:-1] for tokens in variants), strict=False)
    return len(list(takewhile(lambda column: len(set(column)) == 1, columns)))
