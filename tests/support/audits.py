"""Helpers for running an audit measure on local files and reading its results."""

from fairbios.measures.audit.plan import plan_audit
from fairbios.models.audit_target import find_audit_target
from fairbios.settings.audit import AuditSettings


def write_text_files(directory, texts_by_path):
    """Write each text to its path under `directory`, and return `directory` as a string."""
    for relative_path, text in texts_by_path.items():
        path = directory / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    return str(directory)


def run_audit_measure(measure_name, model_path, data_directory, **setting_overrides):
    """Run one measure on one model with 200 bootstrap draws, and return its `MeasureResult`."""
    settings = AuditSettings(
        measures=(measure_name,), data=data_directory, draws=200, **setting_overrides
    )
    [measurement] = plan_audit([find_audit_target(str(model_path))], settings).measurements
    return measurement.run()


def get_metric_estimate(result, metric, subset=None, **filters):
    """Return the value, low and high of the only row of `result` that matches the arguments."""
    filters = {"metric": metric, "subset": subset, **filters}
    [match] = [row for row in result.rows.iter_rows(named=True) if filters.items() <= row.items()]
    return match["value"], match["low"], match["high"]
