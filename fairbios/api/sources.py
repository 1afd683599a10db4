"""Selects the store of a call, and imports the tables that it received."""

import posixpath
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from fairbios.api.arguments import UNSET_STORE, list_paths, update_settings
from fairbios.api.launch import logger, run_flow
from fairbios.api.temporary_stores import get_temporary_root
from fairbios.errors import FairbiosError
from fairbios.jobs.history import record_request
from fairbios.jobs.published_sources import PublishedDataset
from fairbios.settings import Settings
from fairbios.settings.dataset import DatasetSettings
from fairbios.store.fingerprint import compute_checksum, compute_fingerprint
from fairbios.store.location import redact_url
from fairbios.store.manifest import Output
from fairbios.store.store import Store
from fairbios.tables.frames import FRAME_FILENAME_PATTERN, write_frames
from fairbios.tables.saved_datasets import is_directory
from fairbios.tables.sources import add_source_to_errors


class Sources(NamedTuple):
    """The settings of a call, with `sources` and `out` resolved."""

    settings: Settings
    is_in_memory: bool
    """Whether `settings.sources` are temporary copies of a table in memory."""


@contextmanager
def open_sources(data: Any, settings: Settings) -> Iterator[Sources]:
    """Yield the sources of `data`, which is a table in memory or one or more paths.

    A table's copy is deleted on exit. It is never in the store, because its contact details are not
    masked, and `remove` would not find it.
    """
    if paths := list_paths(data):
        key = [Path.cwd().as_posix(), *paths]
        yield Sources(_select_store(update_settings(settings, sources=paths), key), False)
        return
    with tempfile.TemporaryDirectory(prefix="fairbios-frame-") as directory:
        files = write_frames(data, Path(directory))
        key = [f"{path.name} {_compute_file_checksum(path)}" for path in files]
        settings = _select_store(update_settings(settings, sources=list(map(str, files))), key)
        try:
            yield Sources(settings, True)
        except FairbiosError as error:
            error.args = (str(error).replace(f"{directory}/", ""),)
            raise


def import_sources(sources: Sources) -> Output:
    """Run the import flow, log its summary, and return the dataset version."""
    from fairbios.jobs.import_plan import describe_import

    settings, store = sources.settings, Store(sources.settings.out)
    if sources.is_in_memory:
        # A cluster's workers cannot read the copy.
        settings = update_settings(settings, dask_address=None)
        if not settings.add and _has_only_one_frame(store):
            # Like a modified file, a frame supersedes its previous version.
            settings = update_settings(settings, replace=True)
    dataset = run_flow("import_tables", settings)
    if sources.is_in_memory:
        # `fairbios status` must not look for the deleted copy.
        record_request(store, "dataset", "import_tables", settings, {"sources": []})
    logger.info("%s", "\n".join(describe_import(store, dataset)))
    return dataset


def is_store(path: str) -> bool:
    """Return whether `path` is a store, as opposed to a table or a directory of tables."""
    with add_source_to_errors(path):
        if not is_directory(path):
            return False
        store = Store(path)
        return bool(store.read_bytes("history/dataset.json") or store.list_outputs("dataset"))


def _select_store(settings: Settings, source_key: list[str]) -> Settings:
    """Return `settings` with a temporary store, unless `out` is set.

    Calls with the same sources share that store, so a notebook's second study reuses the first's
    vectors and predictions.
    """
    if settings.out != UNSET_STORE:
        return settings
    for name in ("add", "dask_address", "gpu_deployment"):
        if value := getattr(settings, name):
            raise FairbiosError(f"{name}={redact_url(value)} requires out, the store to write to.")
    dataset_settings = settings.model_dump(mode="json", include=set(DatasetSettings.model_fields))
    directory = get_temporary_root() / compute_fingerprint([source_key, dataset_settings])
    return update_settings(settings, out=str(directory), replace=True)


def _compute_file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return compute_checksum(file)


def _has_only_one_frame(store: Store) -> bool:
    """Return whether all rows of the store's dataset come from one call's table in memory."""
    files = PublishedDataset(store).trace_files()
    directories = {file.location and posixpath.dirname(file.location) for file in files}
    return (
        len(directories) == 1
        and None not in directories
        and all(FRAME_FILENAME_PATTERN.fullmatch(file.name) for file in files)
    )
