"""Resolves the name of a model that can have several heads. Does not import torch."""

from fairbios.errors import FairbiosError
from fairbios.models.catalog import is_external_name, resolve
from fairbios.models.classifiers.fine_tuned import FineTunedTransformer
from fairbios.models.classifiers.gru import Gru
from fairbios.models.classifiers.heads import Head
from fairbios.models.model import Model
from fairbios.models.options import Options
from fairbios.models.transformers.frozen import FrozenTransformer


def resolve_network_model(name: str, options: Options) -> Model:
    """Return the model `name`, which must learn a representation of its own.

    Args:
        name: A transformer, which is fine-tuned; `NAME:mlp` for a frozen encoder; or `gru`.
        options: The model options.

    Raises:
        FairbiosError: If `name` is unknown, linear, or a fixed system.
    """
    model = None if is_external_name(name) else resolve(name, options, use_own_head=False)
    is_mlp = isinstance(model, Head) and model.kind == "mlp"
    # A saved classifier has this name, which must not depend on the working directory or on `main`.
    if isinstance(model, FineTunedTransformer):
        return resolve(f"{model.source.name}:fine-tune", options)
    if model and isinstance(model.encoder, FrozenTransformer) and not name.endswith(":linear"):
        return resolve(f"{model.encoder.source.name}:{'mlp' if is_mlp else 'fine-tune'}", options)
    if model and (is_mlp or isinstance(model, Gru)):
        return model
    raise FairbiosError(
        f"The model {name} has no trainable hidden layer. Pass a transformer to fine-tune, "
        "NAME:mlp for a frozen encoder, or gru."
    )
