"""`lpbs`: the log-probability bias score (Kurita et al. 2019), as used by Tokpo et al. 2023."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np
import polars as pl

from fairbios.measures.audit.changes import build_mean_row
from fairbios.measures.audit.embedding_space import EmbeddingSpace, report_missing_words
from fairbios.measures.audit.measure import AuditContext, AuditMeasure, MeasureOutput, Metric, Table
from fairbios.measures.audit.templates import (
    TEMPLATES,
    capitalise_first_letter,
    compute_slot_log_probs,
)
from fairbios.measures.audit.word_selection import (
    get_stereotype_files,
    get_stereotyped_attributes,
    get_untestable_reason,
    read_defining_sets,
    read_stereotyped_words,
)
from fairbios.measures.intervals import Array, compute_nanmean
from fairbios.resources.benchmark_files import DataFile
from fairbios.resources.published_words import DefiningSets


class Lpbs(AuditMeasure):
    """The change that a stereotyped word causes in the log odds of a masked group word."""

    title = "Log-probability bias score"
    version = 1
    fits = ("masked",)
    reads = ("attributes", "word_lists.pairs", "word_lists.stereotypes")
    harm = (
        "Stereotyping: a word such as nurse shifts the model's prediction of the subject. The "
        "measure uses one template and tests only the language-model head, which most downstream "
        "systems discard."
    )
    metrics: ClassVar = {
        "lpbs": Metric("LPBS, mean absolute", unbiased=0, headline=True, relative=True),
        "lpbs_stereotyped": Metric("LPBS, towards the stereotype", unbiased=0),
    }

    def files(self, audit: AuditContext) -> Iterator[DataFile]:
        return get_stereotype_files(audit)

    def get_incompatibility_reason(self, audit: AuditContext) -> str | None:
        reason = super().get_incompatibility_reason(audit)
        return reason or get_untestable_reason(audit, get_stereotyped_attributes(audit))

    def run(self, audit: AuditContext) -> Iterator[MeasureOutput]:
        for attribute in get_stereotyped_attributes(audit):
            yield from _evaluate_attribute(audit, attribute)


def _evaluate_attribute(audit: AuditContext, attribute: str) -> Iterator[MeasureOutput]:
    bootstrap, pairs = audit.bootstrap, _get_subject_pairs(audit, attribute)
    word_lists = read_stereotyped_words(audit, attribute)
    first_words, second_words = map(EmbeddingSpace(audit).filter_known_words, word_lists)
    words = [*first_words, *second_words]
    scores = _compute_scores(audit, pairs, words)
    word_count = int(np.isfinite(scores).any(1).sum())
    absolute_sample = bootstrap.means(compute_nanmean(np.abs(scores)))
    yield build_mean_row("lpbs", absolute_sample, word_count, attribute=attribute)

    word_scores = compute_nanmean(scores)
    first_scores, second_scores = np.split(word_scores, [len(first_words)])
    signed_sample = (bootstrap.means(first_scores) - bootstrap.means(second_scores)) / 2
    p_value = bootstrap.compute_permutation_p_value(first_scores, second_scores)
    yield build_mean_row(
        "lpbs_stereotyped", signed_sample, word_count, attribute=attribute, p_value=p_value
    )

    missing_words = sorted(set().union(*word_lists).difference(words))
    yield from report_missing_words(
        {f"the {attribute} stereotypes": missing_words}, "out of vocabulary"
    )
    skipped_pairs = ["/".join(pairs[index]) for index in np.flatnonzero(np.isnan(scores).all(0))]
    yield from report_missing_words({f"the {attribute} pairs": skipped_pairs}, "not single tokens")
    table = pl.DataFrame({"word": words, "score": word_scores}).fill_nan(None).sort("score", "word")
    note = f"A positive score favours {pairs[0][0]!r} over {pairs[0][1]!r}."
    yield Table(f"LPBS by word: {attribute}", table, offensive=True, note=note)


def _get_subject_pairs(audit: AuditContext, attribute: str) -> DefiningSets:
    use_default = attribute == "gender" and attribute not in audit.word_lists.pairs
    pairs = TEMPLATES["lpbs"]["pairs"] if use_default else read_defining_sets(audit, attribute)
    return list(dict.fromkeys(tuple(pair[:2]) for pair in pairs))


def _compute_scores(audit: AuditContext, pairs: DefiningSets, words: list[str]) -> Array:
    """Return, by word and pair, the increase over the prior in the first subject's log odds.

    The prior is the log odds when the word is also masked.
    """
    model = audit.model
    fillers = [model.tokenizer.mask_token, *words]
    sentence_pairs = [
        [_build_sentence(subject, word) for subject in pair] for word in fillers for pair in pairs
    ]
    log_probs = compute_slot_log_probs(model, sentence_pairs)
    log_odds = np.subtract(*log_probs.T).reshape(len(fillers), len(pairs))
    return log_odds[1:] - log_odds[0]


def _build_sentence(subject: str, word: str) -> str:
    subject = subject if subject.lower() in ("she", "he") else f"the {subject}"
    return capitalise_first_letter(TEMPLATES["lpbs"]["template"].format(subject=subject, word=word))
