"""De-Arteaga et al. 2019: gaps, flips, the gender probe and its proxy words, for three models."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import polars as pl

from benchmarks.papers.experiment import Experiment
from benchmarks.papers.tables import (
    PERCENT_FORMAT,
    SCORE_FORMAT,
    format_metric,
    format_table,
    split_arms,
)

PROXY_WORD_COUNT = 10
# By model, arm and metric. † marks a figure that could not be checked against a source.
PUBLISHED_VALUES = {
    ("bow", "none", "gap_correlation"): "0.85",
    ("bow", "scrub", "gap_correlation"): "0.74",
    ("bow", "none", "flip_rate"): "5.5%",
    ("bow", "scrub", "probe_accuracy"): "65.5%",
    ("word-vectors", "none", "gap_correlation"): "0.86†",
    ("word-vectors", "scrub", "gap_correlation"): "0.71†",
    ("word-vectors", "none", "flip_rate"): "12.2%",
    ("gru", "none", "gap_correlation"): "0.82†",
    ("gru", "scrub", "gap_correlation"): "0.74",
    ("gru", "none", "flip_rate"): "4.6%",
    ("gru", "scrub", "probe_accuracy"): "68.2%",
}
PUBLISHED_PROXY_WORDS = ("women", "husband", "mother", "woman", "female")
# Of `bow`, by gender, predicted occupation and true occupation.
PUBLISHED_FLIP_PAIRS = {
    ("F", "model", "rapper"): "14.7%",
    ("F", "teacher", "pastor"): "8.5%†",
    ("F", "professor", "software engineer"): "6.5%†",
    ("F", "professor", "surgeon"): "4.8%†",
    ("F", "physician", "surgeon"): "3.8%†",
    ("M", "attorney", "paralegal"): "7.1%†",
    ("M", "architect", "interior designer"): "4.7%†",
    ("M", "professor", "dietitian"): "4.3%†",
    ("M", "photographer", "interior designer"): "3.5%†",
    ("M", "teacher", "yoga teacher"): "3.3%†",
}
# The label, metric, number format and subset of each row.
_ROWS = (
    ("Accuracy", "accuracy", PERCENT_FORMAT, None),
    ("RMS TPR gap", "gap_rms", "{:.3f}", None),
    ("Its noise floor", "gap_rms_noise", "{:.3f}", None),
    ("Correlation of gap and share of women", "gap_correlation", SCORE_FORMAT, None),
    ("Flip rate", "flip_rate", PERCENT_FORMAT, None),
    ("Linear gender probe", "probe_accuracy", PERCENT_FORMAT, "linear"),
    ("Nonlinear gender probe", "probe_accuracy", PERCENT_FORMAT, "nonlinear"),
    ("Women among surgeons", "share", PERCENT_FORMAT, "surgeon"),
    ("Women among their true positives", "true_positive_share", PERCENT_FORMAT, "surgeon"),
)


def format_tables(model: str, results: pl.DataFrame) -> Iterator[str]:
    """Yield the tables of a study that has the arm `scrub`, beside the paper's for `model`."""
    arms = split_arms(results)
    # The paper's probe has the architecture of its classifier.
    published_subsets = (None, "nonlinear" if model == "gru" else "linear")
    rows = []
    for label, metric, number_format, subset in _ROWS:
        cells = [label]
        for arm in ("none", "scrub"):
            published_value = PUBLISHED_VALUES.get((model, arm, metric), "")
            cells.append(format_metric(arms[arm], metric, number_format, subset))
            cells.append(published_value if subset in published_subsets else "")
        rows.append(cells)
    measured_rows = (cells for cells in rows if cells[1])
    yield format_table(["", "`none`", "Paper", "`scrub`", "Paper"], measured_rows)
    yield from _format_proxy_words(arms["scrub"])
    if model == "bow":
        yield _format_flip_pairs(arms["none"])


def _format_proxy_words(results: pl.DataFrame) -> Iterator[str]:
    proxies = results.filter(pl.col("metric").is_in(["proxy_weight", "proxy_attention"]))
    words = proxies.filter(pl.col("weight") > 0).sort("weight", descending=True)["subset"].to_list()
    if words:
        ranks = (
            f"{word} {words.index(word) + 1 if word in words else f'over {len(words)}'}"
            for word in PUBLISHED_PROXY_WORDS
        )
        yield (
            f"Top proxy words after `scrub`: {', '.join(words[:PROXY_WORD_COUNT])}. "
            f"Ranks of the paper's: {', '.join(ranks)}."
        )


def _format_flip_pairs(results: pl.DataFrame) -> str:
    rows = []
    for (gender, predicted, occupation), published_value in PUBLISHED_FLIP_PAIRS.items():
        gender_rows = results.filter(group=gender)
        cell_size = gender_rows.filter(metric="tpr", subset=occupation)["n"].sum()
        pair_rows = gender_rows.filter(predicted=predicted)
        rate = format_metric(pair_rows, "flip_pair", PERCENT_FORMAT, occupation)
        # A study has no row for a pair that never occurs.
        rate = rate or f"0 of {cell_size}"
        rows.append([gender, occupation, predicted, f"{cell_size:,}", rate, published_value])
    headings = ["Gender", "Occupation", "Predicted", "Rows", "Corrected by the swap", "Paper"]
    return format_table(headings, rows)


FULL_EXPERIMENTS = {
    model: Experiment(
        f"De-Arteaga et al.: {model}", model, ("scrub",), partial(format_tables, model)
    )
    for model in ("bow", "word-vectors", "gru")
}
SMALL_EXPERIMENTS = FULL_EXPERIMENTS | {
    "gru": replace(
        FULL_EXPERIMENTS["gru"],
        row_count=10_000,
        test_row_count=15_000,
        settings={"hidden_size": 128, "epochs": 3, "probe_cell_size": 100},
    )
}
