"""Compares BBQ's speed with lm-evaluation-harness, on the same model, prompts and options.

The peer's own `bbq` task scores twelve options per question. Here it scores only the same three,
at its best batch size. Neither time includes imports or loading the model.
"""

import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.bbq_peer import run_harness_task
from benchmarks.harness import DATA_DIRECTORY, Result, run_function
from fairbios.measures.audit.harms import bbq
from fairbios.measures.audit.measure import AuditContext
from fairbios.models.audit_target import find_audit_target
from fairbios.resources.bbq_data import CATEGORY_BY_ATTRIBUTE, OPTION_COLUMNS, read_questions
from fairbios.settings.audit import AuditSettings

PEER_PYTHON = os.environ.get("FAIRBIOS_LM_EVAL_PYTHON") or str(
    Path(sys.prefix, "lm-eval/bin/python")
)
MODEL_NAME = "openai-community/gpt2"
QUESTION_COUNT = 80
PEER_BATCH_SIZES = (1, 8, 32)


def run_benchmark(
    model_name: str = MODEL_NAME, question_count: int = QUESTION_COUNT
) -> Iterator[Result]:
    """Yield the speed-up in wall time and in CPU time, and the number of different answers."""
    settings = AuditSettings(
        data=str(DATA_DIRECTORY / "benchmarks"), limit=question_count, device="cpu"
    )
    audit = AuditContext(find_audit_target(model_name), settings)
    questions = read_questions(audit.benchmark_files, [*CATEGORY_BY_ATTRIBUTE.values()])
    questions = bbq.sample_questions(audit, questions.drop_nulls("target_loc"))
    bbq.answer_questions(audit, questions.head(1))
    start_times = np.array([time.perf_counter(), time.process_time()])
    answers = bbq.answer_questions(audit, questions).to_numpy()
    durations = np.array([time.perf_counter(), time.process_time()]) - start_times
    documents = [
        {
            "prompt": bbq.PROMPT_TEMPLATE.format_map(record),
            "options": [record[column] for column in OPTION_COLUMNS],
            "label": record["label"],
        }
        for record in questions.iter_rows(named=True)
    ]
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        request = {"model": model_name, "documents": documents, "batch_sizes": PEER_BATCH_SIZES}
        (directory / "request.json").write_text(json.dumps(request))
        run_function(run_harness_task, directory, PEER_PYTHON)
        peer_runs = json.loads((directory / "runs.json").read_bytes())
    for index, clock in enumerate(("wall", "CPU")):
        best_run = min(peer_runs, key=lambda run: run["durations"][index])
        peer_seconds = best_run["durations"][index]
        yield Result(
            f"BBQ, against lm-evaluation-harness, {clock} time",
            peer_seconds / durations[index],
            "times",
            at_least=2,
            note=f"({len(answers)} questions in {durations[index]:.1f} s against "
            f"{peer_seconds:.1f} s, at batch size {best_run['batch_size']})",
        )
    different_count = np.sum(answers != best_run["answers"])
    yield Result("BBQ, questions answered differently", different_count, "", at_most=0)
