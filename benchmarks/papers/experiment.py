"""An experiment: one study of a deterministic sample of the biographies, in a persistent store."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

import fairbios
from fairbios.api.results import BuildResult
from fairbios.errors import FairbiosError
from fairbios.mitigations.arm import Arm
from fairbios.mitigations.mitigation import Level
from fairbios.resources.benchmark_files import BenchmarkFiles
from fairbios.resources.corpus import WikiText
from fairbios.store.fingerprint import compute_fingerprint

IMPORTED_COLUMNS = ("split", "name", "occupation", "gender", "text")


@dataclass(frozen=True)
class Experiment:
    """The arguments of one `fairbios.study`, and the formatter of its result rows."""

    title: str
    model: str
    mitigations: tuple[str, ...]
    format_tables: Callable[[pl.DataFrame], Iterator[str]]
    settings: Mapping[str, Any] = field(default_factory=dict)
    row_count: int | None = None
    """The maximum number of training and validation rows, or with `folds` of all rows."""
    test_row_count: int | None = None
    """The maximum number of test rows, without `folds`."""
    is_balanced: bool = False
    """Sample equally many rows of each occupation, so that a small sample has no tiny cells."""
    occupations: tuple[str, ...] = ()
    """The occupations to retain. By default, all."""


def normalise_occupation(column: str) -> pl.Expr:
    """Return `column` with spaces for underscores, because copies of the dataset have either."""
    return pl.col(column).str.replace_all("_", " ")


def sample_rows(rows: pl.DataFrame, experiment: Experiment) -> pl.DataFrame:
    """Return the dataset's `rows` that `experiment` studies. A larger sample contains a smaller.

    Raises:
        FairbiosError: `rows` lacks one of `experiment.occupations`.
    """
    if experiment.occupations:
        occupation = normalise_occupation("occupation")
        rows = rows.filter(occupation.is_in(experiment.occupations))
        if missing := sorted({*experiment.occupations} - {*rows.select(occupation).to_series()}):
            raise FairbiosError(f"The dataset has no rows of the occupations {', '.join(missing)}.")
    # An id is a hash, so the lowest ids are a random sample.
    rows = rows.sort("id")
    parts = [(rows, experiment.row_count)]
    if not experiment.settings.get("folds"):
        parts = [
            (rows.filter(pl.col("split") != "test"), experiment.row_count),
            (rows.filter(split="test"), experiment.test_row_count),
        ]
    rank = pl.int_range(pl.len())
    if experiment.is_balanced:
        rank = rank.over("occupation")
    return pl.concat(
        part.sort(rank, maintain_order=True).head(row_count or part.height)
        for part, row_count in parts
    )


def run_experiment(experiment: Experiment, bios: BuildResult, output_directory: Path) -> str:
    """Run the jobs of `experiment` that have no output yet, and return its tables as Markdown.

    Args:
        experiment: The study to run.
        bios: The dataset of all biographies.
        output_directory: Receives one store for each distinct sample.
    """
    settings = dict(experiment.settings)
    arms = map(Arm.parse, experiment.mitigations)
    if any(arm.get_steps(Level.ENCODER) for arm in arms) and "corpus" not in settings:
        settings["corpus"] = _write_corpus(settings.get("data_directory"), output_directory)
    rows = sample_rows(bios.dataset, experiment)
    if rows.height < bios.dataset.height:
        digest = compute_fingerprint(rows["id"].to_list())[:8]
        store = output_directory / f"sample-{rows.height}-{digest}"
        bios = fairbios.build(rows.select(IMPORTED_COLUMNS), out=store)
    study = fairbios.study(bios, experiment.model, experiment.mitigations, **settings)

    evaluated_count = study.results.filter(metric="accuracy")["n"][0]
    description = (
        f"`{experiment.model}` on {rows.height:,} rows, of which {evaluated_count:,} are "
        f"evaluated. Report: {study.report}"
    )
    results = study.results.with_columns(map(normalise_occupation, ("subset", "predicted")))
    return "\n\n".join([f"## {experiment.title}", description, *experiment.format_tables(results)])


def _write_corpus(data_directory: str | None, output_directory: Path) -> Path:
    """Write WikiText-2's training sentences, and return the path.

    Without a corpus, a study would debias one encoder for each fold, on that fold's biographies.
    """
    sentences = WikiText(BenchmarkFiles(data_directory)).read_train_sentences()
    path = output_directory / "wikitext-2.txt"
    path.write_text("\n".join(sentences), encoding="utf-8")
    return path
