"""The audit flow: models -> audit -> report."""

from collections.abc import Sequence

from prefect import flow

from fairbios.errors import FairbiosError
from fairbios.flows.execution.artifacts import publish_report_location
from fairbios.flows.execution.context import RunContext, StageResult
from fairbios.flows.execution.local import select_model_concurrency
from fairbios.jobs.audit import (
    AuditJob,
    plan_audit_jobs,
    plan_audit_report_job,
    promote_audit_report,
)
from fairbios.measures.audit.plan import IncompleteAuditError
from fairbios.settings import Settings
from fairbios.settings.execution import StageName
from fairbios.store.manifest import Output
from fairbios.tasks.audit import audit_models
from fairbios.tasks.report import write_report


@flow(name="fairbios-audit")
def audit(settings: Settings, rerun_stage: StageName | None = None) -> str:
    """Measure the bias of models, and write their report.

    Args:
        settings: The same keys as a `--config` file.
        rerun_stage: A stage to run again although its outputs are valid.
    """
    with RunContext(settings, rerun_stage) as context:
        return str(run_audit_stages(context))


def run_audit_stages(context: RunContext) -> Output:
    """Run audit and report, and return the report.

    Raises:
        IncompleteAuditError: Some measures failed. Its `kept` is the report of the others.
    """
    settings, store = context.settings, context.store
    plan, jobs = plan_audit_jobs(settings)
    context.record_request("audit", "audit", sources=())
    context.gpu_deployment.parameters = {"steps": "audit"}

    audits = run_audit_stage(context, jobs)
    if not audits.outputs:
        raise FairbiosError(audits.describe_failures("audit"))

    report_job = plan_audit_report_job(settings, plan, jobs, audits.failures)
    context.run_stage(write_report, [report_job])
    url = promote_audit_report(store, report_job.output)
    publish_report_location(url, store.read_manifest(report_job.output).details["summary"])
    if audits.failures:
        error = IncompleteAuditError(audits.describe_failures("audit"))
        error.kept = report_job.output
        raise error
    return report_job.output


def run_audit_stage(context: RunContext, jobs: Sequence[AuditJob]) -> StageResult:
    """Run the audit stage, and return its failures instead of raising."""
    # Measures differ a hundredfold in run time, so one worker on all cores finishes first.
    max_concurrency = select_model_concurrency(context.settings, context.select_pending(jobs))
    return context.run_stage(
        audit_models, jobs, max_concurrency=max_concurrency, allow_failures=True
    )
