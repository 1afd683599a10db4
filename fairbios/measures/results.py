"""Reads a study's result rows from a store."""

import os

import polars as pl

from fairbios.store.manifest import Output
from fairbios.store.store import Store
from fairbios.store.studies import find_study_results

RESULTS_FILE = "results.parquet"


def load_results(folder: str | os.PathLike[str], *, study: str | None = None) -> pl.DataFrame:
    """Return the result rows of a study in a store.

    Args:
        folder: The store's directory or URL.
        study: The study's name, or its id as `fairbios status` lists it. By default the latest.

    Raises:
        FairbiosError: If the store has no such study.
    """
    store = Store(folder)
    return read_results(store, find_study_results(store, study))


def read_results(store: Store, output: Output) -> pl.DataFrame:
    """Return the result rows that `output` contains."""
    with store.open_file(store.read_manifest(output), RESULTS_FILE) as path:
        return pl.read_parquet(path, glob=False)
