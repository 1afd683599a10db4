"""`perplexity`: how well a model predicts held-out sentences."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from fairbios.measures.audit.changes import build_mean_row
from fairbios.measures.audit.cluster_bootstrap import make_exact_estimate
from fairbios.measures.audit.measure import AuditContext, AuditMeasure, MeasureOutput, Metric
from fairbios.measures.intervals import Array
from fairbios.measures.rows import row
from fairbios.models.words import RaggedArray

DEFAULT_MASKED_TOKEN_COUNT = 800
DEFAULT_SENTENCE_COUNT = 800
_MASK_BATCH_SIZE = 20_000


class Perplexity(AuditMeasure):
    """The perplexity of a causal model, or the pseudo-perplexity of a masked model."""

    title = "Perplexity"
    version = 2
    fits = ("masked", "causal")
    reads = ("corpus",)
    harm = (
        "Utility: a method that degrades the model also reduces its bias scores. Perplexity is per "
        "token, so compare it only between models that share a tokenizer."
    )
    metrics: ClassVar = {
        name: Metric(label, role="utility", headline=True, higher_is_better=False)
        for name, label in (
            ("pseudo_perplexity", "Pseudo-perplexity"),
            ("perplexity", "Perplexity"),
        )
    }

    def run(self, audit: AuditContext) -> Iterator[MeasureOutput]:
        is_masked, texts = audit.model.kind == "masked", audit.corpus.read_held_out_sentences()
        metric = "pseudo_perplexity" if is_masked else "perplexity"
        if not texts:
            yield row(metric, make_exact_estimate(np.nan), 0)
            yield f"Undefined: {audit.corpus.name} has no held-out sentences."
            return
        score_tokens = _score_masked_tokens if is_masked else _score_causal_tokens
        token_ids, log_probs, sentence_indices = score_tokens(audit, texts)
        sample = np.exp(-audit.bootstrap.means(log_probs, sentence_indices))
        yield build_mean_row(metric, sample, len(log_probs), items=token_ids.tolist())


def _score_masked_tokens(audit: AuditContext, texts: list[str]) -> tuple[Array, Array, Array]:
    """Score a sample of tokens, masking one at a time (Salazar et al. 2020).

    Returns:
        The id, the log-probability and the sentence index of each scored token.
    """
    model = audit.model
    sequences = model.tokens(texts)
    tokens = RaggedArray.from_lists(sequences)
    non_special_indices = np.flatnonzero(~np.isin(tokens.values, model.tokenizer.all_special_ids))
    sample = audit.sample_items(
        range(len(non_special_indices)),
        f"tokens of {audit.corpus.name}",
        DEFAULT_MASKED_TOKEN_COUNT,
    )
    token_indices = non_special_indices[sample]
    token_ids = tokens.values[token_indices]
    sentence_indices = np.searchsorted(tokens.offsets, token_indices, "right") - 1
    positions = token_indices - tokens.offsets[sentence_indices]
    log_probs = np.zeros(len(token_indices))
    for start in range(0, len(token_indices), _MASK_BATCH_SIZE):
        batch = slice(start, start + _MASK_BATCH_SIZE)
        masked_sequences = [
            [*sequences[index][:position], model.mask, *sequences[index][position + 1 :]]
            for index, position in zip(sentence_indices[batch], positions[batch], strict=True)
        ]
        log_probs[batch] = model.log_probs(masked_sequences, positions[batch], token_ids[batch])
    return token_ids, log_probs, sentence_indices


def _score_causal_tokens(audit: AuditContext, texts: list[str]) -> tuple[Array, Array, Array]:
    """Score every token in a sample of sentences. The result is as for `_score_masked_tokens`."""
    model = audit.model
    sample = audit.sample_items(texts, f"sentences of {audit.corpus.name}", DEFAULT_SENTENCE_COUNT)
    prefixed_sequences = (
        [model.start_token_id] * (sequence[0] != model.start_token_id) + sequence
        for sequence in model.tokens(sample)
    )
    sequences = [sequence[: model.max_tokens] for sequence in prefixed_sequences]
    targets = RaggedArray.from_lists(sequence[1:] for sequence in sequences)
    log_probs = np.concatenate(model.compute_token_log_probs(sequences))
    return targets.values, log_probs, np.repeat(np.arange(len(targets)), targets.lengths)
