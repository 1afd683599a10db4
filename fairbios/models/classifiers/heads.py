"""Linear and MLP classification heads on frozen vectors."""

from dataclasses import replace
from typing import TYPE_CHECKING, cast

from fairbios.errors import make_unknown_name_error
from fairbios.models.arrays import Json
from fairbios.models.model import Classifier, Encoder, Model
from fairbios.models.options import TRAINING_OPTIONS, Options
from fairbios.models.training.fit_request import FitRequest

if TYPE_CHECKING:
    from fairbios.models.training.networks import Network

HEAD_KINDS = ("linear", "mlp")


class Head(Model):
    """A model that trains a linear or MLP head on frozen vectors.

    Args:
        kind: One of `HEAD_KINDS`.
        options: The model options. Defaults to `Options()`.
        encoder: The encoder of the input vectors. Without one, this is a bare head for any matrix.
            A bare linear head ignores `options.normalize`, as a probe must be strictly linear.
        name: The model name. Defaults to `kind`.
    """

    def __init__(
        self,
        kind: str,
        options: Options | None = None,
        encoder: Encoder | None = None,
        name: str | None = None,
    ) -> None:
        if kind not in HEAD_KINDS:
            raise make_unknown_name_error("head", kind, HEAD_KINDS)
        super().__init__(name or kind, options or Options())
        self.kind = kind
        self.encoder = encoder

    @property
    def identity(self) -> Json:
        option_names = (
            ["hidden_size", *TRAINING_OPTIONS] if self.kind == "mlp" else ["penalty", "normalize"]
        )
        options = self.options.select_fields(*option_names)
        return {"model": self.kind, "encoder": self.encoder and self.encoder.identity, **options}

    @property
    def is_bare_head(self) -> bool:
        return self.encoder is None

    def build_network(self, config: Json) -> Network:
        from fairbios.models.training.networks import LinearHead, MlpHead

        return MlpHead(config) if self.kind == "mlp" else LinearHead(config)

    def train(self, request: FitRequest) -> tuple[Network, Json]:
        from fairbios.models.classifiers.supervised import train_network
        from fairbios.models.device import select_device
        from fairbios.models.linear.dense import fit_linear_head, sample_vectors
        from fairbios.models.training.loop import TrainingHyperparameters

        if self.kind == "linear":
            device = select_device(self.options.device)
            normalize = self.options.normalize and self.encoder is not None
            return fit_linear_head(request, self.options.penalty, normalize, device)

        sample = sample_vectors(request.train, select_device("cpu"))
        deviation = sample.std(0, correction=0)
        # Without a lower bound, standardisation would amplify a constant feature's rounding noise.
        min_deviation = 1e-3 * float(deviation.mean()) or 1.0
        config = {
            "width": len(deviation),
            "hidden": self.options.hidden_size,
            "outputs": request.output_count,
            "mean": sample.mean(0).tolist(),
            "deviation": deviation.clamp(min=min_deviation).tolist(),
        }
        defaults = TrainingHyperparameters(
            epochs=20, learning_rate=1e-3, batch_size=256, min_step_count=400
        )
        return train_network(self, config, request, defaults)


def extract_last_layer(classifier: Classifier) -> Classifier:
    """Return the output layer of a `DeepNetwork` classifier as a bare linear head.

    Its inputs are the vectors of `classifier.compute_representations`.
    """
    from fairbios.models.training.networks import DeepNetwork, LinearHead

    layer = cast(DeepNetwork, classifier.network).output
    config = {"width": layer.in_features, "outputs": layer.out_features, "normalize": False}
    head = LinearHead(config).to(layer.weight.device)
    head.load_state_dict({"weight": layer.weight.T, "bias": layer.bias, "centre": head.centre})
    return replace(classifier, model=Head("linear", classifier.model.options), network=head)
