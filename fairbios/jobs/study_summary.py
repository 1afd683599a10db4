"""The plain-text summary of a stored study."""

from collections import defaultdict
from collections.abc import Iterator
from textwrap import fill
from typing import Any


def describe_study(report: dict[str, Any], evaluation: dict[str, Any]) -> Iterator[str]:
    """Yield the table of arms, the skipped arms and the findings, from two manifests' `details`."""
    yield from report["table"]
    yield from _describe_skipped_arms(evaluation)
    yield ""
    for heading, findings in report["findings"].items():
        yield heading
        yield from (_format_list_item(" ".join(finding)) for finding in findings)
        yield ""


def _describe_skipped_arms(evaluation: dict[str, Any]) -> Iterator[str]:
    arms_by_cause = defaultdict(list)
    for arm in evaluation["left_out"]:
        reason = arm["reason"]
        for subject in (arm["model"], "labelled texts"):
            reason = reason.removeprefix(f"{arm['mitigation']} cannot apply to {subject}: ")
        arms_by_cause[arm["model"], reason].append(arm["mitigation"])
    for (model, reason), names in arms_by_cause.items():
        yield _format_list_item(
            f"Skipped for {model}: {', '.join(names)}. {reason[0].upper()}{reason[1:]}"
        )


def _format_list_item(text: str) -> str:
    printable = "".join(filter(str.isprintable, text))
    return fill(printable, 100, initial_indent="- ", subsequent_indent="  ", break_on_hyphens=False)
