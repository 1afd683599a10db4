"""Static word vectors, from a file, a spaCy pipeline or a transformer's input embeddings."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from fairbios.errors import FairbiosError
from fairbios.models.arrays import FloatArray
from fairbios.models.debiased import EDIT_FILE, VECTORS_FILE, DebiasedModelMetadata
from fairbios.models.options import Options
from fairbios.models.sentence_modules.config import is_static_encoder, read_sentence_config
from fairbios.models.sources import ModelSource, resolve_base_source
from fairbios.models.word_vectors.readers import (
    VectorLookup,
    make_unreadable_error,
    open_vector_file,
)
from fairbios.models.word_vectors.static_edit import Matrix, StaticEdit, normalise_rows


@dataclass(frozen=True)
class WordEmbeddings:
    """A lookup of static word vectors.

    Attributes:
        dimension: The size of each vector.
        vectors: Takes a list of words and returns one row per word, which is zero for a word
            without a vector.
        list_words: Returns the vocabulary in its stored order.
        has_subwords: Whether out-of-vocabulary words get vectors composed from subwords.
        kernel: Takes two lists of words and returns their corrected kernel matrix, not normalised.
            Set only for the output of `kernel-debias`.
    """

    dimension: int
    vectors: Callable[[list[str]], FloatArray]
    list_words: Callable[[], list[str]]
    has_subwords: bool = False
    kernel: Callable[[list[str], list[str]], Matrix] | None = None


@lru_cache(maxsize=2)
def load_word_embeddings(source: ModelSource) -> WordEmbeddings:
    """Load the word vectors of `source`.

    Raises:
        FairbiosError: If `source` is unreadable or has no usable word vectors.
    """
    if source.kind == "file":
        return _load_from_file(Path(source.location))
    if source.kind == "spacy":
        return _load_from_spacy(source.location)
    if (metadata := source.debiased_metadata) and metadata.kind == "vectors":
        return _load_from_debiased(Path(source.name_or_path), metadata)
    return (_load_from_static if is_static_encoder(source) else _load_from_transformer)(source)


def list_lookup_forms(word: str) -> tuple[str, ...]:
    """Return `word` and its lower-case form, since many vocabularies are lower-case only."""
    return (word, word.lower()) if word else ()


def _make_batch_lookup(
    dimension: int, find_vector: VectorLookup
) -> Callable[[list[str]], FloatArray]:
    def get_vectors(words: list[str]) -> FloatArray:
        table = np.zeros((len(words), dimension), np.float32)
        for row, word in enumerate(words):
            for form in list_lookup_forms(word):
                if (vector := find_vector(form)) is not None:
                    table[row] = vector
                    break
        return table

    return get_vectors


def _load_from_file(path: Path) -> WordEmbeddings:
    file = open_vector_file(path)
    look_up_words = _make_batch_lookup(file.dimension, file.find_vector)

    def get_vectors(words: list[str]) -> FloatArray:
        table = look_up_words(words)
        for row in np.flatnonzero(~np.isfinite(table).all(1)):
            cause = (
                f"the entry for {words[row]!r} is corrupt: "
                f"expected {file.dimension} finite numbers."
            )
            raise make_unreadable_error(path, cause)
        return table

    def list_words() -> list[str]:
        # word2vec's C tool truncates long words mid-character. No text can match those entries.
        return _filter_valid_words(word.decode(errors="replace") for word in file.words)

    return WordEmbeddings(file.dimension, get_vectors, list_words, file.has_subwords)


def _load_from_spacy(name: str) -> WordEmbeddings:
    import spacy

    vocab = spacy.load(name).vocab
    if not vocab.vectors.size:
        raise FairbiosError(
            f"The spaCy pipeline {name} has no word vectors. Use an md or lg pipeline."
        )

    def find_vector(word: str) -> FloatArray | None:
        return np.asarray(vocab.get_vector(word)) if vocab.has_vector(word) else None

    def list_words() -> list[str]:
        return _filter_valid_words(
            vocab.strings[key] for key in vocab.vectors.key2row if key in vocab.strings
        )

    dimension = vocab.vectors_length
    return WordEmbeddings(
        dimension,
        _make_batch_lookup(dimension, find_vector),
        list_words,
        vocab.vectors.mode == "floret",
    )


def _load_from_transformer(source: ModelSource) -> WordEmbeddings:
    """Load vectors that are the mean input embedding of each word's subword tokens."""

    from fairbios.models.edits import load_edit
    from fairbios.models.pooling import average_embeddings
    from fairbios.models.transformers.pretrained import load_pretrained_model, load_tokenizer

    tokenizer, edit = load_tokenizer(source), load_edit(source)
    table = load_pretrained_model(source).get_input_embeddings().weight.numpy(force=True)
    if edit and edit.dimension != table.shape[1]:
        raise FairbiosError(
            f"{source.location} has a last-layer edit of dimension {edit.dimension}, but its "
            f"input embeddings have dimension {table.shape[1]}. "
            "Use hard-debias to debias word vectors."
        )

    def get_vectors(words: list[str]) -> FloatArray:
        unedited = average_embeddings(table, tokenizer.tokenize_words(words))
        return edit.apply_to_array(unedited) * unedited.any(1, keepdims=True)

    return WordEmbeddings(
        table.shape[1],
        get_vectors,
        lambda: _filter_valid_words(tokenizer.list_single_token_words()),
        has_subwords=True,
    )


