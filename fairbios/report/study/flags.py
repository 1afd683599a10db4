"""Describes the flags that the evaluation raised for each arm, with the supporting estimates."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from fairbios.report.components.table import Table, TableRow
from fairbios.report.components.text import (
    Finding,
    capitalise_first,
    format_label,
    format_list,
    format_quoted_list,
)
from fairbios.report.study.results import ArmResults, ModelResults

MAX_LISTED_ARMS, MAX_LISTED_CASES = 5, 3
Flag = dict[str, Any]


class FlagKind(NamedTuple):
    """The report text for one kind of flag."""

    label: str
    claim_template: str
    """A format string with the field `arms`."""
    description: str
    describe_cases: Callable[[Flag, ArmResults, ArmResults], Iterator[str]]
    """Yields clauses of evidence, given the flag, the flagged arm and the baseline."""


def _describe_collapse(flag: Flag, arm: ArmResults, baseline: ArmResults) -> Iterator[str]:
    for label, group in flag["cells"]:
        before, after = (
            results.select_attribute(flag["attribute"]).get_estimate(
                "tpr", "percent", subset=label, group=group
            )
            for results in (baseline, arm)
        )
        group_label = arm.select_attribute(flag["attribute"]).format_group(group)
        yield (
            f"the TPR of {after.n:,} {group_label} in “{format_label(label)}” falls from "
            f"{before.value_text} to {after}"
        )


def _describe_overshoot(flag: Flag, arm: ArmResults, baseline: ArmResults) -> Iterator[str]:
    for label in flag["classes"]:
        before = baseline.get_estimate("tpr_gap", "change", subset=label)
        after = arm.get_estimate("tpr_gap", "change", subset=label)
        yield f"in “{format_label(label)}” the TPR gap goes from {before.value_text} to {after}"


def _describe_uneven_effect(flag: Flag, arm: ArmResults, baseline: ArmResults) -> Iterator[str]:
    results = arm.select_attribute(flag["attribute"])
    if flag["widened"]:
        change = results.get_estimate(f"{results.main_gap_metric}_change", "change")
        yield f"the {results.gap_label} by {results.attribute_label} changes by {change}"
    for group in flag["hurt"]:
        change = results.get_estimate("group_tpr_change", "change", group=group)
        yield f"the mean TPR of {results.format_group(group)} changes by {change}"
    if flag["helped"]:
        group_labels = (
            (results if group in results.groups else arm).format_group(group)
            for group in flag["helped"]
        )
        yield f"the mean TPR rises for {format_list(group_labels, MAX_LISTED_CASES)}"


def _describe_levelling_down(flag: Flag, arm: ArmResults, baseline: ArmResults) -> Iterator[str]:
    for label, group in flag["cells"]:
        change = arm.get_estimate("tpr_change", "change", subset=label, group=group)
        yield f"the TPR of {arm.format_group(group)} in “{format_label(label)}” changes by {change}"


def _describe_probe_leakage(flag: Flag, arm: ArmResults, baseline: ArmResults) -> Iterator[str]:
    for probe_name in flag["probes"]:
        accuracy = arm.get_estimate("probe_accuracy", "percent", subset=probe_name)
        yield f"the {probe_name} probe has an accuracy of {accuracy}"


FLAG_KINDS = {
    "collapse": FlagKind(
        "collapses a TPR",
        "Collapses a group’s TPR: {arms}.",
        "In an occupation, a group’s TPR falls significantly, to less than half of what it is "
        "without mitigation.",
        _describe_collapse,
    ),
    "overshoot": FlagKind(
        "overshoots",
        "Overshoots, reversing the TPR gap: {arms}.",
        "A group whose TPR was significantly lower now has a significantly higher one. Complete "
        "erasure of gender has this effect where gender is correlated with the occupation.",
        _describe_overshoot,
    ),
    "uneven": FlagKind(
        "hurts a group",
        "Helps one group and hurts another: {arms}.",
        "The mean TPR falls significantly for a group that does not have the highest one, or the "
        "gap by another attribute or an intersection widens significantly.",
        _describe_uneven_effect,
    ),
    "levelling_down": FlagKind(
        "levels down",
        "Closes the TPR gap only by levelling down: {arms}.",
        "The TPR of the advantaged group falls significantly, and that of the other group does "
        "not rise significantly.",
        _describe_levelling_down,
    ),
    "hidden": FlagKind(
        "a probe still detects gender",
        "Narrows the TPR gap while a probe still detects gender: {arms}.",
        "The predictions are fairer, but the model’s input still encodes gender, so another "
        "classifier trained on that input may exploit it.",
        _describe_probe_leakage,
    ),
}


def get_flag_labels(arm: ArmResults) -> list[str]:
    """Return the display labels of the kinds of flag that `arm` has."""
    return [FLAG_KINDS[name].label for name in get_flag_kinds(arm)]


def get_flag_kinds(arm: ArmResults) -> list[str]:
    """Return the keys of `FLAG_KINDS` for which `arm` has a flag."""
    return [name for name in FLAG_KINDS if any(flag["kind"] == name for flag in arm.flags)]


def build_flag_findings(arms: list[ArmResults]) -> Iterator[Finding]:
    """Yield one finding for each kind of flag that any of `arms` has."""
    for name, kind in FLAG_KINDS.items():
        if flagged_arms := [arm.mitigation for arm in arms if name in get_flag_kinds(arm)]:
            arms_text = format_quoted_list(flagged_arms, MAX_LISTED_ARMS)
            yield Finding(kind.claim_template.format(arms=arms_text), kind.description)


def build_flag_table(model_results: ModelResults) -> Table:
    """Return the evidence for each flag of a model's arms."""
    rows: list[TableRow] = []
    for name, kind in FLAG_KINDS.items():
        for arm in model_results.arms:
            for flag in (flag for flag in arm.flags if flag["kind"] == name):
                cases = list(kind.describe_cases(flag, arm, model_results.baseline))
                if len(cases) > MAX_LISTED_CASES + 1:
                    cases[MAX_LISTED_CASES:-1] = ["…"]
                evidence = f"{capitalise_first('; '.join(cases))}."
                rows.append({"Arm": arm.mitigation, "Flag": kind.label, "Evidence": evidence})
    note = (
        "Flags are based on confidence intervals. A flag may be absent only because the sample is "
        "too small to detect the effect."
    )
    model = model_results.model
    return Table(f"flags-{model}", f"Evidence for the flags: {model}", note, rows)
