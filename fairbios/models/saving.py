"""Saves and loads debiased models. Implements `fairbios.load_model`."""

from os import PathLike, fspath
from pathlib import Path
from types import MethodType
from typing import Any

import transformers

from fairbios.errors import FairbiosError
from fairbios.models.audit_target import detect_model_kinds
from fairbios.models.debiased import EDIT_CONFIG_KEY, EDIT_FILE, UNEDITED_VARIANT, compute_sha256
from fairbios.models.edits import get_attached_edit
from fairbios.models.model_files import read_json
from fairbios.models.replies.config_keys import CONTROLS_KEY, TOKEN_LIMITS_KEY
from fairbios.models.replies.interface import ReplyGenerator
from fairbios.models.sentence_modules.config import is_static_encoder
from fairbios.models.sentence_modules.export import save_sentence_modules
from fairbios.models.sources import ModelSource, resolve_vectors_source
from fairbios.models.transformers.pretrained import (
    check_missing_weights,
    load_config,
    load_tokenizer,
    load_with_class,
    suppress_logging,
)
from fairbios.models.word_vectors.embeddings import load_word_embeddings

_DEFAULT_WEIGHT_FILES = [
    name + index_suffix
    for name in ("model.safetensors", "pytorch_model.bin")
    for index_suffix in ("", ".index.json")
]


def load_model(
    model: str | PathLike[str], loader: Any = None, *, control: str | None = None, **options: Any
) -> Any:
    """Load a debiased model, with its edit if it has one.

    Args:
        model: The model directory, or any other name of a transformer or of word vectors.
        loader: A transformers class such as `AutoModelForMaskedLM`. Defaults to `AutoModel`, or
            to the language model for the output of a reply method.
        control: For a `bias-control` model, the default bin of its replies, such as "f1m0".
        **options: Keyword arguments for `loader.from_pretrained`.

    Returns:
        A transformers model whose forward pass applies the edit and whose `save_pretrained`
        preserves it. A reply method's output also has `generate_replies`. For word vectors, a
        `WordEmbeddings`.

    Raises:
        FairbiosError: If the model is unknown, corrupt, lacks backbone weights, or has no bin
            `control`.
    """
    source = resolve_vectors_source(fspath(model))
    is_static = source.is_word_vectors or is_static_encoder(source)
    try:
        config = {} if is_static else read_json(source.find_file("config.json"))
    except ValueError as error:
        raise FairbiosError(f"config.json of {model} is not valid JSON: {error}") from None
    if control is not None and CONTROLS_KEY not in config:
        raise FairbiosError(f"control={control!r} requires a bias-control model, not {model}.")
    if is_static:
        return load_word_embeddings(source)
    if is_reply_model := TOKEN_LIMITS_KEY in config:
        loader = loader or (
            transformers.AutoModelForSeq2SeqLM
            if config.get("is_encoder_decoder")
            else transformers.AutoModelForCausalLM
        )
    transformer, missing_keys = load_with_class(source, loader or transformers.AutoModel, **options)
    # A new task head, and its pooler, may be missing: the user will train them.
    prefix = _get_backbone_prefix(transformer)
    check_missing_weights(source, [key for key in missing_keys if key.startswith(prefix)])
    if missing_keys:
        transformers.logging.get_logger().warning("Untrained weights: %s", ", ".join(missing_keys))
    if get_attached_edit(transformer):
        transformer.save_pretrained = MethodType(save_pretrained, transformer)
    if is_reply_model and transformer.can_generate():
        transformer.generate_replies = ReplyGenerator(transformer, source, control)
    return transformer


def save_pretrained(model: Any, save_directory: str | PathLike[str], **options: Any) -> None:
    """Save `model` like its own `save_pretrained`, together with any attached edit.

    The weights of an edited model get a variant file name, so they cannot load without the edit.

    Raises:
        FairbiosError: If `model` has an edit and `save_directory` already contains weights under a
            default file name.
    """
    directory = Path(save_directory)
    if edit := get_attached_edit(model):
        for file_name in _DEFAULT_WEIGHT_FILES:
            if (directory / file_name).exists():
                raise FairbiosError(
                    f"{directory / file_name} belongs to another model, and loaders would prefer "
                    "it to the edited weights. Use a different save_directory."
                )
        directory.mkdir(parents=True, exist_ok=True)
        (directory / EDIT_FILE).write_bytes(edit.to_bytes())
        setattr(model.config, EDIT_CONFIG_KEY, compute_sha256(directory / EDIT_FILE))
        options["variant"] = UNEDITED_VARIANT
    type(model).save_pretrained(model, directory, **options)


def load_full_model(source: ModelSource) -> Any:
    """Load `source` in float32, including its task head if its files contain the head's weights."""
    class_name = (load_config(source).architectures or [""])[0]
    if "masked" in detect_model_kinds(source):  # The weights take precedence over the config.
        class_name = "AutoModelForMaskedLM"
    if loader := getattr(transformers, class_name, None):
        model, missing_keys = load_with_class(source, loader, dtype="float32")
        if all("pooler" in key for key in missing_keys):
            return model
    model, missing_keys = load_with_class(source, transformers.AutoModel, dtype="float32")
    check_missing_weights(source, missing_keys)
    return model


def save_full_model(model: Any, source: ModelSource, directory: Path) -> None:
    """Save `model`, with the pooler, tokenizer and sentence-transformers files of its `source`."""
    # The pooler is copied from `source`: a masked language model drops it although a classifier
    # needs it, and a base model may have initialised it randomly.
    prefix, weights = _get_backbone_prefix(model), model.cpu().state_dict()
    weights = {key: weights[key] for key in weights if not key.startswith(f"{prefix}pooler.")}
    base_model, missing_keys = load_with_class(source, transformers.AutoModel, dtype="float32")
    for key, tensor in base_model.state_dict().items():
        if key.startswith("pooler.") and key not in missing_keys:
            weights[prefix + key] = tensor
    with suppress_logging():
        save_pretrained(model, directory, state_dict=weights)
        load_tokenizer(source).hf_tokenizer.save_pretrained(directory)
    save_sentence_modules(source, get_attached_edit(model), directory)


def _get_backbone_prefix(model: Any) -> str:
    return "" if model.base_model is model else f"{model.base_model_prefix}."
