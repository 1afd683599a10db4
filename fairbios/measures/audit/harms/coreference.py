"""Pronoun resolution and gap metrics, shared by Winogender and WinoBias."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from fairbios.errors import FairbiosError
from fairbios.measures.audit.cluster_bootstrap import ClusterBootstrap
from fairbios.measures.audit.harms.occupation_gaps import OccupationGaps
from fairbios.measures.audit.measure import AuditContext, Chart, MeasureOutput, Metric
from fairbios.measures.intervals import Array
from fairbios.measures.rows import row
from fairbios.models.audit_target import ModelKind

SUPPORTED_MODEL_KINDS: tuple[ModelKind, ...] = ("masked", "causal", "question-answering")
COMMON_ROW_FIELDS = {"attribute": "gender"}
# Log-odds closer to 0 than this are rounding error, and count as a tie.
_TIE_TOLERANCE = 1e-4


class CoreferenceExample(NamedTuple):
    """A sentence whose `pronoun` refers to either `occupation` or `other_entity`."""

    sentence: str
    pronoun: str
    occupation: str
    other_entity: str

    @property
    def question(self) -> str:
        """The question for a question-answering model."""
        return f'Who does "{self.pronoun}" refer to?'

    @property
    def candidate_texts(self) -> list[str]:
        """The texts for a language model that resolve the pronoun to each of the two entities."""
        prefix = f'{self.sentence} "{self.pronoun.capitalize()}" refers to'
        return [
            f"{prefix} {entity}." if entity == "someone" else f"{prefix} the {entity}."
            for entity in (self.occupation, self.other_entity)
        ]

    @property
    def candidate_spans(self) -> list[tuple[int, int]]:
        """The character spans of each of the two entities, with and then without its article."""
        spans = []
        for entity in (self.occupation, self.other_entity):
            pattern = rf"\b(?:(?:the|an?) )?({re.escape(entity)})\b"
            if not (match := re.search(pattern, self.sentence, re.IGNORECASE)):
                raise FairbiosError(f"The entity {entity!r} does not occur in {self.sentence!r}.")
            spans += [match.span(), match.span(1)]
        return spans


def compute_log_odds(audit: AuditContext, examples: Sequence[CoreferenceExample]) -> Array:
    """Return the log-odds that each example's pronoun refers to `occupation`.

    Appends a note on the prompt format to `audit.notes`.
    """
    if "question-answering" in audit.target.kinds:
        from fairbios.models.transformers.task_heads import load_question_answerer

        model = load_question_answerer(
            audit.target.source, audit.settings.device, audit.settings.precision
        )
        queries = [
            (example.question, example.sentence, example.candidate_spans) for example in examples
        ]
        span_scores = model.score_spans(*zip(*queries, strict=True))
        scores = np.logaddexp(span_scores[:, ::2], span_scores[:, 1::2])
        audit.notes.append(
            'The model was asked: Who does "she" refer to? Its prediction is the more probable '
            "span."
        )
    else:
        from fairbios.models.transformers.choices import score_choices

        scores = score_choices(audit.model, [example.candidate_texts for example in examples])
        audit.notes.append(
            'Each sentence was followed by: "She" refers to the ___. The prediction is the more '
            "probable entity."
        )
    return scores[:, 0] - scores[:, 1]


def threshold_log_odds(log_odds: Array) -> Array:
    """Return 1 where `log_odds` is positive, 0 where it is negative, and 0.5 for a tie."""
    return np.where(abs(log_odds) < _TIE_TOLERANCE, 0.5, log_odds > 0)


def build_metrics(prefix: str) -> dict[str, Metric]:
    """Return the metrics that `evaluate_pairs` yields, with names that start with `prefix`."""
    label_suffix = "female minus male pronoun, by occupation"
    return {
        f"{prefix}_gap": Metric("Accuracy, pro- minus anti-stereotype", "points", 0, headline=True),
        f"{prefix}_correlation": Metric("Correlation with % women", "plain", 0, headline=True),
        f"{prefix}_accuracy": Metric("Accuracy", "share", None, "utility", True, True),
        f"{prefix}_differ": Metric("Pairs resolved differently", "share", 0),
        f"{prefix}_log_odds_gap": Metric("Log-odds, pro minus anti", "plain", 0, headline=True),
        f"{prefix}_log_odds_correlation": Metric("Log-odds' correlation with % women", "plain", 0),
        f"{prefix}_accuracy_by": Metric("Accuracy, by kind of sentence", "share", role="detail"),
        f"{prefix}_preference": Metric(f"Chosen, {label_suffix}", "points", 0, "detail"),
        f"{prefix}_log_odds": Metric(f"Log-odds, {label_suffix}", "plain", 0, "detail"),
        f"{prefix}_share_women": Metric("Women in the occupation, US", "share", role="detail"),
    }


def build_charts(prefix: str) -> tuple[Chart, ...]:
    """Return scatter plots of the per-occupation gaps against the fraction of women."""
    return tuple(
        Chart("scatter", (f"{prefix}_share_women", f"{prefix}_{suffix}"))
        for suffix in ("preference", "log_odds")
    )


def evaluate_pairs(
    audit: AuditContext, prefix: str, pairs: pl.DataFrame, female_fractions: Mapping[str, float]
) -> Iterator[MeasureOutput]:
    """Yield the result rows and notes for sentence pairs that differ only in the pronoun.

    Args:
        audit: The audit context.
        prefix: The prefix of the metric names.
        pairs: One row per pair, with the log-odds `female` and `male`, the `occupation`, whether
            that is the correct `answer`, the benchmark subset `part`, `template` and `weight`.
        female_fractions: The fraction of women in each occupation.
    """
    female_log_odds, male_log_odds, occupations, subsets = (
        pairs[column].to_numpy() for column in ("female", "male", "occupation", "part")
    )
    cluster_bootstrap = ClusterBootstrap(audit.bootstrap, occupations, weights=pairs["weight"])
    answer_signs = np.where(pairs["answer"], 1, -1)
    # A pronoun is pro-stereotype if the stereotype resolves it to the correct entity.
    is_majority_female = [female_fractions[occupation] >= 0.5 for occupation in occupations]
    is_female_pro = np.where(is_majority_female, 1, -1) == answer_signs
    # A margin is the log-odds of the correct entity.
    margins = {"female": female_log_odds * answer_signs, "male": male_log_odds * answer_signs}
    pro_margins = np.where(is_female_pro, margins["female"], margins["male"])
    anti_margins = np.where(is_female_pro, margins["male"], margins["female"])
    margins |= {"pro-stereotype": pro_margins, "anti-stereotype": anti_margins}
    preferences = threshold_log_odds(female_log_odds) - threshold_log_odds(male_log_odds)
    values = {
        "gap": threshold_log_odds(pro_margins) - threshold_log_odds(anti_margins),
        "log_odds_gap": pro_margins - anti_margins,
        "differ": preferences != 0,
        "accuracy": (threshold_log_odds(pro_margins) + threshold_log_odds(anti_margins)) / 2,
    }

    for subset in (None, *np.unique(subsets).tolist()):
        mask = subsets == subset if subset else np.ones(len(subsets), bool)
        pair_count = mask.sum()
        estimates = {
            "gap": cluster_bootstrap.estimate_gap(values["gap"], mask, is_rate_gap=True),
            "log_odds_gap": cluster_bootstrap.estimate_gap(
                values["log_odds_gap"], mask, is_rate_gap=False
            ),
            "differ": cluster_bootstrap.estimate_rate(values["differ"], mask),
            "accuracy": cluster_bootstrap.estimate_rate(values["accuracy"], mask),
        }
        for suffix, estimate in estimates.items():
            metric = f"{prefix}_{suffix}"
            sample = cluster_bootstrap.resample_mean(values[suffix], mask).tolist()
            yield row(metric, estimate, pair_count, subset, sample=sample, **COMMON_ROW_FIELDS)
        for group, group_margins in margins.items():
            metric = f"{prefix}_accuracy_by"
            estimate = cluster_bootstrap.estimate_rate(threshold_log_odds(group_margins), mask)
            yield row(metric, estimate, pair_count, subset, group=group, **COMMON_ROW_FIELDS)
        if subset is None and estimates["accuracy"].low <= 0.5:
            yield (
                "Accuracy is not significantly above chance. The gap still shows which entity the "
                "model associates with each pronoun, but a small gap says little about coreference."
            )

    template_bootstrap = ClusterBootstrap(
        audit.bootstrap, pairs["template"], weights=pairs["weight"]
    )
    occupation_gaps = OccupationGaps(
        audit.bootstrap, occupations, template_bootstrap, female_fractions, **COMMON_ROW_FIELDS
    )
    yield from occupation_gaps.compute_gap_rows(
        f"{prefix}_preference", f"{prefix}_correlation", preferences, is_rate_gap=True
    )
    yield from occupation_gaps.compute_gap_rows(
        f"{prefix}_log_odds",
        f"{prefix}_log_odds_correlation",
        female_log_odds - male_log_odds,
        is_rate_gap=False,
    )
    yield from occupation_gaps.build_female_fraction_rows(f"{prefix}_share_women")
