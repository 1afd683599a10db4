"""Compares each encoder's intrinsic audit scores with its extrinsic (downstream) gaps."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from fairbios.measures.audit.registry import AUDIT_MEASURES
from fairbios.measures.audit.results import MeasureResult
from fairbios.measures.statistics import verdicts
from fairbios.measures.statistics.verdicts import (
    IntervalEstimate,
    ScoreChange,
    Verdict,
    compute_verdict,
)
from fairbios.report.audit.section import MetricEntry, build_sections
from fairbios.report.audit.tables import format_unbiased_note
from fairbios.report.components.estimate import FormattedEstimate
from fairbios.report.components.table import Table, TableRow
from fairbios.report.components.text import Finding
from fairbios.report.study.recommendation import get_baseline_changes
from fairbios.report.study.results import ArmResults, ModelResults, StudyResults

GAP_SCORE_NAME, ACCURACY_SCORE_NAME = "the downstream gap", "downstream accuracy"
NO_IMPROVEMENT_TEXT = "No intrinsic score improves significantly."
SIGNIFICANCE_NOTE = (
    "A change from “none” is significant if its 95% confidence interval excludes 0. A gap or a "
    f"bias score must also change by {verdicts.MIN_RELATIVE_CHANGE:.0%} of its distance from the "
    "unbiased value."
)
VERDICT_DESCRIPTIONS = {
    "model damaged": (
        "A utility score or downstream accuracy is significantly worse, by more than "
        f"{verdicts.ACCURACY_TOLERANCE:.0%} of its value ({verdicts.PERPLEXITY_TOLERANCE:.0%} for "
        "perplexity)."
    ),
    "reduced": (
        "The downstream TPR gap is significantly smaller. If the baseline has no significant gap: "
        "an intrinsic score improves significantly, and a probe that detected the attribute no "
        "longer does."
    ),
    "hidden": "An intrinsic score or a probe improves significantly, but the bias is not reduced.",
    "no effect": "No score improves significantly.",
}
_ROLE_ORDER = ("bias", "detail", "probe", "utility")


@dataclass(frozen=True)
class IntrinsicComparison:
    """A comparison of one model's audited arms with its baseline."""

    model_results: ModelResults

    @property
    def baseline(self) -> ArmResults:
        """The unmitigated arm."""
        return self.model_results.baseline

    @cached_property
    def audited_arms(self) -> list[ArmResults]:
        """The mitigated arms that have audit rows. Empty if the baseline has none."""
        baseline, *arms = self.model_results.arms
        return [arm for arm in arms if arm.audit_rows.height and baseline.audit_rows.height]

    @cached_property
    def entries(self) -> dict[str, MetricEntry]:
        """The headline and utility entries by heading. Their estimates are keyed by arm name."""
        arms = (self.baseline, *self.audited_arms)
        results = [result for arm in arms for result in _build_measure_results(arm)]
        entries: dict[str, MetricEntry] = {}
        for section in build_sections(results):
            for entry in (*section.headline_entries, *section.utility_entries):
                if entries.setdefault(entry.name, entry) is not entry:
                    entries[f"{entry.name}, {section.first_result.measure}"] = entry
        return dict(
            sorted(entries.items(), key=lambda item: _ROLE_ORDER.index(item[1].metric.role))
        )

    def compute_arm_verdict(self, arm: ArmResults) -> Verdict:
        """Return the verdict for `arm` from its intrinsic and downstream changes."""
        return compute_verdict(
            [*self._get_intrinsic_changes(arm), *self._get_downstream_changes(arm)]
        )

    def build_findings(self) -> list[Finding]:
        """Return the verdict for each audited arm, with its evidence."""
        return [self._build_arm_finding(arm) for arm in self.audited_arms]

    def build_table(self) -> Table:
        """Return the verdict, downstream metrics and intrinsic scores of each audited arm."""

        def build_row(arm: ArmResults) -> TableRow:
            return {
                "Method": arm.mitigation,
                "Verdict": self.compute_arm_verdict(arm).name if arm in self.audited_arms else "",
                f"Downstream TPR gap{arm.main_gap_suffix}": arm.gap,
                "Downstream FPR gap": arm.get_estimate("fpr_gap_rms", "points"),
                "Counterfactual change": arm.get_estimate("probability_change", "points"),
                "Downstream accuracy": arm.accuracy,
            } | {name: entry.estimates.get(arm.mitigation) for name, entry in self.entries.items()}

        note = (
            f"In percentage points: the {self.baseline.gap_label}, the RMS FPR gap, and the change "
            "in the true class’s probability under the counterfactual swap. "
        ) + format_unbiased_note(entry.metric for entry in self.entries.values())
        rows = [build_row(arm) for arm in (self.baseline, *self.audited_arms)]
        model = self.model_results.model
        title = f"Intrinsic against extrinsic bias: {model}"
        return Table(f"intrinsic-{model}", title, note, rows, is_transposed=True)

    def _build_arm_finding(self, arm: ArmResults) -> Finding:
        verdict, baseline = self.compute_arm_verdict(arm), self.baseline
        downstream_estimates = {
            GAP_SCORE_NAME: [baseline.gap, arm.gap],
            ACCURACY_SCORE_NAME: [baseline.accuracy, arm.accuracy],
        }

        def describe_changes(prefix: str, score_names: list[str]) -> Iterator[str]:
            for name in score_names:
                before, after = downstream_estimates.get(name) or (
                    self.entries[name].estimates[arm_name]
                    for arm_name in (baseline.mitigation, arm.mitigation)
                )
                yield f"{prefix}: {name}, from {before.value_text} to {after.value_text}."

        evidence = [
            *describe_changes("Degraded", verdict.degraded_utility_scores),
            *(list(describe_changes("Improved", verdict.improved_scores)) or [NO_IMPROVEMENT_TEXT]),
            *describe_changes("Worsened", verdict.worsened_scores),
            *(f"Still detects {arm.attribute}: {probe}." for probe in verdict.detecting_probes),
        ]
        if arm.gap.value is not None:
            gap_change, _ = get_baseline_changes(arm)
            evidence.append(
                f"Downstream, the {arm.gap_label} goes from {baseline.gap.value_text} to "
                f"{arm.gap.value_text}, a change of {gap_change}."
            )
        if verdict.gap_status == "absent":
            evidence.append("The baseline has no significant gap to close.")
        if "+" in arm.mitigation:
            evidence.append("The downstream results and the verdict cover all steps of the arm.")
        return Finding(f"“{arm.mitigation}”: {verdict.name}.", " ".join(evidence))

    def _get_intrinsic_changes(self, arm: ArmResults) -> Iterator[ScoreChange]:
        for name, entry in self.entries.items():
            metric = entry.metric
            before, after = (
                _to_interval(entry.estimates.get(arm_name), metric.unbiased)
                for arm_name in (self.baseline.mitigation, arm.mitigation)
            )
            if not (before and after) or entry.key.attribute not in (None, arm.attribute):
                continue
            row = entry.find_change_row(arm.audit_rows)
            change = _to_interval(FormattedEstimate.from_row(row, "precise")) if row else None
            if metric.role == "utility" and metric.higher_is_better is not None:
                yield ScoreChange(
                    name, "utility", before, after, 0, metric.higher_is_better, change
                )
            elif metric.role in ("bias", "probe") and metric.unbiased is not None:
                yield ScoreChange(
                    name, metric.role, before, after, metric.unbiased, paired_change=change
                )

    def _get_downstream_changes(self, arm: ArmResults) -> Iterator[ScoreChange]:
        gap_change, accuracy_change = map(_to_interval, get_baseline_changes(arm))
        before, after = _to_interval(self.baseline.accuracy), _to_interval(arm.accuracy)
        if before and after:
            yield ScoreChange(
                ACCURACY_SCORE_NAME, "utility", before, after, paired_change=accuracy_change
            )
        before = _to_interval(self.baseline.gap.mark_significance(0), unbiased=0)
        if before and (after := _to_interval(arm.gap)):
            yield ScoreChange(GAP_SCORE_NAME, "gap", before, after, paired_change=gap_change)


