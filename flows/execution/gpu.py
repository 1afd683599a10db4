"""Delegates the GPU stages to a deployment of the `train` flow."""

import logging
import time
from typing import cast
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.objects import FlowRun, State
from prefect.exceptions import ObjectNotFound
from prefect.states import Crashed

from fairbios.errors import FairbiosError
from fairbios.flows.execution.lease import RENEWAL_INTERVAL_SECONDS
from fairbios.flows.execution.work_pools import build_job_variables, serialize_settings
from fairbios.jobs.history import read_last_failures
from fairbios.jobs.job import Job, JobFailure
from fairbios.settings import Settings
from fairbios.store.store import Store
from fairbios.store.validation_cache import ValidationCache

GPU_STAGES = ("debias", "encode", "fit", "audit")
POLL_SECONDS = 2
# A live run whose lease expired during a server outage takes its slot again within this time.
MAX_SECONDS_WITHOUT_SLOT = 4 * RENEWAL_INTERVAL_SECONDS

logger = logging.getLogger("fairbios")


class GpuDeployment:
    """Starts one child run for the first pending GPU job. That run does all the GPU stages."""

    def __init__(self, settings: Settings, store: Store) -> None:
        self.parameters: dict[str, str] = {}
        """The `train` flow's parameters besides `settings`. The calling flow sets them."""
        self._settings, self._store = settings, store
        self._child_run: FlowRun | None = None

    def run_jobs(self, jobs: list[Job]) -> list[JobFailure]:
        """Wait for the child run, and return a failure for each job that still has no output."""
        self._child_run = self._child_run or self._run_child(str(self._settings.gpu_deployment))
        default_cause = (
            f"the run {self._child_run.name} completed without writing this output. Its worker "
            "must have the same store, fairbios version and model files as this one"
        )
        causes = read_last_failures(self._store, jobs[0].stage)
        missing_outputs = ValidationCache(self._store).find_invalid([job.output for job in jobs])
        return [
            JobFailure(job.output, job.label, causes.get(job.output, default_cause))
            for job in jobs
            if job.output in missing_outputs
        ]

    def _run_child(self, deployment_name: str) -> FlowRun:
        # Prefect's deployment module is slow to import, and few runs need it.
        from prefect.deployments import run_deployment

        # The child sizes its workers to its own machine, and reads no crawl.
        overrides = {"gpu_deployment": None, "dask_address": None, "workers": None, "sources": ()}
        settings = self._settings.model_copy(update=overrides)
        with get_client(sync_client=True) as client:
            try:
                deployment = client.read_deployment_by_name(deployment_name)
            except ObjectNotFound, ValueError:
                raise FairbiosError(
                    f"gpu_deployment: the Prefect server has no deployment {deployment_name!r}. "
                    "Set PREFECT_API_URL, and register one with `fairbios deploy --gpu-pool NAME`."
                ) from None
            pool = client.read_work_pool(str(deployment.work_pool_name))
            started_run = run_deployment(
                deployment.id,
                parameters={"settings": serialize_settings(settings), **self.parameters},
                job_variables=build_job_variables(settings, pool.type),
                timeout=0,
            )
            child_run = cast(FlowRun, started_run)
            logger.info("Waiting for the run %s on the work pool %s.", child_run.name, pool.name)
            state = _wait_for_final_state(client, child_run.id, deployment.id)
        if not state.is_completed():
            raise FairbiosError(
                f"The run {child_run.name} on the work pool {pool.name} ended as {state.name}: "
                f"{state.message}"
            )
        return child_run


def _wait_for_final_state(client: SyncPrefectClient, run_id: UUID, deployment_id: UUID) -> State:
    """Poll until the run ends, also through a server outage. Crash it if its machine is lost."""
    seconds_without_slot = 0.0
    while True:
        try:
            state = cast(State, client.read_flow_run(run_id).state)
            if state.is_final():
                return state
            # A run whose machine is lost stays Running, but stops renewing its concurrency lease.
            limit = client.read_deployment(deployment_id).global_concurrency_limit
            is_slot_free = bool(limit and limit.active and not limit.active_slots)
            has_lost_slot = state.is_running() and is_slot_free
            seconds_without_slot = seconds_without_slot + POLL_SECONDS if has_lost_slot else 0
            if seconds_without_slot > MAX_SECONDS_WITHOUT_SLOT:
                client.set_flow_run_state(
                    run_id, Crashed(message="Its machine stopped responding.")
                )
        except httpx.HTTPError as error:
            if isinstance(error, httpx.HTTPStatusError) and not error.response.is_server_error:
                raise
            seconds_without_slot = 0
            logger.warning("The Prefect server is unavailable (%s). Still waiting.", error)
        time.sleep(POLL_SECONDS)
