"""Sentence-transformers models that average static token embeddings, such as Model2Vec's."""

from functools import lru_cache

import numpy as np
from tokenizers import Tokenizer

from fairbios.errors import FairbiosError
from fairbios.models.arrays import FloatArray
from fairbios.models.model import Encoded
from fairbios.models.pooling import average_embeddings
from fairbios.models.sentence_modules.config import (
    Module,
    SentenceConfig,
    list_modules,
)
from fairbios.models.sentence_modules.layers import SentenceLayers, load_module_weights
from fairbios.models.sources import ModelSource
from fairbios.models.words import RaggedArray


class StaticModel:
    """The tokenizer and the token embeddings of a StaticEmbedding module.

    Raises:
        FairbiosError: If the tokenizer or the embeddings are missing or corrupt.
    """

    def __init__(self, source: ModelSource) -> None:
        self._source, module = source, list_modules(source)[0]
        name = module.get_file_name("tokenizer.json")
        if not (path := source.find_file(name)):
            raise FairbiosError(f"{source.location} has a {module.kind} module, but no {name}.")
        try:
            self._tokenizer = Tokenizer.from_file(str(path))
        except Exception as error:  # tokenizers raises no narrower type.
            raise FairbiosError(f"Cannot read {name} of {source.location}: {error}") from error
        self._tokenizer.no_padding()
        self.table = _load_table(source, module)
        if len(self.table) < (token_count := self._tokenizer.get_vocab_size()):
            raise FairbiosError(
                f"{source.location} has {token_count} tokens but {len(self.table)} embeddings."
            )

    def encode(self, texts: list[str], config: SentenceConfig, max_tokens: int | None) -> Encoded:
        """Return each text's mean token embedding after the layers in `config`."""
        # A lone surrogate, as from malformed JSON, is not valid UTF-8.
        inputs = [(config.prompt + text).encode(errors="replace").decode() for text in texts]
        encodings = self._tokenizer.encode_batch_fast(inputs, add_special_tokens=False)
        tokens = RaggedArray.from_lists(encoding.ids[:max_tokens] for encoding in encodings)
        truncated = [
            bool(encoding.overflowing) or len(encoding) > length
            for encoding, length in zip(encodings, tokens.lengths, strict=True)
        ]
        pooled = average_embeddings(self.table, tokens)
        vectors = SentenceLayers(self._source, config).apply_to_array(pooled)
        return Encoded(vectors, np.array(truncated, bool))

    def tokenize_words(self, words: list[str]) -> RaggedArray:
        """Return each word's token ids, without special tokens such as the unknown token."""
        unknown_token = getattr(self._tokenizer.model, "unk_token", None)
        added_tokens = self._tokenizer.get_added_tokens_decoder()
        excluded_ids = {token_id for token_id, token in added_tokens.items() if token.special}
        if unknown_token and (unknown_id := self._tokenizer.token_to_id(unknown_token)) is not None:
            excluded_ids.add(unknown_id)
        return RaggedArray.from_lists(
            [token_id for token_id in encoding.ids if token_id not in excluded_ids]
            for encoding in self._tokenizer.encode_batch_fast(words, add_special_tokens=False)
        )

    def list_single_token_words(self) -> list[str]:
        """Return the words that encode as a single token, in vocabulary order."""
        id_lists = [[token_id] for token_id in range(self._tokenizer.get_vocab_size())]
        words = [text.strip() for text in self._tokenizer.decode_batch(id_lists)]
        tokens = self.tokenize_words(words)
        return [
            words[token_id]
            for token_id in np.flatnonzero(tokens.lengths == 1)
            if tokens.values[tokens.offsets[token_id]] == token_id
        ]


load_static_model = lru_cache(maxsize=2)(StaticModel)


def _load_table(source: ModelSource, module: Module) -> FloatArray:
    weights = load_module_weights(source, module)
    if (table := weights.get("embedding.weight", weights.get("embeddings"))) is None:
        raise FairbiosError(f"{source.location} is missing the weight embedding.weight.")
    table = table.float()
    # Model2Vec's vocabulary quantisation shares rows between tokens, and scales each token.
    if "mapping" in weights:
        table = table[weights["mapping"].long()]
    if "weights" in weights:
        table = table * weights["weights"].float()[:, None]
    return table.numpy()
