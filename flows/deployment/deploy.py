"""Registers work pools, deployments and the schedule with a Prefect server."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from uuid import UUID

import httpx
from prefect import Flow, get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate, WorkPoolCreate
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import ConcurrencyLimitStrategy, ConcurrencyOptions, FlowRun
from prefect.client.schemas.schedules import CronSchedule
from prefect.exceptions import ObjectNotFound
from prefect.settings import get_current_settings
from prefect.types import NonEmptyishName
from pydantic import TypeAdapter, ValidationError

from fairbios.errors import FairbiosError
from fairbios.flows import pipeline
from fairbios.flows.deployment.notifications import (
    find_notification_block,
    set_failure_notification,
)
from fairbios.flows.execution.context import logger
from fairbios.flows.execution.work_pools import (
    build_job_template,
    build_job_variables,
    list_local_inputs,
    serialize_settings,
)
from fairbios.jobs.extract import check_dataset_settings
from fairbios.jobs.study.plan import check_study_settings
from fairbios.settings import Settings
from fairbios.store.location import redact_url

# The flow code is in the installed package. Without any pull step, `prefect flow-run execute`
# would copy the whole working directory for each run.
PULL_STEPS = [{"prefect.deployments.steps.set_working_directory": {"directory": "."}}]


@dataclass(frozen=True)
class WorkPoolSpec:
    """The name, worker type and job variables of a work pool."""

    name: str
    pool_type: str
    variables: dict[str, Any] = field(default_factory=dict)
    """Job variables. They are set on the deployments, so an existing pool is never modified."""


class Deployments:
    """The deployments of one store. The constructor runs every check that needs no server.

    Args:
        settings: The settings of every run.
        name: The deployment name, which all flows share.
        cron: The schedule of `refresh` in UTC, or None for no schedule.
        cpu_pool: The work pool of `refresh` and `study`.
        gpu_pool: The work pool of `train`. If None, `train` is not deployed.
        notification_block: The `TYPE/NAME` of a block to notify of failed runs.

    Raises:
        FairbiosError: An argument is invalid, or a pool cannot access a path in `settings`.
    """

    def __init__(
        self,
        settings: Settings,
        name: str,
        cron: str | None,
        cpu_pool: WorkPoolSpec,
        gpu_pool: WorkPoolSpec | None = None,
        notification_block: str | None = None,
    ) -> None:
        if settings.force:
            raise FairbiosError(
                f"force={list(settings.force)} would rerun those stages in every scheduled run. "
                "Use `fairbios run --force` instead."
            )
        if gpu_pool and gpu_pool.name == cpu_pool.name:
            raise FairbiosError(f"--gpu-pool must differ from --pool; both are {cpu_pool.name!r}.")
        if gpu_pool:
            overrides = {"gpu_deployment": f"{pipeline.train.name}/{name}"}
            settings = settings.model_copy(update=overrides)
        self.settings, self.name = settings, _validate_name(name)
        self.cpu_pool, self.gpu_pool = cpu_pool, gpu_pool
        self.notification_block = notification_block
        self.schedule = None if cron is None else _parse_schedule(cron)
        pools = [cpu_pool, gpu_pool] if gpu_pool else [cpu_pool]
        self._variables = {
            pool.name: build_job_variables(settings, pool.pool_type) | pool.variables
            for pool in pools
        }
        self._pools = [_build_pool_request(pool, gpu=pool is gpu_pool) for pool in pools]
        # Files that exist only on the workers cannot be checked here.
        if all(Path(path).expanduser().exists() for path in list_local_inputs(settings)):
            check_dataset_settings(settings)
            check_study_settings(settings)

    def register(self, client: SyncPrefectClient) -> UUID:
        """Create missing work pools, update the deployments, and return the id of `refresh`.

        Raises:
            FairbiosError: The notification block is invalid, or a pool exists with another type.
        """
        block = self.notification_block
        block_id = find_notification_block(client, block) if block else None
        for pool in self._pools:
            _ensure_pool(client, pool)
        if self.gpu_pool:
            self._deploy_flow(
                client, pipeline.train, self.gpu_pool, ConcurrencyLimitStrategy.ENQUEUE
            )
        study_id = self._deploy_flow(
            client, pipeline.study, self.cpu_pool, ConcurrencyLimitStrategy.ENQUEUE
        )
        # A scheduled run that overlaps another is cancelled. The next one finds the same crawls.
        refresh_id = self._deploy_flow(
            client,
            pipeline.refresh,
            self.cpu_pool,
            ConcurrencyLimitStrategy.CANCEL_NEW,
            self.schedule,
        )
        # A failed `train` run fails its parent, which then sends the notification.
        set_failure_notification(client, self.name, [study_id, refresh_id], block_id)
        # Prefect replaces only future scheduled runs. Late ones would use the old settings.
        for run in list_runs_in_states(client, ["SCHEDULED"], refresh_id):
            if run.auto_scheduled and run.parameters != self._get_parameters():
                with suppress(ObjectNotFound):
                    client.delete_flow_run(run.id)
        return refresh_id

    def _get_parameters(self) -> dict[str, Any]:
        return {"settings": serialize_settings(self.settings)}

    def _deploy_flow(
        self,
        client: SyncPrefectClient,
        flow: Flow[..., Any],
        pool: WorkPoolSpec,
        collision_strategy: ConcurrencyLimitStrategy,
        schedule: CronSchedule | None = None,
    ) -> UUID:
        schedules = []
        if schedule:
            is_active = not _is_schedule_inactive(client, f"{flow.name}/{self.name}")
            schedules.append(DeploymentScheduleCreate(schedule=schedule, active=is_active))
        deployment = client.create_deployment(
            client.create_flow_from_name(flow.name),
            self.name,
            description=flow.description,
            entrypoint=f"{pipeline.__name__}.{flow.fn.__name__}",
            pull_steps=PULL_STEPS,
            work_pool_name=pool.name,
            job_variables=self._variables[pool.name],
            parameters=self._get_parameters(),
            parameter_openapi_schema=flow.parameters.model_dump_for_openapi(),
            schedules=schedules,
            concurrency_limit=1,
            concurrency_options=ConcurrencyOptions(collision_strategy=collision_strategy),
        )
        logger.info("Deployment %s/%s runs on %s.", flow.name, self.name, pool.name)
        return deployment


@contextmanager
def connect_to_configured_server() -> Iterator[SyncPrefectClient]:
    """Yield a client for the configured Prefect server or Prefect Cloud workspace.

    Raises:
        FairbiosError: No API is configured, it is unreachable, or it returns an HTTP error.
    """
    url = get_current_settings().api.url
    if not url:
        raise FairbiosError(
            "No Prefect server is configured. Set PREFECT_API_URL, or run `prefect cloud login`. "
            "For a server on this machine, use `fairbios serve`."
        )
    try:
        with get_client(sync_client=True) as client:
            yield client
    except httpx.HTTPStatusError as error:
        status = error.response.status_code
        auth_hint = "Check PREFECT_API_AUTH_STRING, or PREFECT_API_KEY for Prefect Cloud."
        detail = auth_hint if status == 401 else error.response.text[:500]
        raise FairbiosError(
            f"Prefect at {redact_url(url)} returned HTTP {status}. {detail}"
        ) from None
    except (httpx.TransportError, RuntimeError) as error:
        raise FairbiosError(
            f"Cannot connect to Prefect at {redact_url(url)}: {redact_url(error)}"
        ) from None


def list_runs_in_states(
    client: SyncPrefectClient, states: list[str], deployment_id: UUID | None = None
) -> list[FlowRun]:
    """Return the flow runs whose state type is in `states`, optionally of one deployment."""
    criteria: dict[str, Any] = {"state": {"type": {"any_": states}}}
    if deployment_id:
        criteria["deployment_id"] = {"any_": [deployment_id]}
    return client.read_flow_runs(flow_run_filter=FlowRunFilter(**criteria))


def _parse_schedule(cron: str) -> CronSchedule:
    try:
        return CronSchedule(cron=cron, timezone="UTC")
    except ValidationError:
        raise FairbiosError(
            f"--cron {cron!r} is not a valid cron expression. "
            'For example, "0 3 * * *" is every day at 03:00 UTC.'
        ) from None


def _is_schedule_inactive(client: SyncPrefectClient, name: str) -> bool:
    """Return whether the user has deactivated the schedule. Redeploying must not reactivate it."""
    try:
        existing = client.read_deployment_by_name(name)
    except ObjectNotFound:
        return False
    is_inactive = any(not schedule.active for schedule in existing.schedules)
    if is_inactive or existing.paused:
        logger.warning("The schedule of %s remains paused. Resume it in the UI.", name)
    return is_inactive


def _validate_name(name: str) -> str:
    try:
        return TypeAdapter(NonEmptyishName).validate_python(name)
    except ValidationError as error:
        raise FairbiosError(
            f"Prefect rejects the name {name!r}: {error.errors()[0]['msg']}"
        ) from None


def _build_pool_request(pool: WorkPoolSpec, *, gpu: bool) -> WorkPoolCreate:
    template = build_job_template(pool.pool_type, gpu=gpu)
    return WorkPoolCreate(
        name=_validate_name(pool.name), type=pool.pool_type, base_job_template=template
    )


def _ensure_pool(client: SyncPrefectClient, pool: WorkPoolCreate) -> None:
    try:
        existing = client.read_work_pool(pool.name)
    except ObjectNotFound:
        client.create_work_pool(pool)
        logger.info("Created the %s work pool %s.", pool.type, pool.name)
        return
    # Prefect Cloud's push pools have types such as ecs:push.
    if existing.type.partition(":")[0] != pool.type:
        raise FairbiosError(
            f"The work pool {pool.name} exists with the type {existing.type}, not {pool.type}. "
            "Pass a different pool name, or that --type."
        )
    logger.info("The work pool %s already exists and was not modified.", pool.name)
