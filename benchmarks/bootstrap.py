"""Times 1,000 bootstrap draws on 100,000 predictions of 28 classes, against fairlearn."""

from collections.abc import Iterator
from functools import partial

from sklearn.metrics import recall_score

from benchmarks.harness import Result, measure_seconds
from benchmarks.inputs import generate_predictions
from benchmarks.peers import build_metric_frame
from fairbios.measures.score import score

ROW_COUNT = 100_000
DRAW_COUNT = 1000
PEER_DRAW_COUNT = 100


def run_benchmark() -> Iterator[Result]:
    """Yield the times of `fairbios.score` and of `MetricFrame`, and their ratio."""
    labels, predictions, groups = generate_predictions(ROW_COUNT)
    seconds = measure_seconds(
        lambda: score(labels, predictions, groups, draws=DRAW_COUNT), repeats=3
    )
    yield Result("fairbios.score, every measure", seconds, "s")

    run_peer = partial(build_metric_frame, partial(recall_score, average="macro"))
    run_peer(labels[:100], predictions[:100], groups[:100], 2)  # Imports fairlearn.
    peer_seconds = measure_seconds(lambda: run_peer(labels, predictions, groups, PEER_DRAW_COUNT))
    peer_seconds *= DRAW_COUNT / PEER_DRAW_COUNT
    note = f"(extrapolated from {PEER_DRAW_COUNT} draws)"
    yield Result("fairlearn MetricFrame, mean recall by group", peer_seconds, "s", note=note)
    yield Result("speed-up over fairlearn", peer_seconds / seconds, "times", at_least=200)
