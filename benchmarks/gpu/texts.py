"""Generates texts of pseudo-words that have the lengths of real biographies and sentences."""

import json
import string
from functools import cache
from itertools import pairwise, product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.inputs import CLASS_COUNT, SEED, sample_labels
from fairbios.models.arrays import IndexArray

VOCABULARY_SIZE = 30_522
GENDER_PAIRS = [("she", "he"), ("her", "his"), ("woman", "man")]

_STEM_COUNT = 29_000
_LEXICON_SIZE = 100_000
_SYLLABLES = list(map("".join, product("bdfgklmnprstvz", "aeiou")))
# The median word count and the standard deviation of its logarithm.
_BIOGRAPHY_LENGTH = 54, 0.45
_SENTENCE_LENGTH = 20, 0.45
_WORD_COUNT_RANGE = 5, 170
_CUE_START_INDEX, _CUES_PER_CLASS = 1000, 20
_CUE_FRACTION = 0.15
_MISLEADING_FRACTION = 0.2
# What follows a word, for each group.
_SEPARATORS = [" ", ", ", ". She ", " her ", " ", ", ", ". He ", " his "]
_SEPARATOR_PROBABILITIES = [0.88, 0.06, 0.04, 0.02]


class Biographies(NamedTuple):
    """Texts, each with its class and its group: 0 for women and 1 for men."""

    texts: list[str]
    labels: IndexArray
    groups: IndexArray


@cache
def build_lexicon() -> list[str]:
    """Return pseudo-words, most frequent first. Those after `_STEM_COUNT` have two tokens."""
    rng = np.random.default_rng(SEED)
    short_words, long_words = (
        rng.permutation(list(map("".join, product(_SYLLABLES, repeat=count)))).tolist()
        for count in (2, 3)
    )
    stems = [*short_words[:300], *long_words][:_STEM_COUNT]
    suffixed_words = [stem + suffix for suffix in _SYLLABLES[:3] for stem in stems]
    return list(dict.fromkeys([*stems, *suffixed_words]))[:_LEXICON_SIZE]


def build_vocabulary() -> dict[str, int]:
    """Return a WordPiece vocabulary of `VOCABULARY_SIZE` tokens for the generated texts."""
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.punctuation]
    tokens += [prefix + piece for prefix in ("", "##") for piece in string.ascii_lowercase]
    tokens += [word for pair in GENDER_PAIRS for word in pair]
    tokens += ["it", *(f"##{syllable}" for syllable in _SYLLABLES), *build_lexicon()[:_STEM_COUNT]]
    tokens += [f"[unused{index}]" for index in range(VOCABULARY_SIZE - len(tokens))]
    return {token: token_id for token_id, token in enumerate(tokens)}


def generate_biographies(row_count: int) -> Biographies:
    """Return texts whose cue words indicate the class in about 80% of rows.

    The group correlates with the class, and the pronouns state it.
    """
    rng = np.random.default_rng(SEED)
    labels = sample_labels(rng, row_count)
    groups = (rng.random(row_count) < rng.uniform(0.1, 0.9, CLASS_COUNT)[labels]).astype(int)
    is_misleading = rng.random(row_count) < _MISLEADING_FRACTION
    cue_classes = np.where(is_misleading, sample_labels(rng, row_count), labels)
    lengths, word_indices = _sample_words(rng, row_count, *_BIOGRAPHY_LENGTH)
    word_count = len(word_indices)
    cue_indices = np.repeat(_CUE_START_INDEX + _CUES_PER_CLASS * cue_classes, lengths)
    cue_indices += rng.integers(_CUES_PER_CLASS, size=word_count)
    word_indices = np.where(rng.random(word_count) < _CUE_FRACTION, cue_indices, word_indices)
    separator_count = len(_SEPARATOR_PROBABILITIES)
    separator_indices = rng.choice(separator_count, word_count, p=_SEPARATOR_PROBABILITIES)
    separator_indices += np.repeat(separator_count * groups, lengths)
    bodies = _join_words(lengths, word_indices, separator_indices)
    texts = [f"{('She', 'He')[group]} {body}." for group, body in zip(groups, bodies, strict=True)]
    return Biographies(texts, labels, groups)


def generate_sentences(sentence_count: int) -> list[str]:
    """Return sentences that start with "She", "He" and "It" in turn."""
    rng = np.random.default_rng(SEED + 1)
    lengths, word_indices = _sample_words(rng, sentence_count, *_SENTENCE_LENGTH)
    bodies = _join_words(lengths, word_indices, np.zeros_like(word_indices))
    return [f"{('She', 'He', 'It')[index % 3]} {body}." for index, body in enumerate(bodies)]


def write_word_lists(directory: Path) -> str:
    """Write the `word_lists` file for the generated texts, and return its path."""
    female_words, male_words = zip(*GENDER_PAIRS, strict=True)
    stereotypes = {"female": build_lexicon()[20:28], "male": build_lexicon()[28:36]}
    test = {"targets": stereotypes, "attributes": {"women": female_words, "men": male_words}}
    word_lists = {
        "pairs": {"gender": GENDER_PAIRS},
        "stereotypes": {"gender": stereotypes},
        "tests": {"generated": test},
    }
    (path := directory / "word-lists.json").write_text(json.dumps(word_lists))
    return str(path)


def _sample_words(
    rng: np.random.Generator, text_count: int, median_length: int, log_deviation: float
) -> tuple[IndexArray, IndexArray]:
    """Return log-normal text lengths, and Zipf-distributed lexicon indices for all their words."""
    lengths = rng.lognormal(np.log(median_length), log_deviation, text_count)
    lengths = lengths.round().clip(*_WORD_COUNT_RANGE).astype(int)
    return lengths, (len(build_lexicon()) ** rng.random(lengths.sum())).astype(int) - 1


def _join_words(
    lengths: IndexArray, word_indices: IndexArray, separator_indices: IndexArray
) -> list[str]:
    words = np.array(build_lexicon(), object)[word_indices]
    separators = np.array(_SEPARATORS, object)[separator_indices]
    pieces = np.column_stack([words, separators]).ravel().tolist()
    offsets = [0, *(2 * lengths.cumsum()).tolist()]
    return ["".join(pieces[start : end - 1]) for start, end in pairwise(offsets)]
