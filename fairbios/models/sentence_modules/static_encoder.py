"""The encoder of a sentence-transformers model of static token embeddings."""

from dataclasses import dataclass

from fairbios.errors import FairbiosError
from fairbios.models.arrays import Json
from fairbios.models.model import Encoded, Encoder
from fairbios.models.options import Options
from fairbios.models.sentence_modules.config import read_sentence_config
from fairbios.models.sources import ModelSource


@dataclass(frozen=True)
class StaticEncoder(Encoder):
    """An encoder that averages token embeddings, then applies the model's own layers.

    Raises:
        FairbiosError: If `options.pooling` is neither `auto` nor `mean`.
    """

    uses_gpu = False

    source: ModelSource
    options: Options

    def __post_init__(self) -> None:
        if self.options.pooling not in ("auto", "mean"):
            raise FairbiosError(
                f"{self.source.location} averages static embeddings, so pooling must be auto or "
                f"mean, not {self.options.pooling}."
            )

    @property
    def identity(self) -> Json:
        return {
            "encoder": "static",
            **self.source.identity,
            **self.options.select_fields("pooling", "prompt", "max_tokens"),
        }

    def encode_distinct(self, texts: list[str]) -> Encoded:
        from fairbios.models.sentence_modules.static import load_static_model

        config = read_sentence_config(self.source, self.options)
        return load_static_model(self.source).encode(texts, config, self.options.max_tokens)
