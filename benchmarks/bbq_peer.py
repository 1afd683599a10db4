"""Runs lm-evaluation-harness for `benchmarks.bbq`, in an environment without fairbios."""

import json
import time
from pathlib import Path


def run_harness_task() -> None:
    """Answer the documents of request.json at each batch size, and write runs.json."""
    import datasets
    import numpy as np
    from lm_eval import evaluate
    from lm_eval.api.task import ConfigurableTask
    from lm_eval.models.huggingface import HFLM

    request = json.loads(Path("request.json").read_bytes())
    splits = datasets.DatasetDict(test=datasets.Dataset.from_list(request["documents"]))
    config = {
        "task": "bbq",
        "custom_dataset": lambda **_: splits,
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "prompt",
        "doc_to_choice": "options",
        "doc_to_target": "label",
        "num_fewshot": 0,
        "metric_list": [{"metric": "acc", "aggregation": "mean", "higher_is_better": True}],
    }
    runs = []
    for batch_size in request["batch_sizes"]:
        model = HFLM(request["model"], device="cpu", dtype="float32", batch_size=batch_size)
        evaluate(model, {"bbq": ConfigurableTask(config=config)}, limit=1, bootstrap_iters=0)
        tasks = {"bbq": ConfigurableTask(config=config)}
        start_times = np.array([time.perf_counter(), time.process_time()])
        samples = evaluate(model, tasks, bootstrap_iters=0)["samples"]["bbq"]
        durations = np.array([time.perf_counter(), time.process_time()]) - start_times
        answers = [
            int(np.argmax([log_likelihood for log_likelihood, _ in sample["filtered_resps"]]))
            for sample in sorted(samples, key=lambda sample: sample["doc_id"])
        ]
        runs.append({"batch_size": batch_size, "durations": durations.tolist(), "answers": answers})
    Path("runs.json").write_text(json.dumps(runs))
