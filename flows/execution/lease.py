"""Keeps a deployed run's concurrency lease through a restart of the Prefect server.

Prefect 3.10 crashes a run when one renewal fails: when the server is down at that moment, or has
lost its in-memory leases. It has no setting for this. Runs may safely share a store, so a lost
slot never justifies ending one.
"""

import logging
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import copy_context
from typing import Any
from uuid import UUID

import httpx
from prefect import flow_engine, get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.concurrency._leases import maintain_concurrency_lease
from prefect.context import FlowRunContext

RENEWAL_INTERVAL_SECONDS = 20

logger = logging.getLogger("fairbios")


def install_lease_renewal() -> None:
    """Make Prefect's engine use `maintain_lease` for fairbios's flows, and no others."""
    vars(flow_engine)["maintain_concurrency_lease"] = _select_renewal


@contextmanager
def maintain_lease(lease_id: UUID, seconds: float, deployment_id: UUID) -> Iterator[None]:
    """Renew a lease for `seconds` at intervals, and take a free slot again if the lease is lost."""
    stop = threading.Event()

    def renew_until_stopped() -> None:
        current_id = lease_id
        with get_client(sync_client=True) as client:
            while not stop.is_set():
                try:
                    current_id = _renew_lease(client, current_id, seconds, deployment_id)
                except httpx.HTTPError as error:
                    logger.debug("The concurrency lease was not renewed: %s", error)
                stop.wait(RENEWAL_INTERVAL_SECONDS)
            # The run's final state releases only the original lease.
            if current_id != lease_id:
                with suppress(httpx.HTTPError):
                    client.release_concurrency_slots_with_lease(current_id)

    thread = threading.Thread(target=copy_context().run, args=[renew_until_stopped], daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(timeout=5)


def _select_renewal(lease_id: UUID, seconds: float, **options: Any) -> AbstractContextManager[None]:
    context = FlowRunContext.get()
    deployment_id = context and context.flow_run and context.flow_run.deployment_id
    if deployment_id and context and context.flow and context.flow.name.startswith("fairbios-"):
        return maintain_lease(lease_id, seconds, deployment_id)
    return maintain_concurrency_lease(lease_id, seconds, **options)


def _renew_lease(
    client: SyncPrefectClient, lease_id: UUID, seconds: float, deployment_id: UUID
) -> UUID:
    """Return the id of the renewed lease, or of its replacement."""
    try:
        client.renew_concurrency_lease(lease_id, seconds)
    except httpx.HTTPStatusError as error:
        if error.response.status_code != httpx.codes.GONE:
            raise
        # An expired lease has freed its slot. One that a restart lost still occupies it.
        limit = client.read_deployment(deployment_id).global_concurrency_limit
        if limit and not limit.active_slots:
            response = client.increment_concurrency_slots_with_lease(
                [limit.name], 1, "concurrency", seconds
            )
            return UUID(response.json()["lease_id"])
    return lease_id
