"""The terminal summary of an audit. It omits detail tables, which may contain offensive text."""

from collections.abc import Iterator
from textwrap import shorten, wrap

from fairbios.measures.audit.results import AuditResults
from fairbios.report.audit.findings import build_warnings
from fairbios.report.audit.section import (
    MeasureSection,
    MetricEntry,
    build_sections,
    format_target_value,
    group_missing_results,
)
from fairbios.report.audit.tables import SIGNIFICANCE_NOTE, build_change_table
from fairbios.report.components.estimate import (
    NO_DATA_VERDICT,
    NOT_SIGNIFICANT_VERDICT,
    FormattedEstimate,
)
from fairbios.report.components.text import (
    INTERVAL_NOTE,
    align_columns,
    deduplicate_sentences,
    escape_control_characters,
)

MAX_LINE_LENGTH = 100
MAX_NOTE_LENGTH = 2 * MAX_LINE_LENGTH - 10


def summarise_audit(audit: AuditResults) -> str:
    """Return the headline metrics, notes and missing results of `audit` as plain text."""
    lines: list[str] = []
    seen_sentences: set[str] = set()
    sections = build_sections(audit.measure_results)
    has_multiple_models = len(audit.models) > 1
    for section in sections:
        lines.append(escape_control_characters(section.first_result.title))
        lines += _format_headline_metrics(section, has_multiple_models)
        for note in deduplicate_sentences(section.notes, seen_sentences):
            truncated_note = shorten(note, MAX_NOTE_LENGTH, placeholder=" … (see the report)")
            lines += _wrap_text(truncated_note, indent="  ")
        lines.append("")
    if has_multiple_models:
        lines += _format_changes(sections, baseline_model=next(iter(audit.models)))
    for models, measures, reason in group_missing_results(audit.left_out):
        prefix = f"Skipped for {models}" if has_multiple_models else "Skipped"
        lines += _wrap_text(f"{prefix}: {', '.join(measures)} ({reason}).")
    for warning in build_warnings(audit):
        lines += _wrap_text(" ".join(warning))
    if audit.measure_results:
        lines.append(f"{INTERVAL_NOTE} {SIGNIFICANCE_NOTE}")
    return "\n".join(lines)


def _format_headline_metrics(section: MeasureSection, has_multiple_models: bool) -> Iterator[str]:
    """Yield one line per entry, followed by one line per model if there are several."""
    entries = list(section.headline_entries)
    if has_multiple_models:
        for entry in entries:
            heading = "; ".join(filter(None, [entry.name, _format_target(entry)]))
            yield f"  {escape_control_characters(heading)}"
            rows = (
                [model, _format_estimate(estimate)] for model, estimate in entry.estimates.items()
            )
            yield from (f"    {line}" for line in align_columns(rows))
    else:
        rows = (
            [entry.name, *map(_format_estimate, entry.estimates.values()), _format_target(entry)]
            for entry in entries
        )
        yield from (f"  {line}" for line in align_columns(rows))


def _format_changes(sections: list[MeasureSection], baseline_model: str) -> Iterator[str]:
    """Yield the significant paired changes, which per-model confidence intervals do not show."""
    table = build_change_table(sections, baseline_model)
    defined_rows = [row for row in table.rows if row["Verdict"] != NO_DATA_VERDICT]
    if not defined_rows:
        return
    significant_rows = [row for row in defined_rows if row["Verdict"] != NOT_SIGNIFICANT_VERDICT]
    yield escape_control_characters(
        f"{table.title}: {len(significant_rows)} of {len(defined_rows)} are significant"
    )
    rows = (
        [str(cell) for heading, cell in row.items() if heading != "Count"]
        for row in significant_rows
    )
    yield from (f"  {line}" for line in align_columns(rows))
    yield ""


def _format_target(entry: MetricEntry) -> str:
    prefix = "" if entry.metric.unbiased is None else "unbiased: "
    return prefix + format_target_value(entry.metric)


def _format_estimate(estimate: FormattedEstimate) -> str:
    text = ", ".join(filter(None, [str(estimate), estimate.p_value_text]))
    return f"{text} *" if estimate.is_significant else text


def _wrap_text(text: str, indent: str = "") -> list[str]:
    return wrap(
        escape_control_characters(" ".join(text.split())),
        MAX_LINE_LENGTH,
        initial_indent=indent,
        subsequent_indent=indent + "  ",
        break_on_hyphens=False,
    )
