"""Compares `fairbios.encode` with ONNX Runtime and sentence-transformers on real biographies.

The times include tokenisation.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

import fairbios
from benchmarks import encoding_onnx
from benchmarks.harness import DATA_DIRECTORY, Result, time_call
from fairbios.errors import require_extra

# On a GPU, each model encodes all the texts.
CPU_TEXT_COUNTS = {
    "sentence-transformers/all-MiniLM-L6-v2": 512,
    "google-bert/bert-base-uncased": 128,
}


class EncodingRun(NamedTuple):
    """The throughput and output of one encoder configuration."""

    texts_per_second: float
    vectors: np.ndarray
    description: str


def run_benchmark() -> Iterator[Result]:
    """Yield each model's results on the CPU, and on the GPU if there is one."""
    import polars as pl

    from fairbios.models.device import count_gpus

    require_extra("bench", "sentence_transformers", "Timing the encoders")
    require_extra("bench", "onnxruntime", "Timing the encoders")
    table = pl.read_parquet(DATA_DIRECTORY / "bios" / "three-occupations.parquet")
    texts = table["text"].unique(maintain_order=True).shuffle(seed=0).to_list()
    for model, text_count in CPU_TEXT_COUNTS.items():
        yield from compare_encoders(model, texts[:text_count], "cpu")
        if count_gpus():
            yield from compare_encoders(model, texts, "cuda")


def compare_encoders(model: str, texts: list[str], device: str) -> Iterator[Result]:
    """Yield the throughput, the speed-ups over the peer, and the cosine to its float32 vectors."""
    import torch
    from sentence_transformers import SentenceTransformer

    from fairbios.models.device import supports_bfloat16

    is_gpu, has_bfloat16 = device == "cuda", supports_bfloat16(torch.device(device))
    name = f"{model.rpartition('/')[2]} on {device}"

    def time_encoder(
        encode: Callable[[list[str]], np.ndarray], repeats: int, description: str = ""
    ) -> EncodingRun:
        encode(texts if is_gpu else texts[:8])  # Warm-up.
        seconds, vectors = time_call(lambda: encode(texts), repeats)
        return EncodingRun(len(texts) / seconds, vectors, description)

    def time_peer(dtype: torch.dtype, batch_sizes: tuple[int, ...], repeats: int) -> EncodingRun:
        peer = SentenceTransformer(model, device=device, model_kwargs={"dtype": dtype})
        return _select_fastest(
            time_encoder(
                partial(peer.encode, batch_size=batch_size),
                repeats,
                f"{dtype}, batch size {batch_size}",
            )
            for batch_size in batch_sizes
        )

    def time_onnx(precision: str) -> EncodingRun:
        peer = encoding_onnx.OnnxEncoder(precision, torch.get_num_threads())
        return _select_fastest(
            time_encoder(partial(peer.encode, batch_size=size), repeats, f"batch size {size}")
            for size in (1, 8, 32)
        )

    def report_speedup(
        baseline: str,
        peer_run: EncodingRun,
        target: float | None,
        own_run: EncodingRun | None = None,
    ) -> Result:
        speedup = (own_run or run).texts_per_second / peer_run.texts_per_second
        note = f"({peer_run.texts_per_second:.1f} texts/s with {peer_run.description})"
        return Result(f"{name}, against {baseline}", speedup, "times", at_least=target, note=note)

    def report_min_cosine(title: str, vectors: np.ndarray, target: float | None) -> Result:
        actual, expected = torch.from_numpy(vectors), torch.from_numpy(default_run.vectors)
        cosine = float(torch.cosine_similarity(actual, expected).min())
        note = f"({cosine:.6f})"
        return Result(f"{title}, lowest cosine to float32", cosine, "", at_least=target, note=note)

    repeats = 3 if has_bfloat16 else 2
    run = time_encoder(partial(fairbios.encode, model=model, device=device), repeats)
    yield Result(name, run.texts_per_second, "texts/s", note=f"({len(texts)} texts)")
    default_run = time_peer(torch.float32, (32,), 1 if is_gpu else 2)
    yield report_speedup("its default", default_run, None if is_gpu else 4.5 if has_bfloat16 else 1)
    if is_gpu:
        dtypes = [torch.float16, *([torch.bfloat16] if has_bfloat16 else [])]
        best_run = _select_fastest(
            time_peer(dtype, (128, 256, 512, 1024), repeats) for dtype in dtypes
        )
        yield report_speedup("its best setting", best_run, 2)
    elif has_bfloat16:
        best_run = time_peer(torch.bfloat16, (32,), repeats)
        yield report_speedup("its bfloat16", best_run, 1.5)
    else:
        yield report_speedup("its small batches", time_peer(torch.float32, (8,), repeats), 1)
    yield report_min_cosine(name, run.vectors, 0.999)
    has_onnx_export = model == encoding_onnx.MODEL_NAME and not is_gpu
    if has_onnx_export:
        yield report_speedup("ONNX Runtime in float32", time_onnx("float32"), 1)
    if is_gpu or not torch.cpu.get_capabilities().get("avx2"):
        return
    encode_int8 = partial(fairbios.encode, model=model, device=device, precision="int8")
    int8_run = time_encoder(encode_int8, repeats)
    name = f"{name} in int8"
    yield Result(name, int8_run.texts_per_second, "texts/s")
    yield report_min_cosine(name, int8_run.vectors, 0.99)
    if has_bfloat16:
        yield report_speedup("its bfloat16", best_run, 2, int8_run)
    if has_onnx_export:
        onnx_run = time_onnx("int8")
        yield report_speedup("ONNX Runtime in int8", onnx_run, 1, int8_run)
        yield report_min_cosine("ONNX Runtime in int8", onnx_run.vectors, None)


def _select_fastest(runs: Iterator[EncodingRun]) -> EncodingRun:
    return max(runs, key=lambda run: run.texts_per_second)
