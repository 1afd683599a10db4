"""The study flow: dataset -> debias -> encode -> fit -> audit -> evaluate -> report."""

from prefect import flow

from fairbios.errors import FairbiosError
from fairbios.flows.audit import run_audit_stage
from fairbios.flows.execution.artifacts import publish_report_location, publish_results_table
from fairbios.flows.execution.context import RunContext, logger
from fairbios.flows.systems import run_system_stages
from fairbios.jobs.dataset_versions import find_current_dataset
from fairbios.jobs.report import plan_report_job, promote_study_report
from fairbios.jobs.study.evaluate import EvaluateJob
from fairbios.jobs.study.intrinsic import IntrinsicAuditPlan
from fairbios.jobs.study.plan import StudyPlan
from fairbios.jobs.study.system_revisions import update_revisions
from fairbios.settings import Settings
from fairbios.settings.execution import StageName
from fairbios.store.manifest import Output
from fairbios.store.studies import get_short_id, set_study_name
from fairbios.tasks.debias import debias_model
from fairbios.tasks.encode import encode_texts
from fairbios.tasks.evaluate import evaluate_predictions
from fairbios.tasks.fit import fit_classifiers
from fairbios.tasks.report import write_report

# For the progress bar, until an encoder's shards are planned.
_ASSUMED_SHARD_COUNT = 10


@flow(name="fairbios-study")
def study(settings: Settings, rerun_stage: StageName | None = None) -> str:
    """Train and evaluate classifiers on the latest dataset, and write the report.

    Args:
        settings: The same keys as a `--config` file.
        rerun_stage: A stage to run again although its outputs are valid.
    """
    with RunContext(settings, rerun_stage) as context:
        return str(run_study_stages(context))


def run_study_stages(context: RunContext, version: Output | None = None) -> Output:
    """Study a dataset `version`, by default the store's latest, and return the report."""
    settings, store = context.settings, context.store
    dataset = find_current_dataset(store, version)
    if not context.is_read_only:
        update_revisions(settings, store)
    plan = StudyPlan(settings, store, dataset)
    plan.adapter.check_groups(store)
    context.record_request("report", "study", sources=())
    # The child run needs this version, as another may become the latest meanwhile.
    context.gpu_deployment.parameters = {"dataset": str(plan.dataset.output)}

    audit_plan = run_training_stages(context, plan)

    evaluate_job = EvaluateJob(plan.get_arm_fits(), audit_plan, plan.adapter, settings.draws)
    context.run_stage(evaluate_predictions, [evaluate_job])
    publish_results_table(store, evaluate_job.output)

    report_job = plan_report_job(settings, evaluate_job.output, plan.adapter)
    context.run_stage(write_report, [report_job])
    name = settings.study_name
    if name and (previous_results := set_study_name(store, name, evaluate_job.output)):
        logger.info(
            "The name %r now selects this study. Its previous study has the id %s.",
            name,
            get_short_id(previous_results),
        )
    publish_report_location(promote_study_report(store, report_job))
    return report_job.output


def run_training_stages(context: RunContext, plan: StudyPlan) -> IntrinsicAuditPlan:
    """Run the stages that can use a GPU, and return the audits of the debiased encoders."""
    store = context.store
    models: list[Output] = []
    debias_rounds = plan.encoders.plan_debias_rounds(plan.experiments)
    for index, debias_jobs in enumerate(debias_rounds, 1):
        later_count = sum(map(len, debias_rounds[index:]))
        # One at a time, as each job trains a whole model.
        models += context.run_stage(
            debias_model, debias_jobs, max_concurrency=1, later_job_count=later_count
        ).outputs

    vectors = run_system_stages(context, plan.list_system_plans())
    # One encoder at a time, so that each worker loads it once.
    shard_plans = plan.list_shard_plans()
    for index, shard_plan in enumerate(shard_plans, 1):
        later_count = (1 + _ASSUMED_SHARD_COUNT) * (len(shard_plans) - index)
        shard_plan.delete_if_stale(store)
        planned = context.run_stage(
            encode_texts,
            [shard_plan],
            after=models,
            later_job_count=later_count + _ASSUMED_SHARD_COUNT,
        )
        shards = shard_plan.plan_encode_jobs(store)
        if context.select_pending(shards):
            text_count = store.read_manifest(shard_plan.output).counts["new"]
            logger.info("Encoding %s texts for %s.", f"{text_count:,}", shard_plan.name)
        vectors += context.run_stage(
            encode_texts, shards, after=planned.outputs, later_job_count=later_count
        ).outputs

    selection_jobs = plan.list_selection_jobs()
    # For the progress bar: about one final fit for each arm, seed and fold.
    fit_count = sum(len(e.grid.search_spaces) * len(e.seed_folds) for e in plan.experiments)
    # Trials: every configuration of every arm predicts the validation rows.
    context.run_stage(
        fit_classifiers,
        plan.list_trial_jobs(),
        after=[*models, *vectors],
        later_job_count=len(selection_jobs) + fit_count,
    )
    # Selection: each arm gets its best configuration within the accuracy budget.
    selections = context.run_stage(
        fit_classifiers, selection_jobs, later_job_count=fit_count
    ).outputs
    # Final fits: the selected configurations predict the evaluated rows.
    context.run_stage(
        fit_classifiers, plan.plan_fit_jobs(), after=selections or [*models, *vectors]
    )

    audit_plan = plan.encoders.plan_audits(plan.experiments)
    if (audits := run_audit_stage(context, audit_plan.jobs)).failures:
        raise FairbiosError(
            f"{audits.describe_failures('audit')}\n"
            "Select other measures with --measure, or pass --no-intrinsic."
        )
    return audit_plan
