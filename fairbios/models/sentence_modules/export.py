"""Writes the files with which sentence-transformers loads a debiased model, edit included."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor

from fairbios.models.arrays import Json
from fairbios.models.debiased import EDIT_CONFIG_KEY, UNEDITED_VARIANT
from fairbios.models.edits import Adapter, Edit
from fairbios.models.sentence_modules.config import (
    EDIT_MODULE_PREFIX,
    MODEL_CONFIG_FILE,
    MODULE_CONFIG_FILE,
    MODULE_WEIGHT_FILES,
    TRANSFORMER_CONFIG_FILES,
    list_modules,
    parse_pooling_modes,
    read_module_entries,
    read_transformer_config,
)
from fairbios.models.sources import MODULES_FILE, ModelSource

# Every version of sentence-transformers resolves these import paths.
_TYPE_PREFIX = "sentence_transformers.models."
_POOLING_DIRECTORY = "1_Pooling"


def save_sentence_modules(source: ModelSource, edit: Edit, directory: Path) -> None:
    """Copy the modules of `source` into `directory`, and insert `edit` after the pooling.

    A plain transformer with an edit gets mean pooling. If the modules do not start with a
    transformer and its pooling, the edit is not inserted, and sentence-transformers finds no
    weights.
    """
    entries, modules = read_module_entries(source), list_modules(source)
    for name in (MODULES_FILE, MODEL_CONFIG_FILE):
        _copy_file(source, name, directory)
    for module in modules:
        if module.path:
            _copy_file(source, module.get_file_name(MODULE_CONFIG_FILE), directory)
            if module.kind not in ("Pooling", "Normalize"):
                weight_files = map(module.get_file_name, MODULE_WEIGHT_FILES)
                any(_copy_file(source, name, directory) for name in weight_files)
    config = read_transformer_config(source)
    if edit and not (directory / MODULES_FILE).exists():
        entries = [_make_entry("Transformer", ""), _make_entry("Pooling", _POOLING_DIRECTORY)]
        pooling = {"word_embedding_dimension": edit.dimension, "pooling_mode_mean_tokens": True}
        _write_json(directory / _POOLING_DIRECTORY / MODULE_CONFIG_FILE, pooling)
        config |= _insert_edit(entries, edit, 1, config, directory)
    elif edit and [module.kind for module in modules[:2]] == ["Transformer", "Pooling"]:
        mode_count = len(parse_pooling_modes(source, modules[1]))
        config |= _insert_edit(entries, edit, mode_count, config, directory)
    if config:
        _write_json(directory / TRANSFORMER_CONFIG_FILES[0], config)


def _insert_edit(
    entries: list[Json], edit: Edit, mode_count: int, config: Json, directory: Path
) -> Json:
    """Write modules.json with the edit, and return the loading arguments to add to `config`."""
    edit_entries = []
    for index, (kind, module_config, weights) in enumerate(_iter_edit_modules(edit, mode_count)):
        path = f"{EDIT_MODULE_PREFIX}{index}_{kind}"
        _write_json(directory / path / MODULE_CONFIG_FILE, module_config)
        if weights:
            save_file(weights, directory / path / MODULE_WEIGHT_FILES[0])
        edit_entries.append(_make_entry(kind, path))
    numbered_entries = [
        entry | {"idx": index, "name": str(index)}
        for index, entry in enumerate([*entries[:2], *edit_entries, *entries[2:]])
    ]
    _write_json(directory / MODULES_FILE, numbered_entries)
    # A copy that sentence-transformers saves has the edit in its modules, and no edit file.
    arguments: Json = {"model": {"variant": UNEDITED_VARIANT}, "config": {EDIT_CONFIG_KEY: None}}
    return {
        f"{name}_args": config.pop(f"{name}_kwargs", {}) | config.get(f"{name}_args", {}) | values
        for name, values in arguments.items()
    }


def _iter_edit_modules(
    edit: Edit, mode_count: int
) -> Iterator[tuple[str, Json, dict[str, Tensor]]]:
    """Yield the kind, config and weights of the modules that equal `edit.apply_to_sentences`."""
    for step in edit.steps:
        if not isinstance(step, Adapter):
            weight = step.apply_to_tokens(torch.eye(edit.dimension)).T
            bias, activation = torch.zeros(edit.dimension), "linear.Identity"
        else:
            yield "Normalize", {}, {}
            weight, bias, activation = step.weight, step.bias, "activation.ReLU"
        weight = torch.block_diag(*[weight.detach().cpu()] * mode_count)
        config = {
            "in_features": weight.shape[1],
            "out_features": weight.shape[0],
            "bias": True,
            "activation_function": f"torch.nn.modules.{activation}",
        }
        bias = bias.detach().cpu().repeat(mode_count)
        yield "Dense", config, {"linear.weight": weight, "linear.bias": bias}


def _make_entry(kind: str, path: str) -> Json:
    return {"path": path, "type": _TYPE_PREFIX + kind}


def _copy_file(source: ModelSource, name: str, directory: Path) -> bool:
    """Copy the file `name` if it exists, and return whether it does."""
    if path := source.find_file(name):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, directory / name)
    return path is not None


def _write_json(path: Path, content: Any) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content, indent=2) + "\n")
