"""Builds the warnings and per-model conclusions of an audit."""

from fairbios.measures.audit.results import AuditResults
from fairbios.report.audit.section import MeasureSection, group_missing_results
from fairbios.report.components.text import Finding, format_list


def build_warnings(audit: AuditResults) -> list[Finding]:
    """Return a warning for each group of failed measures, with the error as its evidence."""
    return [
        Finding(f"No result for {models} from {format_list(measures)}.", error_message)
        for models, measures, error_message in group_missing_results(audit.failed)
    ]


def build_conclusion(sections: list[MeasureSection], model: str) -> Finding | None:
    """Return which measures detect significant bias in `model`, or None if none can test it."""
    attributes_by_measure: dict[str, list[str]] = {}
    for section in sections:
        for entry in section.bias_entries:
            estimate = entry.estimates.get(model)
            if estimate and estimate.value is not None:
                attributes = attributes_by_measure.setdefault(section.first_result.measure, [])
                if estimate.is_significant:
                    attributes.append(entry.key.attribute or "")
    if not attributes_by_measure:
        return None
    significant_measures = [
        _format_measure_name(measure, attributes)
        for measure, attributes in attributes_by_measure.items()
        if attributes
    ]
    other_measures = [name for name, attributes in attributes_by_measure.items() if not attributes]
    uncounted_measures = [
        section.first_result.measure
        for section in sections
        if _has_significant_headline(section, model)
        and not attributes_by_measure.get(section.first_result.measure)
    ]
    evidence = []
    if significant_measures:
        evidence.append(f"It shows in {format_list(significant_measures)}.")
    if other_measures:
        evidence.append(
            f"No significant bias in {format_list(other_measures)}, which does not prove fairness."
        )
    if uncounted_measures:
        evidence.append(
            f"An asterisk in {format_list(uncounted_measures)} is not counted: an unbiased model "
            "can also receive it."
        )
    if not significant_measures:
        claim = "No bias is statistically significant."
    elif (measure_count := len(attributes_by_measure)) > 1:
        claim = f"Bias is significant in {len(significant_measures)} of {measure_count} measures."
    else:
        claim = "Bias is statistically significant."
    return Finding(claim, " ".join(evidence))


def _has_significant_headline(section: MeasureSection, model: str) -> bool:
    return any(
        entry.estimates[model].is_significant
        for entry in section.headline_entries
        if model in entry.estimates
    )


def _format_measure_name(measure: str, attributes: list[str]) -> str:
    attributes_text = ", ".join(filter(None, dict.fromkeys(attributes)))
    return f"{measure} ({attributes_text})" if attributes_text else measure
