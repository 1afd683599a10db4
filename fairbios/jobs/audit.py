"""The audit stage: one job for each model and measure, and the job that reports their results."""

from typing import TYPE_CHECKING, Any

from fairbios.jobs.debias import get_stored_inputs
from fairbios.jobs.job import Job, JobFailure
from fairbios.jobs.report import REPORT_FILE, ReportJob
from fairbios.measures.audit.plan import AuditPlan, Measurement, find_targets, plan_audit
from fairbios.settings import Settings
from fairbios.settings.audit import AUDIT_OPTIONS
from fairbios.store.manifest import Output
from fairbios.store.store import StagedOutput, Store

if TYPE_CHECKING:
    from fairbios.measures.audit.results import MeasureResult

AUDIT_FILE = "audit.html"
_SENTENCE_OPTIONS = {"pooling", "prompt"}


class AuditJob(Job):
    """Runs one measure on one model."""

    stage = "audit"
    output_directory = "audits"
    version = 1

    def __init__(self, measurement: Measurement) -> None:
        self.measurement = measurement
        self.target = measurement.audit.target
        self.uses_gpu = "encoder" in self.target.kinds

    @property
    def label(self) -> str:
        # The label is part of the fingerprint of `AuditReportJob`.
        return self.measurement.label

    def get_inputs(self) -> list[Output]:
        reads_corpus = "corpus" in self.measurement.measure.reads
        corpus = self.measurement.audit.corpus if reads_corpus else None
        return get_stored_inputs(self.target.source, corpus)

    def get_settings(self) -> dict[str, Any]:
        identity = self.measurement.identity
        # `status` matches on `name` to distinguish a stale output from a missing one.
        return {"name": f"{self.measurement.name} of {self.target.source.version}", **identity}

    def write_output(self, store: Store, staged: StagedOutput) -> None:
        result = self.measurement.run()
        result.save(staged.directory)
        staged.counts["rows"] = result.rows.height

    def read_result(self, store: Store) -> MeasureResult:
        """Return the result that this job wrote to `store`."""
        from fairbios.measures.audit.results import MeasureResult

        manifest = store.read_manifest(self.output)

        def read_file(filename: str) -> bytes:
            with store.open_file(manifest, filename) as path:
                return path.read_bytes()

        return MeasureResult.load(self.target.name, read_file)


class AuditReportJob(Job):
    """Writes an audit's result table, its page with the exports, and its terminal summary.

    Args:
        jobs: The audit jobs that succeeded.
        metadata: The fields of `AuditResults` other than `measure_results`.
    """

    stage = "report"
    output_directory = "audit-report"
    version = 4

    def __init__(self, jobs: list[AuditJob], metadata: dict[str, Any]) -> None:
        self.jobs = jobs
        self.metadata = metadata

    @property
    def label(self) -> str:
        return AUDIT_FILE

    def get_inputs(self) -> list[Output]:
        return [job.output for job in self.jobs]

    def get_settings(self) -> dict[str, Any]:
        return {**self.metadata, "runs": [job.label for job in self.jobs]}

    def write_output(self, store: Store, staged: StagedOutput) -> None:
        from fairbios.measures.audit.results import AuditResults
        from fairbios.measures.results import RESULTS_FILE
        from fairbios.report.audit import render_audit_page, summarise_audit

        results = AuditResults([job.read_result(store) for job in self.jobs], **self.metadata)
        results.rows.write_parquet(staged.directory / RESULTS_FILE)
        staged.subdirectories += render_audit_page(results).write(staged.directory / REPORT_FILE)
        staged.details["summary"] = summarise_audit(results)


def plan_audit_jobs(settings: Settings) -> tuple[AuditPlan, list[AuditJob]]:
    """Return the plan and its jobs, ordered by model so that a worker loads each model once."""
    plan = plan_audit(find_targets(settings.audit_models), settings)
    return plan, [AuditJob(measurement) for measurement in plan.measurements]


def plan_audit_report_job(
    settings: Settings, plan: AuditPlan, jobs: list[AuditJob], failures: list[JobFailure]
) -> AuditReportJob:
    """Return the job that reports the successful `jobs`, and lists the skipped and failed ones."""
    causes = {failure.output: failure.cause for failure in failures}
    failure_causes: dict[str, dict[str, str]] = {}
    for job in jobs:
        if cause := causes.get(job.output):
            last_line = cause.strip('"\n').splitlines()[-1]
            failure_causes.setdefault(job.target.name, {})[job.measurement.name] = last_line
    options = settings.model_dump(
        mode="json", include=AUDIT_OPTIONS - _SENTENCE_OPTIONS - {"device"}
    )
    options |= settings.model_dump(mode="json", include=_SENTENCE_OPTIONS, exclude_defaults=True)
    metadata = {
        "models": {job.target.name: job.target.to_record() for job in jobs},
        "left_out": plan.skipped,
        "failed": failure_causes,
        "settings": options,
    }
    return AuditReportJob([job for job in jobs if job.output not in causes], metadata)


def promote_audit_report(store: Store, report: Output) -> str:
    """Make `report` the latest, copy its page to the store's root, and return that copy's URL."""
    with store.open_file(store.read_manifest(report), REPORT_FILE) as path:
        page = path.read_bytes()
    store.write_if_changed(AUDIT_FILE, page)
    # Otherwise `REPORT_FILE` is a study's report.
    if store.get_latest(ReportJob.output_directory) is None:
        store.write_if_changed(REPORT_FILE, page)
    store.set_latest(report)
    return store.get_url(AUDIT_FILE)
