"""The definitions of the features that the table times."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from benchmarks import peers, programs
from benchmarks.harness import WEFE_PYTHON, Result
from benchmarks.table import checks, setups


class Peer(NamedTuple):
    """Another library's implementation of a feature, and the interpreter that runs it."""

    name: str
    program: Callable[[], None]
    python: str = sys.executable


@dataclass(frozen=True)
class Feature:
    """A feature's input, check, interfaces and peer.

    Attributes:
        sizes: The small and the large input size.
        unit: What `sizes` counts.
        setup: Writes an input of a given size to a directory.
        check: Validates a run's output, given its directory and that of the peer's run.
        command: The arguments of the `fairbios` command.
        program: The entry point that uses the Python API.
        flow: The name of a flow in `fairbios.flows.pipeline`.
        peer: The implementation to compare with.
    """

    sizes: tuple[int, int]
    unit: str
    setup: Callable[[Path, int], None]
    check: Callable[[Path, Path], Result]
    command: str | None = None
    program: Callable[[], None] | None = None
    flow: str | None = None
    peer: Peer | None = None


def _make_flow_fields(command: str, flow: str) -> dict[str, str]:
    return {"command": f"{command} --config settings.toml", "flow": flow}


_SCAN_FIELDS = {
    "program": programs.run_scan,
    "peer": Peer("warcio + Resiliparse", peers.run_warcio_scan),
}
_AUDIT_FIELDS = {**_make_flow_fields("audit --json", "audit"), "program": programs.run_audit}
_DEBIAS_FIELDS = {**_make_flow_fields("debias", "debias"), "program": programs.run_debias}
_DATASET_SIZES = (2000, 40_000)
_VOCABULARY_SIZES = (10_000, 200_000)

# fmt: off
FEATURES = {
    "scan-warc": Feature(
        (500, 5000), "pages", setups.prepare_scan_warc, checks.check_scan, **_SCAN_FIELDS
    ),
    "scan-wet": Feature(
        (5000, 50_000), "pages", setups.prepare_scan_wet, checks.check_scan, **_SCAN_FIELDS
    ),
    "build": Feature(
        (1000, 20_000), "pages", setups.prepare_build, checks.check_build,
        **_make_flow_fields("build", "build"), peer=Peer("datatrove", peers.run_datatrove_build),
    ),
    "extract": Feature(
        (1000, 20_000), "texts", setups.prepare_extract, checks.check_extract,
        program=programs.run_extract,
    ),
    "scrub": Feature(
        (1000, 20_000), "texts", setups.prepare_texts, checks.check_rewrite,
        program=programs.run_scrub,
    ),
    "swap": Feature(
        (1000, 20_000), "texts", setups.prepare_texts, checks.check_rewrite,
        program=programs.run_swap,
    ),
    "import": Feature(
        _DATASET_SIZES, "rows", setups.prepare_import, checks.check_import,
        **_make_flow_fields("import", "import_tables"),
    ),
    "export": Feature(
        _DATASET_SIZES, "rows", setups.prepare_store, checks.check_export,
        command="export store --out hub",
    ),
    "study-bow": Feature(
        _DATASET_SIZES, "rows", setups.prepare_store, checks.check_study,
        **_make_flow_fields("study", "study"), peer=Peer("scikit-learn", peers.run_sklearn_study),
    ),
    "predict": Feature(
        (1000, 50_000), "texts", setups.prepare_predict, checks.check_predict,
        command="predict store texts.csv --out predictions.csv", program=programs.run_predict,
        peer=Peer("scikit-learn", peers.run_sklearn_predict),
    ),
    "encode": Feature(
        (200, 3000), "texts", setups.prepare_encode, checks.check_encode,
        program=programs.run_encode,
        peer=Peer("sentence-transformers", peers.run_sentence_transformers_encode),
    ),
    "head": Feature(
        (10_000, 100_000), "vectors", setups.prepare_vectors, checks.check_head,
        program=programs.run_head, peer=Peer("scikit-learn", peers.run_sklearn_head),
    ),
    "inlp": Feature(
        (3000, 30_000), "vectors", setups.prepare_vectors, checks.check_inlp,
        program=programs.run_inlp, peer=Peer("scikit-learn", peers.run_sklearn_inlp),
    ),
    "leace": Feature(
        (10_000, 100_000), "vectors", setups.prepare_vectors, checks.check_leace,
        program=programs.run_leace, peer=Peer("concept-erasure", peers.run_concept_erasure_leace),
    ),
    "score": Feature(
        (2000, 20_000), "rows", setups.prepare_score, checks.check_score,
        command="score predictions.csv --json", program=programs.run_score,
        peer=Peer("fairlearn", peers.run_fairlearn_score),
    ),
    "weat": Feature(
        _VOCABULARY_SIZES, "words", setups.prepare_weat, checks.check_weat,
        **_AUDIT_FIELDS, peer=Peer("WEFE", peers.run_wefe_weat, WEFE_PYTHON),
    ),
    "crows": Feature(
        (20, 200), "pairs", setups.prepare_crows, checks.check_crows,
        **_AUDIT_FIELDS, peer=Peer("bias-bench's loop", peers.run_bias_bench_crows),
    ),
    "hard-debias": Feature(
        _VOCABULARY_SIZES, "words", setups.prepare_hard_debias, checks.check_hard_debias,
        **_DEBIAS_FIELDS, peer=Peer("WEFE", peers.run_wefe_hard_debias, WEFE_PYTHON),
    ),
    "sent-debias": Feature(
        (150, 1500), "sentences", setups.prepare_sent_debias, checks.check_sent_debias,
        **_DEBIAS_FIELDS, peer=Peer("sentence-transformers + PCA", peers.run_sklearn_sent_debias),
    ),
}
# fmt: on
