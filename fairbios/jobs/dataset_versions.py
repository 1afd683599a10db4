"""Plans the next dataset version, promotes it to latest, and finds the current one."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace

from fairbios.bios.assembly.removal_list import add_removals, read_removals
from fairbios.bios.assembly.versions import DATASET_DIRECTORY, find_version
from fairbios.errors import FairbiosError
from fairbios.jobs.assemble import AssembleJob
from fairbios.jobs.deletion import delete_versions
from fairbios.jobs.extract import read_configured_removals
from fairbios.jobs.purge import purge_store
from fairbios.settings import Settings
from fairbios.store.concurrency import map_requests
from fairbios.store.integrity import is_valid_output
from fairbios.store.locks import hold_lock
from fairbios.store.manifest import Manifest, Output
from fairbios.store.store import CorruptOutputError, Store


def plan_assemble_jobs(
    settings: Settings,
    store: Store,
    biographies: list[Output],
    failed_files: Sequence[str],
    unsampled_count: int,
) -> Iterator[AssembleJob]:
    """Yield the assemble job, and a new one whenever the removal list changed while it ran."""
    add_removals(store, read_configured_removals(settings))
    inputs, failed_files = sorted(set(biographies)), sorted(set(failed_files))
    applied_removals = None
    while (removals := purge_store(store)) != applied_removals:
        job = AssembleJob(inputs, failed_files, removals, None, unsampled_count)
        yield _link_previous_version(store, job, settings.force)
        applied_removals = removals


def promote_version(
    store: Store, version: Output, check_version: Callable[[Output], None] | None = None
) -> list[Output]:
    """Make `version` the latest, and delete the older versions that hold removed people.

    Args:
        store: The store that holds `version`.
        version: The new version.
        check_version: Called with `version` under a local store's lock. It raises to cancel.

    Returns:
        The deleted versions and their descendants.
    """
    with hold_lock(store.root) if store.is_local else nullcontext():
        if check_version:
            check_version(version)
        if get_latest_or_none(store) != version:
            store.set_latest(version)
    replaced_versions = store.read_manifest(version).details["replaces"]
    return delete_versions(store, map(Output.parse, replaced_versions))


def find_current_dataset(store: Store, version: Output | None = None) -> Manifest:
    """Return the manifest of the dataset `version`, by default the store's latest.

    Raises:
        FairbiosError: The dataset is empty, or predates the store's removal list.
    """
    manifest = store.read_manifest(version) if version else find_version(store)
    if manifest.settings["removals"] != read_removals(store).revision:
        raise FairbiosError(
            f"The removal list of {store.url} has changed since its dataset was published. "
            f"Run `fairbios remove {store.url}` to apply it."
        )
    if not manifest.counts["rows"]:
        raise FairbiosError(
            f"The dataset in {store.url} is empty. {store.get_url(manifest.output, 'README.md')} "
            "lists the dropped rows by reason. Add sources, or use `fairbios import`."
        )
    return manifest


def _link_previous_version(
    store: Store, job: AssembleJob, forced_stages: Collection[str]
) -> AssembleJob:
    """Return the job that wrote the latest version if nothing has changed, or its successor."""
    is_forced = job.stage in forced_stages
    are_inputs_rewritten = "extract" in forced_stages or "import" in forced_stages
    for manifest in iter_versions(store):
        previous = manifest.settings["previous"]
        equivalent_job = replace(job, previous=previous and Output.parse(previous))
        if equivalent_job.output == manifest.output and not (
            are_inputs_rewritten and _has_restored_rows(store, manifest)
        ):
            is_up_to_date = not is_forced and is_valid_output(store, equivalent_job.output)
            if (
                is_up_to_date
                or equivalent_job.previous is None
                or _has_row_ids(store, equivalent_job.previous)
            ):
                return equivalent_job
        if _has_row_ids(store, manifest.output):
            return replace(job, previous=manifest.output)
    return job


def _has_restored_rows(store: Store, version: Manifest) -> bool:
    """Return whether the inputs have regained rows or names, as they do if a removal is undone.

    Their fingerprints do not show it, because a purge rewrites them in place.
    """
    counts: Counter[str] = Counter()
    for manifest in map_requests(store, store.read_manifest, version.inputs):
        counts.update(manifest.counts)
    return counts["bios"] > version.counts.get("bios", 0) or any(
        name.startswith("redacted_by_") and not counts[name] for name in version.counts
    )


def iter_versions(store: Store) -> Iterator[Manifest]:
    """Yield the latest version and, in case it is corrupt, all versions from newest to oldest."""
    if latest := get_latest_or_none(store):
        with suppress(CorruptOutputError):
            yield store.read_manifest(latest)
    manifests = []
    for output in store.list_outputs(DATASET_DIRECTORY):
        with suppress(CorruptOutputError):
            manifests.append(store.read_manifest(output))
    yield from sorted(manifests, key=lambda manifest: manifest.created, reverse=True)


def get_latest_or_none(store: Store) -> Output | None:
    """Return the latest version, or None for a corrupt pointer, which is about to be rewritten."""
    with suppress(FairbiosError):
        return store.get_latest(DATASET_DIRECTORY)
    return None


def _has_row_ids(store: Store, version: Output) -> bool:
    from fairbios.bios.schema import COPIES_FILE

    try:
        with store.open_file(store.read_manifest(version), COPIES_FILE):
            return True
    except CorruptOutputError:
        return False
