"""Type aliases and input validation for all models. Imports no other module of `models`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairbios.errors import FairbiosError

Json = dict[str, Any]
FloatArray = NDArray[np.float32]
IndexArray = NDArray[np.int64]
ModelInputs = Sequence[str] | NDArray[Any]
WordWeights = tuple[list[str], FloatArray]


def resolve_row_indices(
    inputs: ModelInputs, rows: Sequence[int] | NDArray[Any] | None
) -> IndexArray:
    """Return the indices that `rows` selects: it is indices, a boolean mask, or None for all."""
    all_indices = np.arange(len(inputs))
    if rows is None:
        return all_indices
    return all_indices[np.asarray(rows)] if len(rows) else all_indices[:0]


def validate_texts(texts: Any, row_indices: IndexArray | None = None) -> list[str]:
    """Return `texts` as a list, restricted to `row_indices` if that is not None.

    Raises:
        FairbiosError: If `texts` is a single string or a table, or a selected item is not a string.
    """
    if isinstance(texts, str | bytes):
        raise FairbiosError("Expected a list of texts, not one string. Wrap it in a list: [text].")
    # Iterating over a table would yield its column names.
    if isinstance(texts, Mapping) or hasattr(texts, "columns"):
        raise FairbiosError('Expected a list of texts, not a table. Pass a column: table["text"].')
    text_list = list(texts)
    if row_indices is not None:
        text_list = [text_list[row_index] for row_index in row_indices.tolist()]
    for index, text in enumerate(text_list):
        if not isinstance(text, str):
            raise FairbiosError(f"Text {index} is {type(text).__name__}, not a string.")
    return text_list


def validate_matrix(inputs: ModelInputs, dimension: int | None = None) -> FloatArray:
    """Return `inputs` unchanged, after checking that it is a matrix of row vectors.

    Raises:
        FairbiosError: If `inputs` is not a 2-D numeric array, or if `dimension` is not None and
            differs from its column count.
    """
    if not isinstance(inputs, np.ndarray) or inputs.ndim != 2 or inputs.dtype.kind not in "fiub":
        raise FairbiosError(
            "The inputs of a head must be a 2-D numeric array of vectors. Encode the texts first."
        )
    if dimension not in (None, inputs.shape[1]):
        raise FairbiosError(
            f"This head expects vectors of dimension {dimension}, not {inputs.shape[1]}."
        )
    return inputs
