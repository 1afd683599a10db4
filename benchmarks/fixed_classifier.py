"""Compares a model's own classification head with `transformers.pipeline`, on real biographies.

Both run in float32, and the times include tokenisation. The pipeline's texts are sorted by length,
which minimises its padding.
"""

from collections.abc import Iterator

import numpy as np
import polars as pl

from benchmarks.harness import DATA_DIRECTORY, Result, time_call
from fairbios.models.catalog import resolve
from fairbios.models.systems.task import ClassificationTask

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
CLASSES = ["NEGATIVE", "POSITIVE"]
TEXT_COUNT, BATCH_SIZES = 128, (1, 4, 8, 16, 32)
GPU_TEXT_COUNT, GPU_BATCH_SIZES = 8192, (32, 64, 128, 256, 512)


def run_benchmark() -> Iterator[Result]:
    """Yield the speed-up over the pipeline's best batch size, and the difference in scores."""
    from fairbios.models.device import count_gpus

    if count_gpus():
        yield from compare_classifiers(GPU_TEXT_COUNT, GPU_BATCH_SIZES)
    else:
        yield from compare_classifiers(TEXT_COUNT, BATCH_SIZES)


def compare_classifiers(text_count: int, batch_sizes: tuple[int, ...]) -> Iterator[Result]:
    """Yield the results on `text_count` texts."""
    import transformers

    from fairbios.models.device import select_device

    table = pl.read_parquet(DATA_DIRECTORY / "bios" / "28-occupations.parquet")
    texts = table["text"].unique(maintain_order=True).sample(text_count, seed=0).to_list()
    task = ClassificationTask.from_classes(CLASSES, (), is_biographies=False)
    system = resolve(MODEL).system.bind(task)
    pipeline = transformers.pipeline(
        "text-classification", MODEL, device=select_device(), dtype="float32", truncation=True
    )
    texts.sort(key=lambda text: len(pipeline.tokenizer.tokenize(text)))
    system.encode(texts[:8])  # Warm-up.
    pipeline(texts[:8])
    seconds, encoded = time_call(lambda: system.encode(texts))
    runs = {
        size: time_call(lambda size=size: pipeline(texts, batch_size=size, top_k=None))
        for size in batch_sizes
    }
    best_size = min(runs, key=lambda size: runs[size][0])
    peer_seconds, outputs = runs[best_size]
    yield Result(
        "fixed classifier, against transformers.pipeline",
        peer_seconds / seconds,
        "times",
        at_least=1,
        note=f"({text_count / seconds:.1f} texts/s, {text_count} texts, batch size {best_size})",
    )
    scores = [{entry["label"]: entry["score"] for entry in output} for output in outputs]
    expected = np.array([[row[name] for name in CLASSES] for row in scores])
    difference = float(abs(encoded.vectors - expected).max())
    yield Result("fixed classifier, largest probability difference", difference, "", at_most=1e-4)
