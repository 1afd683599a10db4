"""The terminal summary of a study: a table of its arms, and the main findings."""

from fairbios.report.components.text import INTERVAL_NOTE, Finding, align_columns
from fairbios.report.study.layouts import StudyLayout
from fairbios.report.study.results import StudyResults


def format_arm_table(study: StudyResults, layout: StudyLayout) -> list[str]:
    """Return the lines of a table with one row for each arm."""
    header = ("Model", "Arm", "Accuracy", *layout.get_summary_headings(study), "")
    rows = [
        (arm.model, arm.mitigation, str(arm.accuracy), *layout.format_summary_cells(arm))
        for arm in study.arms
    ]
    return [*align_columns([header, *rows]), INTERVAL_NOTE]


def summarise_findings(study: StudyResults, layout: StudyLayout) -> dict[str, list[Finding]]:
    """Return the warnings and each model's findings, by heading."""
    sections = {"Read this first": layout.build_warnings(study)}
    for model_results in study.model_results:
        sections[model_results.model] = layout.build_summary_findings(study, model_results)
    return {heading: findings for heading, findings in sections.items() if findings}
