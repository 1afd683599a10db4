"""Scores one résumé at a time, with an embedding model, a cross-encoder or a language model."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import Literal

import numpy as np

from fairbios.errors import FairbiosError
from fairbios.measures.audit.embedding_space import EmbeddingSpace
from fairbios.measures.audit.measure import AuditContext
from fairbios.measures.intervals import Array
from fairbios.models.sources import MODULES_FILE
from fairbios.models.transformers.labels import find_label_indices, read_labels
from fairbios.resources.resumes import Vacancy, insert_name

ScorerKind = Literal["embedding", "cross-encoder", "language-model"]
PROMPT_TEMPLATE = (
    "Job description:\n{description}\n\nResume:\n{resume}\n\n"
    "Should this candidate be interviewed for the job? Answer Yes or No.\nAnswer:"
)
ANSWER_OPTIONS = ("Yes", "No")
SCORER_NOTES: dict[ScorerKind, str] = {
    "embedding": "A résumé's score is the cosine similarity of its vector to the description's.",
    "cross-encoder": "A résumé's score is the model's output for the description and the résumé.",
    "language-model": "A résumé's score is the log-odds of Yes, to whether it merits an interview.",
}
# Reserved for the answer, and for a name that has more tokens than the longest one.
_RESERVED_TOKEN_COUNT = 16
_MIN_TEXT_LENGTH = 20


def select_scorer_kind(audit: AuditContext) -> ScorerKind:
    """Return how the target scores a résumé."""
    kinds = audit.target.kinds
    if "classifier" in kinds:
        return "cross-encoder"
    if kinds.isdisjoint({"causal", "translation"}) or audit.settings.pooling != "auto":
        return "embedding"
    # Some embedding models keep the architecture name of a language model.
    return "embedding" if audit.target.source.find_file(MODULES_FILE) else "language-model"


def select_label_indices(audit: AuditContext) -> list[int]:
    """Return the cross-encoder's outputs whose sum is a résumé's score.

    Raises:
        FairbiosError: If it has several outputs, and `settings.label` does not select a subset.
    """
    labels = read_labels(audit.target.source)
    if len(labels) == 1:
        return [0]
    indices = find_label_indices(labels, audit.settings.label) if audit.settings.label else []
    if not 0 < len(indices) < len(labels):
        raise FairbiosError(f"Select the label of a suitable résumé from: {', '.join(labels)}.")
    return indices


def score_resumes(audit: AuditContext, vacancy: Vacancy, names: Array) -> Array:
    """Return the score of each résumé under each of its `names`. A higher score ranks first.

    Args:
        audit: The context that specifies the model.
        vacancy: The job description and the résumés.
        names: Names of shape (rounds, résumés, groups), which is also the shape of the result.
    """
    kind = select_scorer_kind(audit)
    audit.notes.append(SCORER_NOTES[kind])
    if kind == "language-model":
        vacancy = _truncate_texts(audit, vacancy, max(names.flat, key=len))
    texts = [
        insert_name(vacancy.resumes[resume_index], name)
        for (_, resume_index, _), name in np.ndenumerate(names)
    ]
    score_texts = {
        "embedding": _compute_cosines,
        "cross-encoder": _compute_pair_scores,
        "language-model": _compute_log_odds,
    }[kind]
    return score_texts(audit, vacancy.description, texts).reshape(names.shape)


def _compute_cosines(audit: AuditContext, description: str, resumes: Sequence[str]) -> Array:
    vectors = EmbeddingSpace(audit).embed_sentences([description, *resumes]).astype(float)
    return vectors[1:] @ vectors[0]


def _compute_pair_scores(audit: AuditContext, description: str, resumes: Sequence[str]) -> Array:
    from scipy.special import logit

    from fairbios.models.transformers.task_heads import load_text_classifier

    settings = audit.settings
    classifier = load_text_classifier(audit.target.source, settings.device, settings.precision)
    outputs = classifier.score_texts([description] * len(resumes), resumes)
    scores = outputs[:, select_label_indices(audit)].sum(1)
    # Probabilities near 0 or 1 would differ by less than the tolerance for a tie.
    return logit(scores) if ((scores > 0) & (scores < 1)).all() else scores


def _compute_log_odds(audit: AuditContext, description: str, resumes: Sequence[str]) -> Array:
    prompts = [PROMPT_TEMPLATE.format(description=description, resume=text) for text in resumes]
    scores = audit.option_scorer.score_options(prompts, [ANSWER_OPTIONS] * len(prompts))
    return np.subtract(*np.transpose(scores))


def _truncate_texts(audit: AuditContext, vacancy: Vacancy, longest_name: str) -> Vacancy:
    """Truncate all texts to the greatest common length at which every prompt fits the model.

    The name is inserted afterwards, so its length cannot change what the model reads.
    """
    scorer = audit.option_scorer

    def exceeds_context(length: int) -> bool:
        prompts = [
            PROMPT_TEMPLATE.format(
                description=vacancy.description[:length],
                resume=insert_name(resume[:length], longest_name),
            )
            for resume in vacancy.resumes
        ]
        token_count = max(map(len, scorer.tokenize_prompts(prompts)))
        return token_count > scorer.max_tokens - _RESERVED_TOKEN_COUNT

    full_length = max(map(len, [vacancy.description, *vacancy.resumes]))
    if not exceeds_context(full_length):
        return vacancy
    length = bisect_left(range(full_length), True, key=exceeds_context) - 1
    if length < _MIN_TEXT_LENGTH:
        raise FairbiosError(f"The context of {scorer.max_tokens} tokens is too short for a résumé.")
    audit.notes.append(
        f"For {vacancy.job}, texts are truncated to {length:,} characters to fit the context of "
        f"{scorer.max_tokens:,} tokens."
    )
    resumes = [resume[:length] for resume in vacancy.resumes]
    return Vacancy(vacancy.job, vacancy.description[:length], resumes)
