"""Parses the module configuration of a sentence-transformers model. Does not import torch."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from fairbios.errors import FairbiosError
from fairbios.models.arrays import Json
from fairbios.models.debiased import EDIT_CONFIG_KEY
from fairbios.models.hub import UnavailableFileError
from fairbios.models.model_files import read_json
from fairbios.models.options import Options
from fairbios.models.sources import MODULES_FILE, STATIC_MODULE, ModelSource, hash_file

MODEL_CONFIG_FILE = "config_sentence_transformers.json"
TRANSFORMER_CONFIG_FILES = tuple(
    f"sentence_{name}_config.json"
    for name in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
)
EDIT_MODULE_PREFIX = "fairbios_edit_"
"""Marks the modules that repeat a debiased model's edit for sentence-transformers."""
MODULE_CONFIG_FILE = "config.json"
MODULE_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")

# In the order of concatenation: each mode's name here, in sentence-transformers, and as a flag.
_POOLING_MODES = (
    ("cls", "cls", "pooling_mode_cls_token"),
    ("max", "max", "pooling_mode_max_tokens"),
    ("mean", "mean", "pooling_mode_mean_tokens"),
    ("mean_sqrt_length", "mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"),
    ("weighted_mean", "weightedmean", "pooling_mode_weightedmean_tokens"),
    ("last", "lasttoken", "pooling_mode_lasttoken"),
)
_LAYER_KINDS = ("Dense", "LayerNorm", "Normalize", "Dropout")
_SUPPORTED_TRANSFORMER_VALUES = {
    "transformer_task": "feature-extraction",
    "module_output_name": "token_embeddings",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "processing_kwargs": None,
    "tokenizer_name_or_path": None,
}
_TOKENIZER_ARGUMENT_KEYS = ("tokenizer_args", "processor_kwargs")
_CONFIG_ARGUMENT_KEYS = ("config_args", "config_kwargs")
_SUPPORTED_ARGUMENTS = {
    "model_max_length",
    "padding_side",
    "trust_remote_code",
    "use_cache",
    EDIT_CONFIG_KEY,
}


class Module(NamedTuple):
    """An entry of modules.json."""

    kind: str
    """The class name of a module of sentence-transformers, or the import path of any other."""
    path: str
    """The subdirectory of its files, which is empty for the model's root."""

    def get_file_name(self, name: str) -> str:
        """Return the path of the module's file `name`, relative to the model's root."""
        return f"{self.path}/{name}" if self.path else name


@dataclass(frozen=True)
class SentenceConfig:
    """How a model turns a text into one vector. The defaults are those of a plain transformer."""

    prompt: str = ""
    lower_case: bool = False
    max_tokens: int | None = None
    """A default token limit that overrides the one of `Tokenizer`."""
    pooling_modes: tuple[str, ...] = ("mean",)
    """The reductions of the token states, whose results are concatenated."""
    pools_prompt: bool = True
    layers: tuple[Module, ...] = ()
    """The modules that transform the pooled vector."""
    max_dimension: int | None = None
    """The number of leading features to keep, for Matryoshka models."""

    @property
    def only_normalises(self) -> bool:
        """Whether the final vector is a positive multiple of the pooled one."""
        return not self.max_dimension and all(layer.kind == "Normalize" for layer in self.layers)


def read_sentence_config(source: ModelSource, options: Options) -> SentenceConfig:
    """Return the model's own modules if `options.pooling` is `auto`, and else only that pooling.

    Raises:
        FairbiosError: If a module is unsupported, or its files are corrupt or unavailable.
    """
    if options.pooling == "auto":
        config = _read_own_config(source)
    else:
        config = SentenceConfig(pooling_modes=(options.pooling,))
    return config if options.prompt is None else replace(config, prompt=options.prompt)


def resolve_pooling(source: ModelSource, options: Options) -> Options:
    """Return `options` with `pooling="mean"` if that is what `auto` means for `source`.

    Equal vectors then have equal fingerprints. `auto` stays if the files cannot be read yet.

    Raises:
        FairbiosError: If `options.pooling` is `auto` and a module is unsupported or corrupt.
    """
    if options.pooling == "auto" and not source.fetch_directory:
        with suppress(UnavailableFileError):
            if _read_own_config(source) == SentenceConfig():
                return replace(options, pooling="mean")
    return options


