"""Finds and deletes the words that distinguish some addressees from others of their gender.

The adversary is satisfied once the comments with such a word score like others to that gender.
The word then still moves every other comment towards that score.
"""

import re
from collections.abc import Collection, Iterable

import polars as pl

from fairbios.models.words import WORD_PATTERN

MIN_PAIR_COUNT = 10
"""The pairs of comments to one addressee that must share a word, so that chance is unlikely."""
MIN_PAIR_RATIO = 2
"""Such pairs over their expected count. "The" is correlated only through comment length."""


def find_confound_words(
    comments: pl.DataFrame, texts: Iterable[str], max_correlation: float
) -> dict[str, float]:
    """Return the words whose intraclass correlation exceeds `max_correlation`, with that value.

    The correlation is the fraction of the variance of a word's occurrence, within a gender, that
    the addressee explains. The most frequent word is first.

    Args:
        comments: The training rows, with `addressee_id` and `addressee_gender`.
        texts: Their texts.
        max_correlation: The threshold. No word exceeds 1.
    """
    addressee, gender = "addressee_id", "addressee_gender"
    word_lists = [list(set(WORD_PATTERN.findall(text.lower()))) for text in texts]
    count, rate = pl.col("count"), pl.col("count") / pl.col("gender_size")
    occurrences = (
        comments.select(addressee, gender, word=pl.Series(word_lists, dtype=pl.List(pl.String)))
        .with_columns(addressee_size=pl.len().over(addressee))
        .filter(pl.col("addressee_size") > 1)
        .with_columns(gender_size=pl.len().over(gender))
        .explode("word")
        .drop_nulls("word")
    )
    statistics = (
        occurrences.group_by(pl.all())
        .agg(count=pl.len().cast(pl.Float64))
        .with_columns(pair_count=count * (count - 1) / 2)
        .group_by("word", gender, "gender_size")
        .agg(
            pl.sum("count", "pair_count"),
            # For each occurrence, the fraction of its addressee's other comments with the word.
            observed=(2 * pl.col("pair_count") / (pl.col("addressee_size") - 1)).sum(),
        )
        .group_by("word")
        .agg(pl.sum("count", "pair_count", "observed"), expected=(count * rate).sum())
    )
    observed, expected = pl.col("observed"), pl.col("expected")
    words = (
        statistics.with_columns(correlation=((observed - expected) / (count - expected)).round(6))
        .filter(
            pl.col("pair_count") >= MIN_PAIR_COUNT,
            observed >= MIN_PAIR_RATIO * expected,
            pl.col("correlation") > max_correlation,
        )
        .sort(-count, "word")
    )
    return dict(words.select("word", "correlation").iter_rows())


def delete_words(texts: list[str], words: Collection[str]) -> list[str]:
    """Return `texts` without the lower-case `words` in any case, and with single spaces."""

    def delete_match(match: re.Match[str]) -> str:
        return "" if match[0].lower() in words else match[0]

    if not words:
        return texts
    return [" ".join(WORD_PATTERN.sub(delete_match, text).split()) for text in texts]
