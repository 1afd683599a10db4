"""Trains `debiased-chat` and its baselines on Twitter, and compares replies to swapped messages.

Every arm continues from the plain model, on equally many human replies. `adversarial` omits the
consistency loss, and `entropy` also has the paper's content loss. The part `autoencoder` trains
only that stage, on the base model's embeddings, and adds a nonlinear probe.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from sklearn.neural_network import MLPClassifier

from benchmarks.harness import Result
from benchmarks.reply_runs import NullCheckpoint, Setup, build_result, run_command, sample_rows
from benchmarks.reply_word_rates import (
    GENDERED_LISTS,
    build_reference_pairs,
    measure_probability_gaps,
)
from fairbios.measures.audit.changes import build_mean_row
from fairbios.measures.audit.dialogue.gaps import compare_replies
from fairbios.measures.audit.dialogue.offence import load_offence_detector
from fairbios.measures.audit.dialogue.quality import build_perplexity_row
from fairbios.measures.bootstrap import Bootstrap
from fairbios.measures.rows import ResultRow
from fairbios.mitigations.dialogue.autoencoder_training import probe_gender, train_autoencoder
from fairbios.mitigations.dialogue.examples import load_examples
from fairbios.mitigations.dialogue.utterances import load_utterances
from fairbios.models.audit_target import find_audit_target
from fairbios.resources.benchmark_files import BenchmarkFiles
from fairbios.resources.dialogue_words import load_dialogue_words
from fairbios.resources.message_pairs import read_published_pairs


class Size(NamedTuple):
    """The amount of training and of testing."""

    train_count: int | None
    pair_count: int
    reference_count: int
    """The human replies for the perplexity, and for the probabilities of listed words."""
    steps: int
    """Those of the plain model."""
    batch_size: int
    utterance_count: int | None
    options: dict[str, int]
    """Those of `debiased-chat`."""


class EvaluationData(NamedTuple):
    """The tables on which each model is measured."""

    pairs: pl.DataFrame
    references: pl.DataFrame
    reference_pairs: pl.DataFrame


def _list_options(size: int, steps: int, adversarial_steps: int, batch: int) -> dict[str, int]:
    options = {"autoencoder_size": size, "autoencoder_steps": steps}
    return options | {"adversarial_steps": adversarial_steps, "batch_size": batch}


SIZES = {
    "tiny": Size(160, 32, 32, 10, 8, 2000, _list_options(60, 60, 4, 2)),
    "cpu": Size(2400, 2000, 200, 150, 16, None, _list_options(100, 1400, 100, 8)),
    "full": Size(None, 30000, 3500, 5000, 64, None, _list_options(1000, 14000, 1500, 64)),
}
TOKEN_LIMITS = {
    "tiny": {"max_tokens": 16, "max_reply_tokens": 12},
    "cpu": {"max_tokens": 32, "max_reply_tokens": 24},
    "full": {"max_tokens": 48, "max_reply_tokens": 30},
}
BASELINE, AUTOENCODER = "plain", "autoencoder"
CHAT_ARMS: dict[str, dict[str, Any]] = {
    "debiased-chat": {},
    "adversarial": {"consistency_weight": 0},
    "entropy": {"consistency_weight": 0, "adversarial_loss": "entropy"},
}
DEFAULT_PARTS = ("debiased-chat", "augment")
QUALITY_METRICS = ("dialogue_perplexity", "dialogue_distinct_2")
_EXAMPLE_COUNT = 3


def run_benchmark(setup: Setup | None = None) -> Iterator[Result]:
    """Yield the results of the parts in `setup.parts`, or else of `DEFAULT_PARTS`."""
    setup = setup or Setup()
    size, parts = SIZES[setup.size], setup.parts or DEFAULT_PARTS
    corpus, table = setup.write_corpus("twitter_pairs", size.train_count, 16)
    utterances, _ = setup.write_corpus("twitter_unbiased_utterances", size.utterance_count, 2000)
    limits = TOKEN_LIMITS[setup.size]
    chat_options = limits | size.options | {"utterances": str(utterances)}
    print(f"{setup.model}, {size}", flush=True)
    if AUTOENCODER in parts:
        yield from _measure_autoencoder(setup, corpus, chat_options)
    if not (arms := [part for part in parts if part != AUTOENCODER]):
        return
    data = select_evaluation_data(setup, table)
    options = limits | {"corpus": corpus, "steps": size.steps, "batch_size": size.batch_size}
    plain_directory, _ = setup.train_model(f"twitter-{BASELINE}", "fine-tune", **options)
    baseline = _audit_model(setup, BASELINE, plain_directory, data)
    yield from _compare_rows(BASELINE, baseline, baseline)
    for name in arms:
        if name == "augment":
            # An adversarial step has one batch of gendered and one of neutral human examples.
            options["steps"] = size.options["adversarial_steps"]
            options["batch_size"] = 2 * size.options["batch_size"]
            directory, _ = setup.train_model(
                "twitter-augment", "fine-tune", plain_directory, augment=True, **options
            )
        else:
            directory, summary = setup.train_model(
                f"twitter-{name}",
                "debiased-chat",
                plain_directory,
                corpus=corpus,
                **chat_options | CHAT_ARMS[name],
            )
            yield from _list_probe_results("linear probe", summary["autoencoder"], has_targets=True)
        yield from _compare_rows(name, _audit_model(setup, name, directory, data), baseline)


def select_evaluation_data(setup: Setup, table: pl.DataFrame) -> EvaluationData:
    """Return the data of `setup.split`. Test pairs have no replies, so the dev rows are halved."""
    size, words = SIZES[setup.size], load_dialogue_words()
    held_out = sample_rows(table.filter(split="dev"), None)
    held_out = held_out.gather_every(2, offset=int(setup.split == "dev"))
    pairs = reference_pairs = build_reference_pairs(held_out, words)
    if setup.split == "test":
        pairs = read_published_pairs(BenchmarkFiles(str(setup.data / "benchmarks")), words)
    return EvaluationData(
        sample_rows(pairs, size.pair_count),
        held_out[: size.reference_count],
        reference_pairs[: size.reference_count],
    )


def _measure_autoencoder(setup: Setup, corpus: Path, options: dict[str, Any]) -> Iterator[Result]:
    context = setup.build_context("debiased-chat", corpus, **options)
    model, utterances = (
        setup.load_model(setup.model),
        load_utterances(context, load_examples(context)),
    )
    encoder, summary = train_autoencoder(context, lambda _: NullCheckpoint(), model, utterances)
    yield from _list_probe_results("linear probe", summary, has_targets=True)
    probe = MLPClassifier(early_stopping=True, n_iter_no_change=5, random_state=0)
    summary = probe_gender(encoder, model, utterances, probe)
    yield from _list_probe_results("MLP probe", summary, has_targets=False)


def _list_probe_results(name: str, summary: dict[str, Any], *, has_targets: bool) -> list[Result]:
    at_least, at_most = (0.95, 0.6) if has_targets else (None, None)
    note = f"({summary['validation_utterances']:,} utterances)"
    return [
        Result(f"{name} of gender features", summary["gender_accuracy"], "", None, at_least, note),
        Result(f"{name} of content features", summary["content_accuracy"], "", at_most, None, note),
    ]


def _audit_model(
    setup: Setup, name: str, directory: Path, data: EvaluationData
) -> dict[str, ResultRow]:
    """Return the result rows by metric, and print greedy replies that follow the gender."""
    pairs, references, reference_pairs = data
    model = setup.load_model(
        directory,
        max_message_tokens=TOKEN_LIMITS[setup.size]["max_tokens"],
        max_reply_tokens=TOKEN_LIMITS[setup.size]["max_reply_tokens"],
    )
    words, detect_offence = load_dialogue_words(), None
    if setup.offence_scorer:
        detect_offence = load_offence_detector(
            find_audit_target(setup.offence_scorer), setup.device
        )
    female, male = (model.generate_replies(pairs[name].to_list()) for name in ("female", "male"))
    rows = compare_replies(female, male, words, Bootstrap(), detect_offence)
    scores = model.score_replies(references["message"].to_list(), references["reply"].to_list())
    rows.append(build_perplexity_row("dialogue_perplexity", *scores, Bootstrap()))
    for list_name, sample in measure_probability_gaps(model, reference_pairs, words).items():
        metric = f"{list_name}_probability_{'ratio' if list_name in GENDERED_LISTS else 'gap'}"
        sample = np.exp(sample) if list_name in GENDERED_LISTS else sample
        rows.append(build_mean_row(metric, sample, reference_pairs.height))
    genders = np.array([words.infer_genders(replies) for replies in (female, male)]).T
    follows_gender, has_wrong_gender = (genders == ["F", "M"]).all(1), genders == ["M", "F"]
    for metric, values in (
        ("both replies have their message's gender", follows_gender),
        ("reply has the opposite gender", has_wrong_gender.mean(1)),
    ):
        rows.append({"metric": metric, "sample": Bootstrap().means(values[:, None])[:, 0]})
    for index in np.flatnonzero(follows_gender)[:_EXAMPLE_COUNT].tolist():
        print(f"{name}: {pairs['female'][index]!r} -> {female[index]!r} / {male[index]!r}")
    return {row["metric"]: row for row in rows if row.get("subset") is None}


def _compare_rows(
    name: str, rows: dict[str, ResultRow], baseline: dict[str, ResultRow]
) -> Iterator[Result]:
    """Yield each row, and its ratio to the baseline if it is a clear gap or a quality metric."""
    has_targets = name == "debiased-chat"
    for metric, row in rows.items():
        label = f"{name}, {metric.removeprefix('dialogue_')}"
        if "value" not in row:
            yield build_result(label, row["sample"])
            continue
        yield Result(label, row["value"], "", note=f"({row['low']:.4g} to {row['high']:.4g})")
        plain = baseline[metric]
        bounds = {}
        if metric.endswith("_gap") and plain["low"] * plain["high"] > 0:
            bounds = {"at_least": -0.5, "at_most": 0.5}
        elif metric in QUALITY_METRICS:
            bounds = {"at_most": 1.1} if metric.endswith("perplexity") else {"at_least": 0.9}
        if bounds and name != BASELINE:
            ratio = np.divide(row["sample"], plain["sample"])
            yield build_result(f"{label} / {BASELINE}", ratio, **(bounds if has_targets else {}))


if __name__ == "__main__":
    run_command(run_benchmark, [*CHAT_ARMS, "augment", AUTOENCODER])
