"""The audit report. It is generated from each measure's declarations, with no per-measure code."""

from fairbios.report.audit.page import render_audit_page
from fairbios.report.audit.summary import summarise_audit

__all__ = ["render_audit_page", "summarise_audit"]
