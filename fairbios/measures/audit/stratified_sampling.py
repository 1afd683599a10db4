"""Draw a seeded, stratified sample with weights that make it representative of a benchmark."""

import numpy as np
import polars as pl

from fairbios.measures.audit.measure import AuditContext


def sample_stratified_items(
    audit: AuditContext, items: pl.DataFrame, description: str, default_size: int
) -> pl.DataFrame:
    """Draw a stratified sample with the audit's size and seed, and add a note if it omits items.

    Args:
        audit: The context that supplies the settings and receives the note.
        items: The population, as for `draw_stratified_sample`.
        description: A plural noun phrase for the sentences, used in the note.
        default_size: The sample size if `settings.limit` is not set.
    """
    sample = draw_stratified_sample(items, audit.get_sample_size(default_size), audit.settings.seed)
    if sample.height < items.height:
        audit.notes.append(
            f"Measured on a stratified, seeded sample of {sample['sentences'].sum():,} of the "
            f"{items['sentences'].sum():,} {description}, weighted to represent all of them. "
            "--limit sets the sample size, and --limit 0 disables sampling."
        )
    return sample


def draw_stratified_sample(items: pl.DataFrame, size: int, seed: int) -> pl.DataFrame:
    """Draw a stratified sample of `items`. A larger sample contains every smaller one.

    Every stratum is included, with an allocation proportional to the square root of its size.
    Within a stratum, the clusters are sampled round-robin.

    Args:
        items: The population, with the columns `stratum`, `cluster` and `sentences` (the number of
            sentences in the item).
        size: The number of sentences to sample. 0 means all.
        seed: The random seed.

    Returns:
        The sampled items in their original order, with an added `weight` column.
    """
    stratum, cluster, sentences = pl.col("stratum"), pl.col("cluster"), pl.col("sentences")
    max_sentence_count = size or items["sentences"].sum()
    permutation = np.random.default_rng(seed).permutation(items.height)
    index = pl.int_range(pl.len())
    cluster_count = cluster.n_unique().over(stratum)
    cluster_size = pl.len().over(stratum, cluster)
    sample = (
        items.with_row_index("item_index")[permutation]
        .with_columns(
            index_in_cluster=index.over(stratum, cluster),
            shuffled_index=pl.Series(np.arange(items.height)),
            population_cluster_count=cluster_count,
            population_cluster_size=cluster_size,
        )
        .sort("index_in_cluster", pl.col("shuffled_index").min().over(stratum, cluster))
        .with_columns(rank=index.over(stratum) * sentences / sentences.sum().over(stratum).sqrt())
        .sort("rank", "shuffled_index")
        .filter((pl.col("rank") == 0) | (sentences.cum_sum() <= max_sentence_count))
        .sort("item_index")
    )
    cluster_weight = pl.col("population_cluster_count") / cluster_count
    item_weight = pl.col("population_cluster_size") / cluster_size
    return sample.select(*items.columns, weight=cluster_weight * item_weight)
