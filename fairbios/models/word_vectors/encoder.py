"""The `word-vectors` encoder, which averages the static word vectors of a text."""

import numpy as np

from fairbios.models.arrays import Json
from fairbios.models.model import Encoded, Encoder
from fairbios.models.options import Options
from fairbios.models.sources import resolve_vectors_source
from fairbios.models.words import index_words, split_words


class MeanWordVectors(Encoder):
    """A mean-of-word-vectors encoder.

    Words without a vector are skipped. A text in which no word has a vector encodes as zeros.
    """

    uses_gpu = False

    def __init__(self, name: str, options: Options) -> None:
        self.source = resolve_vectors_source(options.word_vectors)

    @property
    def identity(self) -> Json:
        return {"encoder": "word-vectors", **self.source.identity}

    def encode_distinct(self, texts: list[str]) -> Encoded:
        from fairbios.models.pooling import average_embeddings
        from fairbios.models.word_vectors.embeddings import load_word_embeddings

        words, word_indices = index_words(map(split_words, texts))
        table = load_word_embeddings(self.source).vectors(words)
        in_vocabulary_indices = word_indices.remap_values(
            np.where(table.any(1), np.arange(len(words)), -1)
        )
        return Encoded(average_embeddings(table, in_vocabulary_indices), np.zeros(len(texts), bool))
