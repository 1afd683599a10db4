"""The encoder that wraps a frozen Hugging Face model."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from fairbios.models.arrays import Json
from fairbios.models.model import Encoded, Encoder
from fairbios.models.options import Options
from fairbios.models.sentence_modules.config import (
    SentenceConfig,
    get_sentence_identity,
    read_sentence_config,
)
from fairbios.models.sources import ModelSource

if TYPE_CHECKING:
    from fairbios.models.sentence_modules.layers import SentenceLayers


@dataclass(frozen=True)
class FrozenTransformer(Encoder):
    """An encoder that pools a pretrained transformer's last hidden layer, without training it."""

    source: ModelSource
    options: Options
    applies_layers: bool = True
    """If false, the output is the pooled and edited vector, before a model's later modules."""

    @property
    def identity(self) -> Json:
        options = self.options.select_fields("pooling", "max_tokens", "precision")
        options |= get_sentence_identity(self.source, self.options)
        options |= {} if self.applies_layers else {"layers": False}
        return {"encoder": "transformer", **self.source.identity, **options}

    def encode_distinct(self, texts: list[str]) -> Encoded:
        from fairbios.models.transformers.inference import encode_texts

        layers = self.load_layers()
        pooled = encode_texts(texts, self.source, self.options, self.read_config())
        return replace(pooled, vectors=layers.apply_to_array(pooled.vectors))

    def read_config(self) -> SentenceConfig:
        """Return the prompt, the pooling and the later modules."""
        config = read_sentence_config(self.source, self.options)
        return config if self.applies_layers else replace(config, layers=(), max_dimension=None)

    def load_layers(self) -> SentenceLayers:
        """Load the edit and the modules that follow the pooling."""
        from fairbios.models.sentence_modules.layers import SentenceLayers

        return SentenceLayers(self.source, self.read_config())
