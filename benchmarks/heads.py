"""Compares the linear head with scikit-learn on 250,000 768-dimensional vectors in 28 classes."""

import warnings
from collections.abc import Iterator

import numpy as np

from benchmarks.harness import Result, measure_seconds, time_call
from benchmarks.inputs import CLASS_COUNT, generate_vectors
from fairbios.models.classifiers.heads import Head
from fairbios.models.model import Examples
from fairbios.models.options import Options

TRAIN_SIZE, VALIDATION_SIZE, TEST_SIZE = 250_000, 39_000, 40_000
MIN_SPEEDUP = 3


def run_benchmark() -> Iterator[Result]:
    """Yield the speed-up and accuracy with a fixed penalty, and with a penalty search."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    vectors, labels = generate_vectors(TRAIN_SIZE + VALIDATION_SIZE + TEST_SIZE)
    train, validation, test = np.split(
        np.arange(len(labels)), [TRAIN_SIZE, TRAIN_SIZE + VALIDATION_SIZE]
    )
    peer = LogisticRegression()
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        peer_seconds = measure_seconds(lambda: peer.fit(vectors[:TRAIN_SIZE], labels[:TRAIN_SIZE]))
    peer_accuracy = 100 * peer.score(vectors[test], labels[test])
    note = f"(accuracy {peer_accuracy:.2f}% after {peer.n_iter_[0]} iterations)"
    yield Result("scikit-learn LogisticRegression", peer_seconds, "s", note=note)

    def measure_head(name: str, penalty: float | None) -> Iterator[Result]:
        head = Head("linear", Options(penalty=penalty, device="cpu"))
        train_split = Examples(vectors, labels, train)
        validation_split = None if penalty else Examples(vectors, labels, validation)
        seconds, classifier = time_call(
            lambda: head.fit(train_split, validation_split, classes=CLASS_COUNT)
        )
        accuracy = 100 * np.mean(classifier.predict(vectors, test).argmax(1) == labels[test])
        note = f"({seconds:.1f} s, {classifier.summary['passes']} passes)"
        yield Result(name, peer_seconds / seconds, "times faster", at_least=MIN_SPEEDUP, note=note)
        # The tolerance of 0.1 points is half the standard error of either accuracy.
        yield Result(f"{name}, accuracy", accuracy, "%", at_least=round(peer_accuracy - 0.1, 2))

    Head("linear").fit(Examples(vectors, labels, train[:99]), classes=CLASS_COUNT)  # Imports torch.
    yield from measure_head("linear head, same penalty", peer.alpha)
    yield from measure_head("linear head, with penalty search", None)
