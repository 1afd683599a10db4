"""Finds a store's dataset versions."""

from fairbios.errors import FairbiosError, make_unknown_name_error
from fairbios.store.manifest import Manifest, Output
from fairbios.store.store import Store

DATASET_DIRECTORY = "dataset"


def find_version(store: Store, version: str | None = None) -> Manifest:
    """Return the manifest of the dataset `version`, or of the latest one if it is None.

    Raises:
        FairbiosError: If the store has no dataset, or no such version.
    """
    if version is not None and (
        fingerprints := [output.fingerprint for output in store.list_outputs(DATASET_DIRECTORY)]
    ):
        version = version.removeprefix(f"{DATASET_DIRECTORY}/")
        if version not in fingerprints:
            raise make_unknown_name_error("dataset version", version, fingerprints)
        return store.read_manifest(Output(DATASET_DIRECTORY, version))
    if (latest_output := store.get_latest(DATASET_DIRECTORY)) is None:
        raise FairbiosError(
            f"There is no dataset in {store.url}. Create one with `fairbios build` or "
            "`fairbios import`."
        )
    return store.read_manifest(latest_output)


def list_version_outputs(store: Store) -> list[Output]:
    """Return every version that has a directory, with or without a manifest."""
    return store.list_output_directories(DATASET_DIRECTORY)
