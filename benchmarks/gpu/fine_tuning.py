"""Compares one epoch of fine-tuning BERT-base with transformers' Trainer, both in bfloat16.

Both times include loading the model and tokenising. The Trainer keeps its default sampler.
"""

from collections.abc import Iterator
from importlib import import_module

import transformers

from benchmarks.gpu.texts import Biographies, generate_biographies
from benchmarks.gpu.workload import Workload
from benchmarks.harness import Result, measure_seconds
from benchmarks.inputs import CLASS_COUNT
from fairbios.models.catalog import resolve
from fairbios.models.model import Examples
from fairbios.models.options import Options
from fairbios.models.transformers.pretrained import suppress_logging

MIN_SPEEDUP = 2
BATCH_SIZE = 32
LEARNING_RATE = 2e-5


def run_benchmark(workload: Workload) -> Iterator[Result]:
    """Yield the throughput, and the speed-up over the Trainer."""
    warm_up_rows = generate_biographies(BATCH_SIZE)
    rows = generate_biographies(workload.select_value(300, 2) * BATCH_SIZE)
    _train_model(workload, warm_up_rows)
    seconds = measure_seconds(lambda: _train_model(workload, rows))
    note = f"({len(rows.texts):,} texts in batches of {BATCH_SIZE})"
    yield Result("fine-tuning", len(rows.texts) / seconds, "texts/s", note=note)
    import_module("accelerate")  # The Trainer requires it.
    _train_peer(workload, warm_up_rows)
    peer_seconds = measure_seconds(lambda: _train_peer(workload, rows))
    yield Result(
        "fine-tuning, against the Trainer",
        peer_seconds / seconds,
        "times",
        at_least=workload.select_value(MIN_SPEEDUP, None),
        note=f"({len(rows.texts) / peer_seconds:,.0f} texts/s)",
    )


def _train_model(workload: Workload, rows: Biographies) -> None:
    options = Options(
        device=workload.device,
        precision="bfloat16",
        epochs=1,
        batch_size=BATCH_SIZE,
        learning_rate=LEARNING_RATE,
    )
    model = resolve(f"{workload.build_model('bert')}:fine-tune", options)
    model.fit(Examples(rows.texts, rows.labels), classes=CLASS_COUNT)


@suppress_logging()
def _train_peer(workload: Workload, rows: Biographies) -> None:
    directory = workload.build_model("bert")
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        directory, num_labels=CLASS_COUNT
    )
    token_ids = tokenizer(rows.texts, truncation=True).input_ids
    examples = [
        {"input_ids": input_ids, "label": label}
        for input_ids, label in zip(token_ids, rows.labels.tolist(), strict=True)
    ]
    arguments = transformers.TrainingArguments(
        str(workload.directory / "trainer"),
        num_train_epochs=1,
        per_device_train_batch_size=BATCH_SIZE,
        learning_rate=LEARNING_RATE,
        bf16=True,
        use_cpu=not workload.is_gpu,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    trainer = transformers.Trainer(
        model, arguments, train_dataset=examples, processing_class=tokenizer
    )
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()
