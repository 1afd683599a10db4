"""Lists a store's studies and audits, and finds them by id or name.

Both are listed from their manifests, so there is no index that could lose one. Only a study's name
needs a record.
"""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass

from fairbios.errors import FairbiosError, make_unknown_name_error
from fairbios.store.fingerprint import compute_fingerprint
from fairbios.store.manifest import Manifest, Output
from fairbios.store.store import CorruptOutputError, Store

NAME_DIRECTORY = "study-names"
ID_LENGTH = 8


@dataclass(frozen=True)
class Study:
    """One output of the evaluate stage, with its reports (oldest first) and its names."""

    results: Manifest
    reports: list[Manifest]
    names: list[str]

    @property
    def id(self) -> str:
        """The id, which a rerun with the same dataset and settings retains."""
        return get_short_id(self.results.output)

    @property
    def outputs(self) -> list[Output]:
        """The outputs that belong to no other study."""
        return [manifest.output for manifest in (self.results, *self.reports)]


def get_short_id(output: Output) -> str:
    """Return the prefix of the fingerprint of `output` that commands print and accept."""
    return output.fingerprint[:ID_LENGTH]


def list_studies(store: Store) -> list[Study]:
    """Return the studies whose manifest is readable, oldest first."""
    reports, results_by_name = _read_manifests(store, "report"), _read_study_names(store)
    return [
        Study(
            results,
            [report for report in reports if results.output in report.inputs],
            sorted(name for name, output in results_by_name.items() if output == results.output),
        )
        for results in _read_manifests(store, "results")
    ]


def list_audits(store: Store) -> list[Manifest]:
    """Return the readable manifests of the audit reports, oldest first."""
    return _read_manifests(store, "audit-report")


def list_analyses(store: Store) -> list[Manifest]:
    """Return the readable manifests of the text analyses' reports, oldest first."""
    return _read_manifests(store, "analysis-report")


def find_study(store: Store, name_or_id: str) -> Study:
    """Return the study with this name, or else the one whose results or report have this id.

    Raises:
        FairbiosError: No study matches `name_or_id`.
    """
    if not (studies := list_studies(store)):
        raise _make_no_study_error(store)
    name_or_id = str(name_or_id)
    matches = [study for study in studies if name_or_id in study.names] or [
        study for study in studies if any(_matches_id(item, name_or_id) for item in study.outputs)
    ]
    if len(matches) != 1:
        choices = (choice for study in studies for choice in study.names or [study.id])
        raise make_unknown_name_error("study", name_or_id, choices)
    return matches[0]


def find_audit(store: Store, audit_id: str) -> Output:
    """Return the audit report with this id.

    Raises:
        FairbiosError: No audit matches `audit_id`.
    """
    if not (outputs := [manifest.output for manifest in list_audits(store)]):
        raise FairbiosError(f"{store.url} contains no audit.")
    matches = [output for output in outputs if _matches_id(output, audit_id)]
    if len(matches) != 1:
        raise make_unknown_name_error("audit", audit_id, map(get_short_id, outputs))
    return matches[0]


def find_study_results(store: Store, name_or_id: str | None) -> Output:
    """Return the results of the study `name_or_id`, or of the latest study if it is None.

    Raises:
        FairbiosError: The store has no such study.
    """
    if name_or_id is not None:
        return find_study(store, name_or_id).results.output
    if latest_results := store.get_latest("results"):
        return latest_results
    if studies := list_studies(store):
        # A fallback to an earlier study would silently change the caller's results.
        choices = ", ".join(study.names[0] if study.names else study.id for study in studies)
        raise FairbiosError(
            f"The latest study in {store.url} was deleted or did not finish. Select a study with "
            f"--study, or study= in Python: {choices}."
        )
    raise _make_no_study_error(store)


def set_study_name(store: Store, name: str, results: Output) -> Output | None:
    """Assign `name` to `results`, and return the different results that had it before, if any."""
    record_name = _get_record_name(name)
    previous_results = store.read_record_or_empty(record_name).get("results", str(results))
    store.write_record(record_name, {"name": name, "results": str(results)})
    return None if previous_results == str(results) else Output.parse(previous_results)


def delete_study_names(store: Store, outputs: Collection[Output]) -> None:
    """Delete the names of the studies whose results are among `outputs`."""
    for name, results in _read_study_names(store).items():
        if results in outputs:
            store.remove_path(f"{_get_record_name(name)}.json")


def _get_record_name(study_name: str) -> str:
    # Hashed, because a name may contain "/", or differ from another only in case.
    return f"{NAME_DIRECTORY}/{compute_fingerprint(study_name)}"


def _read_study_names(store: Store) -> dict[str, Output]:
    paths = store.fs.find(store.get_path(NAME_DIRECTORY), maxdepth=1)
    records = (
        store.read_record_or_empty(path.removeprefix(store.get_path("")).removesuffix(".json"))
        for path in paths
    )
    return {record["name"]: Output.parse(record["results"]) for record in records if record}


def _read_manifests(store: Store, directory: str) -> list[Manifest]:
    def iter_manifests() -> Iterator[Manifest]:
        for output in store.list_outputs(directory):
            with suppress(CorruptOutputError):
                yield store.read_manifest(output)

    return sorted(iter_manifests(), key=lambda manifest: manifest.created)


def _matches_id(output: Output, output_id: str) -> bool:
    prefix = output_id.removeprefix(f"{output.directory}/")
    return len(prefix) >= ID_LENGTH and output.fingerprint.startswith(prefix)


def _make_no_study_error(store: Store) -> FairbiosError:
    return FairbiosError(f"{store.url} contains no study. Run: fairbios study {store.url}")
