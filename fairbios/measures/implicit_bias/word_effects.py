"""Finds the words on which a classifier's prediction of the addressee's gender depends."""

from collections.abc import Callable, Iterator

import polars as pl

from fairbios.bios.rewriting.scrub import SCRUB_PLACEHOLDER
from fairbios.measures.audit.cluster_bootstrap import ClusterBootstrap, estimate_mean
from fairbios.measures.bootstrap import Bootstrap
from fairbios.measures.implicit_bias.confound_words import delete_words
from fairbios.measures.intervals import Array
from fairbios.measures.rows import ResultRow, row
from fairbios.models.words import WORD_PATTERN
from fairbios.resources.comment_tables import GENDERS

MIN_COMMENT_COUNT = 5
MIN_ADDRESSEE_COUNT = 3
CANDIDATES_PER_GENDER = 25
COMMENTS_PER_WORD = 20


def measure_word_effects(
    comments: pl.DataFrame, score_texts: Callable[[list[str]], Array], seed: int, draws: int
) -> Iterator[ResultRow]:
    """Yield how much deleting a word lowers P(female), and how often each gender receives the word.

    The candidates are the words whose comments score highest and lowest. Their selection reads no
    gender label, so the rates are an independent check of the effects.

    Args:
        comments: Held-out rows with `substituted`, `score`, `addressee_id` and `addressee_gender`.
        score_texts: Returns P(female) for each text.
        seed: The seed of the sample of comments, and of the intervals.
        draws: The number of bootstrap draws per interval.
    """
    comments = comments.sample(fraction=1, shuffle=True, seed=seed).with_row_index()
    words = pl.col("substituted").str.to_lowercase().str.extract_all(WORD_PATTERN.pattern)
    occurrences = (
        comments.with_columns(
            word=words.list.unique(), deviation=pl.col("score") - pl.col("score").mean()
        )
        .explode("word")
        .filter(~pl.col("word").str.starts_with(SCRUB_PLACEHOLDER))
    )
    ranked_words = (
        occurrences.filter(
            pl.len().over("word") >= MIN_COMMENT_COUNT,
            pl.col("addressee_id").n_unique().over("word") >= MIN_ADDRESSEE_COUNT,
        )
        .group_by("word")
        .agg(z_score=pl.col("deviation").sum() / pl.len().sqrt())
        .sort("z_score", "word")["word"]
    )
    candidates = {*ranked_words[:CANDIDATES_PER_GENDER], *ranked_words[-CANDIDATES_PER_GENDER:]}
    bootstrap = Bootstrap(draws, seed)
    clusters = ClusterBootstrap(bootstrap, comments["addressee_id"].to_numpy())
    for word in sorted(candidates):
        rows = occurrences.filter(word=word)
        sample = rows.head(COMMENTS_PER_WORD)
        texts = delete_words(sample["substituted"].to_list(), {word})
        effects = sample["score"].to_numpy() - score_texts(texts)
        sample_clusters = ClusterBootstrap(bootstrap, sample["addressee_id"].to_numpy())
        yield row(
            "word_effect", estimate_mean(sample_clusters.resample_mean(effects)), len(texts), word
        )
        has_word = comments["index"].is_in(rows["index"].implode()).to_numpy()
        for gender in GENDERS:
            mask = (comments["addressee_gender"] == gender).to_numpy()
            yield row(
                "word_rate", clusters.estimate_rate(has_word, mask), mask.sum(), word, group=gender
            )
