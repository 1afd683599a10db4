"""Builds the tables that compare all arms of a study."""

from fairbios.measures.classification.gaps import MIN_LARGE_CELL_SIZE
from fairbios.report.components.estimate import (
    NO_DATA_VERDICT,
    NOT_SIGNIFICANT_VERDICT,
    FormattedEstimate,
)
from fairbios.report.components.table import Table, TableRow
from fairbios.report.study.recommendation import format_selection
from fairbios.report.study.results import ArmResults, StudyResults

MAX_LISTED_SELECTIONS = 20
_CHANGE_METRICS = {
    "Accuracy": "accuracy",
    "Balanced TPR": "balanced_tpr",
    "RMS gap": "gap_rms",
    "RMS gap, large samples": "gap_rms_large_cells",
    "Largest gap": "gap_max",
}


def build_overview_table(study: StudyResults) -> Table:
    """Return each arm's accuracy, RMS TPR gap and noise floor."""
    rows = [
        _build_row(arm, {"Accuracy": arm.accuracy, **_build_gap_cells(arm)}) for arm in study.arms
    ]
    note = (
        "Gaps are in percentage points. The noise floor is the expected RMS TPR gap of a fair "
        "model at these sample sizes."
    )
    if study.arms[0].excludes_small_cells:
        note += f" Large samples have at least {MIN_LARGE_CELL_SIZE} biographies per group."
    return Table("overview", "Accuracy, RMS TPR gap and noise floor", note, rows)


def build_additional_measures_table(study: StudyResults) -> Table:
    """Return each arm's balanced TPR, maximum TPR gap, RMS FPR gap and gap correlation."""
    rows = [
        _build_row(
            arm,
            {
                "Balanced TPR": arm.get_estimate("balanced_tpr", "percent"),
                "Largest gap": arm.get_estimate("gap_max", "points"),
                "RMS FPR gap": arm.get_estimate("fpr_gap_rms", "points"),
                "Correlation": arm.get_estimate("gap_correlation", "plain"),
            },
        )
        for arm in study.arms
    ]
    note = (
        "Balanced TPR is the macro-average over occupations. An occupation’s false positive rate "
        "(FPR) is the fraction of other biographies that are classified as it. The correlation is "
        "between each occupation’s TPR gap and its proportion of women; it is unreliable with few "
        "occupations."
    )
    return Table("further-measures", "Additional metrics", note, rows)


def build_change_table(study: StudyResults) -> Table:
    """Return each arm's paired changes from the baseline."""
    rows = [
        _build_row(
            arm,
            {
                "Measure": label,
                "Change": (change := FormattedEstimate.from_row(row, "change")),
                "Verdict": change.select_verdict(below="lower", above="higher"),
            },
            row["n"],
        )
        for arm in study.arms
        for label, metric in _CHANGE_METRICS.items()
        for row in arm.get_rows(f"{metric}_change")
    ]
    note = (
        "In percentage points. Confidence intervals are paired: both arms were evaluated on the "
        "same biographies."
    )
    return Table("changes", "Change from the baseline, “none”", note, rows)


def build_seed_table(study: StudyResults) -> Table:
    """Return each arm's accuracy and RMS TPR gap per seed."""
    rows = [
        _build_row(
            arm,
            {
                "Seed": row["subset"],
                "Accuracy": FormattedEstimate.from_row(row, "percent"),
                "RMS gap": arm.get_estimate("seed_gap_rms", "points", subset=row["subset"]),
            },
        )
        for arm in study.arms
        for row in arm.get_rows("seed_accuracy")
    ]
    return Table("seeds", "Results per seed", "The other tables give the mean over seeds.", rows)


def build_selection_table(study: StudyResults) -> Table:
    """Return the candidates that each arm's fits selected, and the one that was saved."""
    rows: list[TableRow] = [
        _build_key_cells(arm)
        | {"Chosen": format_selection(arm, MAX_LISTED_SELECTIONS), "Saved": arm.record["saved"]}
        for arm in study.arms
        if arm.record.get("chosen")
    ]
    note = "Each fit selects on its own validation set. The saved fit is used for prediction."
    return Table("choices", "Selected hyperparameters", note, rows)


