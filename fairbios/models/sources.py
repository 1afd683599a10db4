"""Resolves names of transformers and word vectors to pinned sources. Does not import torch.

The error messages here can become the reason for which an arm or an audit measure is skipped.
Those reasons are hashed into fingerprints, so a reworded one repeats that evaluation.
"""

import hashlib
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cache
from http import HTTPStatus
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Literal

from fairbios.errors import FairbiosError
from fairbios.models.arrays import Json
from fairbios.models.debiased import (
    EDIT_CONFIG_KEY,
    EDIT_FILE,
    METADATA_FILE,
    PATH_SEPARATOR_ESCAPE,
    UNFINISHED_DIRECTORY,
    VECTORS_FILE,
    DebiasedModelMetadata,
    compute_sha256,
    make_corrupt_file_error,
)
from fairbios.models.hub import (
    TOKEN_HINT,
    find_hub_file,
    format_cause,
    get_http_status,
    resolve_commit,
)

MODULES_FILE = "modules.json"
"""The list of a sentence-transformers model's modules."""
STATIC_MODULE = "StaticEmbedding"

# The Hub redirects these legacy names. Expanding them gives both forms the same identity.
_SHORT_NAMES_BY_OWNER = {
    "albert": ["albert-base-v2", "albert-large-v2"],
    "distilbert": ["distilbert-base-cased", "distilbert-base-uncased", "distilgpt2"],
    "FacebookAI": ["roberta-base", "roberta-large", "xlm-roberta-base"],
    "google-bert": ["bert-base-cased", "bert-base-uncased", "bert-large-uncased"],
    "openai-community": ["gpt2"],
    "sentence-transformers": ["all-MiniLM-L6-v2", "all-MiniLM-L12-v2", "all-mpnet-base-v2"],
}
_FULL_NAMES = {
    name: f"{owner}/{name}" for owner, names in _SHORT_NAMES_BY_OWNER.items() for name in names
}
_SPACY_PREFIX = "spacy:"


@dataclass(frozen=True)
class ModelSource:
    """The location of a transformer or of word vectors, and the version that pins its content."""

    kind: Literal["hub", "folder", "file", "spacy", "stored", "endpoint"]
    """Also a stored key of `identity`."""
    location: str
    version: str
    """A Hub commit, a package version, a digest of the files, or a job's fingerprint."""
    fetch_directory: Callable[[], Path] | None = field(default=None, compare=False)
    """Returns a stored model's local directory. The model need not exist until this is called."""
    applies_edit: bool = True
    """Whether loading attaches a debiased model's edit. False only if the caller applies it."""

    @property
    def name_or_path(self) -> str:
        """The first argument of `from_pretrained` or another loader."""
        return str(self.fetch_directory()) if self.fetch_directory else self.location

    @property
    def identity(self) -> Json:
        """The value for fingerprints. Local files are identified by content, not by path."""
        if self.kind == "hub":
            return {"hub": self.location, "revision": self.version}
        return {self.kind: self.version}

    def find_file(self, name: str) -> Path | None:
        """Return the local path of the transformer's file `name`, or None if it does not exist.

        A Hub file is downloaded if it is not in the cache.

        Raises:
            UnavailableFileError: If a Hub file is not cached and its download fails.
        """
        if self.kind == "hub":
            return find_hub_file(self.location, self.version, name)
        return _find_local_file(Path(self.name_or_path), name)

    @property
    def debiased_metadata(self) -> DebiasedModelMetadata | None:
        """The metadata, if `fairbios debias` wrote this directory."""
        path = self.find_file(METADATA_FILE) if self.kind in ("folder", "stored") else None
        return DebiasedModelMetadata.read(path) if path else None

    @property
    def is_word_vectors(self) -> bool:
        """Whether this is static word vectors rather than a transformer."""
        metadata = self.debiased_metadata
        return self.kind in ("file", "spacy") or bool(metadata and metadata.kind == "vectors")

    @property
    def name(self) -> str:
        """A name that resolves to this source from any working directory."""
        if self.kind == "hub":
            return f"{self.location}@{self.version}"
        return _SPACY_PREFIX + self.location if self.kind == "spacy" else self.location

    def find_edit_file(self) -> Path | None:
        """Return the path of the transformer's edit file, or None if it has no edit.

        Raises:
            FairbiosError: If config.json is unreadable, if the edit file does not match the digest
                in config.json, or if only the metadata lists an edit.
        """
        try:
            config_path = self.find_file("config.json")
            config = json.loads(config_path.read_bytes()) if config_path else {}
            expected_digest = config.get(EDIT_CONFIG_KEY)
        except (ValueError, AttributeError) as error:
            raise FairbiosError(f"Cannot read config.json of {self.location}: {error}") from error
        metadata = self.debiased_metadata
        if expected_digest is None:
            if metadata and EDIT_FILE in metadata.files:
                raise make_corrupt_file_error(self.location, "config.json")
            return None
        if (path := self.find_file(EDIT_FILE)) is None or hash_file(path) != expected_digest:
            raise make_corrupt_file_error(self.location, EDIT_FILE)
        return path


