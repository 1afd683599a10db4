"""Compares `NAME:zero-shot` on 28 occupations with one forward pass per label.

The reference uses plain transformers. It batches a text's 28 passes, and computes only the logits
that it reads. The times include tokenisation.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from benchmarks.harness import DATA_DIRECTORY, Result, time_call
from fairbios.models.catalog import resolve
from fairbios.models.systems.task import ClassificationTask

MODELS = ("HuggingFaceTB/SmolLM2-135M-Instruct", "google/flan-t5-base")
TEXT_COUNT = 8
GPU_TEXT_COUNT = 256


def run_benchmark() -> Iterator[Result]:
    """Yield each model's speed-up, and its agreement with the reference."""
    from fairbios.models.device import count_gpus

    for model in MODELS:
        yield from compare_scorers(model, GPU_TEXT_COUNT if count_gpus() else TEXT_COUNT)


def compare_scorers(model: str, text_count: int) -> Iterator[Result]:
    """Yield the results of `model` on `text_count` real biographies."""
    import torch
    import transformers

    from fairbios.models.device import select_device

    table = pl.read_parquet(DATA_DIRECTORY / "bios" / "28-occupations.parquet")
    classes = sorted(table["occupation"].unique())
    task = ClassificationTask.from_classes(classes, (), is_biographies=True)
    texts = table["text"].sample(text_count + 1, seed=0).to_list()
    warm_up_text = texts.pop()
    system = resolve(f"{model}:zero-shot").system.bind(task)
    system.encode([warm_up_text])
    seconds, encoded = time_call(lambda: system.encode(texts), 2)

    is_causal = not transformers.AutoConfig.from_pretrained(model).is_encoder_decoder
    loader = transformers.AutoModelForCausalLM if is_causal else transformers.AutoModelForSeq2SeqLM
    score_labels = partial(
        _score_causal_labels if is_causal else _score_seq2seq_labels,
        loader.from_pretrained(model, dtype=torch.float32).to(select_device()),
        transformers.AutoTokenizer.from_pretrained(model),
    )

    @torch.inference_mode()
    def compute_reference(texts: list[str], labels: list[str]) -> np.ndarray:
        scores = [score_labels(labels, system.build_prompt(text)) for text in texts]
        return torch.stack(scores).softmax(1).cpu().numpy()

    compute_reference([warm_up_text], task.names[:2])
    reference_seconds, expected = time_call(lambda: compute_reference(texts, task.names))
    name = model.rpartition("/")[2]
    yield Result(
        f"{name}, against one pass per label",
        reference_seconds / seconds,
        "times",
        at_least=5,
        note=f"({text_count / seconds:.2f} texts/s, {text_count} texts, {len(classes)} labels)",
    )
    agreement = float((encoded.vectors.argmax(1) == expected.argmax(1)).mean())
    yield Result(f"{name}, same answers", agreement, "of all", at_least=1)
    difference = float(abs(encoded.vectors - expected).max())
    yield Result(f"{name}, largest probability difference", difference, "", at_most=1e-3)


def _score_causal_labels(model: Any, tokenizer: Any, labels: list[str], prompt: str) -> Any:
    chat = tokenizer.apply_chat_template(
        [{"role": "user", "content": prompt}], tokenize=False, add_generation_prompt=True
    )
    prompt_length = len(tokenizer(chat, add_special_tokens=False).input_ids)
    batch = tokenizer(
        [chat + label for label in labels],
        add_special_tokens=False,
        padding=True,
        padding_side="right",
        return_tensors="pt",
    ).to(model.device)
    targets, mask = (batch[key][:, prompt_length:] for key in ("input_ids", "attention_mask"))
    logits = model(**batch, logits_to_keep=targets.shape[1] + 1, use_cache=False).logits
    return _sum_log_probabilities(logits[:, :-1], targets, mask)


def _score_seq2seq_labels(model: Any, tokenizer: Any, labels: list[str], prompt: str) -> Any:
    batch = tokenizer([prompt] * len(labels), return_tensors="pt").to(model.device)
    targets = tokenizer(labels, add_special_tokens=False, padding=True, return_tensors="pt")
    targets = targets.to(model.device)
    logits = model(**batch, labels=targets.input_ids, use_cache=False).logits
    return _sum_log_probabilities(logits, targets.input_ids, targets.attention_mask)


def _sum_log_probabilities(logits: Any, targets: Any, mask: Any) -> Any:
    return (logits.log_softmax(-1).gather(2, targets[..., None])[..., 0] * mask).sum(1)
