"""Resolves an argument of `fairbios.compare` to a stored study or dataset version."""

import os
import re

from fairbios.api.results import BuildResult, StudyResult
from fairbios.api.sources import is_store
from fairbios.bios.assembly.versions import DATASET_DIRECTORY, find_version
from fairbios.errors import FairbiosError
from fairbios.jobs.comparison.stored_dataset import StoredDataset
from fairbios.jobs.comparison.stored_study import StoredStudy
from fairbios.store.location import redact_url
from fairbios.store.manifest import Output
from fairbios.store.store import Store
from fairbios.store.studies import ID_LENGTH, find_study_results, list_studies

Reference = str | os.PathLike[str] | StudyResult | BuildResult

PREVIOUS_SELECTOR = "previous"
_OUTPUT_PATH_PATTERN = re.compile(
    r"(?:(.+)/)?((?:results|report|dataset)/[0-9a-f]{8,20})(?:/report\.html)?"
)


def resolve_reference(reference: Reference, prefer_dataset: bool) -> StoredStudy | StoredDataset:
    """Return the study or dataset version that `reference` selects.

    Args:
        reference: A result object; `STORE`; `STORE@SELECTOR`, with a study's name or id, a dataset
            version or `previous`; or the path of a study's or a dataset's output.
        prefer_dataset: Whether `STORE` and `STORE@previous` select a dataset, although the store
            has a study.

    Raises:
        FairbiosError: There is no such store, study or version.
    """
    store, selector = _split_reference(reference)
    studies = list_studies(store)
    if selector and any(selector in study.names for study in studies):
        return _load_study(store, selector)
    if selector in (None, PREVIOUS_SELECTOR) and (prefer_dataset or not studies):
        dataset = find_version(store)
        if selector:
            if not (previous := dataset.details["previous"]):
                raise FairbiosError(f"The dataset in {store.url} has no previous version.")
            dataset = find_version(store, previous)
        return StoredDataset(store, dataset)
    if selector == PREVIOUS_SELECTOR:
        latest_results = find_study_results(store, None)
        if not (others := [study for study in studies if study.results.output != latest_results]):
            raise FairbiosError(f"{store.url} contains only one study.")
        return StoredStudy(store, others[-1].results)
    if selector and (version := _find_version_by_prefix(store, selector)):
        return StoredDataset(store, store.read_manifest(version))
    if selector and (not studies or selector.startswith(f"{DATASET_DIRECTORY}/")):
        return StoredDataset(store, find_version(store, selector))
    return _load_study(store, selector)


def _split_reference(reference: Reference) -> tuple[Store, str | None]:
    if isinstance(reference, StudyResult):
        return Store(reference.store), f"results/{reference.id}"
    if isinstance(reference, BuildResult):
        return Store(reference.store), f"{DATASET_DIRECTORY}/{reference.version}"
    if not isinstance(reference, str | os.PathLike):
        raise FairbiosError(
            "compare takes stores, or the results of fairbios.study or fairbios.build, not an "
            f"object of type {type(reference).__name__}."
        )
    path = os.fspath(reference)
    candidates: list[tuple[str, str | None]] = [(path.removesuffix("/report.html"), None)]
    if match := _OUTPUT_PATH_PATTERN.fullmatch(path.rstrip("/")):
        candidates.append((match[1] or ".", match[2]))
    # A directory and a study name may both contain "@".
    candidates += [(path[: at.start()], path[at.end() :]) for at in re.finditer("@(?=.)", path)]
    for location, selector in candidates:
        if location and is_store(location):
            return Store(location), selector
    raise FairbiosError(
        f"{redact_url(path)!r} is not a store. Pass DIR for the latest study of the store DIR, or "
        "DIR@NAME with a study's name or id, a dataset version, or `previous`."
    )


def _load_study(store: Store, name_or_id: str | None) -> StoredStudy:
    return StoredStudy(store, store.read_manifest(find_study_results(store, name_or_id)))


def _find_version_by_prefix(store: Store, selector: str) -> Output | None:
    prefix = selector.removeprefix(f"{DATASET_DIRECTORY}/")
    versions = store.list_outputs(DATASET_DIRECTORY) if len(prefix) >= ID_LENGTH else []
    return next((version for version in versions if version.fingerprint.startswith(prefix)), None)
