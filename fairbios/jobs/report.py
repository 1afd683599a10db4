"""The report stage: one HTML file, and its charts and tables as SVG, PDF, CSV and LaTeX."""

from typing import Any

from fairbios.jobs.datasets import get_adapter_class
from fairbios.jobs.datasets.adapter import DatasetAdapter
from fairbios.jobs.job import Job
from fairbios.settings import Settings
from fairbios.settings.study import StudySettings
from fairbios.store.manifest import Output
from fairbios.store.store import StagedOutput, Store

REPORT_FILE = "report.html"
RESULT_ROWS_PER_SECOND = 10_000


class ReportJob(Job):
    """Writes a study's page with its exports, and its terminal summary.

    Args:
        results: The output of the evaluate stage.
        dataset: The dataset version of the study.
        study_settings: The settings that the page lists, as JSON.
    """

    stage = "report"
    output_directory = "report"
    version = 8

    def __init__(self, results: Output, dataset: Output, study_settings: dict[str, Any]) -> None:
        self.results = results
        self.dataset = dataset
        self.study_settings = study_settings

    @property
    def label(self) -> str:
        return REPORT_FILE

    def get_inputs(self) -> list[Output]:
        return [self.results, self.dataset]

    def get_settings(self) -> dict[str, Any]:
        return self.study_settings

    def estimate_seconds(self, store: Store) -> float:
        return 1 + store.read_manifest(self.results).counts["rows"] / RESULT_ROWS_PER_SECOND

    def write_output(self, store: Store, staged: StagedOutput) -> None:
        from fairbios.measures.results import read_results
        from fairbios.report.study.page import render_study_page
        from fairbios.report.study.results import StudyResults
        from fairbios.report.study.summary import format_arm_table, summarise_findings

        study = StudyResults(
            read_results(store, self.results),
            store.read_manifest(self.dataset),
            store.read_manifest(self.results),
            self.study_settings,
        )
        layout = get_adapter_class(study.dataset.details).create_report_layout()
        page = render_study_page(study, layout)
        staged.subdirectories += page.write(staged.directory / REPORT_FILE)
        staged.details |= {
            "table": format_arm_table(study, layout),
            "findings": summarise_findings(study, layout),
        }


def plan_report_job(settings: Settings, results: Output, adapter: DatasetAdapter) -> ReportJob:
    """Return the report job, with the study settings that apply to the adapter's dataset."""
    names = StudySettings.model_fields.keys() - {"device", "study_name", *adapter.ignored_settings}
    return ReportJob(results, adapter.dataset, settings.model_dump(mode="json", include=names))


def promote_study_report(store: Store, job: ReportJob) -> str:
    """Make the job's results and report the latest, and return the URL of the page's copy."""
    with store.open_file(store.read_manifest(job.output), REPORT_FILE) as path:
        store.write_if_changed(REPORT_FILE, path.read_bytes())
    store.set_latest(job.results)
    store.set_latest(job.output)
    return store.get_url(REPORT_FILE)
