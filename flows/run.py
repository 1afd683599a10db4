"""The run flow: build, then study."""

from prefect import flow

from fairbios.flows.build import run_build_stages
from fairbios.flows.execution.context import RunContext
from fairbios.flows.study import run_study_stages
from fairbios.jobs.study.plan import check_study_settings
from fairbios.settings import Settings
from fairbios.settings.execution import StageName
from fairbios.store.manifest import Output


@flow(name="fairbios-run")
def run(settings: Settings, rerun_stage: StageName | None = None) -> str:
    """Build a dataset from crawl files, study it, and write the report.

    Args:
        settings: The same keys as a `--config` file.
        rerun_stage: A stage to run again although its outputs are valid.
    """
    with RunContext(settings, rerun_stage) as context:
        return str(run_all_stages(context))


def run_all_stages(context: RunContext, is_scheduled: bool = False) -> Output:
    """Run the stages of build and of study, and return the report."""
    check_study_settings(context.settings)
    dataset = run_build_stages(context, is_scheduled)
    return run_study_stages(context, dataset)
