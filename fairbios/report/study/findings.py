"""Builds a study's warnings and baseline findings. Only significant effects are claimed."""

from collections import Counter
from collections.abc import Iterator
from operator import itemgetter

from fairbios.measures.classification.gaps import MIN_LARGE_CELL_SIZE
from fairbios.report.components.estimate import FormattedEstimate
from fairbios.report.components.text import Finding, format_label, format_list
from fairbios.report.study.results import ArmResults, StudyResults, has_large_cells

MAX_LISTED_GAPS = 3
# With fewer classes, a strong correlation often arises by chance.
MIN_TREND_CLASS_COUNT = 5


def build_warnings(study: StudyResults) -> list[Finding]:
    """Return the warnings about fictional data, a partial dataset and small samples."""
    details, warnings = study.dataset.details, []
    if details.get("fictional"):
        warnings.append(
            Finding(
                "The data is fictional.",
                "It contains generated biographies, so these results demonstrate fairbios and "
                "say nothing about real people or the web.",
            )
        )
    if details.get("partial"):
        warnings.append(
            Finding(
                "The dataset is partial.",
                "Some of its source files failed and were skipped. The dataset card lists them.",
            )
        )
    baseline = study.arms[0]
    gap_rows = baseline.get_rows("tpr_gap")
    if small_rows := [row for row in gap_rows if not has_large_cells(row)]:
        evidence = (
            f"They have fewer than {MIN_LARGE_CELL_SIZE} evaluated biographies of women or of men."
        )
        if undefined_count := sum(row["value"] is None for row in small_rows):
            evidence += f" In {undefined_count} of them a group is absent, so the gap is undefined."
        if baseline.excludes_small_cells:
            large_count = len(gap_rows) - len(small_rows)
            evidence += f" The {baseline.gap_label} covers the other {large_count}."
        if not study.settings["folds"]:
            evidence += " With --folds 4, every row would be evaluated."
        claim = f"Small samples in {len(small_rows)} of {len(gap_rows)} occupations."
        warnings.append(Finding(claim, evidence))
    return warnings


def build_baseline_findings(study: StudyResults, baseline: ArmResults) -> list[Finding]:
    """Return the findings on the gender gap, its trend, the flip rate and other attributes."""
    return [
        build_gap_finding(baseline),
        *_build_trend_findings(baseline),
        *_build_flip_findings(baseline),
        *(
            _build_attribute_finding(baseline.select_attribute(attribute))
            for attribute in study.additional_attributes
        ),
    ]


def build_gap_finding(arm: ArmResults) -> Finding:
    """Return whether `arm` has a significant gender gap in TPR, with the evidence."""
    accuracy = arm.accuracy
    evidence = [f"Accuracy is {accuracy} on {accuracy.n:,} held-out biographies."]
    if arm.gap.value is None:
        evidence.append("No occupation has evaluated biographies of both women and men.")
        return Finding("The gender gap cannot be measured on this data.", " ".join(evidence))
    evidence += [*describe_accuracy_problems(arm), _describe_rms_gap(arm)]
    if not arm.has_significant_gap():
        evidence.append(
            "This does not prove fairness: the true gap may be anywhere in the confidence interval."
        )
        return Finding("No gender gap is statistically significant.", " ".join(evidence))
    gap_rows = arm.get_significant_gaps()[:MAX_LISTED_GAPS]
    evidence += (_describe_class_rates(arm, row["subset"]) for row in gap_rows)
    claim = "The true positive rate (TPR) differs between women and men in the same occupation."
    return Finding(claim, " ".join(evidence))


def describe_accuracy_problems(arm: ArmResults) -> Iterator[str]:
    """Yield caveats about a degenerate classifier, whose small gap does not indicate fairness."""
    row_counts: Counter[str] = Counter()
    for row in arm.get_rows("tpr"):
        row_counts[row["subset"]] += row["n"]
    class_sizes = list(filter(None, row_counts.values()))
    majority_fraction = max(class_sizes) / sum(class_sizes)
    if arm.accuracy.get_significant_sign(majority_fraction) <= 0:
        yield (
            "Accuracy is not significantly above the majority-class baseline "
            f"({majority_fraction:.1%})."
        )
    recalled_classes = {row["subset"] for row in arm.get_rows("tpr") if row["value"]}
    if zero_tpr_count := len(class_sizes) - len(recalled_classes):
        yield (
            f"In {zero_tpr_count} of {len(class_sizes)} occupations the TPR is 0, which hides "
            "any gap."
        )


def _describe_class_rates(arm: ArmResults, label: str) -> str:
    tpr_rows = sorted(
        (
            row
            for row in arm.get_rows("tpr", subset=label)
            if row["group"] in arm.groups and row["n"]
        ),
        key=itemgetter("value"),
    )
    rate_texts = (
        f"{FormattedEstimate.from_row(row, 'percent').value_text} for {row['n']:,} "
        f"{arm.format_group(row['group'])}"
        for row in (tpr_rows[-1], tpr_rows[0])
    )
    return f"In “{format_label(label)}” the TPR is {format_list(rate_texts)}."


def _describe_rms_gap(arm: ArmResults) -> str:
    return (
        f"The {arm.gap_label} is {arm.gap}; sampling noise alone would give a fair model about "
        f"{arm.noise_floor.value_text}."
    )


def _build_trend_findings(arm: ArmResults) -> Iterator[Finding]:
    correlation = arm.get_estimate("gap_correlation", "plain")
    sign = correlation.get_significant_sign()
    class_count = sum(row["value"] is not None for row in arm.get_rows("tpr_gap"))
    if arm.has_significant_gap() and sign and class_count >= MIN_TREND_CLASS_COUNT:
        favoured_group = "majority" if sign > 0 else "minority"
        yield Finding(
            f"The TPR gaps favour each occupation’s {favoured_group} gender.",
            f"Across {class_count} occupations, the TPR gap correlates with the proportion of "
            f"women at r = {correlation}.",
        )


def _build_flip_findings(arm: ArmResults) -> Iterator[Finding]:
    flip_rate = arm.get_estimate("flip_rate", "percent")
    if flip_rate.value:
        yield Finding(
            "Gendered words alone change some predictions.",
            f"With each biography’s gender swapped, the counterfactual flip rate is {flip_rate}.",
        )


def _build_attribute_finding(arm: ArmResults) -> Finding:
    subject = f"TPR gaps by {arm.attribute_label}"
    if arm.gap.value is None:
        return Finding(f"{subject} cannot be measured.", "No occupation has two groups.")
    verdict = "significant" if arm.has_significant_gap() else "not significant"
    return Finding(f"{subject} are {verdict}.", _describe_rms_gap(arm))
