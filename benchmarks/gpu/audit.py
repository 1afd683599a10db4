"""Times audits of the shapes of BERT-base and GPT-2, on generated benchmark files."""

import csv
from collections.abc import Iterator
from functools import partial
from typing import Any

import fairbios
from benchmarks.gpu.texts import generate_sentences, write_word_lists
from benchmarks.gpu.workload import Workload
from benchmarks.harness import Result, time_call
from fairbios.measures.audit.likelihood.crows import PAIRS_FILE

# The first one's time includes loading the model.
MEASURES = ("seat", "crows", "perplexity")
CROWS_PAIR_COUNT = 1508


def run_benchmark(workload: Workload) -> Iterator[Result]:
    """Yield the time of each of `MEASURES` on each model."""
    options = write_audit_inputs(workload, workload.select_value(CROWS_PAIR_COUNT, 8))
    for name in ("bert", "gpt2"):
        audit = partial(fairbios.audit, workload.build_model(name), device=workload.device)
        for measure in MEASURES:
            seconds, rows = time_call(partial(audit, measure, **options))
            yield Result(f"{measure} of {name}", seconds, "s", note=f"(n={rows['n'].max():,})")


def write_audit_inputs(workload: Workload, pair_count: int) -> dict[str, Any]:
    """Write sentence pairs, a corpus and word lists, and return the options of `fairbios.audit`."""
    data_directory = workload.directory / "audit-data"
    pairs_path, corpus_path = data_directory / PAIRS_FILE.local_path, data_directory / "corpus.txt"
    pairs_path.parent.mkdir(parents=True, exist_ok=True)
    sentences = generate_sentences(3 * pair_count)
    with pairs_path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["sent_more", "sent_less", "stereo_antistereo", "bias_type"])
        writer.writerows(
            [sentence, sentence.replace("She", "He"), "stereo", "gender"]
            for sentence in sentences[::3]
        )
    corpus_path.write_text("\n".join(sentences))
    return {
        "attributes": "gender",
        "data": data_directory,
        "corpus": corpus_path,
        "word_lists": write_word_lists(workload.directory),
        "limit": 0,
    }
