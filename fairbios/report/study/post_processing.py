"""Reports the decision rules that failed validation."""

from collections.abc import Iterator

from fairbios.report.components.text import Finding
from fairbios.report.study.results import ArmResults


def build_rejected_rule_findings(arms: list[ArmResults]) -> Iterator[Finding]:
    """Yield a finding for each arm in which a fit left the classifier's decisions unchanged."""
    for arm in arms:
        if rejected_count := arm.record.get("rejected_rules"):
            fit_count = len(arm.record["training"])
            scope = f" in {rejected_count} of {fit_count} fits" if fit_count > 1 else ""
            yield Finding(
                f"“{arm.mitigation}” applies no post-processing{scope}.",
                "Its rule widened a gap or collapsed a TPR on the rows that it was fitted to, so "
                "the classifier’s own decisions are used.",
            )
