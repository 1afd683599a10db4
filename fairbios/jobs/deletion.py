"""Deletes dataset versions and their descendants. A journal makes the deletion resumable."""

from collections.abc import Iterable

from fairbios.jobs.report import REPORT_FILE
from fairbios.store.lineage import OUTPUT_DIRECTORIES, find_descendants
from fairbios.store.manifest import Output
from fairbios.store.store import CHECKPOINT_DIRECTORY, Store
from fairbios.store.studies import delete_study_names

JOURNAL_RECORD = "deleting"


def delete_versions(store: Store, versions: Iterable[Output]) -> list[Output]:
    """Delete `versions` and their descendants, and complete any interrupted deletion.

    Returns:
        The deleted outputs, sorted.
    """
    journal = store.read_record(JOURNAL_RECORD, outputs=list[Output]) or {}
    outputs_to_delete = set(map(Output.parse, journal.get("outputs", ())))
    outputs_to_delete.update(
        version for version in versions if store.fs.exists(store.get_path(version))
    )
    if not outputs_to_delete:
        return []
    descendants = find_descendants(store, outputs_to_delete)
    deleted_outputs: set[Output] = set()
    # A running job can publish another descendant until it finds that its input is deleted.
    while pending_outputs := outputs_to_delete.union(descendants) - deleted_outputs:
        outputs_to_delete |= pending_outputs
        # A partly deleted output has no manifest, so only the journal leads to its descendants.
        store.write_record(JOURNAL_RECORD, {"outputs": sorted(map(str, outputs_to_delete))})
        _delete_outputs(store, pending_outputs)
        deleted_outputs |= pending_outputs
        descendants = find_descendants(store, outputs_to_delete)
    store.remove_path(f"{JOURNAL_RECORD}.json")
    return sorted(deleted_outputs)


def _delete_outputs(store: Store, outputs: set[Output]) -> None:
    for output in outputs:
        store.delete_output(output)
    # The remaining files are deleted last, because a running study can still write them until then.
    if store.get_latest("report") in (None, *outputs):
        store.remove_path(REPORT_FILE)
    for directory in OUTPUT_DIRECTORIES:
        if store.get_latest(directory) in outputs:
            store.remove_path(f"{directory}.json")
    delete_study_names(store, outputs)
    # Checkpoints do not record their dataset version, so all of them are deleted.
    store.remove_path(CHECKPOINT_DIRECTORY)
