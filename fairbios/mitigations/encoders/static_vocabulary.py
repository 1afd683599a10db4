"""Vocabulary lookup and output writing for the methods that debias static word vectors."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from fairbios.errors import FairbiosError
from fairbios.mitigations.encoders.method import DebiasContext, DebiasResult
from fairbios.mitigations.encoders.progress import ProgressLogger, log_progress
from fairbios.models.arrays import Json
from fairbios.models.debiased import EDIT_FILE, VECTORS_FILE
from fairbios.models.word_vectors.embeddings import list_lookup_forms, load_word_embeddings
from fairbios.models.word_vectors.static_edit import Matrix, StaticEdit, normalise_rows
from fairbios.resources.published_words import DefiningSets

# Small enough that a batch of vectors fits in the CPU cache.
_WORDS_PER_BATCH = 500


class StaticVocabulary:
    """The output vocabulary of a static method, with access to its unit vectors.

    Raises:
        FairbiosError: If no defining group has a vector for all of its words.
    """

    def __init__(self, context: DebiasContext) -> None:
        self.embeddings = load_word_embeddings(context.source)
        self.words = dict.fromkeys(self.embeddings.list_words())
        requested_groups = context.attribute_words.load_groups()
        self.defining_groups = self.resolve_groups(requested_groups)
        """The defining groups whose words all have a vector."""
        self.missing_words = [
            word for group in requested_groups for word in group if not self.resolve_spelling(word)
        ]
        if not self.defining_groups:
            raise FairbiosError(
                f"{context.source.location} has no complete word pair for "
                f"{context.attribute_words.attribute}. "
                f"Missing words: {', '.join(self.missing_words[:10])}. "
                "Pass --word-lists with pairs that are in its vocabulary."
            )
        if self.missing_words:
            log_progress(
                "Skipped the pairs of words without a vector: %s.", ", ".join(self.missing_words)
            )

    def resolve_spelling(self, word: str) -> str | None:
        """Return the vocabulary form of `word`, or None if it has no vector.

        A word whose vector is composed from subwords is added to `words`.
        """
        vocabulary_form = next(
            (form for form in list_lookup_forms(word) if form in self.words), None
        )
        if vocabulary_form or not self.embeddings.has_subwords or len(word.split()) != 1:
            return vocabulary_form
        if not self.embeddings.vectors([word]).any():
            return None
        self.words[word] = None
        return word

    def resolve_groups(self, groups: Iterable[Iterable[str]]) -> DefiningSets:
        """Return the unique groups whose words all resolve to distinct vocabulary forms."""
        resolved_groups = (
            tuple(self.resolve_spelling(word) or "" for word in group) for group in groups
        )
        return list(
            dict.fromkeys(
                group for group in resolved_groups if all(group) and len(set(group)) == len(group)
            )
        )

    def get_unit_vectors(self, words: Iterable[str]) -> Matrix:
        """Return the vectors of `words`, normalised to unit length."""
        return normalise_rows(self.embeddings.vectors(list(words)))

    def get_defining_vectors(self) -> tuple[Matrix, list[int]]:
        """Return the defining groups' unit vectors, concatenated, and the size of each group."""
        words = (word for group in self.defining_groups for word in group)
        return self.get_unit_vectors(words), list(map(len, self.defining_groups))

    def build_result(
        self, edit: StaticEdit, summary: Json, overrides: Mapping[str, Matrix] | None = None
    ) -> DebiasResult:
        """Return a result that writes the edited vectors in word2vec's binary format.

        Args:
            edit: The edit to apply to every word.
            summary: The method's statistics for debiased.json.
            overrides: Vectors that replace the edited ones. If None, `edit` fully determines the
                output, so the bias coordinates for its corrected kernel are saved too.
        """
        words = list(self.words)

        def save_vectors(directory: Path) -> None:
            progress, bias_coordinates = ProgressLogger("Words", len(words)), []
            with (directory / VECTORS_FILE).open("wb") as file:
                file.write(f"{len(words)} {self.embeddings.dimension}\n".encode())
                for start in range(0, len(words), _WORDS_PER_BATCH):
                    progress(start)
                    batch = words[start : start + _WORDS_PER_BATCH]
                    vectors = self.embeddings.vectors(batch)
                    edited_vectors = edit(vectors)
                    if overrides is None:
                        bias_coordinates.append(
                            edit.compute_bias_coordinates(normalise_rows(vectors))
                            * vectors.any(1, keepdims=True)
                        )
                    else:
                        for word in overrides.keys() & batch:
                            edited_vectors[batch.index(word)] = overrides[word]
                    file.write(_serialise_word2vec_entries(batch, edited_vectors))
            kernel_tensors = {"bias": np.concatenate(bias_coordinates)} if overrides is None else {}
            save_file(edit.to_tensors() | kernel_tensors, directory / EDIT_FILE)

        vocabulary_summary = {
            "words": len(words),
            "pairs": len(self.defining_groups),
            "missing": self.missing_words,
        }
        return DebiasResult(
            save_vectors, vocabulary_summary | {"composes": self.embeddings.has_subwords} | summary
        )


def _serialise_word2vec_entries(words: list[str], vectors: Matrix) -> bytes:
    entries = zip(map(str.encode, words), vectors.astype("<f4", copy=False), strict=True)
    return b"".join([b"%b %b\n" % (word, vector.tobytes()) for word, vector in entries])
