"""The remove flow: purge the store, and assemble the latest dataset again."""

from prefect import flow

from fairbios.bios.assembly.versions import find_version
from fairbios.errors import FairbiosError
from fairbios.flows.build import repair_inputs, run_assemble_stage
from fairbios.flows.execution.context import RunContext
from fairbios.jobs.deletion import delete_versions
from fairbios.jobs.purge import purge_store
from fairbios.jobs.removal_versions import find_affected_versions
from fairbios.settings import Settings
from fairbios.store.manifest import Output


@flow(name="fairbios-remove")
def remove(settings: Settings) -> str:
    """Publish the dataset without the people on the removal list, and delete what held them."""
    with RunContext(settings) as context:
        return str(run_remove_stages(context))


def run_remove_stages(context: RunContext) -> Output:
    """Purge the store, assemble the inputs of the latest dataset, and return the new version."""
    removals = purge_store(context.store, force=True)
    latest = find_version(context.store)
    if corrupt_inputs := repair_inputs(context, latest):
        raise FairbiosError(
            f"The dataset in {context.store.url} still contains the listed people, because its "
            f"input {min(corrupt_inputs)} is missing or corrupt. Rerun the build or import of its "
            "sources, which completes the removal."
        )
    failed_files, unsampled_count = latest.details["missing"], latest.details["unsampled"]
    version = run_assemble_stage(context, latest.inputs, failed_files, unsampled_count)
    # A build that was killed may have published another version since `version` was assembled.
    delete_versions(context.store, set(find_affected_versions(context.store, removals)) - {version})
    return version
