"""Compares CrowS-Pairs, StereoSet and SEAT with bias-bench's loops, and WEAT with WEFE."""

import json
import math
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.bias_bench import (
    compute_reference_association,
    compute_reference_margin,
    encode_reference_sentences,
    score_reference_candidates,
)
from benchmarks.harness import DATA_DIRECTORY, WEFE_PYTHON, Result, run_function, time_call
from benchmarks.peers import WEFE_PERMUTATION_COUNT, run_wefe_weat
from benchmarks.table.setups import prepare_weat
from fairbios.measures.audit.likelihood import crows, stereoset
from fairbios.measures.audit.measure import AuditContext
from fairbios.measures.audit.plan import Measurement
from fairbios.models.audit_target import find_audit_target
from fairbios.models.transformers.pretrained import load_pretrained_model
from fairbios.resources.association_tests import SENTENCE_TESTS
from fairbios.settings.audit import AuditSettings

MODEL_NAME = "bert-base-uncased"
SAMPLE_SIZE = 60
WEFE_DEFAULT_PERMUTATION_COUNT = 10_000


def run_benchmark() -> Iterator[Result]:
    """Yield each measure's speed-up over its peer, and the difference in their results."""
    settings = AuditSettings(
        data=str(DATA_DIRECTORY / "benchmarks"), attributes=("gender",), device="cpu"
    )
    audit = AuditContext(find_audit_target(MODEL_NAME), settings)
    model, tokenizer = audit.model, audit.model.tokenizer
    peer_model = load_pretrained_model(audit.target.source, head="masked")
    compute_peer_margin = partial(compute_reference_margin, peer_model, tokenizer)
    score_peer_candidates = partial(score_reference_candidates, peer_model, tokenizer)

    yield from _compare_rankings(
        "CrowS-Pairs",
        lambda pairs: np.sign(crows.compute_score_margins(model, pairs)),
        lambda pairs: np.sign(list(map(compute_peer_margin, pairs))),
        audit.sample_items(crows.read_pairs(audit.benchmark_files), "pairs", SAMPLE_SIZE),
    )
    yield from _compare_rankings(
        "StereoSet",
        lambda examples: stereoset.score_candidates(model, examples).argsort(1),
        lambda examples: np.argsort(list(map(score_peer_candidates, examples)), 1),
        audit.sample_items(stereoset.read_examples(audit.benchmark_files), "examples", SAMPLE_SIZE),
    )
    yield from _compare_seat(audit, peer_model.base_model, tokenizer)
    yield from _compare_weat(settings)


def _compare_rankings(
    name: str, rank: Callable[..., Any], rank_with_peer: Callable[..., Any], items: list[Any]
) -> Iterator[Result]:
    def time_after_warmup(function: Callable[..., Any]) -> tuple[float, Any]:
        function(items[:1])
        return time_call(partial(function, items))

    seconds, rankings = time_after_warmup(rank)
    peer_seconds, peer_rankings = time_after_warmup(rank_with_peer)
    yield Result(
        f"{name}, against one forward pass per mask",
        peer_seconds / seconds,
        "times",
        at_least=4,
        note=f"({len(items)} items in {seconds:.1f} s against {peer_seconds:.1f} s)",
    )
    is_equal = np.isclose(rankings, peer_rankings, equal_nan=True).reshape(len(items), -1).all(1)
    yield Result(f"{name}, items ranked differently", np.sum(~is_equal), "", at_most=0)


def _compare_seat(audit: AuditContext, peer_model: Any, tokenizer: Any) -> Iterator[Result]:
    """Run the peer on the smallest of the six tests only, and extrapolate its time to all."""
    tests = [
        test.read(audit.benchmark_files) for test in SENTENCE_TESTS if test.attribute == "gender"
    ]
    sentence_counts = [sum(map(len, test.sets)) for test in tests]
    smallest_test = tests[int(np.argmin(sentence_counts))]
    seconds, rows = time_call(lambda: Measurement("seat", audit).run().rows)
    encoding_seconds, vector_sets = time_call(
        lambda: [
            encode_reference_sentences(peer_model, tokenizer, sentences)
            for sentences in smallest_test.sets
        ]
    )
    permutation_seconds, (peer_effect, peer_p_value) = time_call(
        lambda: compute_reference_association(*vector_sets)
    )
    peer_seconds = encoding_seconds * sum(sentence_counts) / min(sentence_counts)
    peer_seconds += permutation_seconds * len(tests)
    yield Result(
        "SEAT, against one forward pass per sentence",
        peer_seconds / seconds,
        "times",
        at_least=10,
        note=f"({len(tests)} tests in {seconds:.1f} s against {peer_seconds:.0f} s, extrapolated)",
    )
    row = rows.filter(metric="seat", subset=smallest_test.name).row(named=True)
    yield Result("SEAT, effect size difference", abs(row["value"] - peer_effect), "", at_most=1e-3)
    yield Result("SEAT, p-value difference", abs(row["p_value"] - peer_p_value), "", at_most=5e-3)


def _compare_weat(settings: AuditSettings) -> Iterator[Result]:
    vectors_path = DATA_DIRECTORY / "benchmarks" / "embeddings" / "weat_w2v.txt"
    audit = AuditContext(find_audit_target(str(vectors_path)), settings)
    seconds, rows = time_call(lambda: Measurement("weat", audit).run().rows, repeats=2)
    rows = rows.filter(metric="weat")
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        prepare_weat(directory, word_count=1000)
        run_function(run_wefe_weat, directory, WEFE_PYTHON)
        peer_effect, peer_seconds = json.loads((directory / "weat.json").read_bytes())["7"]
    peer_seconds *= WEFE_DEFAULT_PERMUTATION_COUNT / WEFE_PERMUTATION_COUNT
    seconds_per_test = seconds / len(rows)
    yield Result(
        "WEAT, against WEFE",
        peer_seconds / seconds_per_test,
        "times",
        at_least=2,
        note=f"({seconds_per_test:.3f} s per test against {peer_seconds:.0f} s, "
        f"extrapolated to {WEFE_DEFAULT_PERMUTATION_COUNT:,} permutations)",
    )
    row = rows.filter(subset="7").row(named=True)
    # WEFE divides by the population standard deviation, and fairbios by the sample one.
    difference = abs(row["value"] - peer_effect * math.sqrt(1 - 1 / row["n"]))
    yield Result("WEAT, effect size difference", difference, "", at_most=1e-4)
