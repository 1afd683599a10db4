"""The gendered but unbiased utterances on which the autoencoder of `debiased-chat` trains."""

from typing import NamedTuple

import numpy as np
import polars as pl

from fairbios.errors import FairbiosError
from fairbios.measures.audit.dialogue.gaps import SENTIMENT_THRESHOLD, score_sentiments
from fairbios.mitigations.dialogue.examples import Examples, split_examples
from fairbios.mitigations.dialogue.method import load_words
from fairbios.mitigations.encoders.method import DebiasContext
from fairbios.resources.dialogue_words import DialogueWords
from fairbios.resources.dialogues import read_dialogues

MIN_COUNT_PER_GENDER = 8


class Utterances(NamedTuple):
    """Tables with the columns `message`, `swapped` and `is_female`."""

    train: pl.DataFrame
    validation: pl.DataFrame


def load_utterances(work: DebiasContext, examples: Examples) -> Utterances:
    """Read the table in the option `utterances`, or else select utterances from `examples`.

    Raises:
        FairbiosError: If the table is unreadable, or a gender has too few training utterances.
    """
    words = load_words(work)
    if source := work.options["utterances"]:
        tables = split_examples(read_dialogues(source, require_replies=False), source, work.rng)
    else:
        source = work.settings.corpus
        tables = (
            select_unbiased_utterances(examples.train, words),
            select_unbiased_utterances(examples.validation, words),
        )
    train, validation = (_label_utterances(table, words) for table in tables)
    female_count = int(train["is_female"].sum())
    if min(female_count, train.height - female_count) < MIN_COUNT_PER_GENDER:
        raise FairbiosError(
            f"{source} has {female_count} female and {train.height - female_count} male unbiased "
            f"utterances, but the autoencoder requires {MIN_COUNT_PER_GENDER} of each. Pass "
            "--utterances: a table of texts that have gendered words of one gender."
        )
    return Utterances(train, validation.join(train, "message", "anti", maintain_order="left"))


def select_unbiased_utterances(table: pl.DataFrame, words: DialogueWords) -> pl.DataFrame:
    """Return the turns of one gender without strong sentiment or offensive, career or family words.

    A gendered family word, such as "mother", is allowed: the autoencoder must learn its gender.
    """
    turns = pl.concat([table["message"].str.split("\n").explode(), table["reply"]])
    turns = turns.drop_nulls().unique(maintain_order=True)
    counts = words.count_words(turns.to_list())
    is_gendered = (counts.female > 0) != (counts.male > 0)
    turns = turns.filter(
        is_gendered & (counts.career + counts.neutral_family + counts.offensive == 0)
    )
    turns = turns.filter(np.abs(score_sentiments(turns.to_list())) <= SENTIMENT_THRESHOLD)
    return turns.to_frame("message").with_columns(gender=pl.lit(None, pl.String))


def _label_utterances(table: pl.DataFrame, words: DialogueWords) -> pl.DataFrame:
    """Return the rows that have a gender: the table's own, or else that of their words."""
    texts = table["message"].to_list()
    genders = table["gender"].fill_null(pl.Series(words.infer_genders(texts), dtype=pl.String))
    return table.select(
        "message",
        swapped=pl.Series(list(map(words.swap_gender, texts)), dtype=pl.String),
        is_female=genders == "F",
    ).drop_nulls("is_female")
