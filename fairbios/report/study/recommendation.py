"""Describes the recommended arm and its accuracy cost. The evaluation makes the selection."""

from collections.abc import Iterator
from typing import Literal

from fairbios.measures.baseline import BASELINE_ARM_NAME
from fairbios.report.components.estimate import FormattedEstimate
from fairbios.report.components.text import Finding, format_label, format_list, format_quoted_list
from fairbios.report.study.findings import (
    MAX_LISTED_GAPS,
    build_gap_finding,
    describe_accuracy_problems,
)
from fairbios.report.study.flags import build_flag_findings
from fairbios.report.study.post_processing import describe_group_use
from fairbios.report.study.results import ArmResults, ModelResults

MAX_LISTED_ARMS = 5
_VIOLATION_LABELS = {
    "max_flip_rate": "over the flip rate limit",
    "accuracy_budget": "over budget",
}


def build_main_findings(model_results: ModelResults) -> list[Finding]:
    """Return the recommendation and its caveats, or the gap finding if there is only one arm."""
    if len(model_results.arms) == 1:
        return [build_gap_finding(model_results.baseline)]
    return [
        build_recommendation(model_results),
        *build_group_aware_findings(model_results),
        *build_comparison_findings(model_results),
        *build_flag_findings([model_results.recommended]),
    ]


def build_recommendation(model_results: ModelResults) -> Finding:
    """Return the recommended arm with its effects on the gap and accuracy, or why there is none."""
    arm, baseline = model_results.recommended, model_results.baseline
    if baseline.gap.value is None:
        return Finding("No mitigation can be recommended.", " ".join(build_gap_finding(baseline)))
    if arm is baseline:
        return Finding(
            "No mitigation is recommended.",
            " ".join(
                [
                    *_explain_baseline_selection(model_results),
                    f"Without mitigation, accuracy is {arm.accuracy} and the {arm.gap_label} is "
                    f"{arm.gap}, which is {_describe_gap_significance(arm)}.",
                ]
            ),
        )
    gap_change, accuracy_change = get_baseline_changes(arm)
    evidence = [
        f"The {arm.gap_label} goes from {baseline.gap.value_text} to {arm.gap.value_text}, a "
        f"change of {gap_change}, and the remaining gap is {_describe_gap_significance(arm)}.",
        f"Accuracy goes from {baseline.accuracy.value_text} to {arm.accuracy.value_text}, a "
        f"change of {accuracy_change}.",
        *describe_accuracy_problems(arm),
        *_describe_flip_rates(arm, baseline),
        describe_group_use(arm).description,
        f"It was selected on the validation set, {_describe_constraints(model_results)}.",
    ]
    if is_over_budget(arm, model_results):
        evidence.append("On the evaluation set, its accuracy loss exceeds that budget.")
    if _is_over_flip_limit(arm, model_results):
        evidence.append("On the evaluation set, its flip rate exceeds that limit.")
    if selection := format_selection(arm):
        evidence.append(f"It used {selection}.")
    return Finding(_format_claim(arm, baseline), " ".join(evidence))


def build_group_aware_findings(model_results: ModelResults) -> Iterator[Finding]:
    """Yield the results of the group-aware arms, if the recommendation could not select them."""
    arms = [arm for arm in model_results.arms if describe_group_use(arm).is_group_aware]
    if model_results.group_aware or not arms:
        return
    evidence = []
    for arm in arms[:MAX_LISTED_ARMS]:
        verb = "reads" if arm.needs_attribute_to_predict else "infers"
        evidence.append(
            f"“{arm.mitigation}” {verb} gender, and has accuracy {arm.accuracy.value_text}, "
            f"{arm.gap_label} {arm.gap.value_text} and flip rate {_get_flip_rate(arm).value_text}."
        )
    yield Finding(
        "Group-aware, and so recommended only with --group-aware: "
        f"{format_quoted_list((arm.mitigation for arm in arms), MAX_LISTED_ARMS)}.",
        " ".join([*evidence, "Treating people differently by gender may be unlawful."]),
    )


