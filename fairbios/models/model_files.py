"""Inspects a transformer's files without loading the model or importing torch."""

import json
import pickletools
import zipfile
from pathlib import Path
from typing import Any

from safetensors import safe_open

from fairbios.models.debiased import UNEDITED_VARIANT
from fairbios.models.sources import ModelSource


def read_weight_names(source: ModelSource) -> list[str] | None:
    """Return the weight names, or None if there is no weights file. Loading reports that error."""
    variant = f".{UNEDITED_VARIANT}" if source.find_edit_file() else ""
    if path := source.find_file(f"model{variant}.safetensors"):
        with safe_open(path, "numpy") as weights:
            return list(weights.keys())
    # transformers looks in the same order, so an offline cache has a record of each of these.
    for file_name in (
        f"model.safetensors.index{variant}.json",
        "pytorch_model.bin",
        "pytorch_model.bin.index.json",
    ):
        if path := source.find_file(file_name):
            is_index = file_name.endswith(".json")
            return list(read_json(path)["weight_map"]) if is_index else _read_pickled_strings(path)
    return None


def _read_pickled_strings(path: Path) -> list[str]:
    """Return the string literals in a file that `torch.save` wrote, without unpickling it."""
    with path.open("rb") as file:
        if file.peek(2).startswith(b"PK"):
            archive = zipfile.ZipFile(file)
            streams = [archive.open(name) for name in archive.namelist() if name.endswith(".pkl")]
        else:  # The legacy format has three header pickles before that of the weights.
            streams = [file] * 4
        values = (value for stream in streams for _, value, _ in pickletools.genops(stream))
        return [value for value in values if isinstance(value, str)]


def read_json(path: Path | None) -> Any:
    """Return the parsed JSON file at `path`, or `{}` if `path` is None."""
    return json.loads(path.read_bytes()) if path else {}
