"""Edits of a transformer's last-layer states, for debiasing methods that change no weights.

The class and field names of each `EditStep` are stored keys of edit.safetensors.
"""

from dataclasses import dataclass, fields
from typing import Any, Self

import torch
from safetensors.torch import load, save
from torch import Tensor, nn
from torch.nn.functional import linear, normalize

from fairbios.models.arrays import FloatArray
from fairbios.models.sources import ModelSource

_EDIT_ATTRIBUTE = "fairbios_edit"


@dataclass(frozen=True, eq=False)
class Projection:
    """An edit step that removes a subspace by orthogonal projection."""

    basis: Tensor
    """[direction, feature]: orthonormal rows that span the removed subspace."""

    @property
    def dimension(self) -> int:
        """The dimension of the input states."""
        return self.basis.shape[1]

    def apply_to_tokens(self, states: Tensor) -> Tensor:
        """Return `states` without their components in the subspace."""
        basis = self.basis.to(states.device)
        return states - states @ basis.T @ basis

    def apply_to_sentences(self, vectors: Tensor) -> Tensor:
        """Project sentence vectors, separately for each pooling mode that they concatenate."""
        return _apply_per_pooling_mode(self, vectors)


@dataclass(frozen=True, eq=False)
class ResidualAdapter:
    """The default edit step of `cd3`: the identity plus a low-rank linear map.

    It has no bias term, so it commutes with mean pooling and with a change of scale.
    """

    down: Tensor
    """[rank, feature]: the down-projection."""
    up: Tensor
    """[feature, rank]: the up-projection."""

    @property
    def dimension(self) -> int:
        """The dimension of the input states."""
        return self.down.shape[1]

    def apply_to_tokens(self, states: Tensor) -> Tensor:
        """Return `states` plus their low-rank residual."""
        down, up = self.down.to(states.device), self.up.to(states.device)
        return states + linear(linear(states, down), up)

    def apply_to_sentences(self, vectors: Tensor) -> Tensor:
        """Adapt sentence vectors, separately for each pooling mode that they concatenate."""
        return _apply_per_pooling_mode(self, vectors)


@dataclass(frozen=True, eq=False)
class Adapter:
    """The edit step in the code of CD3's authors: a linear layer followed by ReLU."""

    weight: Tensor
    bias: Tensor

    @property
    def dimension(self) -> int:
        """The dimension of the input states."""
        return self.weight.shape[1]

    def apply_to_tokens(self, states: Tensor) -> Tensor:
        """Apply the layer to token states. As in the authors' code, they are not normalised."""
        return linear(states, self.weight.to(states.device), self.bias.to(states.device)).relu()

    def apply_to_sentences(self, vectors: Tensor) -> Tensor:
        """Normalise sentence vectors to unit length, then apply the layer to each pooling mode."""
        return _apply_per_pooling_mode(self, normalize(vectors, dim=-1))


type EditStep = Projection | ResidualAdapter | Adapter

_STEP_CLASSES = {"Projection": Projection, "ResidualAdapter": ResidualAdapter, "Adapter": Adapter}


def _apply_per_pooling_mode(step: EditStep, vectors: Tensor) -> Tensor:
    return step.apply_to_tokens(vectors.unflatten(-1, (-1, step.dimension))).flatten(-2)


@dataclass(frozen=True, eq=False)
class Edit:
    """A sequence of edit steps: several if a model was debiased repeatedly.

    An empty edit is falsy and is the identity. Steps compute in float32 and preserve the dtype.
    """

    steps: tuple[EditStep, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.steps)

    def __call__(self, states: Tensor) -> Tensor:
        """Apply the edit to token states."""
        return self._apply_steps(states, "apply_to_tokens")

    def apply_to_sentences(self, vectors: Tensor) -> Tensor:
        """Apply the edit to sentence vectors that were pooled from unedited states."""
        return self._apply_steps(vectors, "apply_to_sentences")

    def apply_to_array(self, vectors: FloatArray) -> FloatArray:
        """Apply the edit to a NumPy array of sentence vectors, like `apply_to_sentences`."""
        return self.apply_to_sentences(torch.from_numpy(vectors)).numpy()

    @property
    def dimension(self) -> int:
        """The dimension of the input states. The edit must not be empty."""
        return self.steps[0].dimension

    def to_bytes(self) -> bytes:
        """Serialise the steps as safetensors, with keys of the form `INDEX.CLASS.FIELD`."""
        tensors = {}
        for index, step in enumerate(self.steps):
            for field in fields(step):
                tensor = getattr(step, field.name).detach().to("cpu", torch.float32, copy=True)
                tensors[f"{index}.{type(step).__name__}.{field.name}"] = tensor.contiguous()
        return save(tensors)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Deserialise the output of `to_bytes`."""
        step_fields: dict[tuple[int, str], dict[str, Tensor]] = {}
        # Autograd rejects tensors created in inference mode, which would prevent fine-tuning.
        with torch.inference_mode(False):
            for key, tensor in load(data).items():
                index, class_name, field_name = key.split(".")
                step_fields.setdefault((int(index), class_name), {})[field_name] = tensor
        return cls(
            tuple(
                _STEP_CLASSES[class_name](**step_fields[index, class_name])
                for index, class_name in sorted(step_fields)
            )
        )

    def attach(self, model: Any) -> None:
        """Register hooks so that `model` outputs edited states, and passes them to its task head.

        This edit is applied after any that is already attached.
        """
        backbone = get_backbone(model)
        backbone.register_forward_hook(self._edit_output)
        if isinstance(pooler := getattr(backbone, "pooler", None), nn.Module):
            pooler.register_forward_pre_hook(self._edit_input)
        combined_edit = type(self)((*get_attached_edit(model).steps, *self.steps))
        setattr(backbone, _EDIT_ATTRIBUTE, combined_edit)

    def _apply_steps(self, values: Tensor, method_name: str) -> Tensor:
        if not self.steps:
            return values
        with torch.autocast(values.device.type, enabled=False):
            edited_values = values.float()
            for step in self.steps:
                edited_values = getattr(step, method_name)(edited_values)
        return edited_values.to(values.dtype)

    def _edit_input(self, module: nn.Module, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        return self(arguments[0]), *arguments[1:]

    def _edit_output(self, module: nn.Module, arguments: Any, output: Any) -> Any:
        edited_states = self(output[0])
        if isinstance(output, tuple):
            return edited_states, *output[1:]
        output["last_hidden_state"] = edited_states
        if layer_states := output.get("hidden_states"):
            output["hidden_states"] = (*layer_states[:-1], edited_states)
        return output


def load_edit(source: ModelSource) -> Edit:
    """Return the edit saved with `source`, or an empty edit if it has none."""
    path = source.find_edit_file()
    return Edit.from_bytes(path.read_bytes()) if path else Edit()


def get_attached_edit(model: Any) -> Edit:
    """Return the edit attached to `model`, or an empty edit.

    Code that calls the model's layers directly bypasses the hooks, and must apply this itself.
    """
    return getattr(model, _EDIT_ATTRIBUTE, None) or getattr(
        get_backbone(model), _EDIT_ATTRIBUTE, Edit()
    )


def get_backbone(model: Any) -> nn.Module:
    """Return the submodule of `model` that outputs the last-layer states."""
    if model.config.is_encoder_decoder:
        return model.get_encoder()
    # The heads of OPT and similar models call `decoder` directly, bypassing `base_model`.
    return getattr(model.base_model, "decoder", model.base_model)