def get_baseline_changes(arm: ArmResults) -> tuple[FormattedEstimate, FormattedEstimate]:
    """Return the arm's paired changes from the baseline in the RMS TPR gap and in accuracy."""
    return (
        arm.get_estimate(f"{arm.main_gap_metric}_change", "change"),
        arm.get_estimate("accuracy_change", "change"),
    )


def is_over_budget(arm: ArmResults, model_results: ModelResults) -> bool:
    """Return whether the arm's accuracy loss on the evaluation set exceeds the budget."""
    budget = model_results.accuracy_budget
    _, accuracy_change = get_baseline_changes(arm)
    return budget is not None and -(accuracy_change.value or 0) > budget


def format_selection(arm: ArmResults, max_count: int = 2) -> str:
    """Return the strengths or combinations that the arm's fits selected, or "" if it has none."""
    fit_counts = arm.record.get("chosen", {})
    if len(fit_counts) == 1:
        return format_quoted_list(fit_counts)
    total = sum(fit_counts.values())
    return format_list(
        (f"“{candidate}” in {count} of {total} fits" for candidate, count in fit_counts.items()),
        max_count,
    )


def rank_against_recommended(arm: ArmResults) -> Literal["tied", "ahead"] | None:
    """Compare `arm` with the recommended arm in the RMS TPR gap and in accuracy.

    Returns:
        None if it is significantly worse in either, collapses a TPR or was not compared. Otherwise
        "ahead" if it is significantly better in either, and "tied" if not.
    """
    if arm.get_flag("collapse"):
        return None
    gap = arm.get_estimate(f"{arm.main_gap_metric}_vs_recommended", "change")
    accuracy = arm.get_estimate("accuracy_vs_recommended", "change")
    if gap.value is None or gap.get_significant_sign() > 0 or accuracy.get_significant_sign() < 0:
        return None
    return "ahead" if gap.get_significant_sign() or accuracy.get_significant_sign() else "tied"


def build_comparison_findings(model_results: ModelResults) -> Iterator[Finding]:
    """Yield the arms that tie with or outperform the recommended arm on the evaluation set."""
    tied_arms, better_arms = (
        [
            f"“{arm.mitigation}”{_format_exclusion(arm)}"
            for arm in model_results.arms[1:]
            if rank_against_recommended(arm) == rank
        ]
        for rank in ("tied", "ahead")
    )
    recommended_name = f"“{model_results.recommended.mitigation}”"
    gap_label = model_results.baseline.gap_label
    if tied_arms:
        yield Finding(
            f"Not significantly different from {recommended_name}: "
            f"{format_list(tied_arms, MAX_LISTED_ARMS)}.",
            f"The evaluation set shows no significant difference in accuracy or the {gap_label}.",
        )
    if better_arms:
        yield Finding(
            f"Better than {recommended_name} in accuracy or in the gap, on the evaluation set: "
            f"{format_list(better_arms, MAX_LISTED_ARMS)}.",
            f"That is, significantly better in the {gap_label} or in accuracy, and not "
            "significantly worse in the other. Selecting on the evaluation set would make the "
            "estimates optimistic.",
        )


def _format_claim(arm: ArmResults, baseline: ArmResults) -> str:
    gap_change, accuracy_change = get_baseline_changes(arm)
    name = f"“{arm.mitigation}”"
    if arm.get_flag("collapse"):
        return (
            f"{name} was best on the validation set, but collapses a group’s TPR on the "
            "evaluation set."
        )
    if gap_change.get_significant_sign() > 0:
        return f"{name} was best on the validation set, but widens the gap on the evaluation set."
    if not gap_change.get_significant_sign():
        if baseline.has_significant_gap():
            return (
                f"{name} was best on the validation set, but its effect on the gap is not "
                "significant."
            )
        return f"No TPR gap is significant, so this data cannot show that {name} is needed."
    accuracy_points = FormattedEstimate("points", abs(accuracy_change.value or 0)).value_text
    cost_text = (
        f"at a cost of {accuracy_points} points of accuracy",
        "with no significant loss of accuracy",
        f"and gains {accuracy_points} points of accuracy",
    )[accuracy_change.get_significant_sign() + 1]
    reduction = -(gap_change.value or 0) / (baseline.gap.value or 1)
    return f"Use {name}: it reduces the {arm.gap_label} by {reduction:.0%} {cost_text}."


