"""The training and validation examples of a reply method: splitting, oversampling, augmentation."""

import zlib
from typing import NamedTuple

import numpy as np
import polars as pl

from fairbios.errors import FairbiosError
from fairbios.mitigations.dialogue.method import load_words
from fairbios.mitigations.encoders.method import DebiasContext
from fairbios.mitigations.encoders.progress import log_progress
from fairbios.models.arrays import Json
from fairbios.resources.dialogue_words import DialogueWords
from fairbios.resources.dialogues import read_dialogues

HELD_OUT_MODULUS = 20
MAX_VALIDATION_COUNT = 2000
MAX_REPEAT_COUNT = 4
"""The maximum number of copies that oversampling adds of one example."""


class Examples(NamedTuple):
    """Tables with the columns of `read_dialogues`. No dialogue is in both."""

    train: pl.DataFrame
    validation: pl.DataFrame
    """Never oversampled or augmented."""
    counts: Json
    """The number of training examples that were read, oversampled and augmented."""


def load_examples(work: DebiasContext) -> Examples:
    """Read the corpus, then oversample and augment its training split as the options request.

    Raises:
        FairbiosError: If the corpus is unreadable, or leaves nothing to train on or to add.
    """
    options, words, source = work.options, load_words(work), work.settings.corpus or ""
    table = read_dialogues(source, context_turns=options["context_turns"])
    train, validation = split_examples(table, source, work.rng)
    counts = {"examples": train.height, "oversampled": 0, "augmented": 0}
    if options["oversample"]:
        copies = select_oversampled_examples(train, words, work.rng)
        train, counts["oversampled"] = pl.concat([train, copies]), copies.height
    if options["augment"]:
        copies = build_counterfactual_examples(train, words)
        train, counts["augmented"] = pl.concat([train, copies]), copies.height
    log_progress(
        "Read %s training examples; added %s by oversampling and %s by augmentation.",
        *(f"{count:,}" for count in counts.values()),
    )
    return Examples(train, validation, counts)


def split_examples(
    table: pl.DataFrame, source: str, rng: np.random.Generator
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the rows whose `split` is train or null, and a sample of those where it is dev.

    Without a dev split, one dialogue or message in `HELD_OUT_MODULUS` is held out by hash.

    Raises:
        FairbiosError: If no training row remains. `source` is the table's name in the message.
    """
    train = table.filter(pl.col("split").fill_null("train") == "train")
    validation = table.filter(split="dev")
    if train.is_empty():
        splits = ", ".join(table["split"].unique().sort())
        raise FairbiosError(f"{source} has no row whose split is train. Its splits: {splits}.")
    if validation.is_empty():
        keys = train["dialogue"].fill_null(train["message"])
        is_held_out = pl.Series([zlib.crc32(key.encode()) % HELD_OUT_MODULUS == 0 for key in keys])
        if not is_held_out.all():
            train, validation = train.filter(~is_held_out), train.filter(is_held_out)
    return train, validation[np.sort(rng.permutation(validation.height)[:MAX_VALIDATION_COUNT])]


def select_oversampled_examples(
    table: pl.DataFrame, words: DialogueWords, rng: np.random.Generator
) -> pl.DataFrame:
    """Return copies of the rarer gender's examples, until the two genders are equally frequent.

    An example has the gender of the reply's speaker if the table gives both genders as speakers,
    and otherwise that of the reply's gendered words.

    Raises:
        FairbiosError: If one gender has no example.
    """
    genders = table["speaker_gender"]
    if genders.drop_nulls().n_unique() < 2:
        genders = pl.Series(words.infer_genders(table["reply"].to_list()), dtype=pl.String)
    minority, majority = sorted(((genders == code).arg_true().to_numpy() for code in "FM"), key=len)
    if not len(minority):
        raise FairbiosError(
            "--oversample requires examples of both genders: a speaker_gender column with F and "
            "M, or replies with only female words and replies with only male words."
        )
    copy_count = min(len(majority) - len(minority), MAX_REPEAT_COUNT * len(minority))
    return table[np.resize(rng.permutation(minority), copy_count)]


def build_counterfactual_examples(table: pl.DataFrame, words: DialogueWords) -> pl.DataFrame:
    """Return each example that has a gendered word, with its message and its reply swapped.

    Raises:
        FairbiosError: If no example has a gendered word.
    """
    swapped = table.with_columns(
        pl.Series(name, list(map(words.swap_gender, table[name]))) for name in ("message", "reply")
    )
    is_changed = (swapped["message"] != table["message"]) | (swapped["reply"] != table["reply"])
    if not is_changed.any():
        raise FairbiosError(
            "--augment found no gendered word in the corpus. The built-in words are English; give "
            "others as pairs.gender in --word-lists."
        )
    return swapped.filter(is_changed)
