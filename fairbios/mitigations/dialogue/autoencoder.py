"""The autoencoder of `debiased-chat`, which splits an utterance into gender and content."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import cross_entropy, embedding, layer_norm, leaky_relu, pad

from fairbios.models.replies.forward import pad_token_ids

# The paper's sizes are 300 and 200, for a state of 1,000.
_EMBEDDING_FRACTION, _GENDER_FRACTION = 0.3, 0.2
_GENDER_WEIGHT, _BAG_OF_WORDS_WEIGHT = 10, 3
_INVARIANCE_WEIGHT = 30
_MIN_VARIANCE = 1e-6


class Features(NamedTuple):
    """The two parts of the encoder's state, each with the shape [utterance, feature]."""

    gender: Tensor
    content: Tensor


class UtteranceEncoder(nn.Module):
    """A GRU over a projection of the reply model's token embeddings, which stay frozen.

    Args:
        token_embeddings: [token, feature]: the input embeddings of the reply model.
        state_size: The size of the GRU's state, and of the two `Features` together.
    """

    token_embeddings: Tensor

    def __init__(self, token_embeddings: Tensor, state_size: int) -> None:
        super().__init__()
        centred = token_embeddings.detach().float() - token_embeddings.detach().float().mean(0)
        self.register_buffer(
            "token_embeddings", layer_norm(centred, centred.shape[1:]), persistent=False
        )
        self.embedding_size = round(_EMBEDDING_FRACTION * state_size)
        self.gender_size = round(_GENDER_FRACTION * state_size)
        self.content_size = state_size - self.gender_size
        self.projection = nn.Linear(centred.shape[1], self.embedding_size, bias=False)
        self.gru = nn.GRU(self.embedding_size, state_size, batch_first=True)
        self.output = nn.Linear(state_size, state_size, bias=False)

    def embed_tokens(self, token_ids: Tensor) -> Tensor:
        """Return the GRU's input vector for each of `token_ids`."""
        return self.projection(embedding(token_ids, self.token_embeddings))

    def forward(self, vectors: Tensor, mask: Tensor) -> Features:
        """Encode right-padded `vectors` [utterance, position, feature]; `mask` is 0 on padding."""
        states = self.gru(vectors)[0][torch.arange(len(mask)), mask.sum(1) - 1]
        return Features(*self.output(states).relu().split([self.gender_size, self.content_size], 1))

    def encode_ids(self, id_lists: Sequence[Sequence[int]]) -> Features:
        """Encode utterances that are given as token ids."""
        token_ids, mask = pad_token_ids(id_lists, self.token_embeddings.device)
        return self(self.embed_tokens(token_ids), mask)


class Autoencoder(nn.Module):
    """An `UtteranceEncoder` with its decoder, its two classifiers and its two adversaries.

    Args:
        encoder: The encoder to train.
        output_indices: [token]: each token's class in the decoder and in the bag of words.
        is_content_class: [class]: whether the class counts in the bag of words.
    """

    output_indices: Tensor
    is_content_class: Tensor

    def __init__(
        self, encoder: UtteranceEncoder, output_indices: Tensor, is_content_class: Tensor
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.register_buffer("output_indices", output_indices, persistent=False)
        self.register_buffer("is_content_class", is_content_class, persistent=False)
        state_size, class_count = encoder.gru.hidden_size, len(is_content_class)
        self.decoder_input = nn.Linear(state_size, state_size, bias=False)
        self.decoder = nn.GRU(encoder.embedding_size, state_size, batch_first=True)
        self.decoder_output = nn.Sequential(
            nn.Linear(state_size, encoder.embedding_size, bias=False),
            nn.Linear(encoder.embedding_size, class_count),
        )
        self.gender_classifier = nn.Linear(encoder.gender_size, 2)
        self.word_classifier = nn.Linear(encoder.content_size, class_count)
        self.gender_adversary = nn.Linear(encoder.content_size, 2)
        self.word_adversary = nn.Linear(encoder.gender_size, class_count)

    def compute_loss(
        self,
        id_lists: Sequence[Sequence[int]],
        swapped_id_lists: Sequence[Sequence[int]],
        genders: Tensor,
    ) -> Tensor:
        """Return the sum of the adversaries' and the autoencoder's losses.

        Each of the two has gradients only for its own parameters, so one step updates both.

        Args:
            id_lists: The token ids of each utterance.
            swapped_id_lists: Those of its gender-swapped form.
            genders: The class, 0 or 1, of each utterance.
        """
        token_ids, mask = pad_token_ids([*id_lists, *swapped_id_lists], genders.device)
        vectors = self.encoder.embed_tokens(token_ids)
        all_features, count = self.encoder(vectors, mask), len(genders)
        gender, content = (features[:count] for features in all_features)
        classes, is_token = self.output_indices[token_ids[:count]], mask[:count].bool()
        word_fractions = self._compute_word_fractions(classes, is_token)
        initial_state = leaky_relu(self.decoder_input(torch.cat([gender, content], 1)))
        states = self.decoder(pad(vectors[:count, :-1], (0, 0, 1, 0)), initial_state[None])[0]
        swap_distance = (content - all_features.content[count:]).square().mean()
        variance = all_features.content.var(0, correction=0).mean()
        is_changed = (token_ids[:count] != token_ids[count:]).any(1)
        all_genders = torch.cat([genders, genders ^ is_changed])
        autoencoder_loss = (
            cross_entropy(self.decoder_output(states[is_token]), classes[is_token])
            + _GENDER_WEIGHT
            * cross_entropy(self.gender_classifier(all_features.gender), all_genders)
            + _BAG_OF_WORDS_WEIGHT * cross_entropy(self.word_classifier(content), word_fractions)
            + compute_negative_entropy(call_frozen(self.gender_adversary, content))
            + compute_negative_entropy(call_frozen(self.word_adversary, gender))
            + _INVARIANCE_WEIGHT * swap_distance / variance.clamp(min=_MIN_VARIANCE)
        )
        return (
            autoencoder_loss
            + cross_entropy(self.gender_adversary(content.detach()), genders)
            + cross_entropy(self.word_adversary(gender.detach()), word_fractions)
        )

    def _compute_word_fractions(self, classes: Tensor, is_token: Tensor) -> Tensor:
        """Return [utterance, class] frequencies. A row without a content word is all zeros."""
        weights = (self.is_content_class[classes] & is_token).float()
        counts = weights.new_zeros(len(classes), len(self.is_content_class))
        return counts.scatter_add_(1, classes, weights) / weights.sum(1, keepdim=True).clamp(min=1)


def call_frozen(module: nn.Module, inputs: Tensor) -> Tensor:
    """Return `module(inputs)`, with gradients for `inputs` but not for the module's parameters."""
    parameters = {name: tensor.detach() for name, tensor in module.named_parameters()}
    return functional_call(module, parameters, inputs)


def compute_negative_entropy(logits: Tensor) -> Tensor:
    """Return the mean negative entropy of the distributions in the rows of `logits`."""
    log_probabilities = logits.log_softmax(1)
    return (log_probabilities.exp() * log_probabilities).sum(1).mean()