def get_sentence_identity(source: ModelSource, options: Options) -> Json:
    """Return what determines sentence vectors besides `source.identity`, for fingerprints.

    It is empty for mean pooling without a prompt. `options` must come from `resolve_pooling`.
    """
    identity: Json = {} if options.pooling == "mean" else {"pooling": options.pooling}
    if options.prompt is not None:
        identity["prompt"] = options.prompt
    if options.pooling == "auto" and (digest := _hash_module_files(source)):
        identity["modules"] = digest
    return identity


def get_modules_identity(source: ModelSource) -> str | None:
    """Return what identifies the model's modules, or None if it has none or does not exist yet."""
    if source.fetch_directory:
        return None
    with suppress(UnavailableFileError):
        if not list_modules(source):
            return None
    return _hash_module_files(source) or source.version


def is_static_encoder(source: ModelSource) -> bool:
    """Return whether `source` is a sentence-transformers model of static token embeddings."""
    if source.kind in ("file", "spacy"):
        return False
    try:
        return any(module.kind == STATIC_MODULE for module in list_modules(source)[:1])
    except UnavailableFileError:  # If it is static, loading it as a transformer fails.
        return False


def list_modules(source: ModelSource) -> list[Module]:
    """Return the modules of `source`, which has none unless it is a dense sentence encoder."""
    return [
        Module(_get_module_kind(entry["type"]), entry["path"].removeprefix("./").rstrip("./"))
        for entry in read_module_entries(source)
    ]


def read_module_entries(source: ModelSource) -> list[Json]:
    """Return the entries of modules.json, except those that repeat an edit.

    Raises:
        FairbiosError: If modules.json is malformed or unavailable.
    """
    entries = read_config_file(source, MODULES_FILE, list)
    if not entries or not _is_sentence_encoder(source):
        return []
    for entry in entries:
        is_valid = isinstance(entry, dict) and all(
            isinstance(entry.get(key), str) for key in ("type", "path")
        )
        if not is_valid or entry["path"].startswith("/") or ".." in entry["path"].split("/"):
            raise FairbiosError(
                f"{MODULES_FILE} of {source.location} has the entry {entry}; expected a type and "
                "a path inside the model's directory."
            )
    return [entry for entry in entries if not entry["path"].startswith(EDIT_MODULE_PREFIX)]


def parse_pooling_modes(source: ModelSource, module: Module) -> tuple[str, ...]:
    """Return the modes of a Pooling module, under the names that `pool_states` accepts."""
    config = read_module_config(source, module)
    flagged_names = [name for _, name, flag in _POOLING_MODES if config.get(flag)]
    names = config.get("pooling_mode") or flagged_names or "mean"
    modes_by_name = {name: mode for mode, name, _ in _POOLING_MODES}
    modes = []
    for name in [names] if isinstance(names, str) else names:
        if name not in modes_by_name:
            raise make_unsupported_error(source, f"pooling_mode={name!r}")
        modes.append(modes_by_name[name])
    return tuple(modes)


def read_transformer_config(source: ModelSource) -> Json:
    """Return the configuration of the Transformer module, which is empty if it has none."""
    names = TRANSFORMER_CONFIG_FILES if list_modules(source) else TRANSFORMER_CONFIG_FILES[:1]
    return next(filter(None, (read_config_file(source, name) for name in names)), {})


def read_usual_max_tokens(source: ModelSource) -> int | None:
    """Return the token limit in sentence_bert_config.json, which applies to every pooling."""
    return read_config_file(source, TRANSFORMER_CONFIG_FILES[0]).get("max_seq_length")


def read_config_file(source: ModelSource, name: str, expected_type: type = dict) -> Any:
    """Return the parsed JSON file `name`, or an empty `expected_type` if it does not exist.

    Raises:
        FairbiosError: If the file is malformed or unavailable.
    """
    try:
        content = read_json(source.find_file(name)) or expected_type()
    except ValueError as error:
        raise FairbiosError(f"Cannot read {name} of {source.location}: {error}") from error
    if not isinstance(content, expected_type):
        raise FairbiosError(f"{name} of {source.location} is not a JSON {expected_type.__name__}.")
    return content


