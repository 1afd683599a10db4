"""Finds the outputs of a store that no dataset, study or audit depends on."""

import re
import time
from collections import defaultdict
from collections.abc import Collection
from typing import Any, NamedTuple

from fairbios.store.integrity import inspect_outputs
from fairbios.store.lineage import OUTPUT_DIRECTORIES, SOURCE_DIRECTORIES, add_ancestors
from fairbios.store.manifest import Manifest, Output
from fairbios.store.store import CHECKPOINT_DIRECTORY, STAGING_DIRECTORY, Store
from fairbios.store.studies import list_audits, list_studies
from fairbios.store.validation_cache import read_content_hashes

UNFINISHED_DIRECTORIES = (STAGING_DIRECTORY, CHECKPOINT_DIRECTORY)
FINGERPRINT_PATTERN = re.compile("[0-9a-f]{20}")


class DiskUsage(NamedTuple):
    """The total size in bytes and the latest modification time of an output's files."""

    size: int = 0
    modified_time: float = 0


def find_unreferenced_outputs(
    store: Store,
    older_than: float,
    old_versions: bool,
    *,
    old_studies: bool = False,
    old_audits: bool = False,
    unused_models: bool = False,
    selected_outputs: Collection[Output] = (),
) -> dict[Output, int]:
    """Return the outputs that can be deleted, in a safe deletion order, with their sizes in bytes.

    Args:
        store: The store to inspect.
        older_than: The minimum age in seconds. A newer output may belong to a run in progress.
        old_versions: Whether to include the dataset versions that no retained output uses.
        old_studies: Whether to include the studies that are neither the latest nor named.
        old_audits: Whether to include the audits and text analyses other than the latest.
        unused_models: Whether to include the debiased models that no retained output uses.
        selected_outputs: Results and reports to include, even if they are recent or the latest.
    """
    usage_by_output = _measure_disk_usage(store)
    cutoff = time.time() - older_than
    roots = {output for output, usage in usage_by_output.items() if usage.modified_time > cutoff}
    roots.update(output for name in OUTPUT_DIRECTORIES if (output := store.get_latest(name)))
    for study in list_studies(store):
        if study.names or not old_studies or not roots.isdisjoint(study.outputs):
            roots.update(study.outputs)
    if not old_audits:
        roots.update(manifest.output for manifest in list_audits(store))
        roots.update(store.list_outputs("analysis-report"))
    if not unused_models:
        # The debias flow's result has no dependents, and a saved arm refers to its model by path.
        roots.update(store.list_outputs("debiased"))
    retained_outputs = add_ancestors(store, roots.difference(selected_outputs))
    retained_outputs |= _find_latest_scans(store)
    if not _is_dataset_traceable(store):
        # Any of these may hold the only copy of published rows.
        directories = (*SOURCE_DIRECTORIES, "dataset")
        retained_outputs.update(o for o in usage_by_output if o.directory in directories)
    if not old_versions:
        retained_outputs.update(store.list_outputs("dataset"))
    # Later stages come first, so that an interrupted prune leaves no output without its inputs.
    return {
        output: usage.size
        for output, usage in reversed(usage_by_output.items())
        if output not in retained_outputs
    }


def _is_dataset_traceable(store: Store) -> bool:
    """Return whether the latest dataset, if any, is known, and it and its inputs are valid."""
    if (version := store.get_latest("dataset")) is None:
        return not store.list_output_directories("dataset")
    manifest = next(inspect_outputs(store, [version]))
    return isinstance(manifest, Manifest) and None not in read_content_hashes(
        store, manifest.inputs
    )


def _find_latest_scans(store: Store) -> set[Output]:
    """Return the latest scan of each file, even if unused: recreating it requires a download."""
    scans = sorted(
        (manifest.created, manifest.settings["file"], manifest.output)
        for manifest in inspect_outputs(store, store.list_outputs("candidates"))
        if type(manifest) is Manifest
    )
    return set({file: output for _, file, output in scans}.values())


def _measure_disk_usage(store: Store) -> dict[Output, DiskUsage]:
    usage_by_output: dict[Output, DiskUsage] = defaultdict(DiskUsage)
    for directory in (*UNFINISHED_DIRECTORIES, *OUTPUT_DIRECTORIES):
        root = store.get_path(directory, "")
        for path, info in store.fs.find(root, withdirs=store.is_local, detail=True).items():
            name = path[len(root) :].partition("/")[0]
            # Files that the user has added next to the outputs are never deleted.
            if FINGERPRINT_PATTERN.fullmatch(name) or (name and directory == STAGING_DIRECTORY):
                output = Output(directory, name)
                size, modified_time = usage_by_output[output]
                size += info["size"] if info["type"] == "file" else 0
                modified_time = max(modified_time, _get_modified_time(info))
                usage_by_output[output] = DiskUsage(size, modified_time)
    return usage_by_output


def _get_modified_time(info: dict[str, Any]) -> float:
    """Return a file's modification time, or the current time if it is unknown."""
    if "LastModified" in info:
        return info["LastModified"].timestamp()
    return info["mtime"] if isinstance(info.get("mtime"), float) else time.time()
