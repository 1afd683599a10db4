"""The training examples and the loss of `context-debias`."""

from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fairbios.bios.text.word_sequence import WordSequence
from fairbios.errors import FairbiosError
from fairbios.mitigations.encoders.method import DebiasContext
from fairbios.mitigations.encoders.sentences import (
    WordSequenceMatcher,
    get_token_limit,
    sample_sentences,
    shuffle_corpus,
)
from fairbios.models.batching import make_batches
from fairbios.models.device import make_training_autocast, select_device
from fairbios.models.edits import get_backbone
from fairbios.models.saving import load_full_model
from fairbios.models.transformers.pretrained import load_tokenizer
from fairbios.models.words import RaggedArray

_MAX_BATCH_TOKENS = 2048


class WordOccurrence(NamedTuple):
    """A tokenized sentence that contains a stereotype word or an attribute word."""

    token_ids: list[int]
    word_positions: list[int]
    """The positions of the word's subword tokens in `token_ids`."""
    is_stereotype: bool


def sample_occurrences(
    context: DebiasContext, stereotypes: list[str], words_by_group: list[list[str]]
) -> list[list[WordOccurrence]]:
    """Return one sample of sentences for `stereotypes`, then one per list in `words_by_group`.

    Sentences with words from more than one list are excluded.

    Raises:
        FairbiosError: If the tokenizer provides no offsets, or a list has too few sentences.
    """
    tokenizer, max_tokens = load_tokenizer(context.source).hf_tokenizer, get_token_limit(context)
    if not tokenizer.is_fast:
        raise FairbiosError("context-debias requires a tokenizer that provides character offsets.")
    matchers = [WordSequenceMatcher(words) for words in (stereotypes, *words_by_group)]

    def find_occurrence(list_index: int, text: str) -> WordOccurrence | None:
        words = WordSequence(text)
        if not (match := next(matchers[list_index](words), None)):
            return None
        if sum(any(matcher(words)) for matcher in matchers) > 1:
            return None
        first_index, last_index = match[0], match[0] + len(match[1]) - 1
        start = sum(map(len, words.separators[: first_index + 1] + words.original[:first_index]))
        end = sum(map(len, words.separators[: last_index + 1] + words.original[: last_index + 1]))
        encoded = tokenizer(text, return_offsets_mapping=True, verbose=False)
        positions = [
            position
            for position, (left, right) in enumerate(encoded.offset_mapping)
            if left < end and right > start
        ]
        is_usable = positions and len(encoded.input_ids) <= max_tokens
        return WordOccurrence(encoded.input_ids, positions, list_index == 0) if is_usable else None

    texts = shuffle_corpus(context)
    max_count = max(context.options["sentences"] // len(matchers), 1)
    descriptions = [
        "a stereotyped word",
        *(f"a word of the group of {group_words[0]!r}" for group_words in words_by_group),
    ]
    return [
        sample_sentences(
            context,
            texts,
            partial(find_occurrence, list_index),
            max_count,
            f"with {description} and no other listed word",
        )
        for list_index, description in enumerate(descriptions)
    ]


class OrthogonalityLoss:
    """The weighted sum of the bias and regularisation losses, with a trainable model copy."""

    def __init__(
        self, context: DebiasContext, occurrences_by_group: list[list[WordOccurrence]]
    ) -> None:
        device = select_device(context.model_options.device)
        self.model = load_full_model(context.source).to(device).eval()
        self.backbone = get_backbone(self.model)
        self._original_backbone = deepcopy(self.backbone).requires_grad_(False)
        self._pad_token_id = load_tokenizer(context.source).pad_token_id
        self._autocast = make_training_autocast(context.model_options.precision, device)
        self._bias_weight = context.options["bias_weight"]
        self.group_vectors = torch.stack(
            [self._compute_mean_state(occurrences) for occurrences in occurrences_by_group]
        )
        """[group, layer, dimension], computed with the original weights."""

    def __call__(self, occurrences: list[WordOccurrence]) -> Tensor:
        loss_sum: Any = 0
        if stereotype_occurrences := [
            occurrence for occurrence in occurrences if occurrence.is_stereotype
        ]:
            loss_sum += self._bias_weight * self.compute_bias_loss(stereotype_occurrences).sum()
        if attribute_occurrences := [
            occurrence for occurrence in occurrences if not occurrence.is_stereotype
        ]:
            loss_sum += (1 - self._bias_weight) * self.compute_regularisation_loss(
                attribute_occurrences
            ).sum()
        return loss_sum / len(occurrences)

    def compute_bias_loss(self, occurrences: list[WordOccurrence]) -> Tensor:
        """Return each word's squared inner products with the group vectors.

        They are summed over groups and averaged over layers.
        """
        word_states = self._compute_word_states(self.backbone, occurrences)
        return torch.einsum("nlw,glw->nlg", word_states, self.group_vectors).square().sum(2).mean(1)

    def compute_regularisation_loss(self, occurrences: list[WordOccurrence]) -> Tensor:
        """Return each sentence's mean squared difference from the original hidden states.

        The mean is over tokens, layers and dimensions, as in the authors' code, for which the
        default `bias_weight` was chosen.
        """
        (states, is_token), (original_states, _) = (
            self._compute_states(backbone, occurrences)
            for backbone in (self.backbone, self._original_backbone)
        )
        token_losses = (states - original_states).square().mean((2, 3))
        return (token_losses * is_token).sum(1) / is_token.sum(1)

    @torch.no_grad()
    def _compute_mean_state(self, occurrences: list[WordOccurrence]) -> Tensor:
        batches = make_batches(
            np.array([len(occurrence.token_ids) for occurrence in occurrences]), _MAX_BATCH_TOKENS
        )
        sums = [
            self._compute_word_states(
                self._original_backbone, [occurrences[row] for row in rows]
            ).sum(0)
            for rows in batches
        ]
        return torch.stack(sums).sum(0) / len(occurrences)

    def _compute_word_states(self, backbone: Any, occurrences: list[WordOccurrence]) -> Tensor:
        states, _ = self._compute_states(backbone, occurrences)
        weights = torch.zeros(states.shape[:2])
        for row, occurrence in enumerate(occurrences):
            weights[row, occurrence.word_positions] = 1 / len(occurrence.word_positions)
        return torch.einsum("nt,ntlw->nlw", weights.to(states.device), states)

    def _compute_states(
        self, backbone: Any, occurrences: list[WordOccurrence]
    ) -> tuple[Tensor, Tensor]:
        """Return hidden states [sentence, token, layer, dimension] and the non-padding mask.

        The embedding output counts as a layer.
        """
        padded = RaggedArray.from_lists(
            occurrence.token_ids for occurrence in occurrences
        ).to_padded(self._pad_token_id)
        input_ids, is_token = (torch.from_numpy(array).to(backbone.device) for array in padded)
        with self._autocast:
            output = backbone(
                input_ids=input_ids, attention_mask=is_token.long(), output_hidden_states=True
            )
        layers = output.hidden_states  # Some models project the last layer to a smaller size.
        return torch.stack([x.float() for x in layers if x.shape == layers[0].shape], 2), is_token
