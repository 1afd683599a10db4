"""The transformation of a pooled vector: a debiased model's edit, then the model's own layers."""

import pickle

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.functional import normalize

from fairbios.errors import FairbiosError
from fairbios.models import edits
from fairbios.models.arrays import FloatArray, Json
from fairbios.models.sentence_modules.config import (
    MODULE_CONFIG_FILE,
    MODULE_WEIGHT_FILES,
    Module,
    SentenceConfig,
    make_unsupported_error,
    read_config_file,
    read_module_config,
)
from fairbios.models.sources import ModelSource

_LOAD_ERRORS = (KeyError, TypeError, RuntimeError, EOFError, SafetensorError, pickle.PickleError)


class SentenceLayers(nn.Module):
    """The layers that map pooled vectors to a model's sentence vectors.

    Raises:
        FairbiosError: If a layer is unsupported, or its files are missing or corrupt.
    """

    def __init__(self, source: ModelSource, config: SentenceConfig) -> None:
        super().__init__()
        self._location = source.location
        self._edit = edits.load_edit(source)
        self._max_dimension = config.max_dimension
        # Initialising a layer must not advance the caller's random generator.
        with torch.random.fork_rng([]):
            self.layers = nn.Sequential(*(_load_layer(source, module) for module in config.layers))

    def forward(self, pooled: Tensor) -> Tensor:
        """Return the sentence vectors of the rows of `pooled`, which come from unedited states."""
        # An edit is fitted to pooled vectors, and an adapter does not commute with pooling.
        return self.layers(self._edit.apply_to_sentences(pooled))[:, : self._max_dimension]

    @torch.inference_mode()
    def apply_to_array(self, pooled: FloatArray) -> FloatArray:
        """Like `forward`, for a NumPy array.

        Raises:
            FairbiosError: If the layers do not accept the dimension of `pooled`.
        """
        try:
            return self(torch.from_numpy(pooled)).contiguous().numpy()
        except RuntimeError as error:
            raise FairbiosError(
                f"Cannot apply the modules of {self._location} to vectors of dimension "
                f"{pooled.shape[1]}: {error}"
            ) from error


class _Dense(nn.Module):
    """The attribute names are the keys of the stored weights."""

    def __init__(self, config: Json, activation: nn.Module) -> None:
        super().__init__()
        shape = config["in_features"], config["out_features"]
        self.linear = nn.Linear(*shape, bias=config.get("bias", True))
        self.activation_function = activation
        self.residual: nn.Module | None = None
        if config.get("use_residual"):
            self.residual = nn.Identity() if shape[0] == shape[1] else nn.Linear(*shape, bias=False)

    def forward(self, vectors: Tensor) -> Tensor:
        outputs = self.activation_function(self.linear(vectors))
        return outputs if self.residual is None else outputs + self.residual(vectors)


class _Normalize(nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return normalize(vectors, dim=-1)


def load_module_weights(source: ModelSource, module: Module) -> dict[str, Tensor]:
    """Return the tensors of `module`, without running any pickled code.

    Raises:
        FairbiosError: If its weights file is missing or corrupt.
    """
    for name in map(module.get_file_name, MODULE_WEIGHT_FILES):
        if path := source.find_file(name):
            try:
                if name.endswith(".safetensors"):
                    return load_file(path)
                return torch.load(path, "cpu", weights_only=True)
            except _LOAD_ERRORS as error:
                raise FairbiosError(f"Cannot read {name} of {source.location}: {error}") from error
    name = module.get_file_name(MODULE_WEIGHT_FILES[0])
    raise FairbiosError(f"{source.location} has a {module.kind} module, but no {name}.")


def _load_layer(source: ModelSource, module: Module) -> nn.Module:
    if module.kind == "Normalize":
        config = read_config_file(source, module.get_file_name(MODULE_CONFIG_FILE))
    else:
        config = read_module_config(source, module)
    for key in ("module_input_name", "module_output_name"):
        if config.get(key) not in (None, "sentence_embedding"):
            raise make_unsupported_error(source, f"{key}={config[key]!r} in {module.path}")
    if module.kind == "Normalize":
        return _Normalize()
    weights = load_module_weights(source, module)
    layer: nn.Module
    try:
        if module.kind == "Dense":
            layer = _Dense(config, _build_activation(source, config))
        else:
            layer = nn.Sequential()
            layer.add_module("norm", nn.LayerNorm(config["dimension"]))
        layer.load_state_dict(weights)
    except _LOAD_ERRORS as error:
        cause = " ".join(str(error).split())
        raise FairbiosError(f"Cannot load {module.path} of {source.location}: {cause}") from error
    return layer


def _build_activation(source: ModelSource, config: Json) -> nn.Module:
    import_path = config.get("activation_function", "torch.nn.Tanh")
    name = import_path.rpartition(".")[2]
    is_activation = name == "Identity" or name in nn.modules.activation.__all__
    if not (import_path.startswith("torch.nn.") and is_activation):
        raise make_unsupported_error(source, f"activation_function={import_path!r}")
    return getattr(nn, name)()
