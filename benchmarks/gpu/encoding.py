"""Compares `fairbios.encode` with sentence-transformers in float16. Both include tokenisation."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from sentence_transformers import SentenceTransformer

import fairbios
from benchmarks.gpu.texts import generate_biographies
from benchmarks.gpu.workload import Workload
from benchmarks.harness import Result, measure_seconds, time_call
from fairbios.models.sources import resolve_transformer_source
from fairbios.models.transformers.pretrained import load_tokenizer, suppress_logging

MIN_SPEEDUP = 2
MIN_COSINE = 0.999
PEER_BATCH_SIZES = (128, 256, 512, 1024)
REFERENCE_TEXT_COUNT = 256
REPEATS = 2


def run_benchmark(workload: Workload) -> Iterator[Result]:
    """Yield the results for the shapes of BERT-base and all-MiniLM-L6-v2."""
    texts = generate_biographies(workload.select_value(8192, 32)).texts
    for name in ("bert", "minilm"):
        yield from _compare_encoders(workload, name, texts)


def _compare_encoders(workload: Workload, name: str, texts: list[str]) -> Iterator[Result]:
    directory = workload.build_model(name)
    encode = partial(fairbios.encode, texts, directory, device=workload.device)
    first_seconds = measure_seconds(encode)
    seconds, vectors = time_call(encode, REPEATS)
    note = f"({len(texts):,} texts; the first call, with loading, took {first_seconds:.1f} s)"
    yield Result(name, len(texts) / seconds, "texts/s", note=note)

    tokenizer = load_tokenizer(resolve_transformer_source(directory))
    tokenizer_seconds, (tokens, _) = time_call(partial(tokenizer, texts, 512), REPEATS)
    note = f"({tokens.lengths.mean():.0f} tokens per text)"
    yield Result(f"{name}, tokenising alone", len(texts) / tokenizer_seconds, "texts/s", note=note)

    with suppress_logging():
        peer = SentenceTransformer(directory, device=workload.device)
    expected = peer.encode(texts[:REFERENCE_TEXT_COUNT], convert_to_tensor=True).cpu()
    cosine = float(
        torch.cosine_similarity(torch.from_numpy(vectors[: len(expected)]), expected).min()
    )
    yield Result(
        f"{name}, lowest cosine to float32", cosine, "", at_least=MIN_COSINE, note=f"({cosine:.6f})"
    )

    peer.half()
    peer_seconds = [
        measure_seconds(partial(peer.encode, texts, batch_size=batch_size), REPEATS)
        for batch_size in PEER_BATCH_SIZES
    ]
    best_index = int(np.argmin(peer_seconds))
    yield Result(
        f"{name}, against sentence-transformers in float16",
        peer_seconds[best_index] / seconds,
        "times",
        at_least=workload.select_value(MIN_SPEEDUP, None),
        note=f"({len(texts) / peer_seconds[best_index]:,.0f} texts/s at its best batch size, "
        f"{PEER_BATCH_SIZES[best_index]})",
    )
