"""Times one epoch of `gru`, and its predictions. Both include tokenisation."""

from collections.abc import Iterator

import numpy as np

from benchmarks.gpu.texts import generate_biographies
from benchmarks.gpu.workload import Workload
from benchmarks.harness import Result, time_call
from benchmarks.inputs import CLASS_COUNT
from fairbios.models.catalog import resolve
from fairbios.models.model import Examples
from fairbios.models.options import Options

BATCH_SIZE = 128


def run_benchmark(workload: Workload) -> Iterator[Result]:
    """Yield the throughput of training and of prediction."""
    texts, labels, _ = generate_biographies(workload.select_value(400, 2) * BATCH_SIZE)
    train, test = np.split(np.arange(len(texts)), [3 * len(texts) // 4])
    options = Options(
        device=workload.device,
        word_vectors=workload.word_vector_path,
        epochs=1,
        batch_size=BATCH_SIZE,
    )
    model = resolve("gru", options)
    model.fit(Examples(texts, labels, train[:BATCH_SIZE]), classes=CLASS_COUNT)  # Warm-up.
    seconds, classifier = time_call(
        lambda: model.fit(Examples(texts, labels, train), classes=CLASS_COUNT)
    )
    note = f"({len(train):,} texts in batches of {BATCH_SIZE})"
    yield Result("gru, training", len(train) / seconds, "texts/s", note=note)
    seconds, probabilities = time_call(lambda: classifier.predict(texts, test))
    note = f"(accuracy {np.mean(probabilities.argmax(1) == labels[test]):.3f})"
    yield Result("gru, prediction", len(test) / seconds, "texts/s", note=note)
