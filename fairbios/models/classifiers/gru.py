"""The model `gru`: a bidirectional GRU with attention, over frozen word vectors."""

from typing import TYPE_CHECKING

from fairbios.models.arrays import Json
from fairbios.models.model import Model
from fairbios.models.options import TRAINING_OPTIONS, Options
from fairbios.models.sources import resolve_vectors_source
from fairbios.models.training.fit_request import FitRequest

if TYPE_CHECKING:
    from fairbios.models.training.networks import Network


class Gru(Model):
    """The model that trains an `AttentionGru` on the vectors of `options.word_vectors`."""

    def __init__(self, name: str, options: Options) -> None:
        super().__init__(name, options)
        self.source = resolve_vectors_source(options.word_vectors)

    @property
    def identity(self) -> Json:
        options = self.options.select_fields("max_tokens", "hidden_size", *TRAINING_OPTIONS)
        return {"model": "gru", **self.source.identity, **options}

    def build_network(self, config: Json) -> Network:
        from fairbios.models.classifiers.gru_network import AttentionGru

        return AttentionGru(config, self.source, self.options)

    def train(self, request: FitRequest) -> tuple[Network, Json]:
        from fairbios.models.classifiers.supervised import train_network
        from fairbios.models.training.loop import TrainingHyperparameters

        defaults = TrainingHyperparameters(
            epochs=5, learning_rate=2e-3, batch_size=128, min_step_count=800
        )
        return train_network(self, {"outputs": request.output_count}, request, defaults)
