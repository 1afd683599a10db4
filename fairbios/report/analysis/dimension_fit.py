"""The report of `gender-dimensions fit`."""

from collections.abc import Mapping

import polars as pl

from fairbios.measures.dimensions.evaluation import MEAN_DIMENSION, WORD_COUNT_BASELINE
from fairbios.report.analysis.dimension_text import DEFINITIONS, LIMITATIONS, METHOD, SCOPE_WARNING
from fairbios.report.analysis.page import (
    AnalysisReport,
    Section,
    build_chart,
    build_dropped_table,
    find_estimate,
    list_values,
)
from fairbios.report.components.table import Table, TableRow
from fairbios.report.components.text import Finding, format_list
from fairbios.resources.dimension_tables import DIMENSIONS
from fairbios.store.manifest import Manifest


def build_fit_report(
    results: pl.DataFrame,
    training_rows: pl.DataFrame,
    model: Manifest,
    dropped_counts: Mapping[str, int],
    min_confidence: float,
) -> AnalysisReport:
    """Return the report of a trained classifier.

    Args:
        results: The rows of `evaluate_table`, for all test tables.
        training_rows: The imported rows of all splits.
        model: The manifest of the classifier.
        dropped_counts: The number of unused rows, by reason.
        min_confidence: The probability below which a label is `unknown`.
    """
    train = training_rows.filter(split="train")
    training = model.details["training"]
    description = (
        f"{DEFINITIONS} {model.details['model']} was trained on {train.height:,} rows and "
        f"{model.counts['train'] - train.height:,} synthetic examples. Epoch "
        f"{training['best_epoch']} of {training['epochs']} was kept."
    )
    warnings = [SCOPE_WARNING]
    if unlabelled := [name.upper() for name in DIMENSIONS if not train[name].count()]:
        has_synthetic_rows = model.counts["train"] > train.height
        consequence = "learnt only explicit cues" if has_synthetic_rows else "has no output"
        warnings.append(
            Finding(
                f"No training row is labelled for {format_list(unlabelled)}.",
                f"There, the classifier {consequence}.",
            )
        )
    if confused := _list_confused_dimensions(results):
        warnings.append(
            Finding(
                f"The heads do not separate {format_list(confused)} from the other dimensions.",
                "Another head predicts those labels about as well. Train on more rows or epochs.",
            )
        )
    table_names = list_values(results, "subset", metric="balanced_accuracy")
    findings = [_describe_accuracy(results.filter(subset=name), name) for name in table_names]
    sections = [
        _build_test_section(results.filter(subset=name), name, min_confidence)
        for name in list_values(results, "subset", metric="label_rate")
    ]
    data_tables = [_build_data_table(training_rows), build_dropped_table(dropped_counts)]
    no_test_rows = Finding(
        "The accuracy is not measured.", "No test split has both genders. Pass a table as --test."
    )
    return AnalysisReport(
        title="Gender dimensions: the classifier",
        description=description,
        method=METHOD,
        rows=results,
        warnings=warnings,
        findings=findings or [no_test_rows],
        sections=[*sections, Section("Training data", data_tables)],
        limitations=LIMITATIONS,
    )


def _list_confused_dimensions(results: pl.DataFrame) -> list[str]:
    """Return the dimensions on which another head is above chance, and within the own interval."""
    heads = results.filter(pl.col("model").is_in(DIMENSIONS), metric="balanced_accuracy")
    is_own = pl.col("model") == pl.col("attribute")
    own_low = pl.col("low").filter(is_own).first().over("subset", "attribute")
    confused = heads.filter(~is_own, pl.col("low") > 0.5, pl.col("value") >= own_low)
    return [name.upper() for name in DIMENSIONS if name in confused["attribute"]]


def _describe_accuracy(results: pl.DataFrame, name: str) -> Finding:
    results = results.filter(metric="balanced_accuracy")
    dimensions = list_values(results, "attribute", metric="balanced_accuracy")
    estimates = {
        dimension: find_estimate(results, "percent", attribute=dimension, model=dimension)
        for dimension in dimensions
    }
    headline = dimensions[-1]
    baseline = find_estimate(results, "percent", attribute=headline, model=WORD_COUNT_BASELINE)
    label = "Mean" if headline == MEAN_DIMENSION else headline.upper()
    parts = [f"{dimension.upper()} {estimates[dimension]}" for dimension in dimensions[:-1]]
    return Finding(
        f"{label} balanced accuracy on {name} is {estimates[headline]}.",
        f"{format_list(parts)}. " * bool(parts)
        + f"Counting gendered words gives {baseline}, and chance 50%.",
    )


def _build_test_section(results: pl.DataFrame, name: str, min_confidence: float) -> Section:
    accuracies, rates = (results.filter(metric=m) for m in ("balanced_accuracy", "label_rate"))
    dimensions = [d for d in DIMENSIONS if d in accuracies["attribute"]]
    series = {
        model if model == WORD_COUNT_BASELINE else f"{model.upper()} head": {
            dimension.upper(): find_estimate(
                accuracies, "percent", attribute=dimension, model=model
            )
            for dimension in dimensions
        }
        for model in (*DIMENSIONS, WORD_COUNT_BASELINE)
        if model in accuracies["model"]
    }
    accuracy_rows: list[TableRow] = [
        {"Labelled dimension": label}
        | {"Texts": series[WORD_COUNT_BASELINE][label].n}
        | {model: estimates[label] for model, estimates in series.items()}
        for label in map(str.upper, dimensions)
    ]
    rate_rows: list[TableRow] = [
        {
            "Dimension": rows["attribute"][0].upper(),
            "True label": rows["group"][0],
            "Texts": rows["n"][0],
        }
        | {label: find_estimate(rows, "percent", predicted=label) for label in rows["predicted"]}
        for rows in rates.partition_by("attribute", "group")
    ]
    tables = [
        Table(
            f"balanced accuracy {name}",
            "Balanced accuracy of every head on every dimension",
            "Female against male. A head far from 50% on another dimension confuses the two.",
            accuracy_rows,
        ),
        Table(
            f"labels {name}",
            "The labels that the classifier assigns",
            f"A label is unknown if no class has a probability of {min_confidence:g} or more.",
            rate_rows,
        ),
    ]
    chart = build_chart(f"Heads on {name}", "Balanced accuracy", series, ("Chance", 0.5))
    return Section(name, tables, chart)


def _build_data_table(rows: pl.DataFrame) -> Table:
    counts = rows.group_by("table", "split").agg(
        pl.len().alias("Rows"), *(pl.col(name).count().alias(name.upper()) for name in DIMENSIONS)
    )
    counts = counts.sort("table", "split").rename({"table": "Table", "split": "Split"})
    note = "ABOUT, TO and AS count the rows with that label. The dev split selects the epoch."
    return Table(
        "training data", "Rows by table and split", note, list(counts.iter_rows(named=True))
    )
