"""Builds the findings, tables and charts of a study of labelled texts."""

from collections.abc import Iterator
from functools import cached_property

import polars as pl

from fairbios.bios.groups.identity_groups import get_group_attribute, get_group_name
from fairbios.measures.classification.gaps import MIN_LARGE_CELL_SIZE
from fairbios.measures.classification.overlapping_groups import (
    ALL_TEXTS,
    ERROR_RATES,
    TARGETED_TEXTS,
    get_group_key,
)
from fairbios.measures.rows import ResultRow
from fairbios.report.components.dot_plot import build_dot_plot, build_interval_axis
from fairbios.report.components.estimate import FormattedEstimate, Unit
from fairbios.report.components.plot import Chart
from fairbios.report.components.table import Table, TableRow
from fairbios.report.components.text import Finding, format_quoted_list
from fairbios.report.study.post_processing import build_rejected_rule_findings
from fairbios.report.study.results import ArmResults, ModelResults, StudyResults
from fairbios.report.study.subgroups import (
    MAX_LISTED_GROUPS,
    count_groups,
    format_subgroup,
    format_subgroups,
    has_large_sample,
    sort_by_effect_size,
)

MAX_CHARTED_GROUPS = 20
CHARTED_GROUPS_NOTE = f"The largest groups, of those with at least {MIN_LARGE_CELL_SIZE} texts."
RATE_LABELS = {"fpr": "False positive rate (FPR)", "fnr": "False negative rate (FNR)"}
_FLAG_LABELS = {"spill_over": "spills over", "collapse": "collapses a TPR"}
_SUBGROUP_COLUMNS = ("attribute", "group", "subset")


def build_warnings(study: StudyResults) -> list[Finding]:
    """Return a warning if any group's error rate is based on a small sample."""
    report = GroupErrorReport(study, study.model_results[0])
    small_groups = {
        rate: {
            get_group_key(row)
            for row in report.get_subgroup_rows(rate)
            if count_groups(row) == 1 and not has_large_sample(row)
        }
        for rate in ERROR_RATES
    }
    if not any(small_groups.values()):
        return []
    evidence = (
        f"Of {report.group_count:,} groups, {len(small_groups['fpr']):,} have a sample of fewer "
        f"than {MIN_LARGE_CELL_SIZE} texts for the false positive rate, and "
        f"{len(small_groups['fnr']):,} for the false negative rate."
    )
    if not study.settings["folds"]:
        evidence += " With --folds 4, every row would be evaluated."
    return [Finding("Small samples can hide a gap or a change.", evidence)]


def format_targets(study: StudyResults) -> str:
    """Return the groups that the mitigations target, as a phrase."""
    return format_quoted_list(study.settings["targets"]) or "all groups"


def format_flags(arm: ArmResults) -> str:
    """Return the labels of the arm's flags, or "" if it has none."""
    return ", ".join(_FLAG_LABELS[flag["kind"]] for flag in arm.flags)


