"""Loads a saved classifier, resolving its model by name."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from safetensors import SafetensorError

from fairbios.errors import FairbiosError
from fairbios.models.arrays import Json
from fairbios.models.catalog import resolve
from fairbios.models.classifiers.heads import Head
from fairbios.models.model import CLASSIFIER_FILE_STEM, CLASSIFIER_FORMAT_VERSION, Classifier, Model
from fairbios.models.options import Options
from fairbios.models.systems.system import SystemModel

ModelTransform = Callable[[Model], Model] | None
"""Maps the model that a saved name resolves to onto the model that was actually trained."""


def restore_model(
    record: Json, directory: str | Path, device: str, transform: ModelTransform = None
) -> Model:
    """Rebuild a model from the record that `describe_model` returned.

    Args:
        record: The saved model record.
        directory: Where `record` was read from, for the error message.
        device: The value of the `device` option.
        transform: Applied to the resolved model, unless that is a head without an encoder.

    Raises:
        FairbiosError: If the model's encoder or word vectors have changed since it was saved.
    """
    options = replace(Options(**record["options"]), device=device)
    is_system = record["identity"].get("model") == "system"
    # A trained head may have been saved under the bare name of a model that has its own.
    create_model = Head if record["bare_head"] else partial(resolve, use_own_head=is_system)
    model = create_model(record["model"], options)
    if is_system and isinstance(model, SystemModel):
        model = model.restore(record["identity"])
    if transform and not record["bare_head"]:
        model = transform(model)
    if model.identity != record["identity"]:
        raise FairbiosError(
            f"{model.name} has changed since {directory} was trained: "
            f"its identity was {record['identity']}, and is now {model.identity}."
        )
    return model


def load_classifier(
    directory: str | Path,
    device: str = "auto",
    stem: str = CLASSIFIER_FILE_STEM,
    transform: ModelTransform = None,
) -> Classifier:
    """Load a classifier that `Classifier.save` wrote.

    Args:
        directory: The directory that contains `STEM.json` and `STEM.safetensors`.
        device: `auto`, or a torch device such as `cpu` or `cuda:1`.
        stem: The file name of both files, without the suffix.
        transform: Maps the resolved model onto the model that was trained, if they differ.

    Raises:
        FairbiosError: If the files are missing, corrupt or of another format version, or if the
            model's encoder or word vectors have changed since training.
    """
    try:
        record = json.loads(Path(directory, f"{stem}.json").read_bytes())
        if record["format"] != CLASSIFIER_FORMAT_VERSION:
            raise FairbiosError(
                f"{directory} has format {record['format']}; "
                f"this version of fairbios reads format {CLASSIFIER_FORMAT_VERSION}."
            )
        model = restore_model(record, directory, device, transform)
        network = model.load_weights(record["shape"], Path(directory, f"{stem}.safetensors"))
    except (OSError, ValueError, KeyError, SafetensorError) as error:
        raise FairbiosError(f"{directory} contains no readable classifier: {error}") from error
    return Classifier(model, network, record["classes"], record["seen"], record["summary"])
