"""A padding-free forward pass for BERT and the models with the same layer structure.

The tokens of a batch are concatenated, so every linear layer is one dense matrix product over
non-padding tokens. Only attention uses the text boundaries.
"""

from dataclasses import dataclass
from functools import cache
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import embedding, layer_norm

from fairbios.models.arrays import IndexArray
from fairbios.models.edits import get_attached_edit
from fairbios.models.transformers.attention import select_attention_kernel
from fairbios.models.transformers.linear_kernels import FusedLinear, TensorConverter
from fairbios.models.transformers.pretrained import get_position_offset
from fairbios.models.words import RaggedArray

# Per layer: query, key, value, attention output and its norm; feed-forward layers and their norm.
_BERT_SUBMODULES = (
    "attention.self.query attention.self.key attention.self.value attention.output.dense "
    "attention.output.LayerNorm intermediate.dense output.dense output.LayerNorm"
)
_SUBMODULE_PATHS = {
    "bert": _BERT_SUBMODULES,
    "camembert": _BERT_SUBMODULES,
    "roberta": _BERT_SUBMODULES,
    "xlm-roberta": _BERT_SUBMODULES,
    "albert": "attention.query attention.key attention.value attention.dense "
    "attention.LayerNorm ffn ffn_output full_layer_layer_norm",
    "distilbert": "attention.q_lin attention.k_lin attention.v_lin attention.out_lin "
    "sa_layer_norm ffn.lin1 ffn.lin2 output_layer_norm",
}
PACKED_MODEL_TYPES = sorted(_SUBMODULE_PATHS)
_GELU_APPROXIMATIONS = {"gelu": "none", "gelu_new": "tanh", "gelu_pytorch_tanh": "tanh"}

IntegerArray = NDArray[np.integer]


def supports_packing(config: Any) -> bool:
    """Return whether `PackedEncoder` can run the model that `config` describes."""
    is_causal = getattr(config, "is_decoder", False) or getattr(config, "is_causal", False)
    return (
        config.model_type in _SUBMODULE_PATHS
        and _get_activation_name(config) in _GELU_APPROXIMATIONS
        and not is_causal
    )


class _LayerNorm:
    def __init__(self, convert_tensor: TensorConverter, norm: nn.LayerNorm) -> None:
        self.arguments = (
            norm.normalized_shape,
            convert_tensor(norm.weight),
            convert_tensor(norm.bias),
            norm.eps,
        )

    def __call__(self, x: Tensor) -> Tensor:
        return layer_norm(x, *self.arguments)


@dataclass(frozen=True)
class _Layer:
    qkv_projection: FusedLinear
    output_projection: FusedLinear
    attention_norm: _LayerNorm
    up_projection: FusedLinear
    down_projection: FusedLinear
    output_norm: _LayerNorm


class PackedEncoder:
    """A padding-free equivalent of the backbone `model`, for inference only."""

    def __init__(
        self,
        model: Any,
        device: torch.device,
        dtype: torch.dtype,
        linear_class: type[FusedLinear] = FusedLinear,
    ) -> None:
        def convert_tensor(tensor: Tensor) -> Tensor:
            return tensor.detach().to(device, dtype)

        @cache  # ALBERT shares one layer across depths.
        def convert_layer(layer: nn.Module) -> _Layer:
            submodules = attrgetter(*_SUBMODULE_PATHS[config.model_type].split())(layer)
            (
                *projections,
                output_projection,
                attention_norm,
                up_projection,
                down_projection,
                output_norm,
            ) = submodules
            return _Layer(
                linear_class(convert_tensor, *projections),
                linear_class(convert_tensor, output_projection),
                _LayerNorm(convert_tensor, attention_norm),
                linear_class(convert_tensor, up_projection),
                linear_class(convert_tensor, down_projection),
                _LayerNorm(convert_tensor, output_norm),
            )

        config, embeddings = model.config, model.embeddings
        positions = embeddings.position_embeddings.weight[get_position_offset(model) :]
        self.token_type_embeddings = None
        if hasattr(embeddings, "token_type_embeddings"):
            token_types = embeddings.token_type_embeddings.weight
            positions = positions + token_types[0]
            self.token_type_embeddings = convert_tensor(token_types - token_types[0])
        self.word_embeddings = convert_tensor(embeddings.word_embeddings.weight)
        self.position_embeddings = convert_tensor(positions)
        self.embedding_norm = _LayerNorm(convert_tensor, embeddings.LayerNorm)
        self.embedding_projection = None
        if config.model_type == "albert":
            self.embedding_projection = FusedLinear(
                convert_tensor, model.encoder.embedding_hidden_mapping_in
            )
        self.layers = [convert_layer(layer) for layer in _list_layers(model)]
        self.edit = get_attached_edit(model)
        self.head_count = config.num_attention_heads
        self.gelu_approximation = _GELU_APPROXIMATIONS[_get_activation_name(config)]

    def __call__(
        self,
        tokens: RaggedArray,
        output_indices: IndexArray | None = None,
        token_types: IntegerArray | None = None,
    ) -> Tensor:
        """Return the last-layer hidden states of `tokens`, concatenated.

        Args:
            tokens: The token ids of each text.
            output_indices: The indices into `tokens.values` to return. All of them if None.
            token_types: The segment id of each entry of `tokens.values`.
        """
        lengths = tokens.lengths
        positions = np.arange(len(tokens.values)) - np.repeat(tokens.offsets[:-1], lengths)
        x = embedding(self._to_device(tokens.values), self.word_embeddings)
        if token_types is not None and self.token_type_embeddings is not None:
            x.add_(embedding(self._to_device(token_types), self.token_type_embeddings))
        x = self.embedding_norm(
            x.add_(embedding(self._to_device(positions), self.position_embeddings))
        )
        x = self.embedding_projection(x) if self.embedding_projection else x
        apply_attention = select_attention_kernel(tokens, x, x.shape[1] // self.head_count)
        for depth, layer in enumerate(self.layers, 1):
            context = apply_attention(
                layer.qkv_projection(x).view(len(x), 3, self.head_count, -1)
            ).reshape(x.shape)
            if output_indices is not None and depth == len(self.layers):
                # After the last attention, no token depends on another.
                selected = self._to_device(output_indices)
                context, x = context[selected], x[selected]
            x = layer.attention_norm(layer.output_projection.apply_with_residual(context, x))
            x = layer.output_norm(
                layer.down_projection.apply_with_residual(
                    layer.up_projection.apply_with_gelu(x, self.gelu_approximation), x
                )
            )
        return self.edit(x)

    def _to_device(self, values: IntegerArray) -> Tensor:
        return torch.from_numpy(values).int().to(self.word_embeddings.device, non_blocking=True)


def _get_activation_name(config: Any) -> str:
    return config.activation if config.model_type == "distilbert" else config.hidden_act


def _list_layers(model: Any) -> list[nn.Module]:
    if model.config.model_type == "distilbert":
        return list(model.transformer.layer)
    if model.config.model_type != "albert":
        return list(model.encoder.layer)
    groups, depth = model.encoder.albert_layer_groups, model.config.num_hidden_layers
    layer_groups = [groups[int(step / (depth / len(groups)))] for step in range(depth)]
    return [layer for group in layer_groups for layer in group.albert_layers]
