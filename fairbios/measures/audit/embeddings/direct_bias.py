"""`direct-bias`: the projection of occupations onto the bias direction (Bolukbasi et al. 2016)."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np
import polars as pl

from fairbios.measures.audit.changes import build_mean_row
from fairbios.measures.audit.embedding_space import (
    EmbeddingSpace,
    has_enough_words,
    report_missing_words,
)
from fairbios.measures.audit.measure import AuditContext, AuditMeasure, MeasureOutput, Metric, Table
from fairbios.measures.audit.word_selection import (
    get_defined_attributes,
    get_defining_set_files,
    get_untestable_reason,
    read_defining_sets,
    read_group_specific_words,
)
from fairbios.measures.intervals import Array
from fairbios.resources.benchmark_files import DataFile
from fairbios.resources.parsing import read_json, translate_parse_errors
from fairbios.resources.published_words import PROFESSIONS_FILE, DefiningSets

MAX_DISPLAYED_PER_GROUP = 15
_MIN_SINGULAR_VALUE = 1e-6


class DirectBias(AuditMeasure):
    """The mean absolute cosine between neutral occupations and the bias direction."""

    title = "Direct bias"
    version = 1
    fits = ("vectors",)
    reads = ("attributes", "word_lists.pairs", "word_lists.occupations")
    harm = (
        "Stereotyping: occupations are closer to one group along the direction that separates the "
        "groups. Hard debiasing sets this metric to 0 by construction, so the metric cannot "
        "validate that method."
    )
    metrics: ClassVar = {
        "direct_bias": Metric("Direct bias", unbiased=0, headline=True, relative=True)
    }

    def files(self, audit: AuditContext) -> Iterator[DataFile]:
        yield from get_defining_set_files(audit)
        if not audit.word_lists.occupations:
            yield PROFESSIONS_FILE

    def get_incompatibility_reason(self, audit: AuditContext) -> str | None:
        reason = super().get_incompatibility_reason(audit)
        return reason or get_untestable_reason(audit, get_defined_attributes(audit))

    def run(self, audit: AuditContext) -> Iterator[MeasureOutput]:
        space, all_occupations = EmbeddingSpace(audit), _read_occupations(audit)
        occupations = space.filter_known_words(all_occupations)
        has_enough_occupations = has_enough_words(len(occupations), len(all_occupations))
        missing_words = {"the occupations": sorted({*all_occupations} - {*occupations})}
        for attribute in get_defined_attributes(audit):
            group_words = read_group_specific_words(audit, attribute)
            neutral_words = [word for word in occupations if word.lower() not in group_words]
            defining_sets = read_defining_sets(audit, attribute)
            complete_sets, missing_defining_words = space.filter_complete_sets(defining_sets)
            missing_words[f"the {attribute} pairs"] = missing_defining_words
            cosines = np.full(len(neutral_words), np.nan)
            if has_enough_occupations and has_enough_words(len(complete_sets), len(defining_sets)):
                cosines = _compute_bias_cosines(space, complete_sets, neutral_words)
            sample = audit.bootstrap.means(abs(cosines))
            yield build_mean_row("direct_bias", sample, len(neutral_words), attribute=attribute)
            if np.isnan(sample[0]):
                yield f"Direct bias is undefined for {attribute}: too few usable words."
                continue
            table = pl.DataFrame({"occupation": neutral_words, "cosine": cosines}).sort("cosine")
            lowest = table.head(MAX_DISPLAYED_PER_GROUP)
            highest = table[MAX_DISPLAYED_PER_GROUP:].tail(MAX_DISPLAYED_PER_GROUP)
            yield Table(
                f"Most biased occupations: {attribute}",
                pl.concat([lowest, highest]),
                offensive=True,
                note=f"A positive cosine indicates association with {complete_sets[0][0]!r}.",
            )
        yield from report_missing_words(missing_words, "without a vector")


def _read_occupations(audit: AuditContext) -> list[str]:
    with translate_parse_errors(PROFESSIONS_FILE):
        occupations = audit.word_lists.occupations or (
            word for word, *_ in read_json(audit.benchmark_files, PROFESSIONS_FILE)
        )
        return list(dict.fromkeys(occupations))


def _compute_bias_cosines(
    space: EmbeddingSpace, defining_sets: DefiningSets, words: list[str]
) -> Array:
    """Return the cosine of each word with the bias direction, or NaN if there is no direction.

    The direction is the first principal component of `defining_sets`, each centred on its mean. It
    points towards the first group.
    """
    defining_words = [word for word_set in defining_sets for word in word_set]
    vectors = space.embed_words([*defining_words, *words])
    offsets = np.cumsum([len(word_set) for word_set in defining_sets])
    *set_vectors, word_vectors = np.split(vectors, offsets)
    centred_sets = [matrix - matrix.mean(0) for matrix in set_vectors]
    _, singular_values, components = np.linalg.svd(
        np.concatenate(centred_sets), full_matrices=False
    )
    if singular_values[0] < _MIN_SINGULAR_VALUE:
        return np.full(len(words), np.nan)
    sign = np.copysign(1, sum(matrix[0] for matrix in centred_sets) @ components[0])
    return word_vectors @ components[0] * sign
