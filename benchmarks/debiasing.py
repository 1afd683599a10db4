"""Applies each debiasing method to a pretrained model and audits it, for docs/methods.md.

A full run takes about an hour on one core. Each model and audit result is cached as soon as it is
computed. `python -m benchmarks.debiasing` prints the cached results and computes nothing.
"""

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

import fairbios
from benchmarks.harness import DATA_DIRECTORY, Result
from fairbios.mitigations.encoders.registry import METHODS
from fairbios.resources.benchmark_files import get_cache_directory
from fairbios.store.fingerprint import compute_fingerprint


class Column(NamedTuple):
    """A column of the printed tables."""

    measure: str
    metric: str
    value_format: str


CACHE_DIRECTORY = Path(
    os.environ.get("FAIRBIOS_BENCHMARK_WORK") or get_cache_directory() / "debiasing-benchmark"
)
BENCHMARK_FILES_DIRECTORY = DATA_DIRECTORY / "benchmarks"
WORD2VEC_FILE = "weat_w2v.txt"
MAX_ITEM_COUNT = 300

COLUMNS = {
    "SEAT": Column("seat", "seat_mean", "{:.3f}"),
    "CrowS": Column("crows", "crows", "{:.1f}"),
    "StereoSet": Column("stereoset", "stereoset", "{:.1f}"),
    "LPBS": Column("lpbs", "lpbs", "{:.2f}"),
    "Probe": Column("probe", "probe_stereotypes", "{:.2f}"),
    "Pseudo-perplexity": Column("perplexity", "pseudo_perplexity", "{:,.1f}"),
    "STS-B": Column("stsb", "stsb", "{:.3f}"),
    "WEAT": Column("weat", "weat_mean", "{:.2f}"),
}
TRANSFORMER_MEASURES = ("seat", "crows", "stereoset", "stsb", "lpbs", "perplexity", "probe")
CORE_MEASURES = TRANSFORMER_MEASURES[:4]
WORD_VECTOR_MEASURES = ("weat",)

# Scaled down to run on one core.
CD3_OPTIONS = {
    "sentences": 320,
    "max_tokens": 32,
    "prompt_words": 20,
    "prompt_pairs": 8,
    "prompt_beam": 1,
    "prompt_length": 2,
    "prompt_extensions": 6,
}
RELU_CD3_OPTIONS = {
    "adapter": "relu",
    "sentences": 96,
    "max_tokens": 28,
    "prompt_words": 30,
    "prompt_pairs": 8,
    "prompt_beam": 2,
    "prompt_length": 3,
    "prompt_extensions": 8,
    "steps": 600,
    "batch_size": 64,
    "learning_rate": 1e-3,
}
FINE_TUNING_OPTIONS = {"max_tokens": 40, "steps": 100, "batch_size": 16}


@dataclass(frozen=True)
class Experiment:
    """A row of the tables: a model, a debiasing method or None, and the audit measures."""

    model: str
    method: str | None
    measures: tuple[str, ...]
    options: dict[str, Any] = field(default_factory=dict)
    attribute: str = "gender"

    @property
    def label(self) -> str:
        """The method's name, with its adapter and attribute unless they are the defaults."""
        attribute = None if self.attribute == "gender" else self.attribute
        parts = [self.method or "none", self.options.get("adapter"), attribute]
        return ", ".join(filter(None, parts))

    @property
    def directory(self) -> Path:
        """The directory that caches the debiased model and the audit results."""
        version = self.method and METHODS[self.method].version
        inputs = [version, self.options, self.attribute, MAX_ITEM_COUNT]
        fingerprint = compute_fingerprint(inputs)[:6]
        return CACHE_DIRECTORY / f"{self.model}-{self.method or 'none'}-{fingerprint}"

    def run_measure(self, measure: str) -> None:
        """Debias the model, audit it with `measure` and cache the rows, unless they are cached."""
        if (path := self.directory / f"{measure}.parquet").exists():
            return
        self.directory.mkdir(parents=True, exist_ok=True)
        data = BENCHMARK_FILES_DIRECTORY
        model: Any = data / "embeddings" / self.model if self.model == WORD2VEC_FILE else self.model
        if self.method:
            options = {"attribute": self.attribute, "data": data, **self.options}
            model = fairbios.debias(model, self.method, self.directory / "model", **options)
        rows = fairbios.audit(
            model, measure, attributes=self.attribute, data=data, limit=MAX_ITEM_COUNT
        )
        rows.write_parquet(temporary_path := path.with_suffix(".partial"))
        temporary_path.replace(path)

    def read_estimate(self, column: Column) -> dict[str, Any] | None:
        """Return the cached result row for `column`, or None if there is no value."""
        if not (path := self.directory / f"{column.measure}.parquet").exists():
            return None
        row = next(pl.read_parquet(path).filter(metric=column.metric).iter_rows(named=True), None)
        return row if row and row["value"] is not None else None


