"""The network of `gru`: `u = w . tanh(W h + b)`, `a = softmax(u)`, `x = sum a h`, then linear."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from fairbios.models.arrays import IndexArray, Json, ModelInputs, WordWeights, validate_texts
from fairbios.models.options import Options
from fairbios.models.sources import ModelSource
from fairbios.models.training.networks import BatchSource, DeepNetwork
from fairbios.models.word_vectors.embeddings import load_word_embeddings
from fairbios.models.words import index_words, split_words

_DEFAULT_MAX_WORDS = 512

PaddedBatch = tuple[Tensor, Tensor]
"""Right-padded word vectors [text, position, feature], and the mask of non-padding positions."""


class AttentionGru(DeepNetwork):
    """A bidirectional GRU over frozen word vectors, with additive attention pooling."""

    def __init__(self, config: Json, source: ModelSource, options: Options) -> None:
        super().__init__(config)
        self.word_embeddings = load_word_embeddings(source)
        self.max_words = options.max_tokens or _DEFAULT_MAX_WORDS
        state_size = (options.hidden_size + 1) // 2
        # Two unidirectional GRUs on padded batches: packed sequences train far slower on a CPU.
        # The attribute names `forwards`, `backwards` and `score` are stored `state_dict` keys.
        self.forwards = nn.GRU(self.word_embeddings.dimension, state_size, batch_first=True)
        self.backwards = nn.GRU(self.word_embeddings.dimension, state_size, batch_first=True)
        self.score = nn.Sequential(
            nn.Linear(2 * state_size, state_size), nn.Tanh(), nn.Linear(state_size, 1, bias=False)
        )
        self.dropout = nn.Dropout(0.3)
        self.output = nn.Linear(2 * state_size, config["outputs"])

    def prepare_inputs(self, inputs: ModelInputs, row_indices: IndexArray) -> BatchSource:
        texts = validate_texts(inputs, row_indices)
        words, indexed_texts = index_words(map(self._tokenize_text, texts))
        # The extra last row is the padding vector. It is all zeros, like that of an unknown word.
        vectors = torch.from_numpy(self.word_embeddings.vectors([*words, ""]))
        embeddings = layer_norm(vectors.to(self.device), vectors.shape[1:], eps=1e-12)

        def get_batch(batch_indices: IndexArray) -> PaddedBatch:
            word_indices, mask = indexed_texts.take(batch_indices).to_padded(len(words))
            mask[:, 0] = True  # A text without words is treated as one unknown word.
            return embeddings[word_indices], torch.from_numpy(mask).to(self.device)

        return BatchSource(indexed_texts.lengths, get_batch)

    def represent_batch(self, batch: PaddedBatch) -> Tensor:
        states, attention_weights = self._encode_batch(batch)
        return (attention_weights[:, :, None] * states).sum(1)

    def compute_attention(self, texts: list[str]) -> list[WordWeights]:
        attention_by_row = {}
        batch_source = self.prepare_inputs(texts, np.arange(len(texts)))
        results = self.map_batches(batch_source, lambda batch: self._encode_batch(batch)[1])
        for row_indices, batch_weights in results:
            for row_index, weights in zip(row_indices.tolist(), batch_weights.numpy(), strict=True):
                words = [word.lower() for word in self._tokenize_text(texts[row_index])]
                attention_by_row[row_index] = (words, weights[: len(words)])
        return [attention_by_row[row_index] for row_index in range(len(texts))]

    def _tokenize_text(self, text: str) -> list[str]:
        return split_words(text)[: self.max_words]

    def _encode_batch(self, batch: PaddedBatch) -> tuple[Tensor, Tensor]:
        """Return the states [text, position, feature] and attention weights [text, position]."""
        vectors, mask = batch
        vectors = self.dropout(vectors)
        positions = torch.arange(mask.shape[1], device=self.device)
        text_indices = torch.arange(len(mask), device=self.device)[:, None]
        reversed_positions = torch.where(mask, mask.sum(1, keepdim=True) - 1 - positions, positions)
        # This index reverses each text and leaves its padding at the end. It is its own inverse.
        reversal = text_indices, reversed_positions
        backward_states = self.backwards(vectors[reversal])[0][reversal]
        states = torch.cat([self.forwards(vectors)[0], backward_states], 2)
        return states, self.score(states).squeeze(2).masked_fill(~mask, -torch.inf).softmax(1)
