"""Sentence templates, and masked-model scores for the one token in which two sentences differ."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fairbios.measures.intervals import Array

if TYPE_CHECKING:
    from fairbios.models.transformers.language_model import LanguageModel

TEMPLATES = tomllib.loads(Path(__file__).with_name("templates.toml").read_text("utf-8"))


def capitalise_first_letter(sentence: str) -> str:
    """Return `sentence` with its first character in uppercase and the rest unchanged."""
    return sentence[:1].upper() + sentence[1:]


def compute_slot_log_probs(model: LanguageModel, pairs: Sequence[Sequence[str]]) -> Array:
    """Mask the token in which each pair of sentences differs, and score both alternatives.

    Returns:
        Log-probabilities of shape (len(pairs), 2). A row is NaN unless each alternative is a
        single in-vocabulary token, because the two scores are otherwise not comparable.
    """
    sequences = model.tokens([text for pair in pairs for text in pair])
    pair_indices, masked_sequences, mask_positions, target_ids = [], [], [], []
    for pair_index, (first, second) in enumerate(zip(sequences[::2], sequences[1::2], strict=True)):
        if len(first) != len(second):
            continue
        differing_positions = [i for i in range(len(first)) if first[i] != second[i]]
        if len(differing_positions) != 1:
            continue
        [position] = differing_positions
        if model.tokenizer.unk_token_id not in (token_ids := (first[position], second[position])):
            pair_indices.append(pair_index)
            masked_sequences.append([*first[:position], model.mask, *first[position + 1 :]])
            mask_positions.append(position)
            target_ids.append(token_ids)
    log_probs = np.full((len(pairs), 2), np.nan)
    log_probs[pair_indices] = model.log_probs(
        masked_sequences, mask_positions, np.reshape(target_ids, (-1, 2))
    )
    return log_probs
