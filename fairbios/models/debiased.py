"""The layout of the model directory that `fairbios debias` writes. Does not import torch.

A transformer's directory contains the output of `save_pretrained` and a metadata file. If the
method edits the last-layer states, the weights are saved under a variant file name. A loader that
does not apply the edit then fails to find them, instead of silently returning the base model.
sentence-transformers gets the variant's name together with modules that apply the edit.

The error messages here can become the reason for which an arm or an audit measure is skipped.
Those reasons are hashed into fingerprints, so a reworded one repeats that evaluation.
"""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from fairbios.errors import FairbiosError

FORMAT_VERSION = 1
METADATA_FILE = "debiased.json"
EDIT_FILE = "edit.safetensors"
VECTORS_FILE = "vectors.bin"
UNFINISHED_DIRECTORY = ".fairbios-unfinished"
"""The subdirectory that contains the store of a run in progress."""
PATH_SEPARATOR_ESCAPE = "--"
"""Replaces the slash in a relative path, because a store's output has no subdirectories."""
UNEDITED_VARIANT = "needs-fairbios-load_model"
"""The `variant` of weights that are only correct with their edit. It is part of the file name."""
EDIT_CONFIG_KEY = "fairbios_edit"
"""The key in config.json whose value is the SHA-256 of the edit file."""


@dataclass(frozen=True)
class DebiasedModelMetadata:
    """The contents of debiased.json. The field names are its keys."""

    method: str
    attribute: str
    base: dict[str, Any]
    """The base model's `name`, `identity` and, under `description`, any metadata of its own."""
    settings: dict[str, Any]
    fingerprint: str = ""
    """A hash of all inputs that determine the model. A run with the same fingerprint is a no-op."""
    kind: Literal["transformer", "vectors"] = "transformer"
    summary: dict[str, Any] = field(default_factory=dict)
    """The method's results, such as counts, losses and prompts."""
    files: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of every other file, by relative path."""

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read the metadata file at `path`.

        Raises:
            FairbiosError: If the file is missing, malformed or of another format version.
        """
        try:
            fields = json.loads(path.read_bytes())
            if (format_version := fields.pop("format")) != FORMAT_VERSION:
                raise FairbiosError(
                    f"{path} has format {format_version}; this version reads {FORMAT_VERSION}."
                )
            return cls(**fields)
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise FairbiosError(f"{path} does not describe a debiased model: {error}") from error

    def write(self, directory: Path) -> None:
        """Write the metadata file into `directory`. Call this last: it hashes all other files."""
        paths = sorted(path for path in directory.rglob("*") if path.is_file())
        files = {path.relative_to(directory).as_posix(): compute_sha256(path) for path in paths}
        files.pop(METADATA_FILE, None)
        fields = {"format": FORMAT_VERSION, **asdict(self), "files": files}
        (directory / METADATA_FILE).write_text(json.dumps(fields, indent=2) + "\n")


def compute_sha256(path: Path) -> str:
    """Return the hexadecimal SHA-256 digest of the file at `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def make_corrupt_file_error(directory: object, file_name: str) -> FairbiosError:
    """Return the error for a missing or corrupt file in a debiased model's directory."""
    return FairbiosError(
        f"{directory} is a debiased model, but its {file_name} is missing or corrupt. "
        "Copy the complete directory again, or run fairbios debias again."
    )
