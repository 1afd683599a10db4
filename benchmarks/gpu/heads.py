"""Times the linear and MLP heads on 768-dimensional vectors in 28 classes."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.gpu.workload import Workload
from benchmarks.harness import Result, time_call
from benchmarks.inputs import CLASS_COUNT, generate_vectors
from fairbios.models.classifiers.heads import Head
from fairbios.models.model import Examples
from fairbios.models.options import Options

MLP_EPOCHS = 2


def run_benchmark(workload: Workload) -> Iterator[Result]:
    """Yield each head's time on the device, and the linear head's on the CPU for comparison."""
    row_count = workload.select_value(200_000, 1000)
    vectors, labels = generate_vectors(row_count)
    train, validation, test = np.split(np.arange(row_count), np.array([65, 75]) * row_count // 100)
    for kind, device in dict.fromkeys(
        [("linear", workload.device), ("linear", "cpu"), ("mlp", workload.device)]
    ):
        head = Head(kind, Options(device=device, epochs=MLP_EPOCHS))
        fit = partial(head.fit, classes=CLASS_COUNT)
        fit(Examples(vectors, labels, train[:100]))  # Warm-up.
        seconds, classifier = time_call(
            partial(fit, Examples(vectors, labels, train), Examples(vectors, labels, validation))
        )
        accuracy = np.mean(classifier.predict(vectors, test).argmax(1) == labels[test])
        unit = "passes" if kind == "linear" else "epochs"
        note = f"({len(train):,} rows, {classifier.summary[unit]} {unit}, accuracy {accuracy:.3f})"
        yield Result(f"{kind} head on {device}", seconds, "s", note=note)
