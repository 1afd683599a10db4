"""The audits of a study's base and debiased encoders, and their result rows."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from fairbios.jobs.audit import AuditJob
from fairbios.measures.baseline import BASELINE_ARM_NAME
from fairbios.store.manifest import Output
from fairbios.store.store import Store

if TYPE_CHECKING:
    import polars as pl


@dataclass
class IntrinsicAuditPlan:
    """The audit jobs of a study, and the measures that it skips."""

    debiased_models: list[Output] = field(default_factory=list)
    """The study's debias outputs, which its saved arms need."""
    audits: dict[tuple[str, str], dict[str, AuditJob]] = field(default_factory=dict)
    """Each arm's job, by model and measure."""
    skip_reasons: dict[tuple[str, str], str] = field(default_factory=dict)
    """Why a measure is skipped, by model and measure."""

    @property
    def jobs(self) -> list[AuditJob]:
        """All jobs, sorted by encoder so that a worker loads each encoder once."""
        jobs = (job for jobs_by_arm in self.audits.values() for job in jobs_by_arm.values())
        return sorted(jobs, key=lambda job: job.target.source.version)

    def list_outputs(self) -> list[Output]:
        """Return the debiased models and the outputs of the audit jobs."""
        return [*self.debiased_models, *(job.output for job in self.jobs)]

    def describe_skipped(self) -> list[dict[str, Any]]:
        """Return one record for each skipped measure, for the evaluate job's fingerprint."""
        return [
            {"model": model, "mitigation": f"the measure {measure}", "reason": reason}
            for (model, measure), reason in self.skip_reasons.items()
        ]

    def read_result_rows(self, store: Store) -> Iterator[pl.DataFrame]:
        """Yield each arm's scores, and their changes from the baseline arm."""
        import polars as pl

        from fairbios.measures.audit.changes import compute_change_rows

        for (model, _), jobs_by_arm in self.audits.items():
            results = {arm_name: job.read_result(store) for arm_name, job in jobs_by_arm.items()}
            for arm_name, result in results.items():
                tables = [result.rows]
                if arm_name != BASELINE_ARM_NAME:
                    tables.append(compute_change_rows(results[BASELINE_ARM_NAME], result))
                for table in tables:
                    yield table.with_columns(model=pl.lit(model), mitigation=pl.lit(arm_name))