def build_skipped_table(study: StudyResults) -> Table:
    """Return the arms that were skipped, with the reasons."""
    rows: list[TableRow] = [
        {"Model": record["model"], "Method": record["mitigation"], "Why": record["reason"]}
        for record in study.details.get("left_out", [])
    ]
    note = "These methods did not run, so they have no results."
    return Table("left-out", "Skipped methods", note, rows)


def build_flip_table(study: StudyResults) -> Table:
    """Return each arm's counterfactual flip rate and mean probability change."""
    rows = [
        _build_row(
            arm,
            {
                "Predictions changed": FormattedEstimate.from_row(row, "percent"),
                "Mean change in probability": arm.get_estimate("probability_change", "points"),
            },
            row["n"],
        )
        for arm in study.arms
        for row in arm.get_rows("flip_rate")
    ]
    note = (
        "The flip rate is the fraction of predictions that the swap changes. The change in "
        "probability is the absolute change for the true occupation, in percentage points."
    )
    return Table("flips", "Counterfactual flip rate", note, rows)


def build_probe_table(study: StudyResults) -> Table:
    """Return the accuracy of each arm's gender probes."""
    rows = [
        _build_row(
            arm,
            {
                "Probe": row["subset"],
                "Probe accuracy": (accuracy := FormattedEstimate.from_row(row, "percent")),
                "Verdict": accuracy.select_verdict(
                    below="below chance", above="detects gender", null_value=0.5
                ),
            },
            row["n"],
        )
        for arm in study.arms
        for row in arm.get_rows("probe_accuracy")
    ]
    note = "Chance level is 50%. On the original text, a working probe scores far above it."
    return Table("probes", "Gender probe accuracy on each arm’s input", note, rows)


def build_attribute_table(study: StudyResults, attribute: str) -> Table:
    """Return each arm's TPR gaps by `attribute`."""

    def build_cells(arm: ArmResults) -> TableRow:
        verdict = "significant" if arm.has_significant_gap() else NOT_SIGNIFICANT_VERDICT
        return _build_gap_cells(arm) | {
            "Largest gap": arm.get_estimate("gap_max", "points"),
            "Verdict": NO_DATA_VERDICT if arm.gap.value is None else verdict,
        }

    arms = [arm.select_attribute(attribute) for arm in study.arms]
    rows = [
        _build_row(arm, build_cells(arm), arm.get_estimate("gap_rms", "points").n) for arm in arms
    ]
    note = f"Each occupation’s TPR gap is {arms[0].contrast_label}, in percentage points."
    return Table(f"groups-{attribute}", f"TPR gaps by {arms[0].attribute_label}", note, rows)


def build_group_change_table(study: StudyResults, attribute: str) -> Table:
    """Return each arm's changes in mean TPR and accuracy for each group of `attribute`."""
    arms = [arm.select_attribute(attribute) for arm in study.arms]
    rows = [
        _build_row(
            arm,
            {
                "Group": arm.format_group(row["group"]),
                "Mean TPR, change": (change := FormattedEstimate.from_row(row, "change")),
                "Accuracy, change": arm.get_estimate(
                    "group_accuracy_change", "change", group=row["group"]
                ),
                "Verdict": change.select_verdict(below="hurt", above="helped"),
            },
            row["n"],
        )
        for arm in arms
        for row in arm.get_rows("group_tpr_change")
    ]
    note = (
        "Changes from “none”, in percentage points. The verdict refers to the mean TPR over "
        "occupations."
    )
    title = f"Per-group changes, by {arms[0].attribute_label}"
    return Table(f"group-changes-{attribute}", title, note, rows)


def _build_key_cells(arm: ArmResults) -> TableRow:
    return {"Model": arm.model, "Arm": arm.mitigation}


def _build_row(arm: ArmResults, cells: TableRow, sample_size: int | None = None) -> TableRow:
    """Return `cells` between the arm's names and `sample_size` (default: all evaluated rows)."""
    biography_count = arm.accuracy.n if sample_size is None else sample_size
    return _build_key_cells(arm) | cells | {"Biographies": biography_count}


def _build_gap_cells(arm: ArmResults) -> TableRow:
    cells: TableRow = {}
    for metric, suffix in arm.gap_suffixes.items():
        cells[f"RMS gap{suffix}"] = arm.get_estimate(metric, "points")
        cells[f"Noise floor{suffix}"] = arm.get_estimate(f"{metric}_noise", "points")
    return cells
