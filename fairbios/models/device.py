"""Selects the torch device and dtype."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from fairbios.errors import FairbiosError
from fairbios.models.options import Precision
from fairbios.threads import limit_loaded_spin_wait


def count_gpus() -> int:
    """Return the number of usable CUDA devices."""
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def require_gpu() -> None:
    """Raise a FairbiosError with the cause, unless torch can use a CUDA device."""
    if count_gpus():
        return
    cause = "no CUDA device is visible"
    try:
        torch.cuda.init()
    except (RuntimeError, AssertionError) as error:
        cause = str(error).splitlines()[0]
    raise FairbiosError(
        f"torch {torch.__version__} cannot use a GPU on this machine: {cause}. A build for CUDA 13 "
        "needs NVIDIA driver 580 or later; for an older driver, build the image with the "
        "TORCH_INDEX_URL of a CUDA 12 build. To run on the CPU instead, pass --device cpu."
    )


def select_device(name: str = "auto") -> torch.device:
    """Return the torch device `name`.

    `auto` assigns GPUs round-robin by the worker index in FAIRBIOS_WORKER, or selects the CPU if
    there is no GPU.

    Raises:
        FairbiosError: If the device is unknown or unavailable.
    """
    limit_loaded_spin_wait()
    if name == "auto":
        if gpu_count := count_gpus():
            return torch.device("cuda", int(os.environ.get("FAIRBIOS_WORKER", 0)) % gpu_count)
        return torch.device("cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).splitlines()[0]
        raise FairbiosError(f"Cannot use the device {name!r}: {cause}") from error


def supports_bfloat16(device: torch.device) -> bool:
    """Return whether `device` has native bfloat16. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)


@contextmanager
def enforce_ieee_inference() -> Iterator[None]:
    """Enter inference mode with IEEE float32 matrix products, even if the caller enabled TF32."""
    libraries: list[Any] = [torch.backends.cuda, torch.backends.mkldnn]
    backends = [library.matmul for library in libraries]
    previous_precisions = [backend.fp32_precision for backend in backends]
    try:
        for backend in backends:
            backend.fp32_precision = "ieee"
        with torch.inference_mode():
            yield
    finally:
        for backend, precision in zip(backends, previous_precisions, strict=True):
            backend.fp32_precision = precision


def select_audit_dtype(precision: Precision) -> torch.dtype:
    """Return the dtype for an audit.

    `auto` is float32: a lower precision flips near ties, so results would differ from those
    published.

    Raises:
        FairbiosError: If `precision` is `int8`.
    """
    if precision == "int8":
        raise FairbiosError(
            "precision='int8' is only for encoding. An audit requires a floating-point precision."
        )
    return torch.float32 if precision == "auto" else getattr(torch, precision)


def make_training_autocast(precision: Precision, device: torch.device) -> torch.autocast:
    """Return the autocast context for the forward passes of training.

    Raises:
        FairbiosError: If `precision` is `float16` or `int8`.
    """
    if precision in ("float16", "int8"):
        raise FairbiosError(
            f"Training requires precision 'auto', 'float32' or 'bfloat16', not {precision!r}."
        )
    use_bfloat16 = supports_bfloat16(device) if precision == "auto" else precision == "bfloat16"
    return torch.autocast(device.type, torch.bfloat16, enabled=use_bfloat16)


def list_candidate_dtypes(precision: Precision, device: torch.device) -> list[torch.dtype]:
    """Return the dtypes to try for an encoder's hidden states, in order of preference.

    Raises:
        FairbiosError: If `precision` is `int8` and `device` is not a CPU with AVX2.
    """
    if precision == "int8":
        if device.type != "cpu" or not torch.cpu.get_capabilities().get("avx2"):
            raise FairbiosError("precision='int8' requires the device to be an x86 CPU with AVX2.")
        return [torch.float32]
    if precision != "auto":
        return [getattr(torch, precision)]
    half_dtypes = [torch.float16] if device.type == "cuda" else []
    if supports_bfloat16(device):
        half_dtypes.append(torch.bfloat16)
    return [*half_dtypes, torch.float32]