def resolve_transformer_source(name: str, builtin_names: Iterable[str] = ()) -> ModelSource:
    """Return the source of a transformer.

    Args:
        name: A model directory, or `HUB_NAME[@revision]`.
        builtin_names: Further model names to suggest if `name` is unknown.

    Raises:
        FairbiosError: If `name` is unknown, or is a directory without a complete transformer.
    """
    path = Path(name).expanduser()
    if (path / METADATA_FILE).is_file() and _verify_debiased_directory(path).kind == "vectors":
        raise FairbiosError(
            f"{name} holds word vectors. Use the model word-vectors, with word_vectors={name!r}."
        )
    # Loaders would silently ignore the adapter and return the base weights in the same directory.
    if (path / "adapter_config.json").is_file():
        raise FairbiosError(
            f"{name} holds a PEFT adapter. Save its merge_and_unload() in a new directory."
        )
    if (path / "config.json").is_file():
        return _make_directory_source(path)
    # An incomplete directory may have its base model's name, so it must not fall back to the Hub.
    if (path / UNFINISHED_DIRECTORY).is_dir():
        raise FairbiosError(f"{name} is not finished. Run its fairbios debias command again.")
    if (path / EDIT_FILE).is_file():
        raise make_corrupt_file_error(
            name, METADATA_FILE if (path / VECTORS_FILE).is_file() else "config.json"
        )
    if (path / MODULES_FILE).is_file():  # Static sentence encoders have no config.json.
        return _make_directory_source(path)
    if name.startswith((".", "/", "~")) or not name:
        problem = "holds no config.json" if path.is_dir() else "is not a directory"
        raise FairbiosError(f"{name!r} {problem}. Use the output of save_pretrained.")
    repository, _, revision = name.partition("@")
    repository = _FULL_NAMES.get(repository, repository)
    candidates = {
        candidate.lower(): candidate
        for candidate in [*builtin_names, *_FULL_NAMES, *_FULL_NAMES.values()]
    }
    try:
        return ModelSource("hub", repository, resolve_commit(repository, revision or None))
    except (OSError, ValueError) as error:
        matches = [candidates[match] for match in get_close_matches(name.lower(), candidates, n=1)]
        hint = (
            f" Did you mean {matches[0]!r}?" if matches and name not in candidates.values() else ""
        )
        # The Hub answers alike for a private repository and for one that does not exist.
        is_unauthorised = get_http_status(error) == HTTPStatus.UNAUTHORIZED
        raise FairbiosError(
            f"Unknown model {name!r}.{hint} It is not a model directory, and neither the "
            f"Hugging Face Hub nor its cache has it ({format_cause(error)})."
            + (f" If it is private, {TOKEN_HINT}." if is_unauthorised else "")
            + (f" Built-in models: {', '.join(builtin_names)}." if builtin_names else "")
        ) from error


