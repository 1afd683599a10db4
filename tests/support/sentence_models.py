"""Writes sentence-transformers model directories without importing that library."""

import json
import shutil
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import AutoTokenizer

DIMENSION = 32
NORMALIZE = ("Normalize", None, None)


def make_pooling(*modes, **config):
    """Return the kind, config and weights of a Pooling module."""
    return "Pooling", {"embedding_dimension": DIMENSION, "pooling_mode": modes, **config}, None


def make_dense(input_size=DIMENSION, output_size=8, **config):
    """Return the kind, config and seeded weights of a Dense module."""
    generator = torch.Generator().manual_seed(0)
    weights = {
        "linear.weight": 0.2 * torch.randn(output_size, input_size, generator=generator),
        "linear.bias": 0.2 * torch.randn(output_size, generator=generator),
    }
    if config.get("use_residual") and input_size != output_size:
        weights["residual.weight"] = torch.randn(output_size, input_size, generator=generator)
    return "Dense", {"in_features": input_size, "out_features": output_size, **config}, weights


def write_sentence_model(base_model, directory, *modules, prompt=None, **files):
    """Copy the transformer `base_model` to `directory`, add `modules`, and return the path.

    Each of `files` is the content of the JSON file with that stem.
    """
    shutil.copytree(base_model, directory)
    return _write_modules(Path(directory), [("Transformer", None, None), *modules], prompt, files)


def write_static_model(base_model, directory, *modules, prompt=None, weights=None):
    """Write a static encoder with the tokenizer of `base_model`, and return its path."""
    tokenizer = AutoTokenizer.from_pretrained(base_model).backend_tokenizer
    shape, generator = (tokenizer.get_vocab_size(), DIMENSION), torch.Generator().manual_seed(0)
    weights = weights or {"embedding.weight": torch.randn(shape, generator=generator)}
    path = _write_modules(directory, [("StaticEmbedding", None, weights), *modules], prompt, {})
    tokenizer.save(f"{path}/0_StaticEmbedding/tokenizer.json")
    return path


def _write_modules(directory, modules, prompt, files):
    entries = []
    for index, (kind, config, weights) in enumerate(modules):
        path = "" if kind == "Transformer" else f"{index}_{kind}"
        import_path = kind if "." in kind else f"sentence_transformers.models.{kind}"
        entries.append({"idx": index, "name": str(index), "path": path, "type": import_path})
        (directory / path).mkdir(parents=True, exist_ok=True)
        if config:
            (directory / path / "config.json").write_text(json.dumps(config))
        if weights:
            save_file(weights, directory / path / "model.safetensors")
    if prompt:
        prompts = {"prompts": {"query": prompt}, "default_prompt_name": "query"}
        files = files | {"config_sentence_transformers": prompts}
    for stem, content in (files | {"modules": entries}).items():
        (directory / f"{stem}.json").write_text(json.dumps(content))
    return str(directory)
