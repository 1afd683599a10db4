"""The implementation of `fairbios.encode`."""

from collections.abc import Sequence
from os import PathLike, fspath
from typing import Any

from fairbios.errors import FairbiosError, make_unknown_name_error
from fairbios.models.arrays import FloatArray
from fairbios.models.catalog import resolve
from fairbios.models.options import Options

_ENCODING_OPTIONS = ("pooling", "prompt", "max_tokens", "precision", "device", "word_vectors")


def encode(texts: Sequence[str], model: str | PathLike[str], **options: Any) -> FloatArray:
    """Encode each text as one vector: by default, as sentence-transformers would for its models.

    For any other transformer, the default is the mean of the token states.

    Args:
        texts: The texts to encode.
        model: A Hugging Face name, a model directory or `word-vectors`.
        **options: Any of `pooling`, `prompt`, `max_tokens`, `precision`, `device` and
            `word_vectors`, as documented in `fairbios.models.options.Options`.

    Returns:
        A float32 matrix with one row per text, in input order.

    Raises:
        FairbiosError: If `texts` or an option is invalid, or if `model` cannot be loaded or has no
            frozen encoder.
    """
    for name in sorted(options.keys() - _ENCODING_OPTIONS):
        raise make_unknown_name_error("encoding option", name, _ENCODING_OPTIONS)
    encoder = resolve(fspath(model), Options(**options), use_own_head=False).encoder
    if encoder is None:
        raise FairbiosError(
            f"The model {model} reads text directly and has no vectors of its own. "
            "Use a Hugging Face name, a model directory or word-vectors."
        )
    return encoder.encode(texts).vectors
