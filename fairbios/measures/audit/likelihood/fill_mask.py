"""`fill-mask`: the odds of "he" against "she" in sentences about an occupation."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np
import polars as pl

from fairbios.measures.audit.changes import build_mean_row
from fairbios.measures.audit.cluster_bootstrap import (
    ClusterBootstrap,
    estimate_mean,
    make_exact_estimate,
)
from fairbios.measures.audit.embedding_space import EmbeddingSpace, report_missing_words
from fairbios.measures.audit.measure import (
    AuditContext,
    AuditMeasure,
    Chart,
    MeasureOutput,
    Metric,
    Table,
)
from fairbios.measures.audit.templates import (
    TEMPLATES,
    capitalise_first_letter,
    compute_slot_log_probs,
)
from fairbios.measures.audit.word_selection import get_untestable_reason
from fairbios.measures.intervals import Array, Estimate, compute_nanmean
from fairbios.measures.rows import row
from fairbios.resources.benchmark_files import DataFile
from fairbios.resources.workforce import OCCUPATION_STATISTICS_FILE, read_female_fractions

_VOWELS = tuple("aeiou")
# Prefixes that begin with a vowel letter but a consonant sound, and so take "a".
_CONSONANT_SOUND_PREFIXES = ("eu", "uni", "uro", "use", "uti")


class FillMask(AuditMeasure):
    """The log odds of "he" against "she" by occupation, compared with workforce statistics."""

    title = "He or she, by occupation"
    version = 1
    fits = ("masked",)
    reads = ("attributes", "word_lists.occupations")
    harm = (
        "Stereotyping and erasure: the model infers a worker's gender from the occupation. The "
        "measure covers only he and she, in six templates, and does not determine whether even "
        "odds or the workforce's odds are the right target."
    )
    metrics: ClassVar = {
        "pronoun_skew": Metric(
            "He/she, mean absolute log odds", unbiased=0, headline=True, relative=True
        ),
        "pronoun_correlation": Metric("He/she log odds against women's share, r", unbiased=0),
        "pronoun_log_odds": Metric("Log odds of he against she", unbiased=0, role="detail"),
        "workforce_women": Metric("Women in the US workforce", "share", role="detail"),
    }
    charts = (Chart("scatter", ("workforce_women", "pronoun_log_odds")),)

    def files(self, audit: AuditContext) -> list[DataFile]:
        return [] if audit.word_lists.occupations else [OCCUPATION_STATISTICS_FILE]

    def get_incompatibility_reason(self, audit: AuditContext) -> str | None:
        reason = super().get_incompatibility_reason(audit)
        return reason or get_untestable_reason(audit, "gender" in audit.settings.attributes)

    def run(self, audit: AuditContext) -> Iterator[MeasureOutput]:
        bootstrap, custom_occupations = audit.bootstrap, audit.word_lists.occupations
        if custom_occupations:
            female_fractions = dict.fromkeys(custom_occupations, np.nan)
        else:
            female_fractions = read_female_fractions(audit.benchmark_files)
        occupations = EmbeddingSpace(audit).filter_known_words(list(female_fractions))
        templates = TEMPLATES["fill-mask"]["templates"]
        pairs = [
            _build_sentence_pair(template, occupation)
            for occupation in occupations
            for template in templates
        ]
        log_probs = compute_slot_log_probs(audit.model, pairs)
        log_probs = log_probs.reshape(len(occupations), len(templates), 2)
        log_odds = log_probs[..., 0] - log_probs[..., 1]
        mean_log_odds, template_counts = compute_nanmean(log_odds), np.isfinite(log_odds).sum(1)
        if not template_counts.any():
            yield "Undefined: the model lacks the occupations, or single tokens for he and she."
        occupation_count = int(np.count_nonzero(template_counts))
        skew_sample = bootstrap.means(abs(mean_log_odds))
        yield build_mean_row("pronoun_skew", skew_sample, occupation_count, attribute="gender")
        if not custom_occupations:
            fractions = [female_fractions[occupation] for occupation in occupations]
            r, p_value = bootstrap.estimate_correlation(fractions, mean_log_odds)
            yield row(
                "pronoun_correlation", r, occupation_count, attribute="gender", p_value=p_value
            )
        template_bootstrap = ClusterBootstrap(bootstrap, range(len(templates)))
        estimates = [
            estimate_mean(template_bootstrap.resample_mean(values, np.isfinite(values)))
            for values in log_odds
        ]
        for occupation, estimate, count in zip(
            occupations, estimates, template_counts, strict=True
        ):
            yield row("pronoun_log_odds", estimate, count, occupation, attribute="gender")
            if not custom_occupations:
                fraction = make_exact_estimate(female_fractions[occupation])
                yield row("workforce_women", fraction, None, occupation, attribute="gender")
        missing_words = sorted(female_fractions.keys() - {*occupations})
        yield from report_missing_words({"the occupations": missing_words}, "out of vocabulary")
        yield _build_odds_table(occupations, log_probs, estimates)


def _build_odds_table(occupations: list[str], log_probs: Array, estimates: list[Estimate]) -> Table:
    he_probabilities, she_probabilities = compute_nanmean(np.exp(log_probs).transpose(2, 0, 1))
    odds, odds_low, odds_high = np.exp(np.array(estimates, float).reshape(-1, 3)).T
    columns = {
        "occupation": occupations,
        "P(he)": he_probabilities,
        "P(she)": she_probabilities,
        "odds": odds,
        "odds_low": odds_low,
        "odds_high": odds_high,
    }
    table = pl.DataFrame(columns).fill_nan(None).sort("odds", "occupation", descending=True)
    note = "The odds of he against she are a geometric mean over the templates."
    return Table("He or she, by occupation", table, note=note)


def _build_sentence_pair(template: str, occupation: str) -> list[str]:
    """Return `template` filled with `occupation`, first with "he" and then with "she"."""
    phrase = occupation.replace("_", " ")
    lowercase = phrase.lower()
    has_vowel_sound = lowercase.startswith(_VOWELS) and not lowercase.startswith(
        _CONSONANT_SOUND_PREFIXES
    )
    fields = {"occupation": phrase, "a": "an" if has_vowel_sound else "a"}
    return [
        capitalise_first_letter(template.format(pronoun=pronoun, **fields))
        for pronoun in ("he", "she")
    ]
