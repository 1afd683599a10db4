"""The encode stage of a study's fixed systems."""

from collections import Counter

from fairbios.flows.execution.context import RunContext, logger
from fairbios.jobs.study.system_scores import SystemPlanJob
from fairbios.models.systems.endpoint_system import EndpointSystem
from fairbios.store.manifest import Output
from fairbios.tasks.encode import encode_texts


def run_system_stages(context: RunContext, plans: list[SystemPlanJob]) -> list[Output]:
    """Log how many texts each system has to score, then score them, and return the shards."""
    store = context.store
    for plan in plans:
        plan.delete_if_stale(store)
    planned = context.run_stage(encode_texts, plans).outputs
    text_counts: Counter[str] = Counter()
    for plan in plans:
        if pending_jobs := context.select_pending(plan.plan_encode_jobs(store)):
            text_counts[plan.name] += plan.count_unscored_texts(store, pending_jobs)
    systems = {plan.name: plan.stored_system.system for plan in plans}
    for name, text_count in text_counts.items():
        if isinstance(system := systems[name], EndpointSystem):
            url = system.endpoint.url
            logger.info(
                "This run will make %s requests to %s for %s.", f"{text_count:,}", url, name
            )
        else:
            logger.info("Scoring %s texts with %s.", f"{text_count:,}", name)

    shards: list[Output] = []
    for plan in plans:
        # One worker, so that endpoint_concurrency holds and the user's code has one instance.
        max_concurrency = 1 if plan.stored_system.system.is_external else None
        jobs = plan.plan_encode_jobs(store)
        shards += context.run_stage(
            encode_texts, jobs, max_concurrency=max_concurrency, after=planned
        ).outputs
    return shards