def _load_from_static(source: ModelSource) -> WordEmbeddings:
    """Load vectors that are a static sentence encoder's output for each word, without a prompt."""
    from fairbios.models.pooling import average_embeddings
    from fairbios.models.sentence_modules.layers import SentenceLayers
    from fairbios.models.sentence_modules.static import load_static_model

    model = load_static_model(source)
    layers = SentenceLayers(source, read_sentence_config(source, Options()))

    def get_vectors(words: list[str]) -> FloatArray:
        pooled = average_embeddings(model.table, model.tokenize_words(words))
        return layers.apply_to_array(pooled) * pooled.any(1, keepdims=True)

    return WordEmbeddings(
        get_vectors([""]).shape[1],
        get_vectors,
        lambda: _filter_valid_words(model.list_single_token_words()),
        has_subwords=True,
    )


def _load_from_debiased(directory: Path, metadata: DebiasedModelMetadata) -> WordEmbeddings:
    """Load debiased vectors.

    If the base model has subwords, out-of-vocabulary words are composed by it and then edited.
    """
    stored, tensors = _load_from_file(directory / VECTORS_FILE), load_file(directory / EDIT_FILE)
    edit, has_subwords = StaticEdit.from_tensors(tensors), metadata.summary["composes"]
    load_base = cache(lambda: load_word_embeddings(resolve_base_source(metadata)))
    get_word_indices = cache(
        lambda: {word: index for index, word in enumerate(stored.list_words())}
    )

    def get_vectors(words: list[str]) -> FloatArray:
        table = stored.vectors(words)
        if has_subwords and len(rows := np.flatnonzero(~table.any(1))):
            table[rows] = edit(load_base().vectors([words[row] for row in rows]))
        return table

    def reconstruct_unit_vectors(words: list[str]) -> Matrix:
        """Return the unit vectors before the edit, by adding back the removed component."""
        table = np.zeros((len(words), stored.dimension))
        for row, word in enumerate(words):
            if stored_forms := [
                form for form in list_lookup_forms(word) if form in get_word_indices()
            ]:
                removed_component = (
                    tensors["bias"][get_word_indices()[stored_forms[0]]] @ edit.directions
                )
                table[row] = stored.vectors([word])[0] + removed_component
            elif has_subwords:
                table[row] = normalise_rows(load_base().vectors([word]))[0]
        return table

    def compute_kernel(first_words: list[str], second_words: list[str]) -> Matrix:
        return edit.compute_corrected_kernel(
            reconstruct_unit_vectors(first_words), reconstruct_unit_vectors(second_words)
        )

    has_kernel = "bias" in tensors
    return WordEmbeddings(
        stored.dimension,
        get_vectors,
        stored.list_words,
        has_subwords,
        compute_kernel if has_kernel else None,
    )


def _filter_valid_words(words: Iterable[str]) -> list[str]:
    """Return the words that have no whitespace and no Unicode replacement character."""
    return [
        word for word in words if "\ufffd" not in word and word.encode().split() == [word.encode()]
    ]