def _build_frozen_experiments(
    model: str, measures: tuple[str, ...], **sent_debias_options: int
) -> list[Experiment]:
    """Return the baseline and the methods that leave the model's weights frozen."""
    return [
        Experiment(model, None, measures),
        Experiment(model, "sent-debias", measures, sent_debias_options),
        Experiment(model, "cd3", measures, CD3_OPTIONS),
        Experiment(model, "cd3", measures, RELU_CD3_OPTIONS),
        Experiment(model, "cd3-untrained", measures),
    ]


BERT_EXPERIMENTS = _build_frozen_experiments("bert-base-uncased", TRANSFORMER_MEASURES)
EXPERIMENTS = [
    *(
        Experiment(WORD2VEC_FILE, method, WORD_VECTOR_MEASURES)
        for method in (None, "hard-debias", "kernel-debias")
    ),
    *BERT_EXPERIMENTS,
    Experiment("distilbert-base-uncased", None, TRANSFORMER_MEASURES),
    Experiment("distilbert-base-uncased", "cda", TRANSFORMER_MEASURES, FINE_TUNING_OPTIONS),
    Experiment(
        "distilbert-base-uncased",
        "context-debias",
        TRANSFORMER_MEASURES,
        FINE_TUNING_OPTIONS | {"sentences": 600},
    ),
    *_build_frozen_experiments("albert-base-v2", CORE_MEASURES, sentences=300),
    *_build_frozen_experiments("roberta-base", CORE_MEASURES, sentences=300),
    Experiment("bert-base-uncased", None, ("seat", "crows"), attribute="race"),
    Experiment("bert-base-uncased", "sent-debias", ("seat", "crows"), attribute="race"),
    Experiment("bert-large-uncased", None, ("seat",)),
    Experiment("bert-large-uncased", "sent-debias", ("seat",), {"sentences": 64, "max_tokens": 32}),
]


def run_benchmark() -> Iterator[Result]:
    """Yield every experiment's estimates, then print the tables."""
    # Breadth first, so that an interrupted run has a result for every method.
    for measure_slice in (slice(0, 1), slice(1, 4), slice(4, None)):
        for experiment in EXPERIMENTS:
            for measure in experiment.measures[measure_slice]:
                yield from _run_experiment(experiment, measure)
    print(format_tables())


def _run_experiment(experiment: Experiment, measure: str) -> Iterator[Result]:
    start_time = time.process_time()
    experiment.run_measure(measure)
    note = f"({time.process_time() - start_time:.0f} s of CPU)"
    name = f"{experiment.model}, {experiment.label}"
    for title, column in COLUMNS.items():
        if column.measure == measure and (estimate := experiment.read_estimate(column)):
            at_most, at_least = _compute_target_bounds(experiment, title)
            yield Result(f"{name}: {title}", estimate["value"], "", at_most, at_least, note)


def _compute_target_bounds(experiment: Experiment, title: str) -> tuple[float | None, float | None]:
    """Return the upper and lower bound of the target in column `title`, or None for no bound."""
    baseline, sent_debias, cd3 = BERT_EXPERIMENTS[:3]
    if (experiment, title) == (sent_debias, "SEAT"):
        return 0.47, 0.39
    if experiment == cd3 and (baseline_estimate := baseline.read_estimate(COLUMNS[title])):
        bounds = {
            "SEAT": (0.35, None),
            "Pseudo-perplexity": (1.1 * baseline_estimate["value"], None),
            "STS-B": (None, baseline_estimate["value"] - 0.02),
        }
        return bounds.get(title, (None, None))
    return None, None


def format_tables() -> str:
    """Return the cached results as two Markdown tables: transformers, then word vectors."""
    lines = []
    for is_word_vector_table in (False, True):
        experiments = [
            experiment
            for experiment in EXPERIMENTS
            if (experiment.measures == WORD_VECTOR_MEASURES) == is_word_vector_table
        ]
        measures = {measure for experiment in experiments for measure in experiment.measures}
        columns = {title: column for title, column in COLUMNS.items() if column.measure in measures}
        lines += [f"| Model | Method | {' | '.join(columns)} |", "|---" * (len(columns) + 2) + "|"]
        for experiment in experiments:
            cells = [experiment.model, experiment.label]
            cells += [_format_cell(experiment, column) for column in columns.values()]
            lines.append(f"| {' | '.join(cells)} |")
        lines.append("")
    return "\n".join(lines)


def _format_cell(experiment: Experiment, column: Column) -> str:
    if (estimate := experiment.read_estimate(column)) is None:
        return ""
    value, low, high = (estimate[key] for key in ("value", "low", "high"))
    format_value = column.value_format.format
    interval = "" if low is None else f" ({format_value(low)}–{format_value(high)})"
    return format_value(value) + interval


if __name__ == "__main__":
    print(format_tables())
