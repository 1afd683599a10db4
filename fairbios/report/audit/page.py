"""Renders the findings, charts and tables of an audit as one HTML page."""

from fairbios.measures.audit.results import AuditResults
from fairbios.report.audit import charts, tables
from fairbios.report.audit.findings import build_conclusion, build_warnings
from fairbios.report.audit.section import build_sections
from fairbios.report.components.page import Page, format_toml, render_page
from fairbios.report.components.text import deduplicate_sentences


def render_audit_page(audit: AuditResults) -> Page:
    """Render the HTML report of `audit`, with its downloadable charts and tables."""
    sections = build_sections(audit.measure_results)
    return render_page(
        "audit.html.j2",
        audit.rows,
        audit=audit,
        models=list(audit.models),
        sections=sections,
        warnings=build_warnings(audit),
        conclusions={model: build_conclusion(sections, model) for model in audit.models},
        get_unique_notes=lambda section: list(deduplicate_sentences(section.notes, set())),
        charts=charts,
        tables=tables,
        config=format_toml(audit.settings, leading_keys=["audit_models", "measures"]),
    )
