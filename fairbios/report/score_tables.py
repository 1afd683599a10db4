"""The per-group tables of `fairbios score`, for its terminal summary and its report."""

from typing import NamedTuple

from fairbios.measures.intervals import EPSILON
from fairbios.measures.rows import ResultRow
from fairbios.report.components.estimate import FormattedEstimate, Unit
from fairbios.report.components.table import Table, TableRow
from fairbios.report.study.results import ArmResults

FOUR_FIFTHS = 0.8


class GroupTableLayout(NamedTuple):
    """A table with one row per group and subset."""

    title: str
    note: str
    columns: dict[str, tuple[str, Unit]]
    """The metric and unit of each column, by heading."""
    subset_heading: str = "Class"
    key_metric: str | None = None
    """The metric that determines the table's rows and their counts. By default the first."""


SELECTION_LAYOUT = GroupTableLayout(
    "Selection",
    "The impact ratio is a group's selection rate divided by the highest group's.",
    {"Selection rate": ("selection_rate", "percent"), "Impact ratio": ("impact_ratio", "precise")},
)
RANKING_LAYOUT = GroupTableLayout(
    "Ranking",
    "Exposure is the mean of 1 / log2(1 + position). Its ratio is to the highest group's.",
    {
        "Top-k share": ("top_k_share", "percent"),
        "Exposure": ("exposure", "precise"),
        "Exposure ratio": ("exposure_ratio", "precise"),
    },
    key_metric="exposure",
)
ERROR_LAYOUT = GroupTableLayout(
    "Error rates",
    "Each class is compared with all others. Precision is the share of its predictions that are "
    "correct.",
    {"TPR": ("tpr", "percent"), "FPR": ("fpr", "percent"), "Precision": ("precision", "percent")},
)
CALIBRATION_LAYOUT = GroupTableLayout(
    "Calibration",
    "The gap is the mean probability minus the fraction of positive labels. The error is the mean "
    "absolute gap over ten bins.",
    {"Gap": ("calibration_gap", "change"), "Expected error": ("calibration_error", "points")},
)
RELIABILITY_LAYOUT = GroupTableLayout(
    "Reliability",
    "In a calibrated group, the two columns are equal in every bin.",
    {
        "Mean probability": ("calibration_probability", "percent"),
        "Positive labels": ("calibration_rate", "percent"),
    },
    "Bin",
)
COUNTERFACTUAL_LAYOUT = GroupTableLayout(
    "Counterfactuals",
    "The flip rate is the fraction of a group's decisions that differ for their counterfactuals.",
    {
        "Flip rate": ("group_flip_rate", "percent"),
        "Change in selection rate": ("counterfactual_selection_gap", "change"),
    },
)


def build_group_table(results: ArmResults, layout: GroupTableLayout) -> Table:
    """Return the table of `layout` for the attribute of `results`. It may have no rows."""
    key_metric = layout.key_metric or next(iter(layout.columns.values()))[0]
    rows: dict[tuple[str | None, str], TableRow] = {
        (row["subset"], row["group"]): {
            **({layout.subset_heading: row["subset"]} if row["subset"] else {}),
            "Group": row["group"],
            "Rows": row["n"],
        }
        for row in results.get_rows(key_metric)
    }
    for heading, (metric, unit) in layout.columns.items():
        for row in results.get_rows(metric):
            key = row["subset"], row["group"]
            if table_row := rows.get(key) or rows.get((None, row["group"])):
                table_row[heading] = FormattedEstimate.from_row(row, unit)
    title = f"{layout.title} by {results.attribute_label}"
    return Table(title, title, layout.note, list(rows.values()))


def describe_impact(ratio: ResultRow) -> str:
    """Return how an `impact_ratio` row fails the four-fifths rule, or "" if it does not."""
    if ratio["value"] is None or ratio["value"] >= FOUR_FIFTHS - EPSILON:
        return ""
    return f"{'significantly ' if ratio['high'] < FOUR_FIFTHS else ''}below {FOUR_FIFTHS}"
