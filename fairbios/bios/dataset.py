"""Reads published datasets."""

import os
from collections.abc import Sequence

import polars as pl

from fairbios.bios.assembly.versions import find_version
from fairbios.bios.schema import SPLITS, get_split_filename
from fairbios.store.manifest import MANIFEST_FILE, Manifest
from fairbios.store.store import Store


def load_dataset(dir: str | os.PathLike[str], version: str | None = None) -> pl.DataFrame:
    """Return a dataset's rows: train, then dev, then test.

    Args:
        dir: The directory or URL of a store, or of a single dataset version.
        version: The fingerprint of a version in the store. Defaults to the latest.

    Raises:
        FairbiosError: If there is no such dataset, or its files are corrupt.
    """
    store = Store(dir)
    paths = [store.get_path(get_split_filename(split)) for split in SPLITS]
    if version is None and all(map(store.fs.exists, [store.get_path(MANIFEST_FILE), *paths])):
        return pl.concat(pl.read_parquet(store.fs.cat_file(path)) for path in paths)
    return read_dataset(store, find_version(store, version))


def read_dataset(
    store: Store, manifest: Manifest, columns: Sequence[str] | None = None
) -> pl.DataFrame:
    """Return all splits of the version that `manifest` describes, optionally only `columns`."""
    return pl.concat(
        read_output_table(store, manifest, get_split_filename(split), columns) for split in SPLITS
    )


def read_output_table(
    store: Store, manifest: Manifest, filename: str, columns: Sequence[str] | None = None
) -> pl.DataFrame:
    """Return the Parquet file `filename` of the output that `manifest` describes."""
    with store.open_file(manifest, filename) as path:
        return pl.read_parquet(path, columns=None if columns is None else list(columns), glob=False)
