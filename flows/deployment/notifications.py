"""Notifies a Prefect notification block when a deployment's run fails or crashes.

It is a server-side automation, because a flow's own hooks do not run if its process is killed.
"""

from collections.abc import Sequence
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.events.actions import SendNotification
from prefect.events.schemas.automations import AutomationCore, EventTrigger
from prefect.exceptions import ObjectNotFound

from fairbios.errors import FairbiosError

FAILURE_EVENTS = {f"prefect.flow-run.{state}" for state in ("Failed", "Crashed", "TimedOut")}
SUBJECT = "{{ flow.name }}/{{ flow_run.name }}: {{ flow_run.state.name }}"
BODY = SUBJECT + "\n{{ flow_run.state.message }}\n{{ flow_run|ui_url }}"


def find_notification_block(client: SyncPrefectClient, block: str) -> UUID:
    """Return the id of the block document `block`, which is written `TYPE/NAME`.

    Raises:
        FairbiosError: The server has no such block, or it cannot send notifications.
    """
    block_type, _, name = block.partition("/")
    if not (block_type and name):
        raise FairbiosError(
            f"--notify takes TYPE/NAME, such as slack-webhook/alerts, not {block!r}."
        )
    try:
        document = client.read_block_document_by_name(name, block_type, include_secrets=False)
    except ObjectNotFound:
        raise FairbiosError(
            f"--notify: the Prefect server has no block {block!r}. Create it under Blocks in the "
            "UI. For `fairbios serve`, first start the server without --notify."
        ) from None
    if not document.block_schema or "notify" not in document.block_schema.capabilities:
        raise FairbiosError(f"--notify: the block {block!r} is not a notification block.")
    return document.id


def set_failure_notification(
    client: SyncPrefectClient, name: str, deployment_ids: Sequence[UUID], block_id: UUID | None
) -> None:
    """Replace the automation of the deployments named `name`. If `block_id` is None, delete it."""
    automation_name = f"fairbios-{name}-failures"
    for automation in client.read_automations_by_name(automation_name):
        client.delete_automation(automation.id)
    if block_id is None:
        return
    deployments = [f"prefect.deployment.{deployment_id}" for deployment_id in deployment_ids]
    trigger = EventTrigger.model_validate(
        {
            "expect": FAILURE_EVENTS,
            "match": {"prefect.resource.id": "prefect.flow-run.*"},
            "match_related": {"prefect.resource.id": deployments},
            "for_each": {"prefect.resource.id"},
        }
    )
    action = SendNotification(block_document_id=block_id, subject=SUBJECT, body=BODY)
    client.create_automation(
        AutomationCore(name=automation_name, trigger=trigger, actions=[action])
    )