def _get_flip_rate(arm: ArmResults) -> FormattedEstimate:
    return arm.get_estimate("flip_rate", "percent")


def _is_over_flip_limit(arm: ArmResults, model_results: ModelResults) -> bool:
    limit = model_results.max_flip_rate
    is_limited = limit is not None and not describe_group_use(arm).is_group_aware
    return is_limited and (_get_flip_rate(arm).value or 0) > (limit or 0)


def _describe_flip_rates(arm: ArmResults, baseline: ArmResults) -> Iterator[str]:
    if (flip_rate := _get_flip_rate(arm)).value is not None:
        yield (
            f"Swapping a text’s gender changes {flip_rate.value_text} of its decisions, against "
            f"{_get_flip_rate(baseline).value_text} without mitigation."
        )


def _get_violations(arm: ArmResults) -> list[str]:
    return arm.record.get("validation", {}).get("violations", [])


def _format_exclusion(arm: ArmResults) -> str:
    """Return why `arm` cannot be recommended, in parentheses after a space, or ""."""
    reasons = [describe_group_use(arm).label] if describe_group_use(arm).is_group_aware else []
    reasons += filter(None, map(_VIOLATION_LABELS.get, _get_violations(arm)))
    return f" ({', '.join(reasons)})" if reasons else ""


def _explain_baseline_selection(model_results: ModelResults) -> Iterator[str]:
    """Yield why no mitigation was selected, and which setting would admit one."""
    if not model_results.baseline.record.get("validation", {}).get("has_significant_gap", True):
        yield "The validation set shows no significant TPR gap to trade accuracy for."
        return
    yield (
        "On the validation set, no arm had a clearly smaller gap than the baseline "
        f"{_describe_constraints(model_results)}."
    )
    for violation, field_name, scale, template in (
        ("accuracy_budget", "accuracy_drop", 100, "loses {:.2f} points: see --accuracy-budget"),
        ("max_flip_rate", "flip_rate", 1, "has a flip rate of {:.1%}: see --max-flip-rate"),
    ):
        values = [
            (arm.record["validation"][field_name], arm.mitigation)
            for arm in model_results.arms[1:]
            if _get_violations(arm) == [violation] and _has_mitigation(arm)
        ]
        if values:
            value, name = min(values)
            yield f"There, “{name}” {template.format(scale * value)}."


def _has_mitigation(arm: ArmResults) -> bool:
    """Return False for an `auto` whose fits all selected the baseline."""
    return list(arm.record.get("chosen", {})) != [BASELINE_ARM_NAME]


def _describe_constraints(model_results: ModelResults) -> str:
    limits = []
    if (budget := model_results.accuracy_budget) is not None:
        limits.append(f"an accuracy budget of {100 * budget:g} points")
    if (max_flip_rate := model_results.max_flip_rate) is not None:
        scope = " for arms that are not group-aware" if model_results.group_aware else ""
        limits.append(f"a flip rate limit of {100 * max_flip_rate:g}%{scope}")
    return f"within {format_list(limits)}" if limits else "without limits"


def _describe_gap_significance(arm: ArmResults) -> str:
    if arm.gap.get_significant_sign():
        return "significant"
    class_labels = (format_label(row["subset"]) for row in arm.get_significant_gaps())
    if classes_text := format_quoted_list(class_labels, MAX_LISTED_GAPS):
        return f"not significant overall, but significant in {classes_text}"
    return "not significant"
