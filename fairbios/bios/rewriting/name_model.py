"""Load the trained name model: word classes, tagger parameters and spelling weights.

`python -m benchmarks.train_name_model` writes the file. It lists no person's name.
"""

import gzip
import json
from dataclasses import dataclass
from functools import cache
from typing import Any

from fairbios.bios.text.word_classes import DATA_DIRECTORY

MODEL_FILE = DATA_DIRECTORY / "name_model.json.gz"
OUTPUT_SCALE = 2**14
"""The tagger computes in integers, so its result depends on neither the batch nor the CPU."""
_NGRAM_LENGTHS = (2, 3, 4)


@dataclass(frozen=True)
class NameModel:
    """The parameters of the model."""

    word_classes: dict[str, str]
    """The class of each frequent folded word that is not a person's name, in three characters.

    1. Its usual case inside a sentence: "l" (lowercase), "m" (mixed), "c" (capitalised) or "u".
    2. How often it is used like a person's name, from "0" to "2".
    3. How often it follows "he" or "she", from "0" to "3". Verbs and adverbs score high.
    """
    frequent_words: list[str]
    """The words of `word_classes` that are too frequent to be a name when they stand alone."""
    feature_values: list[list[Any]]
    """The values of each of the tagger's features that have an embedding."""
    embeddings: str
    """A row of zeros, then a row for each of `feature_values`, as int8 in Base64."""
    output_weights: list[int]
    """The weight of each embedding dimension, then the bias, in log odds times `OUTPUT_SCALE`."""
    given_name_weights: dict[str, float]
    """The weight of each character n-gram, in the log odds of a given name against a surname."""
    origin_weights: dict[str, list[float]]
    """For each character n-gram, pairs of an origin's index in `first_names.toml` and a weight."""


@cache
def load_name_model() -> NameModel:
    """Read `MODEL_FILE`, once per process."""
    return NameModel(**json.loads(gzip.decompress(MODEL_FILE.read_bytes())))


def list_ngrams(word: str) -> list[str]:
    """Return the spelling features of the folded `word`. The first, "", is the intercept."""
    text = f"^{word}$"
    return ["", *[text[i : i + n] for n in _NGRAM_LENGTHS for i in range(len(text) - n + 1)]]
