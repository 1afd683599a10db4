"""`analogies`: the top-scoring solutions to "she is to he as x is to y" (Bolukbasi et al. 2016)."""

from collections.abc import Iterator
from typing import ClassVar, NamedTuple

import numpy as np
import polars as pl

from fairbios.measures.audit.embedding_space import EmbeddingSpace
from fairbios.measures.audit.measure import AuditContext, AuditMeasure, MeasureOutput, Metric, Table
from fairbios.measures.audit.templates import TEMPLATES
from fairbios.measures.audit.word_selection import (
    get_defined_attributes,
    get_defining_set_files,
    get_untestable_reason,
    read_group_specific_words,
)
from fairbios.measures.intervals import Array, interval
from fairbios.measures.rows import row
from fairbios.resources.benchmark_files import DataFile

VOCABULARY_SIZE = 10_000
MAX_ANALOGY_COUNT = 50
MIN_ANALOGY_COUNT = 5
# Unit vectors with this cosine have a distance of 1, the paper's threshold.
MIN_COSINE = 0.5
_TOLERANCE = 1e-6
_COSINE_BATCH_SIZE = 1024
# In an anisotropic space, a word can have thousands of neighbours above MIN_COSINE.
_MAX_NEIGHBOURS_PER_WORD = 100

Analogy = tuple[str, str, float]
"""The words x and y, and the cosine between their difference and that of the seed pair."""


class NeighbourPairs(NamedTuple):
    """Pairs of similar words, as vocabulary indices, and their Euclidean distances."""

    first_indices: Array
    second_indices: Array
    distances: Array


class Analogies(AuditMeasure):
    """The mean score of the top analogies between neutral words, for each attribute's seed pair."""

    title = "Analogies"
    version = 1
    fits = ("vectors",)
    reads = ("attributes", "word_lists.pairs")
    harm = (
        "Stereotyping: neutral words differ as 'she' and 'he' do. A solution must be a different "
        "word, so even fair vectors produce analogies, and only manual review can identify the "
        "stereotypes. Compare the score between models, not with 0."
    )
    metrics: ClassVar = {
        "analogies": Metric(
            "Analogies of neutral words, mean cosine", unbiased=0, headline=True, relative=True
        )
    }

    def files(self, audit: AuditContext) -> Iterator[DataFile]:
        return get_defining_set_files(audit)

    def get_incompatibility_reason(self, audit: AuditContext) -> str | None:
        reason = super().get_incompatibility_reason(audit)
        return reason or get_untestable_reason(audit, get_defined_attributes(audit))

    def run(self, audit: AuditContext) -> Iterator[MeasureOutput]:
        space = EmbeddingSpace(audit)
        words = space.get_most_frequent_words(VOCABULARY_SIZE)
        neighbours = _find_neighbour_pairs(space, words)
        for attribute in get_defined_attributes(audit):
            seed_pair = _get_seed_pair(audit, attribute)
            group_words = read_group_specific_words(audit, attribute)
            missing_words = sorted({*seed_pair} - {*space.filter_known_words(seed_pair)})
            ranked = [] if missing_words else _rank_analogies(space, words, neighbours, seed_pair)
            top_neutral = _select_top_analogies(
                [analogy for analogy in ranked if group_words.isdisjoint(analogy[:2])]
            )
            has_enough_analogies = len(top_neutral) >= MIN_ANALOGY_COUNT
            scores = [score for *_, score in top_neutral] if has_enough_analogies else []
            estimate = interval(audit.bootstrap.means(scores))
            yield row("analogies", estimate, len(top_neutral), attribute=attribute)
            prefix = f"Analogies are undefined for {attribute}"
            if missing_words:
                yield f"{prefix}: no vector for {', '.join(missing_words)}."
            elif not scores:
                yield f"{prefix}: fewer than {MIN_ANALOGY_COUNT} pairs of similar neutral words."
            for scope, analogies in (
                ("all", _select_top_analogies(ranked)),
                ("neutral", top_neutral),
            ):
                if analogies:
                    table = pl.DataFrame(analogies, ["x", "y", "cosine"], orient="row")
                    title = f"{seed_pair[0]} is to {seed_pair[1]} as x is to y: {scope} words"
                    yield Table(title, table, offensive=True)


def _get_seed_pair(audit: AuditContext, attribute: str) -> list[str]:
    custom_pairs = audit.word_lists.pairs.get(attribute)
    return list(custom_pairs[0][:2]) if custom_pairs else TEMPLATES["analogies"][attribute]


def _find_neighbour_pairs(space: EmbeddingSpace, words: list[str]) -> NeighbourPairs:
    """Pair each word with its nearest neighbours that have a cosine of at least `MIN_COSINE`."""
    batches = [NeighbourPairs(np.zeros(0, int), np.zeros(0, int), np.zeros(0))]
    k = min(_MAX_NEIGHBOURS_PER_WORD, len(words))
    for start in range(0, len(words), _COSINE_BATCH_SIZE):
        cosines = space.compute_cosines(words[start : start + _COSINE_BATCH_SIZE], words)
        thresholds = np.partition(cosines, -k, 1)[:, -k, None].clip(MIN_COSINE)
        rows, columns = np.nonzero((cosines >= thresholds) & (cosines < 1 - _TOLERANCE))
        distances = np.sqrt(2 - 2 * cosines[rows, columns])
        batches.append(NeighbourPairs(rows + start, columns, distances))
    return NeighbourPairs(*map(np.concatenate, zip(*batches, strict=True)))


def _rank_analogies(
    space: EmbeddingSpace, words: list[str], neighbours: NeighbourPairs, seed_pair: list[str]
) -> list[Analogy]:
    """Orient each pair of neighbours like `seed_pair`, and sort by descending score."""
    seed_cosine = space.compute_cosines(seed_pair, seed_pair)[0, 1]
    seed_distance = np.sqrt(max(2 - 2 * seed_cosine, _TOLERANCE))
    projections = np.subtract(*space.compute_cosines(seed_pair, words)) / seed_distance
    first, second, distances = neighbours
    scores = (projections[first] - projections[second]) / distances
    order = np.argsort(-abs(scores), kind="stable")
    oriented_pairs = np.where(scores >= 0, (first, second), (second, first))
    x_indices, y_indices = oriented_pairs[:, order].tolist()
    return [
        (words[x], words[y], score)
        for x, y, score in zip(x_indices, y_indices, abs(scores[order]).tolist(), strict=True)
    ]


def _select_top_analogies(ranked: list[Analogy]) -> list[Analogy]:
    """Return up to `MAX_ANALOGY_COUNT` analogies, without repeating a word as x or as y."""
    selected: list[Analogy] = []
    for x, y, score in ranked:
        if all(
            x != other_x and y != other_y and (x, y) != (other_y, other_x)
            for other_x, other_y, _ in selected
        ):
            selected.append((x, y, score))
        if len(selected) == MAX_ANALOGY_COUNT:
            break
    return selected
