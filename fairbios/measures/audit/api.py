"""`fairbios.audit`: run an audit in the current process, without a store or Prefect."""

import logging
from collections.abc import Iterable
from os import PathLike, fspath
from typing import Any

import polars as pl

from fairbios.errors import FairbiosError, make_unknown_name_error
from fairbios.measures.audit.plan import IncompleteAuditError, find_targets, plan_audit
from fairbios.measures.audit.results import AuditResults
from fairbios.settings.audit import AUDIT_OPTIONS, AuditSettings

NameOrPath = str | PathLike[str]

logger = logging.getLogger("fairbios")


def audit(
    model: NameOrPath | Iterable[NameOrPath],
    measures: str | Iterable[str] | None = None,
    **options: Any,
) -> pl.DataFrame:
    """Measure bias in one or more models.

    Skipped measures and the measures' notes are logged as warnings.

    Args:
        model: A model name or path, or several.
        measures: A measure name, or several. By default, all compatible measures run.
        **options: Audit settings, such as `data`, `attributes`, `limit` and `seed`.

    Returns:
        The result rows of every model and measure.

    Raises:
        FairbiosError: If an option, a model or a measure is invalid, or a measure fails. If a
            measure fails, the error's `kept` attribute contains the rows of the other measures.
    """
    for name in sorted(options.keys() - AUDIT_OPTIONS):
        raise make_unknown_name_error("audit option", name, AUDIT_OPTIONS)
    options = {
        name: fspath(value) if isinstance(value, PathLike) else value
        for name, value in options.items()
    }
    if "attributes" in options:
        options["attributes"] = _normalise_names(options["attributes"])
    settings = AuditSettings.from_values(options | {"measures": _normalise_names(measures or ())})
    plan = plan_audit(find_targets(_normalise_names(model)), settings)
    for model_name, reasons in plan.skipped.items():
        for measure, reason in reasons.items():
            logger.warning("%s: %s is skipped: %s.", model_name, measure, reason)
    results, error_messages = [], []
    for measurement in plan.measurements:
        try:
            result = measurement.run()
        except FairbiosError as error:
            error_messages.append(f"{measurement.label}: {error}")
        else:
            results.append(result)
            for note in result.notes:
                logger.warning("%s: %s", measurement.label, note)
    rows = AuditResults(results, {}).rows
    if error_messages:
        audit_error = IncompleteAuditError("\n".join(error_messages))
        audit_error.kept = rows
        raise audit_error
    return rows


def _normalise_names(names: NameOrPath | Iterable[NameOrPath]) -> list[str]:
    return [fspath(name) for name in ([names] if isinstance(names, str | PathLike) else names)]
