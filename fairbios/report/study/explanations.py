"""Shows how a loss term affects a model: its name clusters and its weights for gendered words."""

from statistics import fmean
from typing import Any

from fairbios.report.components.axis import Axis
from fairbios.report.components.dot_plot import build_dot_plot
from fairbios.report.components.estimate import FormattedEstimate
from fairbios.report.components.plot import Chart
from fairbios.report.components.table import Table, TableRow
from fairbios.report.components.text import format_label
from fairbios.report.study.results import ArmResults

MAX_DISPLAYED_WEIGHTS = 14
_SERIES_LABELS = {"without": "without the loss", "with": "with the loss"}


def has_explanation(arm: ArmResults) -> bool:
    """Return whether `arm` has name clusters or word weights to show."""
    return bool(_get_explanation(arm, "name_clusters") or _get_word_weights(arm))


def build_cluster_table(arm: ArmResults) -> Table:
    """Return the size, most frequent names and group proportions of each name cluster."""
    rows: list[TableRow] = [
        {
            "Cluster": cluster_number,
            "Biographies": cluster["size"],
            "Commonest first names": ", ".join(cluster["names"]),
            **{
                f"Share of {arm.format_group(group)}": FormattedEstimate(
                    "percent", fraction, n=cluster["size"]
                )
                for group, fraction in cluster["shares"].items()
            },
        }
        for cluster_number, cluster in enumerate(_get_explanation(arm, "name_clusters"), 1)
    ]
    note = (
        "The clusters are computed from the name embeddings of the training set alone. The group "
        "proportions are counted afterwards, to show what the clusters are a proxy for."
    )
    return Table(f"name-clusters-{arm.name}", f"Name clusters: {arm.name}", note, rows)


def build_weight_chart(arm: ArmResults) -> Chart | None:
    """Plot the largest word weights with and without the loss. Return None if there are none."""
    if not (weights := _get_word_weights(arm)):
        return None
    weights_by_category = {
        f"{weight['word']}: {format_label(weight['class'])}": weight
        for weight in weights[:MAX_DISPLAYED_WEIGHTS]
    }
    series = {
        label: {
            category: FormattedEstimate("precise", weight[key])
            for category, weight in weights_by_category.items()
        }
        for key, label in _SERIES_LABELS.items()
    }
    values = (estimate.value for estimates in series.values() for estimate in estimates.values())
    axis = Axis.from_values("Weight for the occupation", [0, *values], "plain")
    title = f"Weights of gendered words: {arm.name}"
    before, after = (fmean(abs(weight[key]) for weight in weights) for key in ("without", "with"))
    caption = (
        f"Over all {len(weights):,} weights, the mean absolute value goes from {before:.3f} to "
        f"{after:.3f}."
    )
    plot = build_dot_plot(title, axis, list(weights_by_category), series, ("zero", 0))
    return Chart(f"word-weights-{arm.name}", arm.name, plot, caption)


def build_weight_table(arm: ArmResults) -> Table:
    """Return the weights of gendered words with and without the loss."""
    rows: list[TableRow] = [
        {
            "Word": weight["word"],
            "Occupation": format_label(weight["class"]),
            "Without the loss": weight["without"],
            "With it": weight["with"],
        }
        for weight in _get_word_weights(arm)
    ]
    note = "From a single fit, so there are no confidence intervals."
    return Table(f"word-weights-{arm.name}", f"Weights of gendered words: {arm.name}", note, rows)


def _get_word_weights(arm: ArmResults) -> list[dict[str, Any]]:
    """Return the word weights by descending absolute value without the loss."""
    weights = _get_explanation(arm, "gendered_words")
    return sorted(weights, key=lambda weight: -abs(weight["without"]))


def _get_explanation(arm: ArmResults, key: str) -> list[dict[str, Any]]:
    return arm.record.get("explanation", {}).get(key, [])
