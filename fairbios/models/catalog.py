"""Resolves a model name to a `Model`, without importing torch or transformers."""

from collections.abc import Callable

from fairbios.errors import FairbiosError, make_unknown_name_error
from fairbios.models.classifiers.fine_tuned import FineTunedTransformer
from fairbios.models.classifiers.heads import HEAD_KINDS, Head
from fairbios.models.model import Encoder, Model
from fairbios.models.options import Options
from fairbios.models.sentence_modules.config import is_static_encoder, resolve_pooling
from fairbios.models.sentence_modules.static_encoder import StaticEncoder
from fairbios.models.sources import resolve_transformer_source
from fairbios.models.systems.classifier_head import ClassifierSystem, has_classification_head
from fairbios.models.systems.endpoint_system import ENDPOINT_PREFIX, EndpointSystem
from fairbios.models.systems.python_system import (
    MODULE_PREFIX,
    OBJECT_PREFIX,
    ModuleSystem,
    ObjectSystem,
)
from fairbios.models.systems.system import System, SystemModel
from fairbios.models.systems.zero_shot import create_zero_shot_system
from fairbios.models.transformers.frozen import FrozenTransformer
from fairbios.registry import Registry

# Each entry is a factory of `(name, options)`. If it returns an encoder, `resolve` adds a head.
MODELS = Registry[Callable[[str, Options], Model | Encoder]](
    "model",
    {
        "bow": "fairbios.models.classifiers.bag_of_words:BagOfWords",
        "gru": "fairbios.models.classifiers.gru:Gru",
        "word-vectors": "fairbios.models.word_vectors.encoder:MeanWordVectors",
    },
)
_FINE_TUNE_SUFFIX = "fine-tune"
_ZERO_SHOT_SUFFIX = "zero-shot"
_SUFFIXES = (*HEAD_KINDS, _FINE_TUNE_SUFFIX, _ZERO_SHOT_SUFFIX)
_EXTERNAL_SYSTEMS: dict[str, Callable[[str, Options], System]] = {
    ENDPOINT_PREFIX: EndpointSystem.from_name,
    MODULE_PREFIX: ModuleSystem.from_name,
    OBJECT_PREFIX: ObjectSystem.from_name,
}


def is_external_name(name: str) -> bool:
    """Return whether the model `name` runs the user's code or contacts a server."""
    return name.startswith(tuple(_EXTERNAL_SYSTEMS))


def resolve(name: str, options: Options | None = None, *, use_own_head: bool = True) -> Model:
    """Return the untrained model, or the fixed system, that `name` specifies.

    Args:
        name: A registered name, a Hub name or a model directory, optionally followed by
            `:linear` (the default for an encoder), `:mlp`, `:fine-tune` or `:zero-shot`. Or
            `openai:MODEL`, or `python:MODULE:NAME`.
        options: The model options. Defaults to `Options()`.
        use_own_head: Whether a name without a suffix selects the model's classification head, if
            it has one. Otherwise the model is a frozen encoder.

    Raises:
        FairbiosError: If the model or suffix is unknown, or the model does not support the suffix.
    """
    options = options or Options()
    if is_external_name(name):
        return SystemModel(_EXTERNAL_SYSTEMS[name[: name.index(":") + 1]](name, options))
    base_name, colon, suffix = name.rpartition(":")
    if not colon or "/" in suffix or "\\" in suffix:  # The colon is then part of a path.
        base_name, suffix = name, ""
    if suffix and suffix not in _SUFFIXES:
        raise make_unknown_name_error("model suffix", suffix, _SUFFIXES)
    if base_name in MODELS:
        model_or_encoder = MODELS[base_name](base_name, options)
        if suffix and (suffix not in HEAD_KINDS or isinstance(model_or_encoder, Model)):
            raise FairbiosError(f"The model {base_name} does not support the suffix :{suffix}.")
        if isinstance(model_or_encoder, Model):
            return model_or_encoder
        return Head(suffix or "linear", options, model_or_encoder, name)
    source = resolve_transformer_source(base_name, MODELS.list_names())
    if suffix == _ZERO_SHOT_SUFFIX:
        return SystemModel(create_zero_shot_system(name, options, source))
    options = resolve_pooling(source, options)
    if is_static_encoder(source):
        if suffix == _FINE_TUNE_SUFFIX:
            raise FairbiosError(f"The model {base_name} has no transformer to fine-tune.")
        return Head(suffix or "linear", options, StaticEncoder(source, options), name)
    if use_own_head and not suffix and has_classification_head(source):
        return SystemModel(ClassifierSystem(name=name, options=options, source=source))
    if suffix == _FINE_TUNE_SUFFIX:
        return FineTunedTransformer(name, options, source)
    return Head(suffix or "linear", options, FrozenTransformer(source, options), name)
