"""Name vectors of training rows: the mean of the embeddings of a name's first and last word."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from fairbios.bios.assembly.normalisation import normalise_name
from fairbios.errors import FairbiosError
from fairbios.mitigations.data import TrainingData
from fairbios.models.arrays import FloatArray, IndexArray
from fairbios.models.model import Model
from fairbios.models.sources import resolve_vectors_source
from fairbios.models.training.batch_outputs import BatchOutputs
from fairbios.models.words import index_words

if TYPE_CHECKING:
    from torch import Tensor

_STANDARDISATION_SAMPLE_SIZE = 16384


@dataclass(frozen=True)
class NameVectors:
    """The name vector of each row, stored per word because many names have words in common.

    Attributes:
        embeddings: One row per distinct word.
        word_indices: For each row of the inputs, two indices into `embeddings`. Both are -1 if the
            row has no name vector.
    """

    embeddings: FloatArray
    word_indices: IndexArray

    @cached_property
    def has_vector(self) -> NDArray[np.bool_]:
        """The mask of the rows that have a name vector."""
        return self.word_indices[:, 0] >= 0

    def get_vectors(self, row_indices: IndexArray) -> Tensor:
        """Return the vectors of `row_indices`. They are arbitrary where `has_vector` is false."""
        import torch

        word_indices = torch.from_numpy(self.word_indices[row_indices].clip(min=0))
        return torch.nn.functional.embedding_bag(
            word_indices, torch.from_numpy(self.embeddings), mode="mean"
        )

    def sum_by_class(self, batch: BatchOutputs, weights: Tensor) -> Tensor:
        """Return each class's sum of the vectors of `batch`, times the column vector `weights`.

        It equals `(batch.one_hot_targets * weights).T @ self.get_vectors(batch.row_indices)`, but
        its cost does not grow with the number of classes.
        """
        import torch

        targets, order = batch.targets.cpu().sort(stable=True)
        word_indices = self.word_indices[batch.row_indices[order.numpy()]].clip(min=0)
        sums = torch.nn.functional.embedding_bag(
            torch.from_numpy(word_indices).flatten(),
            torch.from_numpy(self.embeddings),
            2 * torch.searchsorted(targets, torch.arange(batch.logits.shape[1])),
            mode="sum",
            per_sample_weights=(weights.cpu().float()[order] / 2).expand(-1, 2).flatten(),
        )
        return sums.to(weights)


def split_name(name: str | None) -> tuple[str, str]:
    """Return the first and the last word of `name`, with an empty string for a missing word.

    The words are capitalised, to look up "Will" and not "will".
    """
    words = normalise_name(name or "") or [b""]
    return words[0].decode().capitalize(), words[-1].decode().capitalize() if words[1:] else ""


def build_name_vectors(data: TrainingData, model: Model) -> NameVectors:
    """Embed the names of the rows in `data.train` with the `word_vectors` option of `model`.

    The vectors are centred and scaled to a mean squared norm of 1, so that a strength has the same
    effect with any word vectors.

    Raises:
        FairbiosError: If no training row has a name with a vector.
    """
    from fairbios.models.word_vectors.embeddings import load_word_embeddings

    names = [] if data.names is None else [data.names[index] for index in data.train.tolist()]
    vocabulary, indexed_names = index_words(map(split_name, names))
    source = resolve_vectors_source(model.options.word_vectors)
    embeddings = load_word_embeddings(source).vectors(vocabulary or [""])
    word_pairs = indexed_names.values.reshape(-1, 2)
    has_embedding = np.count_nonzero(embeddings, axis=1)[word_pairs] > 0
    if not has_embedding.any():
        raise FairbiosError(
            f"No training row has a name with a vector in {model.options.word_vectors}. "
            "Add names to the rows, or set the model option word_vectors."
        )
    # A word without an embedding is replaced by the other word of the name.
    word_pairs = np.where(has_embedding, word_pairs, word_pairs[:, ::-1])
    word_indices = np.full((len(data.labels), 2), -1)
    word_indices[data.train] = np.where(has_embedding.any(1, keepdims=True), word_pairs, -1)
    name_vectors = NameVectors(embeddings, word_indices)
    row_indices = np.flatnonzero(name_vectors.has_vector)
    stride = -(-len(row_indices) // _STANDARDISATION_SAMPLE_SIZE)
    sample = name_vectors.get_vectors(row_indices[::stride]).numpy()
    embeddings -= sample.mean(0, dtype=float)
    embeddings /= np.sqrt(sample.var(0, dtype=float).sum()) or 1
    return name_vectors