def resolve_vectors_source(name: str) -> ModelSource:
    """Return the source of word vectors.

    Args:
        name: A vector file, `spacy:PACKAGE`, a spaCy directory, a debiased model directory, or a
            transformer, whose input embeddings are then the vectors.

    Raises:
        FairbiosError: If `name` is unknown, not installed or corrupt.
    """
    path = Path(name.removeprefix(_SPACY_PREFIX)).expanduser()
    if path.is_file():
        return ModelSource("file", str(path.resolve()), hash_file(path))
    if (path / METADATA_FILE).is_file():
        _verify_debiased_directory(path)
        return _make_directory_source(path)
    if (path / "vocab" / "vectors").is_file():
        return ModelSource("spacy", str(path.resolve()), _hash_files(path, path.glob("vocab/*")))
    if name.startswith(_SPACY_PREFIX):
        package = name.removeprefix(_SPACY_PREFIX)
        try:
            return ModelSource("spacy", package, f"{package} {version(package)}")
        except (PackageNotFoundError, ValueError) as error:
            raise FairbiosError(
                f"The spaCy pipeline {package!r} is not installed. "
                f"Run: python -m spacy download {package}"
            ) from error
    if path.suffix in {".bin", ".bz2", ".gz", ".txt", ".vec", ".xz", ".zip"}:
        raise FairbiosError(f"There is no word vector file at {name}.")
    return resolve_transformer_source(name)


def resolve_base_source(metadata: DebiasedModelMetadata) -> ModelSource:
    """Return the source of the model from which a debiased model was derived.

    Raises:
        FairbiosError: If the base model is missing or has changed.
    """
    source = resolve_vectors_source(metadata.base["name"])
    if source.identity != metadata.base["identity"]:
        raise FairbiosError(f"{source.location} has changed since it was debiased.")
    return source


def matches_checksum(path: Path, digest: str) -> bool:
    """Return whether `path` is a file whose SHA-256 is `digest`."""
    return path.is_file() and hash_file(path) == digest


def hash_file(path: Path) -> str:
    """Return the SHA-256 of the file at `path`, which is cached until the file changes."""
    status = path.stat()
    return _hash_file_cached(path.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _make_directory_source(path: Path) -> ModelSource:
    directory = path.resolve()
    if (path / METADATA_FILE).is_file():
        fingerprint = DebiasedModelMetadata.read(path / METADATA_FILE).fingerprint
        # In a store, the directory name is the fingerprint by which a study identifies the model.
        if directory.name == fingerprint:
            return ModelSource("stored", str(directory), fingerprint)
    # A transformer's subdirectories may contain exports and old checkpoints, so
    # `get_sentence_identity` covers its modules. A static encoder's weights may be in one.
    paths = list(path.glob("[!.]*"))
    modules_path = path / MODULES_FILE
    if modules_path.is_file() and STATIC_MODULE.encode() in modules_path.read_bytes():
        paths += path.glob("[!.]*/[!.]*")
    return ModelSource("folder", str(directory), _hash_files(path, paths))


def _verify_debiased_directory(directory: Path) -> DebiasedModelMetadata:
    """Return the directory's metadata, after verifying the checksums of its files."""
    metadata = DebiasedModelMetadata.read(directory / METADATA_FILE)
    for file_name, expected_digest in metadata.files.items():
        path = _find_local_file(directory, file_name)
        if path is None or hash_file(path) != expected_digest:
            raise make_corrupt_file_error(directory, file_name)
    return metadata


def _find_local_file(directory: Path, name: str) -> Path | None:
    paths = (directory / name, directory / name.replace("/", PATH_SEPARATOR_ESCAPE))
    return next((path for path in paths if path.is_file()), None)


def _hash_files(directory: Path, paths: Iterable[Path]) -> str:
    file_paths = sorted(path for path in paths if path.is_file())
    listing = [(path.relative_to(directory).as_posix(), hash_file(path)) for path in file_paths]
    return hashlib.sha256(repr(listing).encode()).hexdigest()


@cache
def _hash_file_cached(path: Path, *cache_key: int) -> str:
    return compute_sha256(path)