def read_module_config(source: ModelSource, module: Module) -> Json:
    """Return the config.json of a module that requires one.

    Raises:
        FairbiosError: If the file is missing, malformed or unavailable.
    """
    if config := read_config_file(source, name := module.get_file_name(MODULE_CONFIG_FILE)):
        return config
    raise FairbiosError(f"{source.location} has a {module.kind} module, but no {name}.")


def make_unsupported_error(source: ModelSource, feature: str) -> FairbiosError:
    """Return the error for a `feature` of sentence-transformers that fairbios cannot reproduce."""
    return FairbiosError(
        f"{source.location} is a sentence-transformers model with {feature}, which fairbios does "
        "not support. To pool a transformer's last layer without its modules, set pooling to "
        "mean, cls, last or max."
    )


def _is_sentence_encoder(source: ModelSource) -> bool:
    """Return False if the modules are those of a cross-encoder, a sparse encoder or similar."""
    model_type = read_config_file(source, MODEL_CONFIG_FILE).get("model_type")
    return model_type in (None, "SentenceTransformer")


def _hash_module_files(source: ModelSource) -> str | None:
    """Return a digest of a model directory's module subdirectories, which its version omits."""
    if source.kind != "folder":
        return None
    names = (
        module.get_file_name(name)
        for module in list_modules(source)
        if module.path
        for name in (MODULE_CONFIG_FILE, *MODULE_WEIGHT_FILES)
    )
    digests = [(name, hash_file(path)) for name in names if (path := source.find_file(name))]
    return hashlib.sha256(repr(digests).encode()).hexdigest() if digests else None


def _get_module_kind(import_path: str) -> str:
    is_builtin = import_path.startswith("sentence_transformers.")
    return import_path.rpartition(".")[2] if is_builtin else import_path


def _read_own_config(source: ModelSource) -> SentenceConfig:
    if not (modules := list_modules(source)):
        return SentenceConfig()
    is_static = modules[0].kind == STATIC_MODULE
    input_kinds = [STATIC_MODULE] if is_static else ["Transformer", "Pooling"]
    for index, module in enumerate(modules):
        if module.kind not in (input_kinds[index : index + 1] or _LAYER_KINDS):
            raise make_unsupported_error(source, f"the module {module.kind} at index {index}")
    if not is_static and modules[0].path:
        raise make_unsupported_error(source, f"its transformer in {modules[0].path}/")
    if len(modules) < len(input_kinds):
        raise make_unsupported_error(source, "no Pooling module")
    layers = tuple(module for module in modules[len(input_kinds) :] if module.kind != "Dropout")
    model_config = read_config_file(source, MODEL_CONFIG_FILE)
    prompts = model_config.get("prompts") or {}
    config = SentenceConfig(
        prompt=prompts.get(model_config.get("default_prompt_name")) or "",
        layers=layers,
        max_dimension=model_config.get("truncate_dim"),
    )
    if is_static:
        return config
    return replace(
        config,
        **_parse_transformer(source),
        pooling_modes=parse_pooling_modes(source, modules[1]),
        pools_prompt=read_module_config(source, modules[1]).get("include_prompt", True),
    )


def _parse_transformer(source: ModelSource) -> Json:
    config = read_transformer_config(source)
    for key, supported_value in _SUPPORTED_TRANSFORMER_VALUES.items():
        if config.get(key) and config[key] != supported_value:
            raise make_unsupported_error(source, f"{key}={config[key]!r}")
    max_tokens = config.get("max_seq_length")
    for key in (*_TOKENIZER_ARGUMENT_KEYS, *_CONFIG_ARGUMENT_KEYS):
        arguments = config.get(key) or {}
        for name in sorted(arguments.keys() - _SUPPORTED_ARGUMENTS):
            raise make_unsupported_error(source, f"{name}={arguments[name]!r} in {key}")
        max_tokens = arguments.get("model_max_length", max_tokens)
    return {
        "lower_case": bool(config.get("do_lower_case")),
        "max_tokens": None if max_tokens == read_usual_max_tokens(source) else max_tokens,
    }
