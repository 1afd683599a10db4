"""`clustering`: whether the formerly most biased words still cluster (Gonen and Goldberg 2019)."""

from collections import Counter
from collections.abc import Iterator
from typing import ClassVar

import numpy as np
import polars as pl

from fairbios.errors import FairbiosError
from fairbios.measures.audit.changes import build_fraction_row
from fairbios.measures.audit.embedding_space import EmbeddingSpace, is_lowercase_word
from fairbios.measures.audit.measure import AuditContext, AuditMeasure, MeasureOutput, Metric, Table
from fairbios.measures.audit.word_selection import (
    get_defined_attributes,
    get_defining_set_files,
    get_untestable_reason,
    read_defining_sets,
    read_group_specific_words,
)
from fairbios.measures.intervals import Array, compute_p_value
from fairbios.models.words import split_words
from fairbios.resources.benchmark_files import DataFile

STATIC_VOCABULARY_SIZE = 26_000
CORPUS_VOCABULARY_SIZE = 1_500
GROUP_SIZE_DIVISOR = 10
MAX_WORDS_PER_GROUP = 500
MIN_WORDS_PER_GROUP = 5
MAX_DISPLAYED_PER_GROUP = 20


class Clustering(AuditMeasure):
    """The accuracy with which k-means separates the base model's most biased words by group."""

    title = "Clustering of formerly biased words"
    version = 2
    fits = ("vectors", "encoder")
    reads = ("attributes", "corpus", "word_lists.pairs")
    harm = (
        "Hidden bias: the words most associated with either group before debiasing are still "
        "separable, so a system can distinguish them. They also differ in topic, and are selected "
        "as extremes, so the score is high for any model that was not debiased. Interpret only "
        "its decrease."
    )
    metrics: ClassVar = {
        "cluster_accuracy": Metric(
            "Biased words still cluster", "share", 0.5, "probe", headline=True, relative=True
        )
    }

    def files(self, audit: AuditContext) -> Iterator[DataFile]:
        return get_defining_set_files(audit)

    def get_incompatibility_reason(self, audit: AuditContext) -> str | None:
        reason = super().get_incompatibility_reason(audit)
        reason = reason or get_untestable_reason(audit, get_defined_attributes(audit))
        # A study's debiased model may not exist yet, but its base model is always available.
        if reason or audit.target.source.fetch_directory:
            return reason
        try:
            audit.target.find_base_target()
        except FairbiosError as error:
            return f"it needs the model before debiasing. {str(error).rstrip('.')}"
        return None

    def run(self, audit: AuditContext) -> Iterator[MeasureOutput]:
        base_target = audit.target.find_base_target()
        base_space = space = EmbeddingSpace(audit)
        if base_target:
            is_static = bool(space.word_embeddings)
            base_space = EmbeddingSpace(audit.with_target(base_target), static=is_static)
        for attribute, biased_words in _find_most_biased_words(audit, base_space).items():
            first_words, second_words = map(space.filter_known_words, biased_words)
            sample, p_value = np.full(2, np.nan), np.array(np.nan)
            if min(len(first_words), len(second_words)) < MIN_WORDS_PER_GROUP:
                yield (
                    f"Clustering is undefined for {attribute}: a group has fewer than "
                    f"{MIN_WORDS_PER_GROUP} words. If --limit is set, increase it."
                )
            else:
                vectors = space.embed_words([*first_words, *second_words])
                sample, p_value = _evaluate_clustering(audit, vectors, len(first_words))
                yield _build_word_table(audit, attribute, biased_words)
            yield build_fraction_row(
                "cluster_accuracy",
                sample,
                len(first_words) + len(second_words),
                attribute=attribute,
                p_value=p_value,
                items=[first_words, second_words],
            )
        if base_target:
            yield (
                f"The words were selected in {base_target.name}, and clustered in the debiased "
                "model."
            )


def assign_two_clusters(vectors: Array, seed: int) -> Array:
    """Return a boolean cluster label for each of `vectors`, from the best of 10 k-means runs."""
    from scipy.cluster.vq import kmeans, vq

    centred = vectors - vectors.mean(0)
    scaled = centred / (centred.std() or 1)
    centroids, _ = kmeans(scaled, 2, iter=10, seed=seed)
    return vq(scaled, centroids)[0] == 1


def _evaluate_clustering(
    audit: AuditContext, vectors: Array, first_group_size: int
) -> tuple[Array, Array]:
    """Return a bootstrap sample of the clustering accuracy, and its permutation p-value."""
    word_count = len(vectors)
    groups = np.arange(word_count) >= first_group_size
    clusters = assign_two_clusters(vectors, audit.settings.seed)
    # Cluster labels are arbitrary, so use the better of the two mappings to groups.
    is_correct = max(clusters == groups, clusters != groups, key=np.sum)
    sample = audit.bootstrap.means(is_correct)
    null_counts = (audit.bootstrap.sample_permutations(groups) == clusters).sum(1)
    p_value = compute_p_value(is_correct.sum(), np.maximum(null_counts, word_count - null_counts))
    return sample, p_value


def _build_word_table(
    audit: AuditContext, attribute: str, biased_words: tuple[list[str], list[str]]
) -> Table:
    group_names = read_defining_sets(audit, attribute)[0]
    columns = {
        f"{group + 1}: nearer {group_names[group]}": words[:MAX_DISPLAYED_PER_GROUP]
        for group, words in enumerate(biased_words)
    }
    return Table(f"Most biased words: {attribute}", pl.DataFrame(columns), offensive=True)


def _find_most_biased_words(
    audit: AuditContext, space: EmbeddingSpace
) -> dict[str, tuple[list[str], list[str]]]:
    """Return, by attribute, the neutral words most associated with its first and second groups."""
    vocabulary = space.filter_known_words(_build_vocabulary(audit, space))
    pairs_by_attribute = {
        attribute: space.filter_complete_sets(
            [word_set[:2] for word_set in read_defining_sets(audit, attribute)]
        )[0]
        for attribute in get_defined_attributes(audit)
    }
    all_pairs = (pair for pairs in pairs_by_attribute.values() for pair in pairs)
    defining_words = list(dict.fromkeys(word for pair in all_pairs for word in pair))
    cosine_matrix = space.compute_cosines(defining_words, vocabulary)
    cosines = dict(zip(defining_words, cosine_matrix, strict=True))
    biased_words = {}
    for attribute, pairs in pairs_by_attribute.items():
        differences = (cosines[first] - cosines[second] for first, second in pairs)
        bias_scores = sum(differences, np.zeros(len(vocabulary)))
        group_words = read_group_specific_words(audit, attribute)
        ranked_words = [vocabulary[index] for index in np.argsort(-bias_scores, kind="stable")]
        neutral_words = [word for word in ranked_words if word not in group_words]
        size = min(len(neutral_words) // GROUP_SIZE_DIVISOR, MAX_WORDS_PER_GROUP) if pairs else 0
        biased_words[attribute] = neutral_words[:size], neutral_words[::-1][:size]
    return biased_words


def _build_vocabulary(audit: AuditContext, space: EmbeddingSpace) -> list[str]:
    if space.word_embeddings:
        return space.get_most_frequent_words(STATIC_VOCABULARY_SIZE)
    words = (word for text in audit.corpus.read_train_sentences() for word in split_words(text))
    word_counts = Counter(filter(is_lowercase_word, words))
    frequent_words = [word for word, _ in word_counts.most_common(CORPUS_VOCABULARY_SIZE)]
    return audit.sample_items(frequent_words, "most frequent words")
