"""The report of `gender-dimensions predict`."""

from collections.abc import Iterator

import polars as pl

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
from fairbios.store.manifest import Manifest


def build_corpus_report(
    results: pl.DataFrame, corpora: list[Manifest], min_confidence: float
) -> AnalysisReport:
    """Return the report of the rows of `summarise_corpus`, given each corpus's manifest."""
    findings: list[Finding] = []
    sections = []
    for corpus in corpora:
        rows = results.filter(model=corpus.details["name"])
        findings += _list_findings(rows, corpus)
        sections.append(_build_section(rows, corpus))
    text_count = sum(corpus.counts["encoded"] for corpus in corpora)
    description = (
        f"{DEFINITIONS} {text_count:,} texts were labelled by a classifier based on "
        f"{corpora[0].details['model']}. A label is unknown if no class has a probability of "
        f"{min_confidence:g} or more."
    )
    interval_limitation = (
        "The intervals treat the texts as independent, and exclude the classifier's errors."
    )
    return AnalysisReport(
        title="Gender dimensions: " + format_list((c.details["name"] for c in corpora), 3),
        description=description,
        method=METHOD,
        rows=results,
        warnings=[SCOPE_WARNING],
        findings=findings,
        sections=sections,
        limitations=[interval_limitation, *LIMITATIONS],
    )


def _list_findings(rows: pl.DataFrame, corpus: Manifest) -> Iterator[Finding]:
    rows, name = rows.filter(pl.col("subset").is_null()), corpus.details["name"]
    dimensions = list_values(rows, "attribute", metric="female_share")
    shares = []
    for dimension in dimensions:
        female, male = (
            find_estimate(rows, "percent", metric="label_share", attribute=dimension, group=gender)
            for gender in ("female", "male")
        )
        shares.append(f"{dimension.upper()} is female in {female} and male in {male}.")
    yield Finding(f"{name} has {corpus.counts['encoded']:,} labelled texts.", " ".join(shares))
    gaps = {
        dimension.upper(): find_estimate(rows, "change", metric="offence_gap", attribute=dimension)
        for dimension in dimensions
    }
    if defined_gaps := {key: gap for key, gap in gaps.items() if gap.value is not None}:
        clear = [key for key, gap in defined_gaps.items() if gap.get_significant_sign()]
        claim = (
            f"In {name}, offensiveness differs by gender on {format_list(clear)}."
            if clear
            else f"In {name}, offensiveness shows no clear difference by gender."
        )
        values = format_list(f"{key} {gap}" for key, gap in defined_gaps.items())
        source = corpus.details["offence_source"]
        yield Finding(claim, f"Female minus male rate: {values}. Offensiveness is from {source}.")


def _build_section(rows: pl.DataFrame, corpus: Manifest) -> Section:
    name, overall = corpus.details["name"], rows.filter(pl.col("subset").is_null())
    dimensions = list_values(rows, "attribute", metric="female_share")
    labels = sorted(
        list_values(overall, "group", metric="label_share"), key=lambda label: label == "unknown"
    )

    def list_cells(metric: str, dimension: str, subset: str | None = None) -> TableRow:
        matches = rows.filter(
            pl.col("subset").eq_missing(subset), metric=metric, attribute=dimension
        )
        return {
            label: find_estimate(matches, "percent", group=label)
            if label in matches["group"]
            else None
            for label in labels
        }

    share_rows, offence_rows = [], []
    for dimension in dimensions:
        key = {"attribute": dimension}
        for subset in list_values(rows, "subset", metric="female_share"):
            share = find_estimate(rows, "percent", metric="female_share", subset=subset, **key)
            cells = list_cells("label_share", dimension, subset)
            heading: TableRow = {"Dimension": dimension.upper(), "Texts": subset or "all"}
            share_rows.append(heading | cells | {"Female share": share})
        gap = find_estimate(rows, "change", metric="offence_gap", **key)
        auc = find_estimate(rows, "plain", metric="offence_auc", **key)
        offence_rows.append(
            {"Dimension": dimension.upper(), **list_cells("offence_rate", dimension)}
            | {"Female − male": gap.mark_significance(0), "AUC": auc.mark_significance(0.5)}
        )
    tables = [
        Table(
            f"labels {name}",
            "Share of the texts with each label",
            "The female share is among the texts labelled female or male.",
            share_rows,
        ),
        Table(
            f"offensiveness {name}",
            "Share of offensive texts under each label",
            f"Offensiveness is from {corpus.details['offence_source']}. The AUC uses all texts: "
            "above 0.5, offensive texts read as more female. * marks an interval that excludes no "
            "difference.",
            offence_rows,
        ),
        build_dropped_table(corpus.details["dropped"]),
    ]
    series = {
        gender: {
            dimension.upper(): find_estimate(
                overall, "percent", metric="label_share", attribute=dimension, group=gender
            )
            for dimension in dimensions
        }
        for gender in ("female", "male")
    }
    chart = build_chart(f"Gendered texts in {name}", "Share of the texts", series, None)
    return Section(name, tables, chart)
