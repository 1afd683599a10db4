"""Builds the findings, tables and terminal lines for genders other than female and male."""

from collections.abc import Iterator

from fairbios.report.components.estimate import FormattedEstimate, Unit
from fairbios.report.components.table import Table, TableRow
from fairbios.report.components.text import (
    Finding,
    align_columns,
    capitalise_first,
    escape_control_characters,
    format_label,
)
from fairbios.report.study.results import ArmResults, ModelResults, StudyResults


def build_findings(model_results: ModelResults) -> Iterator[Finding]:
    """Yield each other gender's accuracy and gaps, for the baseline and the recommended arm."""
    for arm in dict.fromkeys([model_results.baseline, model_results.recommended]):
        for gender in arm.other_genders:
            accuracy = arm.get_estimate("group_accuracy", "percent", group=gender)
            subject = f"{capitalise_first(arm.format_group(gender))} under “{arm.mitigation}”"
            if not accuracy.n:
                yield Finding(f"{subject}: none of their biographies was evaluated.", "")
                continue
            gaps = _get_pair_gaps(arm, gender, "pair_gap_rms", "points")
            evidence = (
                f"Their RMS TPR gap to {label} is {gap}"
                f"{', which is significant' * gap.get_significant_sign()}."
                for label, gap in gaps.items()
            )
            yield Finding(
                f"{subject}: accuracy is {accuracy} on {accuracy.n:,} held-out biographies.",
                " ".join(evidence),
            )


def build_overview_table(study: StudyResults) -> Table:
    """Return each arm's accuracy for each other gender, and its RMS TPR gaps to women and men."""
    rows = []
    for arm in study.arms:
        for gender in arm.other_genders:
            accuracy = arm.get_estimate("group_accuracy", "percent", group=gender)
            row: TableRow = {"Model": arm.model, "Arm": arm.mitigation}
            row |= {"Group": arm.format_group(gender), "Group accuracy": accuracy}
            for label, gap in _get_pair_gaps(arm, gender, "pair_gap_rms", "points").items():
                row[f"RMS gap to {label}"] = gap.mark_significance(0)
            rows.append(row | {"Biographies": accuracy.n})
    note = (
        "Gaps are in percentage points, over the occupations that have biographies of both "
        "groups. * marks a significant one."
    )
    return Table("other-genders", "Accuracy and RMS TPR gaps of other genders", note, rows)


def build_class_table(arm: ArmResults) -> Table:
    """Return each other gender's TPR in each class, and its gaps to women and men."""
    rows = []
    for gender in arm.other_genders:
        for label, rate in _get_class_rates(arm, gender).items():
            row: TableRow = {"Group": arm.format_group(gender), "Occupation": format_label(label)}
            row |= {"Biographies": rate.n, "TPR": rate}
            for name, gap in _get_pair_gaps(arm, gender, "pair_tpr_gap", "change", label).items():
                row[f"TPR gap to {name}"] = gap.mark_significance(0)
            rows.append(row)
    note = (
        "A gap is the group’s TPR minus that of women or men, in percentage points. * marks a "
        "significant one."
    )
    title = f"Other values of {arm.attribute}, by occupation: {arm.name}"
    return Table(f"other-genders-{arm.name}", title, note, rows)


def format_score_lines(results: ArmResults, max_class_count: int) -> Iterator[str]:
    """Yield the lines of `fairbios score` for each other gender, with its largest classes."""
    for gender in results.other_genders:
        accuracy = results.get_estimate("group_accuracy", "percent", group=gender)
        rows = [("Group accuracy", f"{accuracy} of {accuracy.n:,} rows")]
        for name, gap in _get_pair_gaps(results, gender, "pair_gap_rms", "points").items():
            rows.append((f"RMS TPR gap to {name}", str(gap)))
        for label, rate in list(_get_class_rates(results, gender).items())[:max_class_count]:
            rows.append((f"TPR in {label}", f"{rate} of {rate.n:,} rows"))
            gaps = _get_pair_gaps(results, gender, "pair_tpr_gap", "change", label)
            for name, gap in gaps.items():
                rows.append((f"  gap to {name}", f"{gap}{' *' * abs(gap.get_significant_sign())}"))
        yield ""
        yield escape_control_characters(f"Group {gender}, excluded from the gaps above")
        yield from align_columns(rows)


def _get_class_rates(arm: ArmResults, gender: str) -> dict[str, FormattedEstimate]:
    """Return the TPR of `gender` by class, for the classes where it has rows, largest first."""
    rows = sorted(arm.get_rows("tpr", group=gender), key=lambda row: -row["n"])
    return {row["subset"]: FormattedEstimate.from_row(row, "percent") for row in rows if row["n"]}


def _get_pair_gaps(
    arm: ArmResults, gender: str, metric: str, unit: Unit, subset: str | None = None
) -> dict[str, FormattedEstimate]:
    """Return `metric` between `gender` and each of F and M, by the label of the latter."""
    return {
        arm.format_group(group): arm.get_estimate(
            metric, unit, group=f"{gender} - {group}", subset=subset
        )
        for group in arm.groups
    }
