"""Inference-only linear layers that use the fastest matrix kernel of the device."""

from collections.abc import Callable
from functools import cache, partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from fairbios.models.device import supports_bfloat16

TensorConverter = Callable[[Tensor], Tensor]
"""Moves a tensor to the device and dtype of inference."""

_TYPICAL_ROW_COUNT = 1024
_INT8_MAX = 127
# Without VNNI, two products are summed in 16 bits, which saturate above 2 * 255 * 64.
_INT8_MAX_WITHOUT_VNNI = 64
# A quantised row ends with its float32 scale and minimum.
_ROW_TRAILER_BYTES = 8


def supports_onednn(weight: Tensor) -> bool:
    """Return whether to use oneDNN for the device and dtype of `weight`.

    On AMD CPUs, torch's default BLAS does not use AVX-512 and runs at half the speed.
    """
    if not (weight.is_cpu and torch.backends.mkldnn.is_available()):
        return False
    if weight.dtype == torch.float32:
        return torch.backends.cpu.get_cpu_capability() == "AVX512"
    return weight.dtype == torch.bfloat16 and supports_bfloat16(weight.device)


def apply_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `torch.nn.functional.linear`, without support for gradients."""
    if supports_onednn(weight) and x.numel():
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return functional.linear(x, weight, bias)


def install_fast_kernels(model: nn.Module) -> None:
    """Replace the linear and GELU kernels of a transformers model in place.

    `model` must already be on its final device, and must not be trained afterwards.
    """
    from transformers.activations import NewGELUActivation
    from transformers.pytorch_utils import Conv1D

    for name, module in list(model.named_modules()):
        # transformers computes GPT-2's activation in seven operations; torch has a fused one.
        if isinstance(module, NewGELUActivation):
            model.set_submodule(name, nn.GELU("tanh"))
        elif isinstance(module, nn.Linear | Conv1D) and type(module) in (nn.Linear, Conv1D):
            if isinstance(module, Conv1D) and supports_onednn(module.weight):
                # With few rows, as in decoding, oneDNN is half as fast on a transposed weight.
                module.weight.data = module.weight.data.T.contiguous().T
            weight = (module.weight.T if isinstance(module, Conv1D) else module.weight).detach()
            bias = None if module.bias is None else module.bias.detach()
            vars(module)["forward"] = partial(apply_linear, weight=weight, bias=bias)


class FusedLinear:
    """One or more linear layers with the same input, fused into one matrix product."""

    def __init__(self, convert_tensor: TensorConverter, *layers: nn.Linear) -> None:
        weights = [layer.weight for layer in layers]
        self.weight = convert_tensor(torch.cat(weights) if len(weights) > 1 else weights[0])
        self.bias = convert_tensor(torch.cat([layer.bias for layer in layers]))
        self.uses_onednn = supports_onednn(self.weight)
        if self.uses_onednn:
            self.weight = torch.ops.mkldnn._reorder_linear_weight(self.weight, _TYPICAL_ROW_COUNT)

    def __call__(self, x: Tensor) -> Tensor:
        if self.uses_onednn:
            return torch.ops.mkldnn._linear_pointwise(x, self.weight, self.bias, "none", [], "")
        return functional.linear(x, self.weight, self.bias)

    def apply_with_gelu(self, x: Tensor, approximation: str) -> Tensor:
        """Return `gelu(self(x))`, where `approximation` is "none" or "tanh"."""
        if self.uses_onednn:
            return torch.ops.mkldnn._linear_pointwise(
                x, self.weight, self.bias, "gelu", [], approximation
            )
        return torch.ops.aten.gelu_(self(x), approximate=approximation)

    def apply_with_residual(self, x: Tensor, residual: Tensor) -> Tensor:
        """Return `self(x) + residual`."""
        if self.uses_onednn:
            fused_kernel = torch.ops.mkldnn._linear_pointwise.binary
            return fused_kernel(x, residual, self.weight, self.bias, "add")
        return self(x).add_(residual)


class Int8Linear(FusedLinear):
    """A `FusedLinear` with dynamic int8 quantisation.

    Each token has its own scale and zero point, so a text's vector does not depend on its batch.
    """

    uses_onednn = False

    def __init__(self, convert_tensor: TensorConverter, *layers: nn.Linear) -> None:
        weight = convert_tensor(torch.cat([layer.weight for layer in layers]))
        bias = convert_tensor(torch.cat([layer.bias for layer in layers]))
        scales = weight.abs().amax(1, keepdim=True).clamp(min=1e-12) / _find_max_int8_weight()
        quantised = weight.div(scales).round()
        self.offset_weights = torch.stack([(quantised * scales).sum(1), bias])
        # Zero weights for the trailers save copying the rows without them.
        self.weight = _pack_int8_weights(functional.pad(quantised, (0, _ROW_TRAILER_BYTES)))
        self.scales = scales[:, 0]

    def __call__(self, x: Tensor) -> Tensor:
        product, row_scales, offsets = self._multiply(x)
        return product.mul_(row_scales).addmm_(offsets, self.offset_weights)

    def _multiply(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        # The only kernel of torch that finds each row's range and quantises it in one call.
        quantised = torch.ops.quantized.embedding_bag_byte_prepack(x)
        row_scales, minima = quantised[:, -_ROW_TRAILER_BYTES:].view(torch.float32).split(1, 1)
        offsets = functional.pad(minima, (0, 1), value=1)
        return _multiply_int8(quantised, self.weight, self.scales), row_scales, offsets


def _pack_int8_weights(weight: Tensor) -> Tensor:
    shape = [_TYPICAL_ROW_COUNT, weight.shape[1]]
    return torch.ops.onednn.qlinear_prepack(weight.to(torch.int8), shape)


def _multiply_int8(x: Tensor, packed_weight: Tensor, scales: Tensor) -> Tensor:
    """Return the float32 product of uint8 rows and int8 weights, with one scale per column."""
    zero_points = torch.zeros(len(scales), dtype=torch.long)
    return torch.ops.onednn.qlinear_pointwise(
        x, 1.0, 0, packed_weight, scales, zero_points, None, 1.0, 0, torch.float32, "none", [], ""
    )


@cache
def _find_max_int8_weight() -> int:
    """Return the largest weight whose products are exact in the kernel that oneDNN selects.

    The CPU's flags do not determine that kernel, because ONEDNN_MAX_CPU_ISA can restrict it.
    """
    size = 64
    weight = _pack_int8_weights(torch.full((size, size), _INT8_MAX))
    product = _multiply_int8(
        torch.full((size, size), 255, dtype=torch.uint8), weight, torch.ones(size)
    )
    return _INT8_MAX if (product == size * 255 * _INT8_MAX).all() else _INT8_MAX_WITHOUT_VNNI
