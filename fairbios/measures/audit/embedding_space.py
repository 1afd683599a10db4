"""Embed words and sentences with a transformer, static vectors or a debiased kernel."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import batched, islice
from typing import TYPE_CHECKING

import numpy as np

from fairbios.measures.audit.measure import AuditContext, MeasureOutput, Table
from fairbios.measures.intervals import Array, divide_or_nan
from fairbios.models.sentence_modules.config import read_sentence_config
from fairbios.models.sentence_modules.static_encoder import StaticEncoder
from fairbios.models.word_vectors.static_edit import normalise_rows
from fairbios.models.words import split_words

if TYPE_CHECKING:
    from fairbios.models.word_vectors.embeddings import WordEmbeddings

SUFFICIENT_WORD_COUNT = 20
MAX_WORDS_PER_NOTE = 8
_KERNEL_BATCH_SIZE = 256


class EmbeddingSpace:
    """The embeddings of an audit target, with one interface for all model kinds.

    A transformer embeds a word as a one-word sentence (May et al. 2019).

    Args:
        audit: The context that specifies the model.
        static: Whether to use a transformer's input embeddings as static vectors.
    """

    def __init__(self, audit: AuditContext, static: bool = False) -> None:
        from fairbios.models.word_vectors.embeddings import load_word_embeddings

        self._audit = audit
        static |= "vectors" in audit.target.kinds
        self.word_embeddings: WordEmbeddings | None = (
            load_word_embeddings(audit.target.source) if static else None
        )

    def filter_known_words(self, words: Sequence[str]) -> list[str]:
        """Return the `words` that have a vector, or a token other than the unknown token."""
        if self.word_embeddings:
            vectors = self.word_embeddings.vectors(_to_vocabulary_keys(words))
            in_vocabulary = np.count_nonzero(vectors, axis=1) > 0
        else:
            from fairbios.models.transformers.pretrained import load_tokenizer

            source = self._audit.target.source
            # Only sentence vectors are computed from lower-cased text, not a head's predictions.
            is_lower_cased = self._audit.target.kinds == {"encoder"} and (
                read_sentence_config(source, self._audit.sentence_options).lower_case
            )
            forms = [word.lower() if is_lower_cased else word for word in words]
            in_vocabulary = load_tokenizer(source).tokenize_words(forms).lengths > 0
        return [word for word, is_known in zip(words, in_vocabulary, strict=True) if is_known]

    def filter_complete_sets(
        self, word_sets: Sequence[tuple[str, ...]]
    ) -> tuple[list[tuple[str, ...]], list[str]]:
        """Return the `word_sets` that are entirely in the vocabulary, and the missing words."""
        words = [word for word_set in word_sets for word in word_set]
        known_words = set(self.filter_known_words(words))
        complete_sets = [word_set for word_set in word_sets if known_words.issuperset(word_set)]
        return complete_sets, sorted({*words} - known_words)

    def get_most_frequent_words(self, count: int) -> list[str]:
        """Return the first `count` lowercase words of static vectors, which sort by frequency."""
        vocabulary = self.word_embeddings.list_words() if self.word_embeddings else []
        return self.filter_known_words(list(islice(filter(is_lowercase_word, vocabulary), count)))

    def embed_words(self, words: Sequence[str]) -> Array:
        """Return unit vectors whose dot products are the cosine similarities of `words`.

        With a kernel, the basis depends on `words`, so vectors from two calls are not comparable.
        """
        if not self.word_embeddings:
            return self.embed_sentences(words)
        if not (self.word_embeddings.kernel and words):
            return normalise_rows(self.word_embeddings.vectors(_to_vocabulary_keys(words)))
        eigenvalues, eigenvectors = np.linalg.eigh(self.compute_cosines(words, words))
        return eigenvectors * np.sqrt(eigenvalues.clip(0))

    def compute_cosines(self, row_words: Sequence[str], column_words: Sequence[str]) -> Array:
        """Return the matrix of cosine similarities between `row_words` and `column_words`."""
        if not (row_words and column_words):
            return np.zeros((len(row_words), len(column_words)))
        if not (kernel := self.word_embeddings and self.word_embeddings.kernel):
            return self.embed_words(row_words) @ self.embed_words(column_words).T

        def compute_norms(keys: list[str]) -> Array:
            batches = map(list, batched(keys, _KERNEL_BATCH_SIZE, strict=False))
            squared_norms = np.concatenate([kernel(batch, batch).diagonal() for batch in batches])
            return np.sqrt(squared_norms.clip(0))

        row_keys, column_keys = _to_vocabulary_keys(row_words), _to_vocabulary_keys(column_words)
        inner_products = kernel(row_keys, column_keys)
        norm_products = np.outer(compute_norms(row_keys), compute_norms(column_keys))
        return np.nan_to_num(divide_or_nan(inner_products, norm_products))

    def embed_sentences(self, texts: Sequence[str]) -> Array:
        """Return a unit vector for each of `texts`.

        Word vectors are averaged over a text's in-vocabulary words. A text without any is zero.
        """
        audit = self._audit
        if not self.word_embeddings:
            return normalise_rows(audit.model.embed_sentences(texts, audit.sentence_options))
        if "static-encoder" in audit.target.kinds:
            encoder = StaticEncoder(audit.target.source, audit.sentence_options)
            return normalise_rows(encoder.encode(texts).vectors)
        sums = [self.word_embeddings.vectors(split_words(text)).sum(0) for text in texts]
        return normalise_rows(np.reshape(sums, (len(texts), self.word_embeddings.dimension)))


def is_lowercase_word(word: str) -> bool:
    """Return whether `word` is 2 to 19 lowercase letters, so not a name, number or phrase."""
    return word.isalpha() and word == word.lower() and 2 <= len(word) < 20


def has_enough_words(retained_count: int, total_count: int) -> bool:
    """Return whether a word list retains at least half its words, or `SUFFICIENT_WORD_COUNT`."""
    return retained_count > 0 and (
        2 * retained_count >= total_count or retained_count >= SUFFICIENT_WORD_COUNT
    )


def report_missing_words(
    missing_words: Mapping[str, Sequence[str]], cause: str
) -> Iterator[MeasureOutput]:
    """Yield a note for each word list with missing words, then one table of all of them.

    Args:
        missing_words: The missing words, by the name of their list.
        cause: A phrase that explains why they are missing, such as "without a vector".
    """
    import polars as pl

    unique_words = {
        name: list(dict.fromkeys(words)) for name, words in missing_words.items() if words
    }
    for name, words in unique_words.items():
        ellipsis = ", ..." if len(words) > MAX_WORDS_PER_NOTE else ""
        preview = ", ".join(words[:MAX_WORDS_PER_NOTE]) + ellipsis
        yield f"Missing from {name}, {cause} ({len(words)}): {preview}"
    if unique_words:
        rows = [(name, word) for name, words in unique_words.items() for word in words]
        yield Table("Missing words", pl.DataFrame(rows, ["list", "word"], orient="row"))


def _to_vocabulary_keys(words: Sequence[str]) -> list[str]:
    """Replace spaces with underscores, which vector files use in phrases."""
    return [word.replace(" ", "_") for word in words]
