"""Compares INLP with scikit-learn and LEACE with concept-erasure, and times equal opportunity."""

import warnings
from bisect import bisect
from collections.abc import Iterator

import numpy as np

from benchmarks.harness import Result, measure_seconds, time_call
from benchmarks.inputs import CLASS_COUNT, generate_gendered_vectors
from benchmarks.peers import INLP_ROUND_COUNT, fit_sklearn_inlp, import_leace_eraser
from benchmarks.programs import fit_projection
from fairbios.mitigations.decision_rules import HeldOutScores, Scores, one_hot_encode_groups
from fairbios.mitigations.decisions.equal_opportunity import EqualOpportunityKnown
from fairbios.mitigations.vectors.inlp import Inlp
from fairbios.mitigations.vectors.leace import Leace
from fairbios.models.arrays import FloatArray, IndexArray
from fairbios.models.classifiers.heads import Head
from fairbios.models.model import Examples
from fairbios.models.projection import Projection

ROW_COUNT = 80_000
TRAIN_ROW_COUNT = 10_000
HELD_OUT_ROW_COUNT = 40_000


def run_benchmark() -> Iterator[Result]:
    """Yield the results of INLP, LEACE and equal opportunity on synthetic vectors."""
    vectors, labels, groups = generate_gendered_vectors(ROW_COUNT)
    inlp_rows = slice(3 * TRAIN_ROW_COUNT)
    yield from _compare_inlp(vectors[inlp_rows], labels[inlp_rows], groups[inlp_rows])
    yield from _compare_leace(vectors, groups)
    yield _time_equal_opportunity(vectors, labels, groups)


def _measure_probe_accuracy(vectors: FloatArray, labels: IndexArray) -> float:
    """Fit a linear classifier on INLP's training rows, and return its accuracy (%) on the rest."""
    train_split = Examples(vectors, labels, range(TRAIN_ROW_COUNT))
    classifier = Head("linear").fit(train_split, classes=CLASS_COUNT)
    predictions = classifier.predict(vectors[TRAIN_ROW_COUNT:]).argmax(1)
    return 100 * float(np.mean(predictions == labels[TRAIN_ROW_COUNT:]))


def _compare_inlp(vectors: FloatArray, labels: IndexArray, groups: IndexArray) -> Iterator[Result]:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression  # noqa: F401  Keeps the import untimed.

    train_data = vectors[:TRAIN_ROW_COUNT], groups[:TRAIN_ROW_COUNT]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        peer_seconds, peer_basis = time_call(lambda: fit_sklearn_inlp(*train_data))
    seconds, projection = time_call(lambda: fit_projection(Inlp(), *train_data), repeats=2)
    yield Result(
        "INLP against scikit-learn",
        peer_seconds / seconds,
        "times faster",
        at_least=3,
        note=f"({seconds:.2f} s against {peer_seconds:.2f} s, {projection.rank} rounds)",
    )

    def apply_rounds(round_count: int) -> FloatArray:
        reads, writes = projection.reads[:, :round_count], projection.writes[:round_count]
        return Projection(reads, writes).apply(vectors)

    # A ridge classifier erases more per round, so class accuracy is compared at equal erasure.
    peer_erased = vectors - vectors @ peer_basis @ peer_basis.T
    peer_group_accuracy = _measure_probe_accuracy(peer_erased, groups)
    peer_class_accuracy = _measure_probe_accuracy(peer_erased, labels)
    max_group_accuracy = peer_group_accuracy + 1
    round_count = bisect(
        range(INLP_ROUND_COUNT),
        False,
        key=lambda n: _measure_probe_accuracy(apply_rounds(n), groups) <= max_group_accuracy,
    )
    erased = apply_rounds(round_count)
    yield Result(
        "INLP, group accuracy",
        _measure_probe_accuracy(erased, groups),
        "%",
        at_most=max_group_accuracy,
        note=f"(after {round_count} rounds; "
        f"{peer_group_accuracy:.1f}% after the peer's {INLP_ROUND_COUNT})",
    )
    class_accuracy = _measure_probe_accuracy(erased, labels)
    yield Result("INLP, class accuracy", class_accuracy, "%", at_least=peer_class_accuracy - 1)


def _compare_leace(vectors: FloatArray, groups: IndexArray) -> Iterator[Result]:
    import torch

    x, z = torch.from_numpy(vectors), torch.from_numpy(groups)
    eraser_class = import_leace_eraser()
    peer_seconds = measure_seconds(lambda: eraser_class.fit(x, z)(x), repeats=2)
    seconds = measure_seconds(
        lambda: fit_projection(Leace(), vectors, groups).apply(vectors), repeats=2
    )
    yield Result(
        "LEACE against concept-erasure",
        peer_seconds / seconds,
        "times faster",
        at_least=1,
        note=f"({seconds:.2f} s against {peer_seconds:.2f} s)",
    )
    peer_erased = eraser_class.fit(x.double(), z)(x.double()).numpy() - vectors.mean(0)
    centred = vectors - vectors.mean(0)
    erased = fit_projection(Leace(), vectors, groups).apply(centred)
    error = float(np.linalg.norm(erased - peer_erased) / np.linalg.norm(centred - peer_erased))
    yield Result("LEACE, difference from concept-erasure", error, "of the edit", at_most=0.001)


def _time_equal_opportunity(vectors: FloatArray, labels: IndexArray, groups: IndexArray) -> Result:
    train_split = Examples(vectors, labels, range(TRAIN_ROW_COUNT))
    classifier = Head("linear").fit(train_split, classes=CLASS_COUNT)
    held_out = slice(-HELD_OUT_ROW_COUNT, None)
    scores = Scores(
        classifier.predict(vectors[held_out]),
        one_hot_encode_groups(groups[held_out], 2, CLASS_COUNT),
    )
    mitigation = EqualOpportunityKnown().with_strength(0.01)
    seconds = measure_seconds(
        lambda: mitigation.rule(HeldOutScores(scores, labels[held_out], groups[held_out]))
    )
    name = f"equal opportunity, {HELD_OUT_ROW_COUNT:,} rows of {CLASS_COUNT} classes"
    return Result(name, seconds, "s", at_most=10)
