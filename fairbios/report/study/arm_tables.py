"""Builds the tables of a single arm."""

from fairbios.measures.rows import ResultRow
from fairbios.report.components.estimate import SMALL_SAMPLE_VERDICT, FormattedEstimate
from fairbios.report.components.table import Table, TableRow
from fairbios.report.components.text import capitalise_first, format_label
from fairbios.report.study.results import GENDER, ArmResults, has_large_cells

MAX_DISPLAYED_PAIRS = 12


def build_class_table(arm: ArmResults) -> Table:
    """Return the TPRs and gaps of each class, by the groups of `arm.attribute`."""
    groups_by_label = {arm.format_group(group): group for group in arm.groups}

    def build_row(gap_row: ResultRow) -> TableRow:
        subset = gap_row["subset"]
        rates = {
            label: arm.get_estimate("tpr", "percent", group=group, subset=subset)
            for label, group in groups_by_label.items()
        }
        row: TableRow = {"Occupation": format_label(subset)}
        if group_labels := arm.binary_group_labels:
            row |= {capitalise_first(label): rate.n for label, rate in rates.items()}
            row[f"Share of {group_labels[0]}"] = arm.get_estimate("share", "percent", subset=subset)
        else:
            row |= {"Biographies": gap_row["n"], "Smallest group": gap_row["smallest_cell"]}
        row |= {f"TPR, {label}": rate for label, rate in rates.items()}
        row["TPR gap"] = FormattedEstimate.from_row(gap_row, "change")
        row["Verdict"] = _get_gap_verdict(gap_row, arm)
        row["FPR gap"] = arm.get_estimate("fpr_gap", "change", subset=subset)
        if arm.get_rows("tpr_gap_change"):
            row["TPR gap, change"] = arm.get_estimate("tpr_gap_change", "change", subset=subset)
        return row

    note = (
        f"Gaps are {arm.contrast_label}, in percentage points. The verdict is corrected for "
        "multiple comparisons across occupations, so it is stricter than one confidence interval."
    )
    rows = list(map(build_row, sorted(arm.get_rows("tpr_gap"), key=lambda row: -row["n"])))
    if arm.attribute == GENDER:
        return Table(f"occupations-{arm.name}", f"By occupation: {arm.name}", note, rows)
    title = f"By occupation and {arm.attribute_label}: {arm.name}"
    return Table(f"groups-{arm.attribute}-{arm.name}", title, note, rows)


def build_compounding_table(arm: ArmResults) -> Table:
    """Return the observed and projected proportions of women in each occupation."""
    last_round = max((row["round"] for row in arm.get_rows("compounded_share")), default=0)
    rows: list[TableRow] = [
        {
            "Occupation": format_label(row["subset"]),
            "Biographies": row["n"],
            "In the data": arm.get_estimate("share", "percent", subset=row["subset"]),
            "Among true positives": arm.get_estimate(
                "true_positive_share", "percent", subset=row["subset"]
            ),
            f"After {last_round} rounds": FormattedEstimate.from_row(row, "percent"),
        }
        for row in arm.get_rows("compounded_share", round=last_round)
    ]
    note = "The first two proportions are observed. The last is a projection."
    return Table(f"compounding-{arm.name}", f"Proportion of women: {arm.name}", note, rows)


def build_flip_pair_table(arm: ArmResults) -> Table:
    """Return the (true, predicted) class pairs whose errors the gender swap most often corrects."""
    pairs = sorted(arm.get_rows("flip_pair"), key=lambda pair: -pair["low"])
    rows: list[TableRow] = [
        {
            "Who": arm.format_group(pair["group"]),
            "True occupation": format_label(pair["subset"]),
            "Taken for": format_label(pair["predicted"]),
            "Share": FormattedEstimate.from_row(pair, "percent"),
            "Cases": round(pair["value"] * pair["n"]),
            "Out of": pair["n"],
        }
        for pair in pairs[:MAX_DISPLAYED_PAIRS]
    ]
    note = "Biographies that are misclassified as written, and classified correctly once swapped."
    if len(pairs) > len(rows):
        note += (
            f" Showing the {len(rows)} of {len(pairs)} pairs with the highest lower confidence "
            "bound."
        )
    title = f"Errors that the gender swap corrects: {arm.name}"
    return Table(f"flip-pairs-{arm.name}", title, note, rows)


def build_proxy_word_table(arm: ArmResults) -> Table:
    """Return the words on which the gender probe relies most."""
    rows: list[TableRow] = [
        {
            "Word": row["subset"],
            heading: row["weight"],
            "Held-out biographies": row["n"],
            "Share of women": FormattedEstimate.from_row(row, "percent"),
        }
        for heading, metric in (("Weight", "proxy_weight"), ("Attention", "proxy_attention"))
        for row in arm.get_rows(metric)
    ]
    note = "Weights are standardised, and positive weights indicate women."
    if arm.get_rows("proxy_attention"):
        note = "Attention is the word’s mean attention weight within its text."
    return Table(f"proxy-words-{arm.name}", f"Proxy words: {arm.name}", note, rows)


def _get_gap_verdict(gap_row: ResultRow, arm: ArmResults) -> str:
    gap = FormattedEstimate.from_row(gap_row, "change")
    if gap.value is not None and not gap.get_significant_sign() and not has_large_cells(gap_row):
        return SMALL_SAMPLE_VERDICT
    above, below = [f"favours {label}" for label in arm.binary_group_labels] or ["significant"] * 2
    return gap.select_verdict(below=below, above=above)
