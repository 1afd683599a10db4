"""The parts of the study report that differ between biographies and labelled texts."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from fairbios.report.components.text import Finding
from fairbios.report.study import (
    arm_charts,
    arm_tables,
    explanations,
    findings,
    flags,
    intrinsic,
    labelled,
    model_comparison,
    other_genders,
    post_processing,
    recommendation,
    systems,
    trade_off,
)
from fairbios.report.study.results import GAP_LABELS, ArmResults, ModelResults, StudyResults


class StudyLayout(ABC):
    """Supplies the page's template and the terminal summary's columns and findings."""

    template_name: ClassVar[str]
    attribute_name: ClassVar[str]
    """The protected attribute, as it reads in "Requires ... to train"."""

    @abstractmethod
    def build_template_context(self, study: StudyResults) -> dict[str, Any]:
        """Return the variables that only this layout's template reads."""

    @abstractmethod
    def build_warnings(self, study: StudyResults) -> list[Finding]:
        """Return the caveats that precede all findings."""

    @abstractmethod
    def build_summary_findings(
        self, study: StudyResults, model_results: ModelResults
    ) -> list[Finding]:
        """Return one model's findings for the terminal."""

    @abstractmethod
    def get_summary_headings(self, study: StudyResults) -> tuple[str, ...]:
        """Return the headings of the terminal table's columns after accuracy."""

    @abstractmethod
    def format_summary_cells(self, arm: ArmResults) -> tuple[str, ...]:
        """Return an arm's cells in those columns, and its notes."""


class BiographyLayout(StudyLayout):
    """Reports gender gaps by occupation, and recommends an arm."""

    template_name = "study.html.j2"
    attribute_name = "gender"

    def build_template_context(self, study: StudyResults) -> dict[str, Any]:
        return {
            "build_baseline_findings": findings.build_baseline_findings,
            "recommendation": recommendation,
            "flags": flags,
            "other_genders": other_genders,
            "post_processing": post_processing,
            "trade_off": trade_off,
            "build_model_chart": model_comparison.build_trade_off_chart,
            "arm_charts": arm_charts,
            "arm_tables": arm_tables,
            "intrinsic_comparisons": intrinsic.build_comparisons(study),
            "verdict_descriptions": intrinsic.VERDICT_DESCRIPTIONS,
            "significance_note": intrinsic.SIGNIFICANCE_NOTE,
            "explanations": explanations,
            "explained_arms": list(filter(explanations.has_explanation, study.arms)),
        }

    def build_warnings(self, study: StudyResults) -> list[Finding]:
        return [*systems.build_system_warnings(study), *findings.build_warnings(study)]

    def build_summary_findings(
        self, study: StudyResults, model_results: ModelResults
    ) -> list[Finding]:
        """Return the main finding with its evidence, and the claims of the others."""
        other_findings = (
            *recommendation.build_comparison_findings(model_results),
            *flags.build_flag_findings(model_results.arms),
            *intrinsic.IntrinsicComparison(model_results).build_findings(),
        )
        main_finding = recommendation.build_main_findings(model_results)[0]
        return [
            main_finding,
            *(Finding(finding.claim, "") for finding in other_findings),
            *post_processing.build_rejected_rule_findings(model_results.arms),
            *other_genders.build_findings(model_results),
        ]

    def get_summary_headings(self, study: StudyResults) -> tuple[str, ...]:
        has_selection = any(arm.record["chosen"] for arm in study.arms)
        gap_headings = (GAP_LABELS[metric] for metric in study.arms[0].gap_suffixes)
        return *gap_headings, "Flip rate", "Selected most often" if has_selection else ""

    def format_summary_cells(self, arm: ArmResults) -> tuple[str, ...]:
        group_use_label = post_processing.describe_group_use(arm).label
        notes = {
            "recommended": arm.record["recommended"],
            group_use_label: group_use_label,
            flags.FLAG_KINDS["collapse"].label: arm.get_flag("collapse"),
        }
        return (
            *(
                str(arm.get_estimate(metric, "points")).replace(" points", "")
                for metric in arm.gap_suffixes
            ),
            arm.get_estimate("flip_rate", "percent").value_text,
            next(iter(arm.record["chosen"]), "").removeprefix(f"{arm.mitigation}="),
            ", ".join(note for note, applies in notes.items() if applies),
        )


class LabelledTextLayout(StudyLayout):
    """Reports each group's error rates, and recommends no arm."""

    template_name = "study_labelled.html.j2"
    attribute_name = "the groups"

    def build_template_context(self, study: StudyResults) -> dict[str, Any]:
        return {
            "targets_text": labelled.format_targets(study),
            "build_group_charts": model_comparison.build_group_charts,
            "reports": [
                labelled.GroupErrorReport(study, results) for results in study.model_results
            ],
        }

    def build_warnings(self, study: StudyResults) -> list[Finding]:
        return [*systems.build_system_warnings(study), *labelled.build_warnings(study)]

    def build_summary_findings(
        self, study: StudyResults, model_results: ModelResults
    ) -> list[Finding]:
        return labelled.GroupErrorReport(study, model_results).build_findings()

    def get_summary_headings(self, study: StudyResults) -> tuple[str, ...]:
        return "Error rates lowered", "raised"

    def format_summary_cells(self, arm: ArmResults) -> tuple[str, ...]:
        is_mitigated = arm.mitigation != "none"
        counts = (str(len(arm.record[key])) * is_mitigated for key in ("helped", "hurt"))
        return *counts, labelled.format_flags(arm)