def build_comparisons(study: StudyResults) -> list[IntrinsicComparison]:
    """Return a comparison for each model that has audited arms."""
    comparisons = map(IntrinsicComparison, study.model_results)
    return [comparison for comparison in comparisons if comparison.audited_arms]


def _build_measure_results(arm: ArmResults) -> Iterator[MeasureResult]:
    """Yield the arm's audit rows as one result per measure, with the arm name as the model."""
    for (measure_name,), rows in arm.audit_rows.partition_by("measure", as_dict=True).items():
        measure = AUDIT_MEASURES[str(measure_name)]
        metadata = measure.title, measure.harm, measure.metrics
        score_rows = rows.filter(pl.col("metric").is_in(list(measure.metrics)))
        yield MeasureResult(
            arm.mitigation, str(measure_name), *metadata, [], [], [], [], score_rows
        )


def _to_interval(
    estimate: FormattedEstimate | None, unbiased: float | None = None
) -> IntervalEstimate | None:
    """Return the confidence interval of `estimate`, or None if it has none.

    If the estimate is not significant, the interval is widened to include `unbiased`, so that
    it agrees with the p-value.
    """
    if estimate is None or estimate.value is None or estimate.low is None or estimate.high is None:
        return None
    included_value = estimate.value if unbiased is None or estimate.is_significant else unbiased
    return IntervalEstimate(
        estimate.value, min(estimate.low, included_value), max(estimate.high, included_value)
    )
