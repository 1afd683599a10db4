"""Traverses the dependency graph that the manifests' `inputs` define."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress

from fairbios.store.manifest import Output
from fairbios.store.store import CorruptOutputError, Store

SOURCE_DIRECTORIES = ("candidates", "tables", "bios")
"""The outputs that hold the sources' rows, so that recreating them can require the sources."""
# In stage order: an output's inputs are in its own directory or an earlier one.
OUTPUT_DIRECTORIES = (
    *SOURCE_DIRECTORIES,
    "dataset",
    "debiased",
    "vectors",
    "predictions",
    "audits",
    "results",
    "report",
    "audit-report",
    "analysis-inputs",
    "dimension-models",
    "comment-models",
    "analysis-scores",
    "analysis-report",
)


def find_descendants(store: Store, outputs: Iterable[Output]) -> list[Output]:
    """Return the sorted outputs that depend on any of `outputs`, directly or transitively."""
    roots = set(outputs)
    first_index = min(
        (OUTPUT_DIRECTORIES.index(output.directory) for output in roots),
        default=len(OUTPUT_DIRECTORIES),
    )
    dependents = defaultdict(list)
    for directory in OUTPUT_DIRECTORIES[first_index:]:
        for output in store.list_outputs(directory):
            for parent in _read_inputs(store, output):
                dependents[parent].append(output)
    return sorted(_find_reachable(roots, dependents.__getitem__) - roots)


def add_ancestors(store: Store, outputs: Iterable[Output]) -> set[Output]:
    """Return `outputs` and all their direct and transitive inputs."""
    return _find_reachable(set(outputs), lambda output: _read_inputs(store, output))


def _read_inputs(store: Store, output: Output) -> list[Output]:
    with suppress(CorruptOutputError):
        return store.read_manifest(output).inputs
    return []


def _find_reachable(
    roots: set[Output], get_neighbours: Callable[[Output], list[Output]]
) -> set[Output]:
    reached, frontier = set(roots), roots
    while frontier:
        frontier = {node for output in frontier for node in get_neighbours(output)} - reached
        reached |= frontier
    return reached
