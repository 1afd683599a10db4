"""The debias flow: model -> debias -> debiased model."""

from prefect import flow

from fairbios.flows.execution.context import RunContext
from fairbios.jobs.debias import DebiasJob
from fairbios.settings import Settings
from fairbios.settings.execution import StageName
from fairbios.store.manifest import Output
from fairbios.tasks.debias import debias_model


@flow(name="fairbios-debias")
def debias(settings: Settings, rerun_stage: StageName | None = None) -> str:
    """Debias a model. The output is a model directory.

    Args:
        settings: The same keys as a `--config` file.
        rerun_stage: A stage to run again although its outputs are valid.
    """
    with RunContext(settings, rerun_stage) as context:
        return str(run_debias_stage(context))


def run_debias_stage(context: RunContext) -> Output:
    """Run debias, and return the output that holds the model."""
    job = DebiasJob.from_settings(context.settings)
    context.gpu_deployment.parameters = {"steps": "debias"}
    context.run_stage(debias_model, [job])
    return job.output