class GroupErrorReport:
    """The per-subgroup error rates of one model's arms.

    A subgroup is a single group, an intersection of groups, or an aggregate such as all texts.
    """

    def __init__(self, study: StudyResults, model_results: ModelResults) -> None:
        self.model, self.arms = model_results.model, model_results.arms
        self._baseline = model_results.baseline
        self._rows = study.rows.filter(model=self.model)
        self._rows_by_key = {
            (row["mitigation"], row["metric"], *map(row.get, _SUBGROUP_COLUMNS)): row
            for row in self._rows.to_dicts()
        }
        self._targeted_groups = {
            (get_group_attribute(group), get_group_name(group))
            for group in study.evaluation.settings["targeted"]
        }
        self.labels = list(dict.fromkeys(row["subset"] for row in self.get_subgroup_rows("fpr")))

    def get_subgroup_rows(self, metric: str) -> list[ResultRow]:
        """Return the baseline's rows of `metric`: aggregates first, then by descending size."""
        rows = self._rows.filter(mitigation=self._baseline.mitigation, metric=metric)
        is_group = pl.col("attribute").is_not_null()
        sort_keys = [is_group, -pl.col("n").sum().over("attribute", "group") * is_group]
        return rows.sort(sort_keys, maintain_order=True).to_dicts()

    @cached_property
    def group_count(self) -> int:
        """The number of single groups."""
        rows = self.get_subgroup_rows("fpr")
        return len({get_group_key(row) for row in rows if count_groups(row) == 1})

    def build_findings(self) -> list[Finding]:
        """Return the findings for the baseline, then one for each mitigated arm."""
        return [
            *self._build_low_recall_findings(),
            self._build_gap_finding(),
            *map(self._build_arm_finding, self.arms[1:]),
            *self._build_collapse_findings(),
            *build_rejected_rule_findings(self.arms),
        ]

    def build_overview_table(self) -> Table:
        """Return each arm's accuracy, aggregate error rates and counterfactual flip rate."""
        is_binary = len(self.labels) == 1
        aggregates = self._get_aggregate_rows(ALL_TEXTS, TARGETED_TEXTS) if is_binary else []
        rows = []
        for arm in self.arms:
            row: TableRow = {"Arm": arm.mitigation, "Accuracy": arm.accuracy}
            if len(self.arms) > 1:
                row["Change"] = self._get_difference(arm, "accuracy_change", {})
            for aggregate in aggregates:
                rate, scope = aggregate["metric"], aggregate["group"]
                heading = f"{rate.upper()}, {'all' if scope == ALL_TEXTS else 'targeted'}"
                row[heading] = self._get_estimate(arm, rate, aggregate, "percent")
            if arm.get_rows("flip_rate"):
                row["Flipped by a swap"] = arm.get_estimate("flip_rate", "percent")
            if arm.flags:
                row["Flag"] = format_flags(arm)
            rows.append(row)
        note = (
            "Changes are from “none”, in percentage points, and * marks a significant one. "
            "“Flipped by a swap” is the counterfactual flip rate: the fraction of texts with a "
            "targeted term whose prediction changes when the term is swapped."
        )
        return Table(f"arms-{self.model}", f"Results by arm: {self.model}", note, rows)

    def build_rate_table(
        self, rate: str, *, intersectional: bool, show_changes: bool = True
    ) -> Table:
        """Return an error rate by subgroup, with one column per arm.

        Args:
            rate: "fpr" or "fnr".
            intersectional: Whether to list intersections, rather than groups and aggregates.
            show_changes: Whether mitigated arms show changes from the baseline, rather than rates.
        """
        rows = []
        for subgroup in self.get_subgroup_rows(rate):
            if (count_groups(subgroup) > 1) != intersectional:
                continue
            row: TableRow = {"Group": subgroup["group"], "Attribute": subgroup["attribute"]}
            if not intersectional:
                is_targeted = get_group_key(subgroup) in self._targeted_groups
                row["Targeted"] = is_targeted if subgroup["attribute"] else None
            if len(self.labels) > 1:
                row["Label"] = subgroup["subset"]
            row["Texts"] = subgroup["n"]
            row[f"{rate.upper()}, none"] = FormattedEstimate.from_row(subgroup, "percent")
            if show_changes:
                gap = self._get_difference(self._baseline, f"{rate}_gap", subgroup)
                row["Gap to the rest"] = gap
            for arm in self.arms[1:]:
                if show_changes:
                    change = self._get_difference(arm, f"{rate}_change", subgroup)
                    row[f"Change, {arm.mitigation}"] = change
                else:
                    row[arm.mitigation] = self._get_estimate(arm, rate, subgroup, "percent")
            rows.append(row)
        kind = "intersection" if intersectional else "group"
        title = f"{RATE_LABELS[rate]} by {kind}{'' if show_changes else ', per arm'}: {self.model}"
        note = f"“Texts” counts those {'without' if rate == 'fpr' else 'with'} the label."
        if show_changes:
            note += (
                " Gaps and changes are in percentage points, and negative values are better. "
                "* marks a significant one."
            )
        name = f"{rate}-{kind}s{'-changes' if show_changes else ''}-{self.model}"
        return Table(name, title, note, rows)

    def select_charted_subgroups(self, rate: str) -> dict[str, ResultRow]:
        """Return the baseline's rows for the largest groups and those that change significantly.

        Returns:
            The rows by chart label. It is empty if the task is multiclass or no sample is large.
        """
        if len(self.labels) > 1:
            return {}
        changed_groups = {
            get_group_key(change)
            for arm in self.arms
            for change in arm.record["helped"] + arm.record["hurt"]
        }
        large_rows = [
            row
            for row in self.get_subgroup_rows(rate)
            if has_large_sample(row) and count_groups(row) < 2
        ]
        charted_rows = large_rows[:MAX_CHARTED_GROUPS] + [
            row for row in large_rows[MAX_CHARTED_GROUPS:] if get_group_key(row) in changed_groups
        ]
        group_names = [row["group"] for row in charted_rows]
        return {
            f"{name} ({row['attribute']})" if group_names.count(name) > 1 else name: row
            for name, row in zip(group_names, charted_rows, strict=True)
        }

    def get_rates(
        self, arm: ArmResults, rate: str, subgroups: dict[str, ResultRow]
    ) -> dict[str, FormattedEstimate]:
        """Return the arm's `rate` for each of `subgroups`, under the same keys."""
        return {
            key: self._get_estimate(arm, rate, row, "percent") for key, row in subgroups.items()
        }

    def build_rate_chart(self, rate: str) -> Chart | None:
        """Return a dot plot of `rate` by subgroup and arm, or None if no subgroup is charted."""
        if not (subgroups := self.select_charted_subgroups(rate)):
            return None
        series = {arm.mitigation: self.get_rates(arm, rate, subgroups) for arm in self.arms}
        title = f"{RATE_LABELS[rate]}: {self.model}"
        axis = build_interval_axis(RATE_LABELS[rate], series, "percent")
        reference_line = ("all texts, none", next(iter(subgroups.values()))["value"])
        plot = build_dot_plot(title, axis, list(subgroups), series, reference_line)
        return Chart(f"{rate}-{self.model}", title, plot, CHARTED_GROUPS_NOTE)

    def _get_aggregate_rows(self, *aggregate_names: str) -> list[ResultRow]:
        return [
            row
            for rate in ERROR_RATES
            for row in self.get_subgroup_rows(rate)
            if not row["attribute"] and row["group"] in aggregate_names
        ]

    def _get_estimate(
        self, arm: ArmResults, metric: str, subgroup: ResultRow, unit: Unit
    ) -> FormattedEstimate:
        row = self._rows_by_key.get((arm.mitigation, metric, *map(subgroup.get, _SUBGROUP_COLUMNS)))
        return FormattedEstimate.from_row(row, unit) if row else FormattedEstimate(unit)

    def _get_difference(
        self, arm: ArmResults, metric: str, subgroup: ResultRow
    ) -> FormattedEstimate | None:
        """Return a gap or a change with its significance set, or None if it is undefined."""
        estimate = self._get_estimate(arm, metric, subgroup, "change")
        return estimate.mark_significance(0) if estimate.value is not None else None

    def _format_rate_name(self, row: ResultRow) -> str:
        suffix = f" for “{row['subset']}”" if len(self.labels) > 1 else ""
        return row["metric"][:3].upper() + suffix

    def _format_changed_rates(self, changes: list[ResultRow]) -> str:
        rate_names = set(map(self._format_rate_name, changes))
        rates_text = f"the {min(rate_names)}" if len(rate_names) == 1 else "error rates"
        return f"{rates_text} of {format_subgroups(changes)}"

    def _build_low_recall_findings(self) -> Iterator[Finding]:
        """Yield a finding per label with an FNR above 50%, where a low FPR is not fairness."""
        for row in self._get_aggregate_rows(ALL_TEXTS):
            if row["metric"] == "fnr" and (row["value"] or 0) > 0.5:
                yield Finding(
                    f"The model misses most texts labelled “{row['subset']}”.",
                    f"Its FNR is {FormattedEstimate.from_row(row, 'percent')} on {row['n']:,} "
                    "texts. A model that rarely predicts a label has a low FPR in every group.",
                )

    def _build_collapse_findings(self) -> Iterator[Finding]:
        for arm in self.arms:
            if not (flag := arm.get_flag("collapse")):
                continue
            evidence = []
            for change in sort_by_effect_size(flag["hurt"])[:MAX_LISTED_GROUPS]:
                before, after = (
                    self._get_estimate(results, change["metric"][:3], change, "percent")
                    for results in (self._baseline, arm)
                )
                evidence.append(
                    f"The {self._format_rate_name(change)} of {format_subgroup(change)} rises "
                    f"from {before.value_text} to {after}, on {after.n:,} texts."
                )
            claim = f"“{arm.mitigation}” collapses a TPR of {format_subgroups(flag['hurt'])}."
            yield Finding(claim, " ".join(evidence))

    def _build_gap_finding(self) -> Finding:
        gap_rows = [
            row
            for rate in ERROR_RATES
            for row in self.get_subgroup_rows(f"{rate}_gap")
            if row["attribute"]
            and FormattedEstimate.from_row(row, "change").get_significant_sign() > 0
        ]
        gap_rows.sort(key=lambda row: -row["low"])
        accuracy = self._baseline.accuracy
        evidence = [f"Accuracy is {accuracy} on {accuracy.n:,} held-out texts."]
        if not gap_rows:
            evidence.append("This does not prove fairness: see the confidence intervals.")
            claim = "Without mitigation, no group has clearly more errors than the other texts."
            return Finding(claim, " ".join(evidence))
        for row in gap_rows[:MAX_LISTED_GROUPS]:
            group_rate, overall_rate = (
                self._get_estimate(self._baseline, row["metric"][:3], subgroup, "percent")
                for subgroup in (row, row | {"attribute": None, "group": ALL_TEXTS})
            )
            evidence.append(
                f"For {format_subgroup(row)} the {self._format_rate_name(row)} is {group_rate} on "
                f"{group_rate.n:,} texts, against {overall_rate.value_text} for all texts."
            )
        claim = f"Without mitigation, error rates are higher for {format_subgroups(gap_rows)}."
        return Finding(claim, " ".join(evidence))

    def _build_arm_finding(self, arm: ArmResults) -> Finding:
        name = f"“{arm.mitigation}”"
        decreases, increases = arm.record["helped"], arm.record["hurt"]
        cited_lists = [sort_by_effect_size(decreases), sort_by_effect_size(increases)]
        claim = f"{name} changes no group’s error rates significantly."
        if spill_over := arm.get_flag("spill_over"):
            gains, losses = (sort_by_effect_size(spill_over[key]) for key in ("helped", "hurt"))
            claim = (
                f"{name} spills over: it helps {format_subgroups(gains)}, and hurts "
                f"{format_subgroups(losses)}."
            )
            trade_offs = [
                change
                for change in increases
                if get_group_key(change) == get_group_key(gains[0]) and change not in losses
            ]
            cited_lists = [gains, trade_offs, losses]
        elif decreases or increases:
            clauses = (
                f"{verb} {self._format_changed_rates(changes)}"
                for verb, changes in (("lowers", decreases), ("raises", increases))
                if changes
            )
            claim = f"{name} {', and '.join(clauses)}."
        evidence = [
            f"{self._format_rate_name(change)} of {format_subgroup(change)}: "
            f"{self._get_difference(arm, change['metric'], change)}."
            for changes in cited_lists
            for change in changes[:MAX_LISTED_GROUPS]
        ]
        evidence.append(f"Accuracy: {arm.get_estimate('accuracy_change', 'change')}.")
        return Finding(claim, " ".join(evidence))
