"""The model `NAME:fine-tune`: a Hugging Face model and a linear layer, trained jointly."""

from typing import TYPE_CHECKING

from fairbios.models.arrays import Json
from fairbios.models.model import Model
from fairbios.models.options import TRAINING_OPTIONS, Options
from fairbios.models.sentence_modules.config import get_sentence_identity
from fairbios.models.sources import ModelSource
from fairbios.models.training.fit_request import FitRequest

if TYPE_CHECKING:
    from fairbios.models.training.networks import Network


class FineTunedTransformer(Model):
    """The model that fine-tunes the transformer at `source` as a `TransformerNetwork`."""

    def __init__(self, name: str, options: Options, source: ModelSource) -> None:
        super().__init__(name, options)
        self.source = source

    @property
    def identity(self) -> Json:
        options = self.options.select_fields(
            "pooling", "max_tokens", "precision", *TRAINING_OPTIONS
        )
        options |= get_sentence_identity(self.source, self.options)
        return {"model": "fine-tune", **self.source.identity, **options}

    def build_network(self, config: Json) -> Network:
        from fairbios.models.classifiers.transformer_network import TransformerNetwork

        return TransformerNetwork(config, self.source, self.options)

    def train(self, request: FitRequest) -> tuple[Network, Json]:
        from fairbios.models.classifiers.supervised import train_network
        from fairbios.models.training.loop import TrainingHyperparameters

        defaults = TrainingHyperparameters(
            epochs=3, learning_rate=2e-5, batch_size=32, min_step_count=300
        )
        return train_network(self, {"outputs": request.output_count}, request, defaults)
